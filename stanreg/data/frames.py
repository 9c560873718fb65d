"""Conversion of the supported inputs to a data source or a pandas frame."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from stanreg.data.arrow import convert_arrow_table
from stanreg.data.cells import get_label_key
from stanreg.data.discovery import discover_files
from stanreg.data.files import Roles, TableFile
from stanreg.data.partitions import DaskFrame, Partitions
from stanreg.data.table import get_column_names
from stanreg.utils.exceptions import StanregError

type Source = pd.DataFrame | TableFile | Partitions


def convert_to_source(data: Any) -> Source:
    """Convert a pandas, Polars, Arrow or Dask frame, a dict, a path or a glob to a `Source`."""
    if isinstance(data, pd.DataFrame | Partitions):
        return data
    if isinstance(data, str | os.PathLike | TableFile):
        return discover_files(
            data if isinstance(data, TableFile) else TableFile(Path(data).expanduser())
        )
    if isinstance(data, Mapping):
        is_single_row = all(pd.api.types.is_scalar(value) for value in data.values())
        try:
            return pd.DataFrame(
                {k: _convert_values([v] if is_single_row else v) for k, v in data.items()}
            )
        except ValueError as error:
            raise StanregError(f"The dict is not a table: {error}.") from error
    # narwhals rejects record batches, and duplicate column names even if no model uses them.
    if isinstance(data, pa.Table | pa.RecordBatch):
        return convert_arrow_table(data)
    import narwhals as nw

    if nw.dependencies.is_dask_dataframe(data):
        return DaskFrame(data)
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, nw.DataFrame):
        wide = (name for name, dtype in frame.schema.items() if dtype in (nw.Int128, nw.UInt128))
        casts = [frame[name].cast(nw.String) for name in wide]  # Arrow has no 128-bit integers.
        return convert_arrow_table(frame.with_columns(casts).to_arrow())
    raise StanregError(
        f"The data must be a data frame, a dict of columns or a path; got {type(data).__name__}."
    )


def _convert_values(values: Any) -> Any:
    """Convert one column of a dict. pandas would cast integers with a missing value to float."""
    if isinstance(values, np.ma.MaskedArray):
        return pd.Series(pd.array(values.data)).mask(np.ma.getmaskarray(values)).array
    if isinstance(values, list | tuple) and {type(None), type(np.ma.masked)} & {*map(type, values)}:
        return pd.array([None if value is np.ma.masked else value for value in values])
    is_arrow = isinstance(values, pa.Array | pa.ChunkedArray) or hasattr(values, "to_arrow")
    return (
        convert_arrow_table(pa.table({"": pa.chunked_array(values)}))[""].array
        if is_arrow
        else values
    )


def resolve_column_names(
    source: TableFile | Partitions, names: Mapping[str, Any]
) -> dict[str, Any]:
    """Rename the keys of `names` to the Unicode normal form in which `source` stores them."""
    stored_names = [] if "".join(names).isascii() else source.read_column_names()
    stored_by_key = {get_label_key(name): name for name in stored_names}
    return {stored_by_key.get(get_label_key(name), name): names[name] for name in names}


def get_source_column_names(source: Source) -> list[str]:
    """Return the column names of `source`, without reading its rows if the format allows."""
    return (
        get_column_names(source) if isinstance(source, pd.DataFrame) else source.read_column_names()
    )


def convert_to_frame(data: Any, roles: Roles = None) -> pd.DataFrame:
    """Load all rows of `data` into memory. From files, only the columns in `roles` are parsed."""
    source = convert_to_source(data)
    if isinstance(source, pd.DataFrame):
        return source
    return source.read(roles and resolve_column_names(source, roles))


def read_table(
    path: str | os.PathLike[str],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    skip: int | None = None,
    sheet: str | int | None = None,
    header: bool | None = None,
    names: Sequence[str] | None = None,
    na_values: Any = None,
    skip_footer: int = 0,
) -> pd.DataFrame:
    r"""Read a file, directory or glob pattern into a data frame, as `fit` reads it.

    Parameters
    ----------
    path : str or os.PathLike
        A delimited text, spreadsheet, Parquet, Feather, Stata or SAS file, a directory of Parquet,
        CSV or TSV files, or a glob pattern. A directory or a pattern requires Dask.
    sep : str, optional
        The separator of a text file: one ASCII character, or " " for any run of spaces and tabs.
        By default it is detected.
    decimal : {".", ","}, optional
        The decimal mark. By default it is inferred for each column.
    encoding : str, default "utf-8-sig"
        The encoding of a text file. The default is UTF-8 with an optional byte-order mark.
    skip : int, optional
        The number of lines above the header. By default the header is detected in the first
        60 lines.
    sheet : str or int, optional
        A workbook's sheet, by name or zero-based index. Required if several sheets have data.
    header : bool, optional
        Whether the table's first row has the column names. By default it is detected, and a file
        without one needs `names`, unless it is a PLINK .fam or .bim file.
    names : sequence of str, optional
        The column names, which replace any header. With ``header=False`` they default to V1, V2
        and so on.
    na_values : scalar, list or dict, optional
        Further codes of missing values, such as -9, or a dict of them by column name. An empty
        list declares that values which look like codes are real.
    skip_footer : int, default 0
        The number of lines to omit at the end, not counting empty lines after the last of them.

    Returns
    -------
    pandas.DataFrame
        All rows, of shape (n_rows, n_columns). From text files and workbooks, empty rows are
        dropped, numeric columns are float64, and other columns, including IDs with leading
        zeros, are strings. Parquet columns keep their types.

    Raises
    ------
    StanregError
        If an option is invalid, no file matches `path`, a file is malformed, or its separator,
        decimal mark, encoding, header or sheet cannot be determined. Also if it has a summary row,
        or an undeclared missing-value code far from the other values of its column.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> import stanreg as sr
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = Path(directory, "doses.csv")
    ...     _ = path.write_text("id;dose\n007;1,5\n008;2,25\n")
    ...     doses = sr.read_table(path, decimal=",")
    >>> doses
        id  dose
    0  007  1.50
    1  008  2.25
    """
    options = sep, decimal, encoding, skip, sheet, header, names, na_values, skip_footer
    return convert_to_frame(TableFile(Path(path).expanduser(), *options))
