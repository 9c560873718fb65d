"""Numbers that stand for missing values in a file."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from stanreg.utils.arrays import FloatArray
from stanreg.utils.exceptions import StanregError

_REPEATED_DIGITS = [int(digit * count) for digit in "789" for count in range(2, 10)]
_MAGNITUDES = [*_REPEATED_DIGITS, 97, 98, 997, 998, 9997, 9998, 99.9, 99.99, 999.9, 999.99, 9999.9]
_CODES = {*_MAGNITUDES, *(-code for code in _MAGNITUDES), 9, -1, -7, -8, -9, -32768, 65535}
_MIN_OTHER_COUNT = 5


def get_column_codes(na_values: Any, name: str) -> list[str] | None:
    """Return the entries of `na_values` for the column `name`, or None if it has no entry."""
    codes = na_values.get(name) if isinstance(na_values, Mapping) else na_values
    if codes is None:
        return None
    return list(map(str, codes if pd.api.types.is_list_like(codes) else [codes]))


def mask_missing_codes(frame: pd.DataFrame, na_values: Any, checked_names: Any) -> pd.DataFrame:
    """Mask `na_values`, and raise if a column in `checked_names` has an undeclared code."""
    findings = []
    for index, (name, column) in enumerate(frame.items()):
        if codes := get_column_codes(na_values, str(name).strip()):
            numbers = pd.to_numeric(pd.Series(codes), errors="coerce").dropna()
            frame.isetitem(index, column.mask(column.isin(codes) | column.isin(numbers)))
        elif codes is None and name in checked_names and column.dtype.kind in "iuf":
            values = column.to_numpy(dtype=float, na_value=np.nan)
            findings += [
                f"{name!r} has {code:.10g} in row {frame.index[(values == code).argmax()]}"
                for code in _find_far_codes(values)
            ]
    if findings:
        raise StanregError(
            f"The column {', and '.join(findings[:10])}, far from every other value. List the "
            "codes of missing values in na_values= (--na-values), or give na_values=[] "
            '(--na-values "") if the values are real.'
        )
    return frame


def _find_far_codes(values: FloatArray) -> list[float]:
    """Return the conventional codes in `values` that a wide gap separates from the others."""
    if not len(values) or _CODES.isdisjoint([np.fmin.reduce(values), np.fmax.reduce(values)]):
        return []
    levels, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    is_code = np.isin(levels, list(_CODES))
    others = np.repeat(levels[~is_code], counts[~is_code])
    if len(others) < _MIN_OTHER_COUNT or others[0] == others[-1]:
        return []
    low, high, is_discrete = others[0], others[-1], (others % 1 == 0).mean() > 0.5
    far_codes = []
    for code, count in zip(levels[is_code].tolist(), counts[is_code], strict=True):
        if count > 1 and not is_discrete:  # Continuous values have no ties.
            min_gap = float(others.std())
        elif code < 0:
            min_gap = 4 * others.std() if low < 0 or code == -1 else 0
        else:  # Skewed data have isolated maxima, and doses such as 1, 3, 9 have wide gaps.
            is_likely = count > 1 and (code > 9 or np.diff(others).max() == 1)
            min_gap = max((high - low) * (1 if is_likely else 5), high / 2)
        if max(low - code, code - high) >= max(min_gap, 2):
            far_codes.append(code)
    return far_codes
