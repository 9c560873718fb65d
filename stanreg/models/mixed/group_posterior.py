"""The normal posterior of each group's effects given all other parameters, for many groups."""

from collections.abc import Callable, Iterator

import numpy as np

from stanreg.design.groups import GroupingFactor
from stanreg.distributions.draws import Draws
from stanreg.linalg.cholesky import BatchedCholesky
from stanreg.models.mixed.rows import WeightedRows, build_group_indicator_matrix
from stanreg.utils.arrays import FloatArray, IntArray, iterate_chunks

# Maps a slice of rows to their residuals without the group effects, and their precisions.
# Both are (row, draw), but the precisions may have one row that applies to all.
type RowEvaluator = Callable[[slice], tuple[FloatArray, FloatArray]]


def iterate_group_posteriors(
    z: FloatArray, group: IntArray, evaluate_rows: RowEvaluator, covariance: FloatArray
) -> Iterator[tuple[slice, slice, BatchedCholesky, FloatArray]]:
    """Yield the posteriors of a chunk of groups at a time.

    `z` is (row, effect), `group` is sorted, and the prior `covariance` is (draw, effect, effect).
    Each item holds the groups, their rows, the Cholesky factor L of their posterior precision, and
    L⁻¹·Zᵀ·W·residuals as (effect, group, draw).
    """
    draw_count, q = covariance.shape[:2]
    sd = np.sqrt(np.einsum("skk->sk", covariance))
    sd_products = sd[:, :, None] * sd[:, None, :]
    inverse_correlation = np.linalg.inv(covariance / sd_products + 1e-14 * np.eye(q))
    prior_precision = np.moveaxis(inverse_correlation / sd_products, 0, -1)
    for groups in iterate_chunks(int(group[-1]) + 1, draw_count * q * q, 2**17):
        start, stop = np.searchsorted(group, [groups.start, groups.stop])
        group_count = groups.stop - groups.start
        precision = np.repeat(prior_precision[:, :, None], group_count, axis=2)
        score = np.zeros((q, group_count, draw_count))
        for chunk in iterate_chunks(stop - start, draw_count):
            rows = slice(start + chunk.start, start + chunk.stop)
            residual, weight = evaluate_rows(rows)
            indicators = build_group_indicator_matrix(group[rows] - groups.start, group_count)
            residual *= weight
            for j in range(q):
                score[j] += indicators @ (z[rows, j, None] * residual)
                for k in range(j + 1):
                    product = (z[rows, j] * z[rows, k])[:, None]
                    if len(weight) == 1:
                        precision[j, k] += (indicators @ product) * weight
                    else:
                        precision[j, k] += indicators @ (product * weight)
        factor = BatchedCholesky.factorize(precision)
        yield groups, slice(start, stop), factor, factor.solve_lower(score)


def draw_group_effects(
    rows: WeightedRows,
    grouping: GroupingFactor,
    draws: Draws,
    sigma: FloatArray,
    gamma: FloatArray,
    rng: np.random.Generator,
) -> FloatArray:
    """Draw the effects of `grouping` as (chain, draw, level, term), given all other parameters.

    `draws` has a coefficient for each column of `rows`. `sigma` is (chain, draw), and `gamma` is
    (chain, draw, variance column).
    """
    sigma, gamma = sigma.ravel(), gamma.reshape(draws.size, -1)
    multipliers = np.column_stack(
        [-draws.coefficients.reshape(draws.size, -1), np.ones(draws.size)]
    )
    covariance = grouping.compute_covariance(draws.scalar_parameters)

    def evaluate_rows(part: slice) -> tuple[FloatArray, FloatArray]:
        weight = np.exp(-2 * rows.variance[part] @ gamma.T) if gamma.size else np.ones((1, 1))
        return rows.data[part] @ multipliers.T, weight / sigma**2

    effects = np.empty((len(rows.group_multiplicity), rows.z.shape[1], draws.size))
    posteriors = iterate_group_posteriors(rows.z, rows.group, evaluate_rows, covariance)
    for groups, _, factor, score in posteriors:
        score += rng.standard_normal(score.shape)
        effects[groups] = np.swapaxes(factor.solve_upper(score), 0, 1)
    if (relatedness_factor := grouping.relatedness_factor) is not None:
        unobserved = rng.standard_normal((relatedness_factor.shape[1] - len(effects), draws.size))
        independent = np.vstack([effects[:, 0], unobserved * np.sqrt(covariance[:, 0, 0])])
        effects = (relatedness_factor @ independent)[:, None]
    return np.moveaxis(effects.reshape(*effects.shape[:2], *draws.shape), (0, 1), (2, 3))
