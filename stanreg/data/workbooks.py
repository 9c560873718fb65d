"""Reading one sheet of a workbook as rows of strings."""

import re
import zipfile
from itertools import product
from pathlib import Path
from typing import Any

from stanreg.data.cells import get_label_key
from stanreg.data.header import MAX_SAMPLE_ROWS, NUMERIC_CELL
from stanreg.utils.exceptions import StanregError, build_unknown_name_error
from stanreg.utils.formatting import format_items

_NOTES_SHEET_NAME = re.compile(r"read.?me|notes?|code.?book|(data.)?dictionary", re.IGNORECASE)


def read_sheet(path: Path, sheet: str | int | None) -> tuple[list[list[str]], list[Any]]:
    """Return the rows of `sheet`, or of the only data sheet, and its merged cell ranges."""
    from python_calamine import CalamineError, CalamineWorkbook

    is_ods = path.suffix.lower() == ".ods"  # Calamine does not report its merged cells.
    try:
        with CalamineWorkbook.from_path(path) as workbook:
            sheets = {
                name: workbook.get_sheet_by_name(name, load_merged_cells=not is_ods)
                for name in workbook.sheet_names
            }
    except CalamineError as error:
        raise StanregError(f"It is not a readable workbook ({error}).") from error
    if is_ods and re.search(
        rb'number-rows-spanned="(?!1")', zipfile.Path(path, "content.xml").read_bytes()
    ):
        raise StanregError("It has cells merged over rows. Unmerge them, or save it as .xlsx.")
    name = _find_data_sheet(sheets) if sheet is None else str(sheet)
    if name not in sheets or isinstance(sheet, int):
        name = {str(index): name for index, name in enumerate(sheets)}.get(name, name)
    if name not in sheets:
        raise build_unknown_name_error("sheet", name, sheets)
    rows = [list(map(get_label_key, row)) for row in sheets[name].to_python(skip_empty_area=False)]
    return rows, [] if is_ods else sheets[name].merged_cell_ranges


def fill_merged_cells(rows: list[list[str]], merged_ranges: list[Any], first_row: int) -> None:
    """Copy each merged cell at or below `first_row` down its range, and across if it is numeric."""
    for (top, left), (bottom, right) in merged_ranges:
        if first_row <= top < len(rows) and left < len(rows[top]):
            value = rows[top][left]
            columns = range(len(rows[top]))[left : right + 1]
            for row, column in product(rows[top : bottom + 1], columns):
                row[column] = value if column == left or NUMERIC_CELL.fullmatch(value) else ""


def _find_data_sheet(sheets: dict[str, Any]) -> str:
    """Return the name of the only nonempty sheet, or of the only one with a numeric column."""
    nonempty_names = [name for name, sheet in sheets.items() if sheet.height] or list(sheets)[:1]
    names = [
        name
        for name in nonempty_names
        if not _NOTES_SHEET_NAME.fullmatch(name)
        and any(
            sum(bool(NUMERIC_CELL.fullmatch(str(cell))) for cell in column) > 1
            for column in zip(*sheets[name].to_python(nrows=MAX_SAMPLE_ROWS), strict=True)
        )
    ] or nonempty_names
    if len(names) > 1:
        raise StanregError(
            f"It has the sheets {format_items(nonempty_names)}. Choose with sheet= (--sheet)."
        )
    return names[0]
