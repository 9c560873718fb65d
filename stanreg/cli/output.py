"""JSON and CSV output."""

import json
import math
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stanreg.cli.destinations import STANDARD_OUTPUT
from stanreg.cli.streams import write_standard_output
from stanreg.data.text_columns import FRAGILE, contains_character
from stanreg.utils.atomic_write import write_atomically
from stanreg.utils.output_paths import OutputKind

# Common cells that need no escape. Arrow skips them far faster than the full rule could.
_PLAIN_CELL = r"^([0-9A-Za-z]|-[0-9.]*$|$)"


def write_output(content: bytes, path: str | None, kind: OutputKind) -> None:
    """Write `content` to `path`, or to standard output if `path` is None or "-"."""
    if path in (None, STANDARD_OUTPUT):
        write_standard_output(content)
    else:
        write_atomically(path, content, kind)


def convert_to_row_dicts(table: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Convert `table` to one dict per row label. JSON has no NaN or infinity: they become None."""
    return {
        str(label): {name: value if math.isfinite(value) else None for name, value in row.items()}
        for label, row in table.to_dict("index").items()
    }


def encode_json(document: dict[str, Any]) -> bytes:
    """Encode `document` as indented JSON."""
    return (json.dumps(document, indent=2, allow_nan=False) + "\n").encode()


def encode_csv(table: pd.DataFrame) -> bytes:
    """Encode `table` as CSV, with an apostrophe before text that a spreadsheet would evaluate."""
    columns = [
        column if pd.api.types.is_numeric_dtype(column) else _escape_cells(column)
        for _, column in table.items()
    ]
    names = _escape_cells(pd.Series(table.columns)).tolist()
    texts = (column for column in columns if column.dtype == "string")
    needs_quotes = any(contains_character(pa.array(text), ',"\r\n') for text in texts)
    options = pyarrow.csv.WriteOptions(quoting_style="needed" if needs_quotes else "none")
    buffer = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(list(map(pa.array, columns)), names), buffer, options)
    return bytes(buffer.getvalue().to_pybytes())


def _escape_cells(column: pd.Series) -> pd.Series:
    if column.dtype == object:  # Binary, nested, decimal or date cells of a Parquet file.
        column = column.map(lambda c: c.hex() if isinstance(c, bytes) else str(c), "ignore")
    text = column.astype("string")
    is_plain = pc.match_substring_regex(pa.array(text), _PLAIN_CELL).fill_null(True)
    needs_escape = ~np.asarray(is_plain)
    if not needs_escape.any():
        return text
    others = text[needs_escape].str
    is_constant = others.fullmatch(r"\s*[-+]?([0-9., ]*([eE][-+]?[0-9]+)?%?|[iI]nf)\s*")
    needs_escape[np.flatnonzero(needs_escape)] = others.match(FRAGILE) & ~is_constant
    return text.mask(needs_escape, "'" + text)
