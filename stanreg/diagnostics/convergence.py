"""R-hat and effective sample sizes, through ArviZ, for arrays of (quantity, chain, draw)."""

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import chdtri, ndtri

from stanreg.utils.arrays import BoolArray, FloatArray, iterate_chunks


def compute_convergence(values: FloatArray) -> dict[str, FloatArray]:
    """Compute rank-normalized split R-hat, and bulk and tail ESS as Stan defines them."""
    parts = [
        _compute_chunk_convergence(values[part])
        for part in iterate_chunks(len(values), values[0].size, 2**22)
    ]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _compute_chunk_convergence(values: FloatArray) -> dict[str, FloatArray]:
    half = values.shape[-1] // 2
    split = np.concatenate([values[..., :half], values[..., -half:]], axis=1)
    bulk = _rank_normalize(split)
    folded = _rank_normalize(np.abs(split - np.median(split, axis=(1, 2), keepdims=True)))
    low, high = np.quantile(values, [0.05, 0.95], axis=(1, 2), keepdims=True)
    with np.errstate(all="ignore"):
        return {
            "ess_bulk": array_stats.ess(bulk, method="identity"),
            "ess_tail": np.minimum(
                compute_mean_ess(values <= low), compute_mean_ess(values <= high)
            ),
            "r_hat": np.maximum(*(array_stats.rhat(z, method="identity") for z in (bulk, folded))),
        }


def compute_mean_ess(values: FloatArray | BoolArray) -> FloatArray:
    """Compute the ESS of each quantity's mean."""
    with np.errstate(all="ignore"):
        return array_stats.ess(values.astype(float), method="mean")


def compute_split_r_hat(values: FloatArray) -> FloatArray:
    """Compute split R-hat, without rank normalization."""
    with np.errstate(all="ignore"):
        return array_stats.rhat(values, method="split")


def compute_mean_mcse(values: FloatArray) -> FloatArray:
    """Compute the Monte Carlo standard error of each quantity's mean."""
    sd = values.std(axis=(1, 2), ddof=1, keepdims=True)
    # ArviZ takes values that span less than 1e-15 for a constant, whatever their units.
    return sd.ravel() / np.sqrt(compute_mean_ess(values / np.where(sd > 0, sd, 1)))


def compute_r_hat_limit(ess: FloatArray, chain_count: int, alpha: float) -> FloatArray:
    """Compute the R-hat that converged chains exceed with probability `alpha`, in [1.01, 1.05]."""
    half_chain_count = 2 * chain_count
    quantile = 1 + chdtri(half_chain_count - 1, alpha) * half_chain_count / (
        half_chain_count - 1
    ) / (2 * ess)
    return np.clip(np.nan_to_num(quantile), 1.01, 1.05)


def _rank_normalize(values: FloatArray) -> FloatArray:
    """Rank-normalize as ArviZ does, for all quantities at once. Ties share their mean rank."""
    flat = values.reshape(len(values), -1)
    size = flat.shape[1]
    order = flat.argsort(axis=1)
    ordered = np.take_along_axis(flat, order, axis=1)
    starts = np.ones(flat.shape, dtype=bool)
    starts[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    first = np.flatnonzero(starts)
    lengths = np.diff(first, append=flat.size)
    by_half_rank = ndtri((np.arange(2 * size) / 2 + 5 / 8) / (size + 1 / 4))
    scores = np.empty(flat.shape)
    tied = np.repeat(by_half_rank[2 * (first % size) + lengths - 1], lengths)
    np.put_along_axis(scores, order, tied.reshape(flat.shape), axis=1)
    return scores.reshape(values.shape)
