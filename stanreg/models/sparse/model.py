"""The mixed model whose large grouping factors have no dense columns."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, Any, override

import numpy as np
from scipy import sparse

from stanreg.cmdstan.compiler import PROGRAM_DIRECTORY
from stanreg.design.groups import GroupingFactor
from stanreg.distributions.draws import Draws
from stanreg.models.mixed.labeling import DrawLabeler
from stanreg.models.mixed.laplace import require_residual_variation
from stanreg.models.mixed.marginalized_model import MarginalizedLinearModel
from stanreg.models.mixed.model import DIVERGENCE_FALLBACKS, MixedModel, choose_sampler_options
from stanreg.models.mixed.row_builder import build_observation_rows
from stanreg.models.mixed.rows import WeightedRows
from stanreg.models.sparse.approximation import build_sparse_approximation
from stanreg.models.sparse.stan_adapter import SparseStanAdapter
from stanreg.models.sparse.sums import SparseFactor, SparseSums, compute_sparse_sums
from stanreg.models.stan_job import ModelDiagnostics, StanJob

if TYPE_CHECKING:
    from stanreg.cmdstan.output import StanOutput

# With fewer levels an SD is so uncertain that the exact rotation of dense columns samples better.
MIN_SPARSE_LEVEL_COUNT = 30
# Dense columns are as fast if the largest factor's effects times the sparse ones' are fewer.
MIN_SPARSE_CELL_COUNT = 20_000
# For a standard normal, the adapted step size is about this times dimension^(-1/4).
_UNIT_STEP_SIZE = 1.5


@dataclass(frozen=True)
class SparseMixedModel(MixedModel):
    """Normal errors of equal variance, unrelated levels, and two or more large grouping factors."""

    @override
    def supports(self, method: str) -> bool:
        design = self.model_data.design
        if design.variance or any(grouping.related for grouping in design.mean.groups):
            return False
        if not (super().supports(method) and self.priors.errors.is_normal and design.mean.groups):
            return False
        effect_count = sum(grouping.effect_count for grouping in self._sparse_groupings)
        return effect_count * self.structure.groupings[0].effect_count >= MIN_SPARSE_CELL_COUNT

    @property
    @override
    def exact(self) -> None:
        return None

    @cached_property
    def rows(self) -> WeightedRows:
        """The compressed rows of the dense columns."""
        return replace(self._sums.rows, data=self._sums.rows.data @ self._sums.triangular)

    @cached_property
    def mean(self) -> MarginalizedLinearModel:
        """The model for the dense columns, in which the sparse factors' blocks have size zero."""
        start = self._sums.factors[0].effects.start
        effects = (*self.effects[:start], *(replace(x, size=0) for x in self.effects[start:]))
        log_weights = self.model_data.statistics.log_weights
        return MarginalizedLinearModel(
            self.rows, self.priors.beta, self.priors.sigma, effects, log_weights
        )

    @override
    def build_stan_job(self, rng: np.random.Generator) -> StanJob:
        approximation = build_sparse_approximation(self.mean, self._sums, self.sigma_estimate)
        require_residual_variation(approximation.dense, self.sigma_estimate)
        adapter = SparseStanAdapter(
            self.mean, self.mean.effects, self.likelihood, approximation.dense, approximation
        )
        data = adapter.build_data()
        labeler = DrawLabeler(self.priors, self.structure, None, self.effects, self._join_columns)

        def convert_output(output: StanOutput) -> Draws:
            sampled = adapter.convert_output(output)
            return labeler.label_draws(sampled, output.get_sample_stats(), rng)

        return StanJob(
            PROGRAM_DIRECTORY / "crossed.stan",
            data,
            _limit_tree_depth(choose_sampler_options(data), data["C"]),
            convert_output,
            DIVERGENCE_FALLBACKS,
            lambda output: ModelDiagnostics(labeler.label_latent(adapter.convert_output(output))),
        )

    @cached_property
    def _sparse_groupings(self) -> list[GroupingFactor]:
        """The factors whose effect blocks come last."""
        descending = reversed(self.structure.other_groupings)
        return [*takewhile(lambda x: len(x.levels) >= MIN_SPARSE_LEVEL_COUNT, descending)][::-1]

    @cached_property
    def _sums(self) -> SparseSums:
        structure, groupings = self.structure, self._sparse_groupings
        names = {grouping.name for grouping in groupings}
        dense_groups = tuple(x for x in structure.predictor.groups if x.name not in names)
        dense = replace(structure, predictor=replace(structure.predictor, groups=dense_groups))
        table = self.model_data.require_rows("This model")
        columns = sparse.hstack(
            [structure.build_sparse_columns(x, table) for x in groupings], "csr"
        )
        columns = sparse.diags_array(np.sqrt(self.model_data.design.get_weights(table))) @ columns
        effect_ends = np.cumsum([len(dense.effects), *(len(x.terms) for x in groupings)]).tolist()
        column_ends = np.cumsum([0, *(x.effect_count for x in groupings)]).tolist()
        factors = tuple(
            SparseFactor(slice(*effect_ends[k : k + 2]), slice(*column_ends[k : k + 2]))
            for k in range(len(groupings))
        )
        rows = build_observation_rows(self.model_data, dense, None, self.row_order)
        return compute_sparse_sums(rows, columns.tocsr()[self.row_order], factors)

    def _join_columns(self) -> WeightedRows:
        """Return the grouped rows with all columns, from which the largest factor is drawn."""
        dense = self.rows.data[: len(self.rows.z)]
        data = sparse.hstack([dense[:, :-1], self._sums.grouped, dense[:, -1:]], format="csr")
        return replace(self.rows, data=data)


def _limit_tree_depth(options: dict[str, Any], dimension: int) -> dict[str, Any]:
    """End trajectories after about a quarter period, if the posterior is near standard normal.

    NUTS continues for over half a period, which costs twice as much and adds no tail ESS.
    """
    if options["metric"] != "unit_e":
        return options
    step_size = _UNIT_STEP_SIZE * dimension**-0.25
    return options | {"max_treedepth": math.ceil(math.log2(math.pi / 2 / step_size + 1))}
