"""The cells of a text file or a sheet, and their conversion to a frame."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stanreg.data.cells import Role
from stanreg.data.missing_codes import get_column_codes
from stanreg.data.summary_rows import find_summary_row
from stanreg.data.text_columns import build_typed_frame, normalize_header
from stanreg.utils.exceptions import StanregError
from stanreg.utils.formatting import format_items

PLINK_COLUMN_NAMES = {
    ".fam": ("FID", "IID", "PAT", "MAT", "SEX", "PHENO1"),
    ".bim": ("CHROM", "ID", "CM", "POS", "A1", "A2"),
}
_PLINK_SUFFIXES = (".fam", ".psam", ".phe", ".pheno", ".cov", ".covar")
_MAX_TESTED_COLUMNS = 8


@dataclass(frozen=True)
class TextTable:
    """Header cells, and an Arrow string array for each. `suffix` is that of the file."""

    names: list[str]
    columns: list[Any]
    sep: str
    suffix: str

    def to_verbatim_frame(self) -> pd.DataFrame:
        """Return every row and cell as text."""
        return pd.concat([cells.to_pandas() for cells in self.columns], axis=1).set_axis(
            self.names, axis=1
        )

    def to_frame(
        self,
        roles: Mapping[str, Role] | None,
        decimal: str | None,
        na_values: Any,
        keeps_all_rows: bool,
    ) -> pd.DataFrame:
        """Convert the columns in `roles`, or all. `TableFile` documents the options."""
        names = normalize_header(self.names)
        columns = [pc.utf8_trim_whitespace(column) for column in self.columns]
        is_nonempty = reduce(pc.or_, (pc.not_equal(column, "") for column in columns))
        row_indices = np.flatnonzero(is_nonempty)
        if len(row_indices) < len(is_nonempty):
            columns = [column.filter(is_nonempty) for column in columns]
        columns = [
            _normalize_cells(cells, get_column_codes(na_values, name))
            if name in (roles or [name])
            else cells
            for name, cells in zip(names, columns, strict=True)
        ]
        frame = build_typed_frame(self.names, columns, roles, decimal, self.sep)
        has_plink_header = re.match("#?FID IID|#IID", " ".join(names)) and self.sep in " \t"
        if has_plink_header or self.suffix in _PLINK_SUFFIXES:
            frame = frame.apply(_mask_plink_codes) if frame.size else frame
        if not keeps_all_rows:
            _reject_summary_rows(frame, columns, row_indices)
        for name, role in (roles or {}).items():
            if role in ("label", "group") and names.count(name) == 1:
                frame[name] = _restore_labels(frame[name], columns[names.index(name)])
        return (
            frame.set_axis(row_indices).reindex(range(len(is_nonempty)))
            if keeps_all_rows
            else frame
        )


def _normalize_cells(cells: Any, missing_codes: list[str] | None) -> Any:
    """Convert numbers with a Unicode minus or full-width digits to ASCII. Mask `missing_codes`."""
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        is_number = pc.match_substring_regex(cells, r"^[-+−－]?[0-9０-９.．,]+([eE][-+−]?[0-9]+)?$")
        cells = pc.if_else(
            is_number, pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "−", "-"), cells
        )
    return (
        pc.if_else(pc.is_in(cells, pa.array(missing_codes)), ".", cells) if missing_codes else cells
    )


def _mask_plink_codes(column: pd.Series) -> pd.Series:
    """Mask -9, and 0 in the sex or in a phenotype that codes controls and cases as 1 and 2."""
    column = column.mask(column.isin([-9, "-9"]))
    is_coded = re.fullmatch(r"SEX|PHENO(TYPE|[0-9]*)", str(column.name))
    return column.mask(column == 0) if is_coded and set(column.dropna()) == {0, 1, 2} else column


def _reject_summary_rows(frame: pd.DataFrame, columns: list[Any], row_indices: Any) -> None:
    values = frame.select_dtypes(float).iloc[:, :_MAX_TESTED_COLUMNS].to_numpy()
    columns = columns[: 3 * _MAX_TESTED_COLUMNS]
    if values.size and (index := find_summary_row(values, columns)) is not None:
        footer_length = row_indices[-1] - row_indices[index] + 1
        raise StanregError(
            f"Row {index} ({format_items([cells[index].as_py() for cells in columns], 5)}) is a "
            "total, a mean or another summary of the other rows. Delete such rows, or omit this "
            f"one and all below it with skip_footer={footer_length} (--skip-footer). If it is an "
            "observation, pass a data frame or a Parquet file."
        )


def _restore_labels(column: pd.Series, cells: Any) -> pd.Series:
    """Return labels that were parsed as fractions as text, so that 1.1 and 1.10 stay distinct.

    Whole numbers lose their decimal zeros, which writers add to a column with a missing value.
    """
    if column.dtype.kind != "f":
        is_numeric = column.dropna().str.fullmatch(r"[0-9]+(\.[0-9]+)?").all()
        return column.str.replace(r"\.0+$", "", regex=True) if is_numeric else column
    is_fraction = column % 1 > 0
    if not is_fraction.any():
        return column
    text = cells.to_pandas().str.replace(",", ".")
    is_padded = is_fraction & text.str.fullmatch(r"-?[0-9]+\.[0-9]+0")
    return text.where(is_padded, column.astype("str").str.removesuffix(".0")).mask(column.isna())
