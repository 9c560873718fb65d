"""Detection of the header among the leading rows of a text file or a sheet."""

import re
import statistics
from collections.abc import Sequence

from stanreg.data.cells import MISSING_TOKENS
from stanreg.utils.exceptions import StanregError
from stanreg.utils.formatting import format_items

MAX_SAMPLE_ROWS = 60
NUMERIC_CELL = re.compile(r"[<>]?[-+−]?[.,]?[0-9][0-9.,]*([eE][-+]?[0-9]+)?%?")
_YEARS = re.compile(r"(19|20)\d\d( (19|20)\d\d)+")

type Rows = Sequence[Sequence[str]]


def resolve_header(
    rows: Rows, starts_at_table: bool, header: bool | None, names: Sequence[str] | None
) -> tuple[int, list[str]]:
    """Return the index of the first data row in the trimmed `rows`, and the column names.

    If `starts_at_table` is false, titles and notes may precede the table. `header` and `names`
    are the options of `read_table`.
    """
    nonempty_indices = [k for k, row in enumerate(rows) if any(row)]
    if not nonempty_indices:
        raise StanregError("It holds no table.")
    index = nonempty_indices[0] if starts_at_table else _find_spanning_row(rows)
    first_row, body = list(rows[index]), [row for row in rows[index + 1 :] if any(row)]
    is_data = _is_data_row(first_row, body)
    if not starts_at_table and not all(first_row[1:]) and body and all(body[0]):
        has_number = any(map(NUMERIC_CELL.fullmatch, body[0]))
        if not has_number and _is_data_row(body[0], body[1:]) is False:
            # The first row has the headings of groups of columns.
            start, column_names = resolve_header(rows[index + 1 :], True, header, names)
            return index + 1 + start, column_names
    if is_data and index != nonempty_indices[0] and header is not False:
        previous_index = max(k for k in nonempty_indices if k < index)
        if len(rows[previous_index]) == len(first_row) and any(rows[previous_index][1:]):
            # A header such as "y,x,,," names too few columns to span the table.
            start, column_names = resolve_header(rows[previous_index:], True, header, names)
            return previous_index + start, column_names
    width = statistics.mode(map(len, body or [first_row]))
    if header is None and is_data and not names:
        raise StanregError(
            f"Its first row ({format_items(first_row, 5)}) holds data, not column names. Give "
            "header=False and names= (--no-header, --names), or header=True (--header)."
        )
    is_unnamed = names and is_data is not False and first_row != list(names)
    if header is False or (header is None and is_unnamed):
        return index, list(names or (f"V{k + 1}" for k in range(len(first_row))))
    # R's write.table starts each row with its name, which has no header cell.
    row_names = {row[0] for row in body if len(row) == len(first_row) + 1 and row[-1]}
    if len(row_names) == len(body) > 0:
        first_row = ["", *first_row]
    elif not any(first_row[width:]) and not any(any(row[len(first_row) :]) for row in body):
        first_row = [*first_row, *[""] * width][:width]  # Trailing separators on one side only.
    return index + 1, list(names or first_row)


def _find_spanning_row(rows: Rows) -> int:
    """Return the index of the first row that spans the table, unlike a title or a note."""
    extents = [max((k + 1 for k, cell in enumerate(row) if cell), default=0) for row in rows]
    counts = [sum(map(bool, row)) for row in rows]
    width = max(statistics.multimode(len(row) for row in rows if any(row)))
    extent = max(end for row, end in zip(rows, extents, strict=True) if len(row) == width)
    candidates = (
        k
        for k, row in enumerate(rows)
        if len(row) >= width - 1
        and extents[k] <= width + 1
        and counts[k] >= min(2, extent, max(counts))
        and 2 * extents[k] > extent
        and (len(row) == width or counts[k] > 2 or counts[k] == 2 <= width <= 3)
    )
    return next(candidates, 0)


def _is_data_row(row: Sequence[str], body: Rows) -> bool | None:
    """Return whether `row` is numeric in the numeric columns of `body`, or None if it has none.

    A row of years, or one whose first cell is empty as in a labeled matrix, is a header.
    """
    numbers = []
    for cell, *cells in zip(row, *(other for other in body if len(other) == len(row)), strict=True):
        is_number = [bool(NUMERIC_CELL.fullmatch(c)) for c in cells if c not in MISSING_TOKENS]
        if cell not in MISSING_TOKENS and 2 * sum(is_number) > len(is_number):
            if not NUMERIC_CELL.fullmatch(cell):
                return False
            numbers.append(cell)
    return bool(row[0] and not _YEARS.fullmatch(" ".join(numbers))) if numbers else None
