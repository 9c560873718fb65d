"""Least-squares projections onto a design, vectorized over draws and Bayesian bootstrap weights."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import solve_triangular

from stanreg.data.table import Table
from stanreg.design.model_data import ModelData
from stanreg.distributions.coefficient_priors import require_identified
from stanreg.utils import limits, progress
from stanreg.utils.arrays import FloatArray, IntArray, iterate_chunks


def project_onto_design(
    model_data: ModelData,
    get_values: Callable[[slice], FloatArray],
    draw_count: int,
    rng: np.random.Generator | None,
    cluster_codes: IntArray | None = None,
) -> FloatArray:
    """Compute the least-squares coefficients of each draw, as shape (draw, term).

    `get_values` maps a slice of the rows to an array of shape (row, draw) or (row, 1). With `rng`,
    each draw gives Dirichlet(1, …, 1) weights to the rows, or to the clusters that `cluster_codes`,
    of shape (row,), assigns. The sums are accumulated in an orthonormal basis for accuracy.
    """
    design, statistics = model_data.design, model_data.statistics
    table = model_data.require_rows("A projection")
    require_identified(statistics, design.terms)
    p = statistics.p
    limits.enforce_draw_limit(draw_count, p * p if rng else p)
    if rng and cluster_codes is not None:
        limits.enforce_draw_limit(draw_count, cluster_codes.max() + 1)
        cluster_weights = rng.standard_exponential((cluster_codes.max() + 1, draw_count))
    upper = np.triu_indices(p)
    cross, gram = np.zeros((p, draw_count)), np.zeros((len(upper[0]) if rng else 0, draw_count))
    with progress.create_progress_bar("Projecting", len(table)) as progress_bar:
        for chunk in iterate_chunks(len(table), max(draw_count, len(gram)), 2**21):
            basis, residual = _compute_basis_and_residuals(
                model_data, table.take(chunk), get_values(chunk)
            )
            if rng:
                if cluster_codes is None:
                    weights = rng.standard_exponential((len(residual), draw_count))
                else:
                    weights = cluster_weights[cluster_codes[chunk]]
                gram += (basis[upper[0]] * basis[upper[1]]) @ weights
                residual = residual * weights
            cross += basis @ residual
            progress_bar.update(len(residual))
    if rng:
        gram_matrices = np.empty((draw_count, p, p))
        gram_matrices[:, upper[0], upper[1]] = gram_matrices[:, upper[1], upper[0]] = gram.T
        cross = np.linalg.solve(gram_matrices, cross.T[..., None])[..., 0].T
    return np.asarray(statistics.estimate + solve_triangular(statistics.r_factor, cross).T)


def _compute_basis_and_residuals(
    model_data: ModelData, table: Table, values: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the orthonormal basis as (term, row), and the weighted `values` minus the OLS fit."""
    design, statistics = model_data.design, model_data.statistics
    X, weight = design.mean.build_matrix(table), np.sqrt(design.get_weights(table))
    fitted = X @ statistics.estimate + design.mean.evaluate_offset(table)
    basis = solve_triangular(statistics.r_factor, X.T * weight, trans="T", check_finite=False)
    return basis, (values - fitted[:, None]) * weight[:, None]
