"""Pareto-smoothed importance sampling (Vehtari et al., 2024), for many rows at once.

The results equal those of ArviZ's `psislw`, which takes several times as long, because it sorts
all the draws of one row at a time.
"""

import math

import numpy as np
from scipy.special import exprel, softmax

from stanreg.utils.arrays import FloatArray

_MIN_TAIL_LENGTH = 5
_PRIOR_SHAPE, _PRIOR_COUNT = 0.5, 10
_FACTORS_PER_LOG = 8


@np.errstate(all="ignore")
def compute_psis_loo(log_likelihood: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the LOO log density and Pareto k of each row of `log_likelihood` (row, draw).

    k is NaN, and the weights are not smoothed, if a value is not finite or the tail is constant.
    """
    draw_count = log_likelihood.shape[1]
    tail_length = max(int(min(draw_count / 5, 3 * math.sqrt(draw_count))), _MIN_TAIL_LENGTH)
    minimum = log_likelihood.min(axis=1)
    log_weights = minimum[:, None] - log_likelihood
    is_finite = np.isfinite(log_weights.min(axis=1))
    body_length = draw_count - tail_length
    if body_length < 1:
        return minimum - compute_log_mean_exp(log_weights), np.full(len(minimum), np.nan)
    log_weights.partition(body_length - 1, axis=1)
    tail, log_cutoff = np.sort(log_weights[:, body_length:]), log_weights[:, body_length - 1, None]
    pareto_k, scale = _fit_generalized_pareto(-np.exp(tail) * np.expm1(log_cutoff - tail))
    pareto_k[~is_finite | (tail[:, -1] - tail[:, 0] < np.finfo(float).eps)] = np.nan
    exponential = -np.log1p(-(np.arange(tail_length) + 0.5) / tail_length)
    quantiles = scale[:, None] * exponential * exprel(pareto_k[:, None] * exponential)
    smoothed = np.minimum(np.log(np.exp(log_cutoff) + quantiles), 0.0)
    smoothed = np.where(np.isfinite(pareto_k)[:, None], smoothed, tail)
    # Outside the tail, a weight times the likelihood is the same in every draw.
    log_products = np.column_stack([np.full(len(tail), math.log(body_length)), smoothed - tail])
    log_weights[:, body_length:] = smoothed
    log_ratio = compute_log_mean_exp(log_products) - compute_log_mean_exp(log_weights)
    return minimum + log_ratio + math.log((tail_length + 1) / draw_count), pareto_k


def compute_log_mean_exp(values: FloatArray) -> FloatArray:
    """Compute log(mean(exp(`values`))) along the last axis, without overflow."""
    maximum = np.nan_to_num(values.max(axis=-1, keepdims=True))
    shifted = values - maximum
    with np.errstate(divide="ignore"):
        return np.log(np.exp(shifted, out=shifted).mean(axis=-1)) + maximum[..., 0]


def _fit_generalized_pareto(exceedances: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Estimate the shape and scale of each sorted row, as Zhang and Stephens (2009) do.

    The shape is shrunk towards 0.5. It is NaN if the lowest quarter of the row is constant, and
    infinite if the estimate fails.
    """
    n = exceedances.shape[1]
    grid_size = 30 + math.isqrt(n)
    quartile = exceedances[:, int(n / 4 - 0.5), None]
    steps = 1 - np.sqrt(grid_size / (np.arange(grid_size) + 0.5))
    theta = 1 / exceedances[:, -1:] + steps / (3 * quartile)
    by_rank = np.ascontiguousarray(exceedances.T)
    shapes = np.column_stack([_compute_shape(column, by_rank) for column in theta.T])
    weights = softmax(n * (np.log(-theta / shapes) - shapes), axis=1)
    mean_theta = np.vecdot(theta, np.where(weights < 10 * np.finfo(float).eps, 0.0, weights))
    shape = _compute_shape(mean_theta, by_rank)
    shrunk = (n * shape + _PRIOR_COUNT * _PRIOR_SHAPE) / (n + _PRIOR_COUNT)
    shrunk[np.isnan(shrunk)] = np.inf
    shrunk[quartile[:, 0] <= exceedances[:, 0]] = np.nan
    return shrunk, -shape / mean_theta


def _compute_shape(theta: FloatArray, exceedances: FloatArray) -> FloatArray:
    """Compute the mean of log(1 − θx) over `exceedances` x (rank, row), for one θ per row."""
    factors = exceedances * -theta
    factors += 1
    remainder = len(factors) % _FACTORS_PER_LOG
    products = factors[remainder:].reshape(_FACTORS_PER_LOG, -1, len(theta)).prod(axis=0)
    shape = (np.log(products).sum(axis=0) + np.log(factors[:remainder].prod(axis=0))) / len(factors)
    # Products save most of the logarithms, but lose digits near 1, and can overflow.
    is_inaccurate = (np.abs(shape) < 1e-3) | np.isinf(shape)
    shape[is_inaccurate] = np.log1p(exceedances[:, is_inaccurate] * -theta[is_inaccurate]).mean(0)
    return shape
