"""Parsing the cells of one column as numbers, labels or missing values."""

import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api import types

from stanreg.utils.arrays import FloatArray, IntArray
from stanreg.utils.exceptions import LevelError, StanregError, StanregWarning
from stanreg.utils.formatting import format_items

type Column = FloatArray | pd.Categorical
Level = str | int | float | bool
# How a formula uses a column. "either" infers the type from the cells; "group" is a column of IDs.
Role = Literal["number", "either", "label", "group"]

MISSING_TOKENS = frozenset(
    ["", ".", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null"]
)
NUMBER_PATTERN = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_ZERO_PADDED_PATTERN = r"0[0-9]+"
_BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}

_NUMBER = re.compile(rf"{NUMBER_PATTERN}|[-+]?inf(?:inity)?", re.IGNORECASE)
_NUMBER_LIKE = re.compile(r"\(?[-+−]?[$€£]?\s?[0-9][0-9.,'’\s]*(?:[eE][-+]?[0-9]+)?\s?[%$€£]?\)?")
_MEASUREMENT = re.compile(r"[<>≤≥~]?\s?[-+]?[0-9]+[.,][0-9]+\s?[^\s0-9]*")
_CENSORED = re.compile(rf"[<>≤≥]=?\s?{NUMBER_PATTERN}")
_DATE = re.compile(
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](?:\d\d?|[A-Za-z]{3,9})[-/. ]\d{2,4}"
    r"|[A-Za-z]{3,9} \d\d?, \d{4})(?:[T ]\d.*)?|\d\d?:\d\d:\d\d"
)
_GENOTYPE = re.compile(r"(?:([a-z])[/|]?\1\s?)+")


def get_label_key(level: Any) -> str:
    """Return the string by which a label is matched, so that 2, 2.0 and "2" are one level."""
    if isinstance(level, float | np.floating) and float(level).is_integer():
        return str(int(level))
    return unicodedata.normalize("NFC", str(level))


def read_column(series: pd.Series, name: str, role: Role, known: Collection[str] = ()) -> Column:
    """Parse `series` according to `role`, naming the column `name` in errors.

    The result has shape (n,). It is a float array with NaN for a missing value, or a categorical
    with the code -1 for one. The labels in `known` are never missing.
    """
    if role in ("number", "either") and is_numeric(series.dtype):
        return _require_finite(series.to_numpy(dtype=float, na_value=np.nan), series.index, name)
    declared = isinstance(series.dtype, pd.CategoricalDtype)
    # In a categorical dtype, "NA" is a level, such as North America.
    missing_tokens = {"", "."} if declared and role != "number" else MISSING_TOKENS
    labels = _parse_labels(series, name, declared, {x for x in missing_tokens if x not in known})
    if role == "number" or (role == "either" and not declared and _is_numeric_text(labels, name)):
        return _require_finite(_parse_numbers(labels, series.index, name), series.index, name)
    if role != "group":
        require_consistent_spelling(labels, name, declared or role == "label")
    return labels


def convert_to_labels(values: Column) -> pd.Categorical:
    """Convert a numeric column to a categorical. A categorical is returned unchanged."""
    return (
        values
        if isinstance(values, pd.Categorical)
        else _parse_labels(pd.Series(values), "", False)
    )


def get_observed_levels(labels: pd.Categorical) -> tuple[Level, ...]:
    """Return the levels that occur in `labels`, in category order."""
    counts = np.bincount(labels.codes[labels.codes >= 0], minlength=len(labels.categories))
    return tuple(labels.categories[counts > 0].tolist())


def find_level_indices(labels: pd.Categorical, levels: Sequence[Level]) -> IntArray:
    """Return the index in `levels` of each label, or -1 for a missing or unknown label."""
    index_by_key = {get_label_key(level): index for index, level in enumerate(levels)}
    indices = [index_by_key.get(get_label_key(level), -1) for level in labels.categories.tolist()]
    if -1 in indices:  # A stored number has no spelling, so 0.5 matches the text "0.50".
        level_keys = [_get_numeric_key(level) for level in levels]
        counts = Counter(level_keys)
        index_by_key = {key: index for index, key in enumerate(level_keys) if counts[key] == 1}
        for k, label in enumerate(labels.categories.tolist()):
            index = index_by_key.get(key := _get_numeric_key(label), -1)
            is_spelled = index < 0 or (isinstance(label, str) and isinstance(levels[index], str))
            if indices[k] < 0 and not (is_spelled and "." in key):
                indices[k] = index
    return np.array([*indices, -1])[labels.codes]


def _get_numeric_key(level: Level) -> str:
    """Return the key of `level` without trailing decimal zeros."""
    key = get_label_key(level)
    return key.rstrip("0").rstrip(".") if re.fullmatch(r"-?[0-9]+\.[0-9]+", key) else key


def require_level_indices(
    labels: pd.Categorical, levels: Sequence[Level], name: str, hint: str = ""
) -> IntArray:
    """Return the index in `levels` of each label, or raise `LevelError` if one has none."""
    codes = find_level_indices(labels, levels)
    if (codes < 0).any():
        unknown_levels = get_observed_levels(labels[codes < 0])
        raise LevelError(
            f"{name!r} has the level {format_items(unknown_levels, 4)}, which the fit "
            f"has not seen. Its known levels are {format_items(levels)}. {hint}".strip()
        )
    return codes


def concatenate_columns(first: Column, second: Column) -> Column:
    """Concatenate two numeric columns, or two categoricals with the levels of `first` first."""
    if not isinstance(first, pd.Categorical) or not isinstance(second, pd.Categorical):
        return np.concatenate([first, second])
    indices = find_level_indices(
        pd.Categorical(second.categories, second.categories), first.categories.tolist()
    )
    levels = [*first.categories, *second.categories[indices < 0]]
    codes = np.concatenate([first.codes, find_level_indices(second, levels)])
    return pd.Categorical.from_codes(codes, pd.Index(levels, dtype=object))


def is_numeric(dtype: Any) -> bool:
    """Return whether `dtype` is a real numeric or boolean dtype."""
    if isinstance(dtype, pd.CategoricalDtype) or types.is_complex_dtype(dtype):
        return False
    return bool(types.is_numeric_dtype(dtype) or types.is_bool_dtype(dtype))


def is_boolean(series: pd.Series, values: Column) -> bool:
    """Return whether `values`, the parsed `series`, are numbers read from true and false."""
    if is_numeric(series.dtype) or not isinstance(values, np.ndarray):
        return bool(types.is_bool_dtype(series.dtype)) and isinstance(values, np.ndarray)
    is_binary = (values == 0) | (values == 1)
    return bool((is_binary | np.isnan(values)).all()) and all(
        str(cell).strip().lower() in _BOOLEAN_VALUES for cell in series[is_binary].unique()
    )


def _require_finite(values: FloatArray, index: pd.Index, name: str) -> FloatArray:
    is_infinite = np.isinf(values)
    if is_infinite.any():
        raise StanregError(
            f"The column {name!r} is infinite in row {index[is_infinite.argmax()]}. "
            "Correct the value, or make it missing."
        )
    return values


def _normalize_cell(cell: Any, missing_tokens: Collection[str]) -> Level | None:
    """Convert `cell` to a built-in scalar, or to None if it denotes a missing value."""
    if isinstance(cell, np.number | np.bool_):
        cell = cell.item()
    if isinstance(cell, float):
        return None if np.isnan(cell) else int(cell) if cell.is_integer() else cell
    if isinstance(cell, int):
        return cell
    text = unicodedata.normalize("NFC", str(cell).strip())
    return None if text in missing_tokens else text


def _parse_labels(
    series: pd.Series, name: str, declared: bool, missing_tokens: Collection[str] = MISSING_TOKENS
) -> pd.Categorical:
    """Convert `series` to a categorical of trimmed levels, sorted unless `declared`."""
    try:
        codes, cells = (
            (series.cat.codes.to_numpy(), series.cat.categories) if declared else series.factorize()
        )
    except (TypeError, NotImplementedError) as error:
        raise StanregError(f"The column {name!r} must hold one number or label a row.") from error
    normalized = [_normalize_cell(cell, missing_tokens) for cell in cells.tolist()]
    levels = list(
        {get_label_key(level): level for level in normalized if level is not None}.values()
    )
    if not declared:
        levels.sort(key=get_natural_sort_key)
    index_by_key = {get_label_key(level): index for index, level in enumerate(levels)}
    new_codes = [
        -1 if level is None else index_by_key[get_label_key(level)] for level in normalized
    ]
    return pd.Categorical.from_codes(
        np.array([*new_codes, -1])[codes], pd.Index(levels, dtype=object), validate=False
    )


def get_natural_sort_key(level: Level) -> tuple[bool, float, str]:
    """Return a key that sorts numbers and numeric strings by value, then text by code point."""
    value = _parse_number(level)
    return value is None, value or 0.0, str(level)


def _parse_number(level: Level) -> float | None:
    if not isinstance(level, str) or _NUMBER.fullmatch(level):
        return float(level)
    return _BOOLEAN_VALUES.get(level.lower())


def _is_numeric_text(labels: pd.Categorical, name: str) -> bool:
    """Return whether a text column is intended as numeric, even if some cells are invalid."""
    texts = [str(level) for level in labels.categories.tolist()]
    if any(_DATE.fullmatch(text) for text in texts[:100]) or _is_duration(texts):
        raise StanregError(
            f"The column {name!r} holds dates or times, such as {texts[0]!r}. Convert it to a "
            "number in the unit that you want, such as days since the start, or write "
            f"C({name}) for one level a date."
        )
    zero_padded = [text for text in texts if re.fullmatch(_ZERO_PADDED_PATTERN, text)]
    if zero_padded and all(text.isdigit() for text in texts):
        raise StanregError(
            f"The column {name!r} holds digits with leading zeros, such as {zero_padded[0]!r}. "
            f"Write C({name}) or (1 | {name}) if they are labels, or I(+{name}) if numbers."
        )
    numeric_count = sum(
        _parse_number(text) is not None or bool(_NUMBER_LIKE.fullmatch(text)) for text in texts
    )
    has_units = len(texts) > 5 and all(_MEASUREMENT.fullmatch(text) for text in texts)
    if numeric_count:  # In a column with no other number, "<18" and ">65" are interval labels.
        numeric_count += sum(bool(_CENSORED.fullmatch(text)) for text in texts)
    return has_units or 2 * numeric_count >= len(texts)


def _is_duration(texts: Sequence[str]) -> bool:
    return bool(texts) and bool(re.fullmatch(r"-?\d+ days?,? [+\d:.]+", texts[0]))


def _parse_numbers(labels: pd.Categorical, index: pd.Index, name: str) -> FloatArray:
    values = [_parse_number(level) for level in labels.categories.tolist()]
    is_invalid = np.array([value is None for value in values] + [False])[labels.codes]
    if is_invalid.any():
        row = is_invalid.argmax()
        message = (
            f"The column {name!r} is used as a number, but row {index[row]} holds "
            f"{labels[row]!r}. Correct the cell or leave it empty. For a predictor whose values "
            f"are labels, write C({name})."
        )
        if "," in str(labels[row]):
            message += ' If a file has decimal commas, give decimal="," (--decimal).'
        raise LevelError(message)
    return np.array([*values, np.nan], dtype=float)[labels.codes]


def require_consistent_spelling(labels: pd.Categorical, name: str, declared: bool) -> None:
    """Reject levels that differ only in case, whitespace, trailing punctuation or a final ".0".

    If `declared` is true, warn instead of raising. Genotypes such as Aa and AA are exempt.
    """
    spellings = defaultdict(list)
    for level in get_observed_levels(labels):
        words = unicodedata.normalize("NFKC", str(level)).casefold().split()
        spellings[re.sub(r"(?<=\d)\.0+$|[\u200b\ufeff]", "", " ".join(words)).rstrip(".,;")].append(
            level
        )
    for normalized, variants in spellings.items():
        is_genotype = _GENOTYPE.fullmatch(normalized) or (
            len(normalized) == 1 and len(spellings) == 1
        )
        if len(variants) > 1 and not is_genotype:
            message = (
                f"The column {name!r} has the levels {format_items(variants)}, which look alike."
            )
            if not declared:
                raise StanregError(
                    f"{message} Spell them one way, or write C({name}) if they differ."
                )
            warnings.warn(f"{message} They remain separate levels.", StanregWarning, stacklevel=2)
