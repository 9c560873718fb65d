"""Reading one file, in any format, with the options of `read_table`."""

import csv
import io
import lzma
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from stanreg.data import delimited, workbooks
from stanreg.data.arrow import convert_arrow_table
from stanreg.data.cells import Role
from stanreg.data.header import MAX_SAMPLE_ROWS, resolve_header
from stanreg.data.missing_codes import mask_missing_codes
from stanreg.data.table import get_column_names
from stanreg.data.text_columns import normalize_header
from stanreg.data.text_table import PLINK_COLUMN_NAMES, TextTable
from stanreg.utils import validation
from stanreg.utils.exceptions import StanregError, build_unknown_name_error

type Roles = Mapping[str, Role] | None

BATCH_CELLS = 2**22
PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_UNSUPPORTED_SUFFIXES = (".sav", ".rds", ".rdata", ".rda", ".json", ".pkl", ".h5", ".7z", ".tar")
_FEATHER_SUFFIXES = (".feather", ".arrow", ".ipc")
_FRAME_READERS: dict[str, Callable[[Path], Any]] = {
    ".dta": pd.read_stata,
    **dict.fromkeys((".sas7bdat", ".xpt"), partial(pd.read_sas, encoding="utf-8")),
}
_TYPED_SUFFIXES = (*PARQUET_SUFFIXES, *_FEATHER_SUFFIXES, *_FRAME_READERS)
_READ_ERRORS = (
    *(OSError, ValueError, LookupError, EOFError, RuntimeError, csv.Error, struct.error),
    *(zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException),
)


def _open_zip_member(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not n.startswith("__MACOSX") and n[-1] != "/"]
        if len(names) != 1:
            raise StanregError(f"It is an archive of {len(names)} files. Extract the table.")
        return archive.open(names[0])


_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    **dict.fromkeys((".gz", ".bgz"), partial(pa.input_stream, compression="gzip")),
    ".bz2": partial(pa.input_stream, compression="bz2"),
    ".zst": partial(pa.input_stream, compression="zstd"),
    ".lz4": partial(pa.input_stream, compression="lz4"),
    ".xz": lzma.open,
    ".zip": _open_zip_member,
}


def strip_compression(path: Path) -> Path:
    """Return `path` in lowercase, without a suffix of compression."""
    path = Path(str(path).lower())
    return path.with_suffix("") if path.suffix in _DECOMPRESSORS else path


@dataclass(frozen=True)
class TableFile:
    """A file path with its parsing options, which `read_table` documents.

    If `keeps_all_rows` is true, empty rows and summary rows are read like any others. If
    `is_verbatim` is true, no cell is converted either.
    """

    path: Path
    sep: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    skip: int | None = None
    sheet: str | int | None = None
    header: bool | None = None
    names: Sequence[str] | None = None
    na_values: Any = None
    skip_footer: int = 0
    keeps_all_rows: bool = False
    is_verbatim: bool = False

    def __post_init__(self) -> None:
        if "\0" in str(self.path):
            raise StanregError(f"The path {str(self.path)!r} has a NUL character.")
        if self.sep is not None and not (isinstance(self.sep, str) and len(self.sep.encode()) == 1):
            raise StanregError(
                f'sep must be one character, or " " for any whitespace; got {self.sep!r}.'
            )
        if not isinstance(self.header, bool | None):
            raise StanregError(f"header must be True, False or None; got {self.header!r}.")
        if self.names is not None and not (
            pd.api.types.is_list_like(self.names) and all(isinstance(n, str) for n in self.names)
        ):
            raise StanregError(f"names must be a list of strings; got {self.names!r}.")
        if self.decimal is not None:
            validation.validate_choice("decimal", self.decimal, (".", ","))
        if self.skip is not None:
            validation.validate_integer("skip", self.skip, 0)
        validation.validate_integer("skip_footer", self.skip_footer, 0)

    @property
    def suffix(self) -> str:
        """The lowercase suffix that gives the format."""
        return strip_compression(self.path).suffix

    def read_column_names(self) -> list[str]:
        """Read the column names, without reading the rows if the format allows."""
        with self.translate_errors():
            if self.suffix in PARQUET_SUFFIXES:
                table = pyarrow.parquet.read_schema(self.path).empty_table()
                return get_column_names(self._convert_arrow(table, None))
            if self.suffix in _TYPED_SUFFIXES:
                return get_column_names(self._read_typed(None))
            return normalize_header(self._read_text_table(head_only=True).names)

    def read(self, roles: Roles = None) -> pd.DataFrame:
        """Read the columns in `roles`, or all columns if it is None or empty."""
        with self.translate_errors():
            if self.suffix in _TYPED_SUFFIXES:
                frame = self._read_typed(roles)
            elif self.is_verbatim:
                return self._read_text_table().to_verbatim_frame()
            else:
                table = self._read_text_table()
                frame = table.to_frame(roles, self.decimal, self.na_values, self.keeps_all_rows)
            for name in set(roles or ()).difference(get_column_names(frame)):
                error = build_unknown_name_error("column", name, self.read_column_names())
                raise StanregError(
                    f"{error} If the header was misread, give sep=, skip= or header= "
                    "(in read_table, or as --sep, --skip, --no-header)."
                )
            return self._mask_missing_codes(frame, roles)

    def split_row_groups(self, target_rows: int) -> list[range | None]:
        """Split a Parquet file into ranges of row groups, each of about `target_rows` rows.

        The result is [None] for a file that must be read whole.
        """
        if self.suffix not in PARQUET_SUFFIXES:
            return [None]
        with self.translate_errors():
            metadata = pyarrow.parquet.read_metadata(self.path)
        group_count = metadata.num_row_groups if metadata.num_rows else 0
        step = max(1, target_rows * group_count // max(metadata.num_rows, 1))
        return [range(k, min(k + step, group_count)) for k in range(0, group_count, step)] or [None]

    def iterate_batches(self, roles: Roles, groups: range | None) -> Iterator[pd.DataFrame]:
        """Yield frames of at most `BATCH_CELLS` cells from the row groups in `groups`.

        If `groups` is None, yield the whole file as one frame.
        """
        if groups is None:
            yield self.read(roles)
            return
        columns = self._resolve_stored_names(roles)
        with pyarrow.parquet.ParquetFile(self.path, pre_buffer=False) as file:
            row_counts = [file.metadata.row_group(k).num_rows for k in range(groups.stop)]
            start = sum(row_counts[: groups.start])
            batch_rows = BATCH_CELLS // len(columns or file.schema)
            record_batches = file.iter_batches(batch_rows, list(groups), columns, use_threads=False)
            if not sum(row_counts[groups.start :]):  # iter_batches yields nothing for zero rows.
                record_batches = [file.read_row_group(groups[0], columns)]
            for batch in record_batches:
                yield self._mask_missing_codes(self._convert_arrow(batch, roles, start), roles)
                start += len(batch)

    def _resolve_stored_names(self, roles: Roles) -> list[str] | None:
        """Map `roles` to the Parquet schema's names, which may have surrounding spaces."""
        if not roles:
            return None
        names = pyarrow.parquet.read_schema(self.path).names
        for name in set(roles).difference(map(str.strip, names)):
            if name not in self.read_column_names():
                raise build_unknown_name_error("column", name, names)
        return [name for name in names if name.strip() in roles]

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert read errors within the context to a `StanregError` that names the file."""
        if not self.path.is_file():
            raise StanregError(f"There is no file {self.path}.")
        try:
            yield
        except StanregError as error:
            has_path = str(error).startswith(str(self.path))
            raise StanregError(str(error) if has_path else f"{self.path}: {error}") from error
        except UnicodeError as error:
            raise StanregError(
                f"{self.path} is not {self.encoding.removesuffix('-sig')} text. Save it as CSV "
                'UTF-8, or give its encoding, such as encoding="cp1252" or "utf-16" '
                "(in read_table, or as --encoding)."
            ) from error
        except _READ_ERRORS as error:
            raise StanregError(f"{self.path} cannot be read: {error}") from error

    def _mask_missing_codes(self, frame: pd.DataFrame, roles: Roles) -> pd.DataFrame:
        numeric_names = [
            name for name, role in (roles or {}).items() if role in ("number", "either")
        ]
        checked_names = set(numeric_names if roles else frame) if self.suffix != ".bim" else ()
        return (
            frame if self.is_verbatim else mask_missing_codes(frame, self.na_values, checked_names)
        )

    def _read_typed(self, roles: Roles) -> pd.DataFrame:
        if self.header is not None or self.names is not None or self.skip_footer:
            raise StanregError("header, names and skip_footer apply only to text and workbooks.")
        if self.suffix in _FRAME_READERS:
            return _FRAME_READERS[self.suffix](self.path)
        if self.suffix in _FEATHER_SUFFIXES:
            return self._convert_arrow(pa.ipc.open_file(self.path).read_all(), roles)
        with pyarrow.parquet.ParquetFile(self.path) as file:
            return self._convert_arrow(file.read(self._resolve_stored_names(roles)), roles)

    def _convert_arrow(self, table: Any, roles: Roles, start: int = 0) -> pd.DataFrame:
        """Convert the rows from `start` to a frame, in which a named index is a column."""
        rows = pd.RangeIndex(start, start + len(table))
        for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
            if isinstance(index, dict) and index["name"] not in (None, *table.schema.names):
                values = index["start"] + index["step"] * rows  # Only the range is stored.
                table = table.append_column(str(index["name"]), pa.array(values))
        table = table.drop_columns([n for n in table.schema.names if n.startswith("__index_level")])
        for k, field in enumerate(table.schema):
            if "binary" in str(field.type) and field.name.strip() in (roles or ()):
                try:
                    table = table.set_column(k, field.name, table[k].cast(pa.large_string()))
                except pa.ArrowException as error:
                    raise StanregError(f"The column {field.name!r} is binary, not text.") from error
        frame = convert_arrow_table(
            table,
            split_blocks=bool(roles),
            use_threads=isinstance(table, pa.Table),  # Batches already run in parallel.
            ignore_metadata=True,
        )
        return frame.set_axis(rows)

    def _read_text_table(self, head_only: bool = False) -> TextTable:
        if self.suffix in _UNSUPPORTED_SUFFIXES:
            raise StanregError(
                f"{self.suffix} files are not supported. Convert it to CSV or Parquet."
            )
        skip = self.skip or 0
        if self.suffix in WORKBOOK_SUFFIXES:
            rows, merged_ranges = workbooks.read_sheet(self.path, self.sheet)
            start, names = self._resolve_header(rows[skip : skip + MAX_SAMPLE_ROWS])
            workbooks.fill_merged_cells(rows, merged_ranges, skip + start)
            while rows and not any(rows[-1]):
                rows.pop()
            body = rows[skip + start : max(0, len(rows) - self.skip_footer)]
            if len(names) != len(rows[0]):
                raise StanregError(f"It has {len(rows[0])} columns, but names has {len(names)}.")
            columns = [pa.array([row[k] for row in body], pa.string()) for k in range(len(names))]
            return TextTable(names, columns, ",", self.suffix)
        stream = _DECOMPRESSORS.get(self.path.suffix.lower(), pa.input_stream)(self.path)
        with io.TextIOWrapper(stream, self.encoding) as file:
            lines = list(islice(file, skip, skip + MAX_SAMPLE_ROWS))
            remainder = "" if head_only else file.read()
        if "\0" in "".join(lines) or "\0" in remainder:  # UTF-16 without a byte-order mark.
            raise UnicodeError
        sep = self.sep or delimited.detect_separator(lines)
        rows, boundaries = delimited.split_leading_rows(lines, sep)
        is_complete = len(lines) < MAX_SAMPLE_ROWS and self.skip_footer < len(rows)
        start, names = self._resolve_header(rows[: len(rows) - self.skip_footer * is_complete])
        text = "" if head_only else "".join([*lines[boundaries[start] :], remainder])
        columns = delimited.split_cells(text, sep, names, self.skip_footer)
        return TextTable(names, columns, sep, self.suffix)

    def _resolve_header(self, rows: list[list[str]]) -> tuple[int, list[str]]:
        rows = [[cell.strip() for cell in row] for row in rows]
        header, names = self.header, None if self.names is None else list(self.names)
        if self.suffix in PLINK_COLUMN_NAMES and not (header or names) and any(rows):
            first_row = next(filter(None, rows))
            if first_row[0].lstrip("#").upper() not in ("FID", "CHR", "CHROM"):
                extra_names = (f"PHENO{k}" for k in range(2, len(first_row) - 4))
                header, names = False, [*PLINK_COLUMN_NAMES[self.suffix], *extra_names]
        return resolve_header(rows, self.skip is not None, header, names)
