"""Each row's log-likelihood with the largest factor's effects integrated out, for normal errors.

A row can dominate its own group's effect, and then importance sampling cannot remove its influence.
Integrating the effect out, given the other rows, avoids that.
"""

from collections.abc import Iterator

import numpy as np

from stanreg.data.table import Table
from stanreg.design.groups import GroupingFactor
from stanreg.linalg.cholesky import BatchedCholesky
from stanreg.models.base import LogLikelihoodChunk
from stanreg.models.mixed.group_posterior import iterate_group_posteriors
from stanreg.models.observation_model import ObservationModel
from stanreg.utils.arrays import FloatArray, IntArray, iterate_chunks

# Row indices; residuals at the effects' conditional mean; error precisions; leverages.
type _ResidualChunk = tuple[slice | IntArray, FloatArray, FloatArray, FloatArray]


def iterate_integrated_log_likelihoods(
    observations: ObservationModel, grouping: GroupingFactor, rows: Table
) -> Iterator[LogLikelihoodChunk]:
    """Yield the log-likelihoods of `rows`, with the effects of `grouping` integrated out."""
    is_related = grouping.relatedness_factor is not None
    iterate_residuals = _iterate_related_groups if is_related else _iterate_independent_groups
    chunks = iterate_residuals(observations.drop_grouping(grouping), grouping, rows)
    for row_indices, residual, precision, leverage in chunks:
        # The error variance is divided by 1 − leverage without the row, and multiplied by
        # 1 + leverage with it. Without the row, the residual is also divided by 1 − leverage.
        squares = np.square(residual, out=residual)
        squares *= precision
        yield (
            row_indices,
            _compute_log_density(squares, precision, np.maximum(1 - leverage, 1e-14), np.multiply),
            _compute_log_density(squares, precision, 1 + leverage, np.divide),
        )


def _compute_log_density(
    squares: FloatArray, precision: FloatArray, factor: FloatArray, rescale: np.ufunc
) -> FloatArray:
    """Compute (log(rescale(`precision`, `factor`)/2π) − `squares`/`factor`)/2, mostly in place."""
    values: FloatArray = rescale(precision / (2 * np.pi), factor)
    np.log(values, out=values)
    values -= np.divide(squares, factor, out=factor)
    values /= 2
    return values


def _compute_residuals_and_precisions(
    observations: ObservationModel, rows: Table
) -> tuple[FloatArray, FloatArray]:
    return observations.compute_residuals(rows), observations.compute_precision(rows)


def _iterate_independent_groups(
    observations: ObservationModel, grouping: GroupingFactor, rows: Table
) -> Iterator[_ResidualChunk]:
    codes = grouping.encode_levels(rows)
    order = np.argsort(codes, kind="stable")
    rows, codes = rows.take(order), codes[order]
    z = grouping.build_matrix(rows) @ np.linalg.inv(grouping.orthogonalize()[0])
    covariance = observations.draws.compute_centered_covariance(grouping)

    def evaluate_rows(part: slice) -> tuple[FloatArray, FloatArray]:
        return _compute_residuals_and_precisions(observations, rows.take(part))

    posteriors = iterate_group_posteriors(z, codes, evaluate_rows, covariance)
    for groups, group_rows, factor, score in posteriors:
        for chunk in iterate_chunks(group_rows.stop - group_rows.start, observations.size):
            part = slice(group_rows.start + chunk.start, group_rows.start + chunk.stop)
            indices = codes[part] - groups.start
            residual, precision = evaluate_rows(part)
            row_factor = BatchedCholesky([[x[indices] for x in row] for row in factor.lower])
            loading = row_factor.solve_lower(z[part].T[..., None])
            residual -= np.einsum("kis,kis->is", loading, score[:, indices])
            leverage = np.einsum("kis,kis->is", loading, loading)
            leverage *= precision
            yield order[part], residual, precision, leverage


def _iterate_related_groups(
    observations: ObservationModel, grouping: GroupingFactor, rows: Table
) -> Iterator[_ResidualChunk]:
    """Use that the independent effects behind related ones are independent a posteriori too."""
    factor = grouping.relatedness_factor
    assert factor is not None
    codes, weights = grouping.encode_levels(rows), observations.design.get_weights(rows)
    prior_variance = grouping.compute_covariance(observations.draws.scalar_parameters)[:, 0, 0]
    information = np.bincount(codes, weights, len(factor)) @ np.square(factor)
    variance = 1 / (information[:, None] / observations.sigma**2 + 1 / prior_variance)
    mean = np.zeros(variance.shape)
    chunks = list(iterate_chunks(len(rows), observations.size, 2**21))
    for chunk in chunks:
        residual, precision = _compute_residuals_and_precisions(observations, rows.take(chunk))
        mean += factor[codes[chunk]].T @ (residual * precision)
    mean *= variance
    for chunk in chunks:
        residual, precision = _compute_residuals_and_precisions(observations, rows.take(chunk))
        loading = factor[codes[chunk]]
        leverage = np.square(loading) @ variance * precision
        yield chunk, residual - loading @ mean, precision, leverage
