"""Exact order statistics of many rows of draws, several times faster than sorting them.

Vectorized comparisons of 16-bit codes count the draws below a threshold. The first threshold
is the normal quantile, a Newton step places a second one beyond the rank, and only the draws
between them are sorted. A row whose ranks the counts do not bracket is sorted in full.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from stanreg.utils.arrays import BoolArray, FloatArray, IntArray

MAX_CODE = 32_000
_WORD_BITS = 64


def select_order_statistics(values: FloatArray, sd: FloatArray, ranks: IntArray) -> FloatArray:
    """Return the values at the 0-based `ranks` and at `ranks` + 1, as shape (row, 2, rank).

    `values` is (row, draw), within ±`MAX_CODE`. It is fastest if each row is about normal, with a
    mean of 0 and the SD `sd`.
    """
    row_count, draw_count = values.shape
    codes = np.empty((row_count, draw_count + -draw_count % _WORD_BITS), dtype=np.int16)
    codes[:, :draw_count], codes[:, draw_count:] = values, np.iinfo(np.int16).max
    below_start, below_stop, is_bracketed = _bracket_ranks(codes, draw_count, sd, ranks)
    candidate_bits = np.bitwise_or.reduce(below_start ^ below_stop)
    candidate_counts = _count_bits(candidate_bits)
    candidates = np.full((row_count, candidate_counts.max() + 1), np.inf)
    is_filled = np.arange(candidates.shape[1]) < candidate_counts[:, None]
    padding = np.repeat(np.arange(row_count) * (codes.shape[1] - draw_count), candidate_counts)
    candidates[is_filled] = values.take(_find_set_bits(candidate_bits) - padding)
    candidates.sort(axis=1)
    indices = ranks - _count_bits(below_start & ~candidate_bits).T
    indices += candidates.shape[1] * np.arange(row_count)[:, None]
    result = candidates.take(indices[:, None] + [[0], [1]], mode="clip")
    if len(unresolved := np.flatnonzero(~is_bracketed)):
        result[unresolved] = sort_order_statistics(values[unresolved], ranks)
    return result


def sort_order_statistics(values: FloatArray, ranks: IntArray) -> FloatArray:
    """Return the result of `select_order_statistics` by sorting `values` in place."""
    values.sort(axis=1)
    return values[:, np.minimum([ranks, ranks + 1], values.shape[1] - 1)]


def count_greater(values: FloatArray, thresholds: FloatArray | float) -> IntArray:
    """Count the entries of each row of `values` above `thresholds`, which broadcasts."""
    with _disable_buffering():
        return _count_bits(np.packbits(values > thresholds, axis=1))


def _bracket_ranks(
    codes: NDArray[np.int16], draw_count: int, sd: FloatArray, ranks: IntArray
) -> tuple[NDArray[np.uint64], NDArray[np.uint64], BoolArray]:
    """Find a narrow interval of codes around each of `ranks` and the next rank.

    Returns the bit sets (rank, row, word) of the draws below each interval's start and stop, and a
    mask of the rows in which every interval contains its two ranks.
    """
    targets = ranks[:, None] + 1
    normal_scores = ndtri(targets / (draw_count + 1))
    codes_per_rank = sd * (np.sqrt(2 * np.pi) * np.exp(normal_scores**2 / 2) / draw_count)
    near = normal_scores * sd
    below_near = _mask_below(codes, near)
    errors = targets - _count_bits(below_near)
    # The count in an interval is about Poisson, so the margins grow as its square root.
    margins = (1 + np.sqrt(np.abs(errors))) * codes_per_rank + 1
    far = near + errors * codes_per_rank + np.copysign(2 * margins, errors)
    below_far = _mask_below(codes, far)
    far_errors = targets - _count_bits(below_far)
    below_start, below_stop = below_near & below_far, below_near | below_far
    is_bracketed = np.ones(len(codes), dtype=bool)
    for bits, sign, bound in ((below_start, -1, np.minimum), (below_stop, 1, np.maximum)):
        rank_indices, rows = missed = np.nonzero((sign * errors >= 0) & (sign * far_errors >= 0))
        widened = bound(near, far)[missed] + sign * 8 * margins[missed]
        bits[missed] = new_bits = _mask_below(codes[rows], widened)
        is_bracketed[rows[sign * (targets[rank_indices, 0] - _count_bits(new_bits)) >= 0]] = False
    return below_start, below_stop, is_bracketed


def _find_set_bits(words: NDArray[np.uint64]) -> IntArray:
    """Return the flat indices of the set bits of sparse `words`, which `_mask_below` packed."""
    packed = words.view(np.uint8).ravel()
    byte_indices = np.flatnonzero(packed != 0)
    bit_indices = np.flatnonzero(np.unpackbits(packed[byte_indices], bitorder="little").view(bool))
    return 8 * byte_indices[bit_indices >> 3] + (bit_indices & 7)


def _mask_below(codes: NDArray[np.int16], thresholds: FloatArray) -> NDArray[np.uint64]:
    """Return the bit sets (..., row, word) of the `codes` below `thresholds` (..., row)."""
    limits = np.minimum(np.maximum(thresholds, -MAX_CODE - 2), MAX_CODE + 2).astype(np.int16)
    with _disable_buffering():
        return np.packbits(codes < limits[..., None], axis=-1, bitorder="little").view(np.uint64)


@contextmanager
def _disable_buffering() -> Iterator[None]:
    """Keep NumPy from copying rows into a buffer to broadcast a column, at twice the time."""
    with np.errstate():  # restores the buffer size
        np.setbufsize(16)
        yield


def _count_bits(words: NDArray[np.unsignedinteger]) -> IntArray:
    return np.einsum("...i->...", np.bitwise_count(words).astype(np.int32))
