"""Splitting delimited text into columns of strings.

CleverCSV detects the separator if there are several candidates, and Arrow parses the rows.
"""

import csv
import io
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from stanreg.utils.exceptions import StanregError
from stanreg.utils.formatting import format_items

_MAX_SAMPLE_CHARACTERS = 30_000
_SEPARATORS = (",", ";", "\t", "|", " ")


def detect_separator(lines: list[str]) -> str:
    """Return the separator of `lines`, where " " stands for any whitespace."""
    unquoted = [re.sub('"[^"]*"', "", line) for line in lines if line.strip()]
    # Each candidate's distinct counts per line. A stray quote leaves the choice to CleverCSV.
    counts = {mark: {line.count(mark) for line in unquoted} for mark in (*_SEPARATORS, '"')}
    present = [mark for mark, line_counts in counts.items() if any(line_counts)]
    if len(present) == 1 and present[0] not in ' "' and len(counts[present[0]]) == 1:
        return present[0]
    import clevercsv

    line_length = _MAX_SAMPLE_CHARACTERS // max(len(lines), 1)
    sample = "\n".join(line.strip(" \n")[:line_length] for line in lines if line.strip())
    dialect = clevercsv.Sniffer().sniff(sample or ",", delimiters=list(_SEPARATORS))
    if dialect is None:
        raise StanregError('Its separator is unclear. Give sep="," or the like (--sep).')
    return str(dialect.delimiter or ",")


def split_leading_rows(lines: list[str], sep: str) -> tuple[list[list[str]], list[int]]:
    """Return the trimmed cells of each row, and the line index of each row boundary."""
    reader = csv.reader(io.StringIO(_strip_padding("".join(lines), sep)), delimiter=sep)
    rows = [([cell.strip() for cell in row], reader.line_num) for row in reader]
    return [row for row, _ in rows], [0, *(end for _, end in rows)]


def split_cells(text: str, sep: str, names: list[str], skip_footer: int) -> list[Any]:
    """Parse `text` into one Arrow string array for each name. An empty line is an empty row."""
    if skip_footer:
        text = "".join(text.rstrip(f"\n \t{sep}").rsplit("\n", skip_footer)[:-skip_footer])
    body = (_strip_padding(text, sep).rstrip("\n") + "\n").encode()
    column_keys = [str(k) for k in range(len(names))]
    blank_indices: list[int] = []
    ragged_rows: list[Any] = []

    def handle_invalid_row(row: Any) -> str:
        if row.text.replace(sep, "").strip():
            ragged_rows.append(row)
        blank_indices.append(row.number - 1 - len(blank_indices))
        return "skip"

    cells = pyarrow.csv.read_csv(
        pa.BufferReader(body),
        pyarrow.csv.ReadOptions(column_names=column_keys, use_threads=False, block_size=2**24),
        pyarrow.csv.ParseOptions(
            delimiter=sep,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=handle_invalid_row,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(column_keys, pa.string())),
    )
    for row in ragged_rows:
        raise StanregError(
            f"The line {row.text[:80]!r} has {row.actual_columns} cells, but there are "
            f"{len(names)} column names: {format_items(names, 5)}. Correct the line, give "
            "skip_footer= (--skip-footer) if it is a note below the table, or give sep= (--sep) "
            "or skip= (--skip) if the header was misread."
        )
    if len(cells) and cells.column(-1)[-1].as_py().endswith("\n") and body.count(b'"') % 2:
        raise StanregError("A quote opens a cell and is never closed.")
    if blank_indices:
        indices = np.insert(np.arange(len(cells)), blank_indices, -1)
        return [column.fill_null("") for column in cells.take(pa.array(indices, mask=indices < 0))]
    return list(cells.columns) if body != b"\n" else list(cells[:0].columns)


def _strip_padding(text: str, sep: str) -> str:
    """Remove repeated whitespace separators, and the spaces before a quoted cell."""
    if sep != " " and ('"' not in text or ' "' not in text):
        return text
    parts = text.split('"')
    unquoted = "\0".join(parts[::2])
    if sep == " ":
        unquoted = re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]+", " ", unquoted))
    else:
        unquoted = re.sub(rf"(?<![^\n{re.escape(sep)}]) +\0", "\0", unquoted)
    parts[::2] = unquoted.split("\0")
    return '"'.join(parts)
