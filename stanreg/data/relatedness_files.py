"""Reading a relatedness matrix from the files that genetics programs write."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from stanreg.data.cells import NUMBER_PATTERN, get_label_key
from stanreg.data.files import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES, TableFile
from stanreg.data.frames import convert_to_frame
from stanreg.utils import limits
from stanreg.utils.arrays import FloatArray
from stanreg.utils.exceptions import StanregError
from stanreg.utils.formatting import format_items

# The prefix, program and variant of a file from GCTA (.grm) or PLINK (.rel).
_PROGRAM_FILE = re.compile(r"(.*\.(grm|rel))(\.bin|\.sp)?(?:\.gz|\.zst|\.bz2)?")
_NUMBER = re.compile(rf"{NUMBER_PATTERN}|-?nan", re.IGNORECASE)
_WHITESPACE = r"\s+"


def read_relatedness(
    path: str | os.PathLike[str], ids: str | os.PathLike[str] | Iterable[Any] | None = None
) -> pd.DataFrame:
    r"""Read a relatedness matrix into a labeled square data frame, for `fit`'s `relatedness`.

    Parameters
    ----------
    path : str or os.PathLike
        GCTA's .grm.bin, .grm.gz or .grm.sp; PLINK's .rel or .rel.bin, square or triangular;
        GEMMA's .cXX.txt or .sXX.txt, or another text matrix without labels; lines of
        "id id value", in which an absent pair is 0; or a table with IDs in its header and first
        column. Text may be compressed.
    ids : sequence, str or os.PathLike, optional
        The ID of each row of a matrix without labels, or the path of a .fam file or of a file
        with one ID per line. The default for GCTA and PLINK is the .grm.id or .rel.id file beside
        `path`. For a file with labels, `ids` selects and orders the rows and columns.

    Returns
    -------
    pandas.DataFrame
        The matrix, of shape (n_ids, n_ids), with the IDs as strings on both axes. From a file of
        family and individual IDs, these are the individual IDs, or "FID:IID" if those repeat.

    Raises
    ------
    StanregError
        If a file is absent or malformed, the IDs are absent or repeated, or their number does not
        match the matrix.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> import stanreg as sr
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = Path(directory, "mice.cXX.txt")
    ...     _ = path.write_text("1\t0.5\n0.5\t1\n")
    ...     K = sr.read_relatedness(path, ids=["m1", "m2"])
    >>> K
         m1   m2
    m1  1.0  0.5
    m2  0.5  1.0
    """
    if not isinstance(path, str | os.PathLike):
        raise StanregError(f"path must be the path of a file; got {type(path).__name__}.")
    path = Path(path).expanduser()
    with TableFile(path).translate_errors():
        match = _PROGRAM_FILE.fullmatch(path.name)
        if match and ids is None and path.with_name(f"{match[1]}.id").is_file():
            ids = path.with_name(f"{match[1]}.id")
        labels = None if ids is None else _resolve_ids(ids)
        if match and (labels or match[3] or match[2] == "grm"):
            if labels is None:
                raise StanregError(f"Its IDs are in {match[1]}.id, which is absent. Give ids=.")
            return pd.DataFrame(
                _read_program_file(path, match[2], match[3], len(labels)), labels, labels
            )
        if path.suffix.lower() in (*PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES):
            frame = _read_labeled_table(path)
        else:
            frame = _read_text_file(path, labels)
        if labels is None:
            return frame
        if absent_ids := [label for label in labels if label not in frame.index]:
            raise StanregError(f"It lacks the IDs {format_items(absent_ids)}.")
        return frame.loc[labels, labels]


def _iterate_lines(path: Path) -> Iterator[str]:
    with io.TextIOWrapper(pa.input_stream(str(path)), "utf-8-sig") as file:
        yield from filter(None, map(str.strip, file))


def _read_cells(path: Path, sep: str, **options: Any) -> pd.DataFrame:
    with pa.input_stream(str(path)) as file:
        return pd.read_csv(file, sep=sep, header=None, na_filter=False, **options)


def _validate_ids(ids: Iterable[Any]) -> list[str]:
    labels = [get_label_key(label).strip() for label in ids]
    hint = "Keep the individuals that you need."
    limits.enforce_limit(len(labels), limits.MAX_RELATED_IDS, "related IDs", hint)
    if not labels:
        raise StanregError("There are no IDs.")
    if repeated := pd.Index(labels)[pd.Index(labels).duplicated()].unique().tolist():
        raise StanregError(f"The IDs {format_items(repeated)} are repeated.")
    return labels


def _resolve_ids(ids: Any) -> list[str]:
    """Return `ids`, or the IDs in the file at that path."""
    if not isinstance(ids, str | os.PathLike):
        if not isinstance(ids, Iterable) or getattr(ids, "ndim", 1) != 1:
            raise StanregError(f"ids must be a sequence or a path; got {type(ids).__name__}.")
        return _validate_ids(ids)
    path = Path(ids).expanduser()
    with TableFile(path).translate_errors():
        rows = [line.split() for line in _iterate_lines(path)]
        has_header = bool(rows) and rows[0][0].removeprefix("#") in ("FID", "IID")
        header = rows.pop(0) if has_header else ["FID"]
        if not header[0].endswith("FID") or any(len(row) == 1 for row in rows):
            return _validate_ids(row[0] for row in rows)
        is_unique = len({row[1] for row in rows}) == len(rows)
        return _validate_ids(row[1] if is_unique else ":".join(row[:2]) for row in rows)


def _read_program_file(path: Path, program: str, variant: str | None, id_count: int) -> FloatArray:
    if variant == ".bin":
        return _read_binary_matrix(path, id_count)
    if program == "rel":
        return _read_text_matrix(path, _WHITESPACE, id_count)
    # GCTA's lines are "i j count value", indexed from 1, or for .sp "i j value", indexed from 0.
    lines = _read_cells(path, _WHITESPACE, dtype=float).to_numpy()
    indices = lines[:, :2].astype(int) - (0 if variant == ".sp" else 1)
    expected_count = id_count * (id_count + 1) // 2
    if (indices.min(), indices.max()) != (0, id_count - 1) or (
        variant != ".sp" and len(lines) != expected_count
    ):
        raise StanregError(f"Its {len(lines):,} lines are not the pairs of {id_count:,} IDs.")
    return _fill_pairs(indices, lines[:, -1], id_count)


def _read_binary_matrix(path: Path, id_count: int) -> FloatArray:
    """Read a square or a lower triangle, of float32 or float64, as the file size determines."""
    size = path.stat().st_size
    for value_count in (id_count * (id_count + 1) // 2, id_count**2):
        if size in (4 * value_count, 8 * value_count):
            values = np.fromfile(path, f"<f{size // value_count}")
            if value_count == id_count**2:
                return _mirror_lower_triangle(values.reshape(id_count, id_count).astype(float))
            K = np.zeros((id_count, id_count))
            K[np.tri(id_count, dtype=bool)] = values
            return _mirror_lower_triangle(K)
    raise StanregError(f"Its {size:,} bytes are not a matrix or a triangle for {id_count:,} IDs.")


def _read_text_matrix(path: Path, sep: str, id_count: int) -> FloatArray:
    """Read a square or a lower triangle of numbers."""
    K, row_count = np.zeros((id_count, id_count)), 0
    for row_count, line in enumerate(_iterate_lines(path), 1):
        values = np.array(line.split(None if sep == _WHITESPACE else sep), dtype=float)
        if row_count > id_count or len(values) not in (row_count, id_count):
            raise StanregError(
                f"Row {row_count:,} has {len(values):,} values, but there are {id_count:,} IDs."
            )
        K[row_count - 1, : len(values)] = values
    if row_count < id_count:
        raise StanregError(f"It has {row_count:,} rows, but there are {id_count:,} IDs.")
    return _mirror_lower_triangle(K)


def _mirror_lower_triangle(K: FloatArray) -> FloatArray:
    """Fill the upper triangle of `K` from the lower, if the upper is all zero."""
    return K if np.triu(K, 1).any() else K + np.tril(K, -1).T


def _fill_pairs(indices: Any, values: FloatArray, id_count: int) -> FloatArray:
    """Build a symmetric matrix with `values` at `indices`, of shape (pairs, 2), and else 0."""
    rows, columns = indices.max(axis=1), indices.min(axis=1)
    K = np.zeros((id_count, id_count))
    K[rows, columns] = values
    is_consistent = np.isclose(K[rows, columns], values, rtol=1e-6, atol=1e-9, equal_nan=True)
    if not is_consistent.all():
        raise StanregError(f"Pair {is_consistent.argmin() + 1:,} is repeated with another value.")
    return _mirror_lower_triangle(K)


def _read_text_file(path: Path, labels: list[str] | None) -> pd.DataFrame:
    """Read a text file, whose layout follows from its line count and its first two lines."""
    lines = _iterate_lines(path)
    leading_lines = list(islice(lines, 2))
    line_count = len(leading_lines) + sum(1 for _ in lines)
    if line_count < 2:
        raise StanregError("A relatedness matrix needs at least two lines.")
    sep = next((mark for mark in "\t;," if mark in leading_lines[1]), _WHITESPACE)
    first, second = ([cell.strip('" ') for cell in re.split(sep, line)] for line in leading_lines)
    is_numeric = all(map(_NUMBER.fullmatch, first + second))
    # A header of numeric IDs also gives a square of numbers, but not a symmetric one.
    is_square = len(first) == len(second) == line_count and is_numeric
    is_triangle = (len(first), len(second)) == (1, 2) and is_numeric
    if is_triangle or (is_square and _is_symmetric_corner(first, second)):
        if labels is None:
            raise StanregError(
                "The matrix has no IDs. Give them in the order of its rows, or the path of the "
                ".fam file: read_relatedness(path, ids=...), or --relatedness-ids."
            )
        return pd.DataFrame(_read_text_matrix(path, sep, len(labels)), labels, labels)
    has_pair_shape = len(first) == len(second) == 3 and line_count > 2
    if has_pair_shape and (line_count > 3 or second[1] in (first[0], first[1], second[0])):
        return _read_pairs(path, sep, has_header=not _NUMBER.fullmatch(first[2]))
    if len(first) == len(second) == line_count + 1:
        cells = _read_cells(path, sep, dtype={0: str})
        row_ids = _validate_ids(cells[0])
        return pd.DataFrame(cells.iloc[:, 1:].to_numpy(float), row_ids, row_ids)
    return _read_labeled_table(path)


def _is_symmetric_corner(first: list[str], second: list[str]) -> bool:
    """Return whether two rows begin a covariance matrix, square or padded with zeros."""
    variance_product, upper, lower = (
        float(first[0]) * float(second[1]),
        float(first[1]),
        float(second[0]),
    )
    return not variance_product < lower**2 / 4 and (
        upper == 0 or bool(np.isclose(upper, lower, equal_nan=True))
    )


def _read_pairs(path: Path, sep: str, has_header: bool) -> pd.DataFrame:
    cells = _read_cells(path, sep, dtype=str)[1 if has_header else 0 :]
    codes, ids = pd.factorize(cells[[0, 1]].to_numpy().ravel())
    codes_by_id, ids = pd.factorize(np.array([get_label_key(x).strip() for x in ids]))
    labels = _validate_ids(ids)
    K = _fill_pairs(codes_by_id[codes].reshape(-1, 2), cells[2].to_numpy(float), len(labels))
    if incomplete_ids := [labels[k] for k in np.flatnonzero(np.diag(K) == 0)]:
        raise StanregError(
            f"The IDs {format_items(incomplete_ids)} are not paired with themselves. Add a line "
            "for each ID's own value, which is 1 for relatedness and 0.5 for kinship if not inbred."
        )
    return pd.DataFrame(K, labels, labels)


def _read_labeled_table(path: Path) -> pd.DataFrame:
    is_parquet = path.suffix.lower() in PARQUET_SUFFIXES
    # IDs in the header may be numbers, and no row or value is a summary or a missing-value code.
    file = TableFile(path, header=None if is_parquet else True, na_values=[], keeps_all_rows=True)
    frame = convert_to_frame(file).dropna(how="all")
    if frame.shape[1] == len(frame) + 1:
        frame = frame.set_index(frame.columns[0])
    if frame.shape[1] != len(frame):
        raise StanregError(
            f"It has {len(frame):,} rows and {frame.shape[1]:,} columns. Expected a square matrix, "
            "or lines of 'id id value'."
        )
    column_ids = _validate_ids(frame.columns)
    numeric_ids = pd.to_numeric(pd.Index(column_ids), errors="coerce")
    # Without a column of IDs, or with one parsed as numbers, the header labels the rows too.
    has_no_row_ids = isinstance(frame.index, pd.RangeIndex) and frame.index.name is None
    if has_no_row_ids and set(map(str, frame.index)) != set(column_ids):
        row_ids = column_ids
    else:
        row_ids = column_ids if numeric_ids.equals(frame.index) else _validate_ids(frame.index)
    if unmatched_ids := set(row_ids).symmetric_difference(column_ids):
        raise StanregError(
            f"Its rows and columns must have the same IDs; {format_items(sorted(unmatched_ids))} "
            "are on one axis only."
        )
    return pd.DataFrame(frame.to_numpy(float), row_ids, column_ids)[row_ids]
