"""Detection of rows that are statistics of other rows, such as totals and means.

A row's score is the number of decimal digits in which it agrees with statistics of the rows above
it. The threshold grows with the number of rows tested, and is lower for a row with a keyword, or
with a cell unlike the others in its column.
"""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from stanreg.data.header import NUMERIC_CELL
from stanreg.utils.arrays import FloatArray, IntArray

_MAX_GROUP_ROWS = 2000
_FOOTER_ROWS = 8
_MAX_CANDIDATES = 20
_NEIGHBOR_ROWS = 30
_KEYWORD_DIGITS, _IRREGULAR_DIGITS, _REGULAR_DIGITS = 0.5, 2.0, 4.0
_KEYWORD = re.compile(
    r"(?i)\b((sub)?tota+l\w*|sum|\w*summe|gesamt\w*|suma|somm[ae]|mean|avg|mittelwert|moyenne|"
    r"promedio|итого)\b|[合小总][計计]"
)
# Elsewhere than in a footer, these words are often labels.
_FOOTER_KEYWORD = re.compile(
    r"(?i)(average|median|sd|st\w*\.? ?dev\w*|std|min(imum)?|max(imum)?|n|count)\W*"
)


def find_summary_row(values: FloatArray, cells: Sequence[Any]) -> int | None:
    """Return the index of the first row that summarizes the rows above it, or those below it.

    `values`, of shape (n, k), has the numeric columns, and `cells` the Arrow strings of all.
    """
    n = len(values)
    # The first subtotal summarizes all rows above it, so no later group needs a test.
    indices = np.union1d(np.arange(min(n, _MAX_GROUP_ROWS)), np.arange(max(0, n - _FOOTER_ROWS), n))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        for step in (1, -1):
            rows = values[::step]
            scores = _score_rows(rows, indices, _compute_running_statistics(rows, indices))
            is_candidate = (scores > 0) & (scores >= np.sort(scores)[-_MAX_CANDIDATES:][0])
            is_footer = (indices >= max(3, n - _FOOTER_ROWS)) & (step == 1)
            for k in np.flatnonzero(is_candidate | is_footer):
                index, row_index = indices[k], range(n)[::step][indices[k]]
                threshold = _get_threshold(cells, row_index, bool(is_footer[k]))
                if is_footer[k] and threshold == _KEYWORD_DIGITS:
                    expected = _compute_footer_statistics(rows[:index])
                    scores[k] = max(scores[k], _score_rows(rows, indices[[k]], expected)[0])
                if threshold == _REGULAR_DIGITS and row_index not in (0, *range(n)[-_FOOTER_ROWS:]):
                    threshold += 2  # A subtotal with an ordinary label is rare.
                if threshold > _KEYWORD_DIGITS:
                    threshold += np.log10(min(index + 1, n - index) * (1 if step == 1 else 3))
                if scores[k] > threshold and (index > 2 or threshold < _REGULAR_DIGITS):
                    return row_index
    return None


def _compute_running_statistics(rows: FloatArray, indices: IntArray) -> FloatArray:
    """Return the total, the total of subtotals and the mean above each of `indices`."""
    is_present = ~np.isnan(rows)
    blocks = (np.add.reduceat(a, indices) for a in (np.where(is_present, rows, 0), is_present))
    sums, counts = (np.cumsum(np.insert(block[:-1], 0, 0, axis=0), axis=0) for block in blocks)
    sums[counts < 2] = np.nan
    return np.array([sums, np.where(counts > 5, sums / 2, np.nan), sums / counts])


def _compute_footer_statistics(rows: FloatArray) -> FloatArray:
    statistics = [function(rows, 0) for function in (np.nanmedian, np.nanmin, np.nanmax)]
    spreads = [np.nanstd(rows, 0, ddof=ddof) for ddof in (0, 1)]
    return np.array([*statistics, *spreads, np.isfinite(rows).sum(0)])[:, None]


def _score_rows(rows: FloatArray, indices: IntArray, expected: FloatArray) -> FloatArray:
    """Score `rows[indices]` against `expected`, of shape (statistics, len(indices), k)."""
    digits = np.array(
        [_count_digits(rows[:, k], indices, expected[..., k]) for k in range(rows.shape[1])]
    )
    mismatch_counts = np.isfinite(rows[indices]).sum(1) - np.isfinite(digits).sum(0)
    # Columns are often correlated, so each further match has less weight.
    weights = np.minimum(1, 2.0 ** (1 - np.arange(len(digits))))
    scores = weights @ np.sort(np.nan_to_num(digits), axis=0)[::-1] - mismatch_counts
    return np.where((digits > 0).sum(0) >= mismatch_counts, scores, 0)


def _count_digits(column: FloatArray, indices: IntArray, expected: FloatArray) -> FloatArray:
    """Return -log10 of the chance of each cell's best match with `expected`, or NaN for none."""
    cells = column[indices]
    sample = np.r_[column[:_MAX_GROUP_ROWS], column[_MAX_GROUP_ROWS:][-_MAX_GROUP_ROWS:]]
    sample = np.sort(sample[np.isfinite(sample)])
    if len(sample) < 3:
        return np.full(len(cells), np.nan)
    lower, median, upper = np.interp([0.25, 0.5, 0.75], np.linspace(0, 1, len(sample)), sample)
    resolution = np.sort(_get_resolutions(sample, upper - lower))[(len(sample) + 2) // 4]
    is_outlier = np.abs(cells - median) > 2 * (upper - lower)
    # A total of rounded values accumulates their rounding errors.
    unit = np.minimum(resolution, _get_resolutions(cells, upper - lower))
    tolerance = unit * np.where(is_outlier & (unit < 1), np.sqrt(indices), 1.01) / 2
    error = np.fmin.reduce(np.abs(expected - cells))
    spread = np.maximum(2 * (upper - lower), np.abs(cells - median) * indices**is_outlier)
    tie_count = np.searchsorted(sample, cells, "right") - np.searchsorted(sample, cells) - 1
    chance = np.maximum(np.maximum(unit, 2 * error) / spread, tie_count / len(sample))
    # The center point of a designed experiment is the mean of its few settings.
    is_informative = is_outlier | (np.count_nonzero(np.diff(sample)) > 2)
    is_informative &= (cells != column[indices - 1]) | (cells != column[indices - 2])  # A run.
    return np.where(error <= tolerance, -np.log10(np.minimum(chance, 1)) * is_informative, np.nan)


def _get_resolutions(values: FloatArray, scale: float) -> FloatArray:
    """Return the unit of each value's last decimal, ignoring float32 rounding errors."""
    factors = 10.0 ** np.arange(8)[:, None]
    errors = np.abs(np.rint(values * factors) / factors - values)
    return 0.1 ** (errors > 1e-7 * np.abs(values) + 1e-6 * scale).sum(0)


def _get_threshold(cells: Sequence[Any], row_index: int, is_footer: bool) -> float:
    """Return the score that a row must exceed, judged by its labels and those of its neighbors."""
    threshold, start = _REGULAR_DIGITS, max(0, row_index - _NEIGHBOR_ROWS)
    for column in cells:
        if NUMERIC_CELL.fullmatch(cell := column[row_index].as_py()):
            continue
        others = column[start : row_index + _NEIGHBOR_ROWS].to_pylist()
        above = others[: row_index - start] or others[1:]
        if others.count(cell) > max(1, len(others) / 3) or cell in above[-1:]:
            continue
        is_footer_label = is_footer and column is cells[0] and others.count(cell) == 1
        if _KEYWORD.search(cell) or (is_footer_label and _FOOTER_KEYWORD.fullmatch(cell)):
            return _KEYWORD_DIGITS
        shape, *shapes = (re.sub(r"[-+.,0-9]+", "0", label) for label in (cell, *above))
        is_uniform = len(set(shapes)) <= max(1, len(shapes) / 3) or not cell
        if shape not in shapes and is_uniform and others[row_index - start + 1 :][:1] != [cell]:
            threshold = _IRREGULAR_DIGITS
    return threshold
