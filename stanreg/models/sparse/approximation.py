"""The normal approximation that standardizes a sparse model's parameters."""

from dataclasses import dataclass, replace

import numpy as np

from stanreg.models.mixed.laplace import HyperparameterMode, LaplaceApproximation, choose_start
from stanreg.models.mixed.marginalized_model import MarginalizedLinearModel
from stanreg.models.mixed.optimization import estimate_covariance, maximize_density
from stanreg.models.mixed.rows import WeightedRows
from stanreg.models.sparse.sums import SparseSums
from stanreg.models.sparse.system import SparseSystem
from stanreg.utils.arrays import FloatArray

_MAX_ITERATIONS = 60


@dataclass(frozen=True)
class SparseApproximation:
    """`dense` has all large factors integrated out, and `system` gives c conditional on it.

    `coefficients` is the (sparse column, dense column + 1) regression of Q on the sparse columns.
    """

    dense: LaplaceApproximation
    system: SparseSystem
    coefficients: FloatArray


def build_sparse_approximation(
    mean: MarginalizedLinearModel, sums: SparseSums, sigma: float
) -> SparseApproximation:
    """Find the hyperparameters' mode. `mean` has the dense columns, and `sigma` is a start."""
    coefficients = None

    def integrate_large_factors(x: FloatArray) -> tuple[SparseSystem, MarginalizedLinearModel]:
        nonlocal coefficients
        system = SparseSystem(sums, mean.build_relative_factor(mean.layout.unpack(x)))
        solution, gram = system.solve(coefficients)
        if not np.isfinite(gram).all():
            raise np.linalg.LinAlgError
        coefficients, (values, vectors) = solution, np.linalg.eigh(gram)
        data = np.sqrt(np.maximum(values, 1e-16))[:, None] * vectors.T @ sums.triangular
        return system, replace(mean, rows=_build_marginal_rows(mean.rows, data))

    def compute_log_posterior(x: FloatArray) -> float:
        system, model = integrate_large_factors(x)
        return model.compute_log_posterior(x) - system.log_determinant

    center = maximize_density(compute_log_posterior, choose_start(mean, sigma), _MAX_ITERATIONS)
    covariance = estimate_covariance(compute_log_posterior, center)
    system, model = integrate_large_factors(center)
    assert coefficients is not None
    mode = HyperparameterMode(model, center, covariance)
    return SparseApproximation(
        LaplaceApproximation(mode, None, None, np.ones(0)), system, coefficients
    )


def _build_marginal_rows(rows: WeightedRows, data: FloatArray) -> WeightedRows:
    """Build rows that represent all the observations of `rows`, and have no groups left."""
    count = np.full(len(data), rows.observation_count.sum() / len(data))
    return WeightedRows(
        data, np.zeros((len(data), 0)), count, rows.z[:0], rows.group[:0], np.zeros(0)
    )
