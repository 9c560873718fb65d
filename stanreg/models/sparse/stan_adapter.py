"""The further data of `crossed.stan`, and its further output."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, override

import numpy as np
from scipy import sparse

from stanreg.models.mixed.stan_adapter import SampledParameters, StanAdapter
from stanreg.models.sparse.approximation import SparseApproximation

if TYPE_CHECKING:
    from stanreg.cmdstan.output import StanOutput


@dataclass(frozen=True)
class SparseStanAdapter(StanAdapter):
    """`mean` has the dense columns, and `sparse_approximation` the sparse ones."""

    sparse_approximation: SparseApproximation

    @override
    def build_data(self) -> dict[str, Any]:
        system, coordinates = self.sparse_approximation.system, self._reparameterizations[0]
        sums, factors = system.sums, system.sums.factors
        # This maps Q to Stan's [-X y].
        design = sums.triangular[:, :-1]
        outcome = sums.triangular[:, -1] - design @ coordinates.origin
        to_stan = np.column_stack([-design @ coordinates.basis, outcome]) / self._unit
        information = np.zeros((max(factor.term_count for factor in factors), len(sums.cross)))
        for factor, blocks in zip(factors, system.information, strict=True):
            information[: len(blocks), factor.columns] = blocks.reshape(len(blocks), -1)
        directions, stretch = system.find_weak_directions()
        return {
            **super().build_data(),
            "factor_count": len(factors),
            "level_count": [factor.level_count for factor in factors],
            "factor_start": [*(x.effects.start + 1 for x in factors), len(self.effects) + 1],
            "C": len(sums.cross),
            "S_residual": sums.cross @ to_stan,
            **_encode_sparse_matrix("gram", sums.gram),
            **_encode_sparse_matrix("S", sums.grouped),
            "max_term_count": len(information),
            "c_information": information,
            "c_score": system.compute_scores(self.sparse_approximation.coefficients) @ to_stan,
            "direction_count": len(stretch),
            "directions": directions,
            "stretch": stretch,
        }

    @override
    def convert_output(self, output: StanOutput) -> SampledParameters:
        sampled = super().convert_output(output)
        parts = [sampled.columns, self._unit * output.get_variable("c")]
        return replace(sampled, columns=np.concatenate(parts, axis=-1))


def _encode_sparse_matrix(name: str, matrix: sparse.csr_array) -> dict[str, Any]:
    matrix = matrix.sorted_indices()
    return {
        f"{name}_size": matrix.nnz,
        f"{name}_values": matrix.data,
        f"{name}_columns": matrix.indices + 1,
        f"{name}_start": matrix.indptr + 1,
    }
