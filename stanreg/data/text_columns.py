"""Type inference for the string columns of a text file or workbook.

A column is numeric only if every cell is a number. A column with a few invalid cells remains text,
and raises an error that names it only if a model uses it.
"""

import re
from collections.abc import Collection, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stanreg.data.cells import MISSING_TOKENS, NUMBER_PATTERN
from stanreg.utils.exceptions import StanregError
from stanreg.utils.missing_words import find_ambiguous_words

# Leading zeros, more digits than a float holds, and plate and well codes such as 1E10 indicate IDs.
_IDENTIFIER = r"^(0[0-9]+|-?[0-9]{16,}|[0-9]+[eE][0-9]+)$"
_ID_DIGITS = "[0-9]+([eE][0-9]+)?|-[0-9]{16,}"
_DOTTED_CODE = r"[0-9]+(\.[0-9]{1,3})?"
_SPACES = " \u00a0\u202f"
_OTHER_MARK = {".": ",", ",": "."}
_GROUPED_DIGITS = "[-+]?[1-9][0-9]{{0,2}}([{}][0-9]{{3}})+"
_NUMBER_PATTERNS = {
    mark: f"([-+]?[0-9]*|{_GROUPED_DIGITS.format(other + _SPACES)})([{mark}][0-9]*)?"
    "([eE][-+]?[0-9]+)?"
    for mark, other in _OTHER_MARK.items()
}
# Text that a spreadsheet evaluates as a formula or strips of leading zeros, unless it is escaped
# with an apostrophe.
FRAGILE = r"\s*[=+\-@]|0[0-9]+$"


def build_typed_frame(
    names: Sequence[str],
    columns: Sequence[Any],
    selected_names: Collection[str] | None,
    decimal: str | None,
    sep: str,
) -> pd.DataFrame:
    """Build a frame from trimmed Arrow string `columns`, inferring their types.

    If `selected_names` is given, only those columns are converted. `decimal` is None unless the
    user specified it.
    """
    is_inferred = decimal is None and sep != ","
    file_marks = {m for m in ".," if is_inferred and any(_is_decimal_mark(m, x) for x in columns)}
    converted = []
    for name, label, cells in zip(names, normalize_header(names), columns, strict=True):
        if label in selected_names if selected_names else name or _contains_match(cells, "."):
            present = _mask_tokens(cells, MISSING_TOKENS)
            values = _parse_numbers(_normalize_digits(label, present, decimal, sep, file_marks))
            if values is None or (selected_names and values.null_count == len(values) > 0):
                values = _clean_labels(cells, bool(selected_names))
            converted.append((label, values))
    frame = pa.table({str(k): values for k, (_, values) in enumerate(converted)}).to_pandas()
    frame = frame if converted else pd.DataFrame(index=range(len(columns[0])))
    return frame.set_axis([name for name, _ in converted], axis=1)


def normalize_header(names: Sequence[str]) -> list[str]:
    """Convert header cells to column names. An empty cell k is "Unnamed: k", as in pandas."""
    return [
        re.sub(f"^'({FRAGILE})", r"\1", name) or f"Unnamed: {k}" for k, name in enumerate(names)
    ]


def contains_character(cells: Any, characters: str) -> bool:
    """Return whether any of the Arrow strings `cells` has one of `characters`."""
    chunks = cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]
    # Searching the buffers is far faster than a regex, but they may also hold masked cells.
    buffers = (bytes(chunk.buffers()[2] or b"") for chunk in chunks)
    is_possible = any(x.encode() in buffer for buffer in buffers for x in characters)
    return is_possible and _contains_match(cells, f"[{characters}]")


def _contains_match(cells: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _all_match(cells: Any, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(cells, f"^(?:{pattern})$"), min_count=0).as_py()


def _mask_tokens(cells: Any, tokens: Collection[str]) -> Any:
    is_missing = pc.is_in(cells, pa.array(sorted(tokens)))
    return pc.if_else(is_missing, None, cells) if pc.any(is_missing).as_py() else cells


def _clean_labels(cells: Any, is_for_model: bool) -> Any:
    """Unescape labels, and mask missing values except words that a model could take as levels."""
    words = {token for token in MISSING_TOKENS if token.isalpha()}
    cells = _mask_tokens(cells, MISSING_TOKENS - words)
    if not is_for_model and pc.any(pc.is_in(cells, pa.array(sorted(words)))).as_py():
        ambiguous_words = find_ambiguous_words(set(cells.unique().drop_null().to_pylist()))
        cells = _mask_tokens(cells, words.difference(ambiguous_words))
    return pc.replace_substring_regex(cells, f"^'({FRAGILE})", r"\1")


def _is_decimal_mark(mark: str, cells: Any) -> bool:
    """Return whether a leading cell has `mark` where it cannot be a thousands separator."""
    pattern = rf"^[-+]?[0-9{_OTHER_MARK[mark]}]*[{mark}][0-9]+$"
    marked = cells[:1000].filter(pc.match_substring_regex(cells[:1000], pattern))
    return not _all_match(marked, _GROUPED_DIGITS.format(mark))


def _normalize_digits(
    name: str, cells: Any, decimal: str | None, sep: str, file_marks: set[str]
) -> Any:
    """Rewrite numbers with a decimal point and no thousands mark. Other text is unchanged."""
    is_plain = not contains_character(cells, f",{_SPACES}")
    if is_plain and decimal != "," and (sep == "," or _is_decimal_mark(".", cells)):
        return cells
    marks = [mark for mark in decimal or ".," if _all_match(cells, _NUMBER_PATTERNS[mark])]
    if marks == [".", ","] and _contains_match(cells, ","):
        marks = [","] if "," in file_marks or sep == ";" else [] if sep == "," else marks
        _reject_ambiguous_mark(name, cells, ",", len(marks) > 1)
    elif marks == [".", ","]:
        # A writer that pads the decimal 1.200 would also pad 950.
        is_padded = _contains_match(cells, r"\.[0-9]*0$") and _contains_match(cells, "^[^.]+$")
        is_doubtful = sep != "," and "." not in file_marks and (sep == ";" or is_padded)
        _reject_ambiguous_mark(name, cells, ".", "," in file_marks or is_doubtful)
    elif not marks:
        is_doubtful = decimal == "," and _all_match(cells, NUMBER_PATTERN)
        _reject_ambiguous_mark(name, cells, ".", is_doubtful)
    elif marks == [","] and not decimal and (sep == "," or not _contains_match(cells, ",")):
        marks = []  # Without decimal=, "1,5" in a comma-separated file and 1.234.567 are text.
    elif not decimal and marks == ["."] and not _contains_match(cells, ",[0-9]{3}[.,]"):
        marks = [] if _contains_match(cells, ",") else marks  # 1.5 beside 1,500 may mix the marks.
    if not marks or (marks[0] == "." and is_plain):
        return cells
    digits = pc.replace_substring_regex(cells, f"[{_OTHER_MARK[marks[0]]}{_SPACES}]", "")
    return pc.replace_substring(digits, ",", ".")


def _reject_ambiguous_mark(name: str, cells: Any, mark: str, is_doubtful: bool) -> None:
    pattern = f"^{_GROUPED_DIGITS.format(mark)}$"
    if is_doubtful and (examples := cells.filter(pc.match_substring_regex(cells, pattern))):
        raise StanregError(
            f"In the column {name!r}, {examples[0].as_py()!r} could hold a decimal mark or a "
            'thousands mark. Give decimal="," or decimal="." (in read_table, or as --decimal).'
        )


def _parse_numbers(digits: Any) -> Any:
    """Return `digits` as float64, unchanged if they are identifiers, or None if they are text."""
    try:
        numbers = pc.cast(digits, pa.float64())
    except pa.ArrowInvalid:
        return None
    is_integer = pc.equal(numbers, pc.floor(numbers))
    if _contains_match(digits.filter(is_integer), _IDENTIFIER) and _all_match(digits, _ID_DIGITS):
        return digits
    if _all_match(digits[:100], _DOTTED_CODE) and _all_match(digits, _DOTTED_CODE):
        texts, values = (x.filter(pc.invert(is_integer)).unique() for x in (digits, numbers))
        return digits if len(texts) > len(values) else numbers  # The labels 1.1 and 1.10 differ.
    return numbers
