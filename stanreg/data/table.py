"""The parsed columns that a model uses, with the input's row index."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from stanreg.data.cells import (
    Column,
    Role,
    concatenate_columns,
    get_label_key,
    is_boolean,
    read_column,
)
from stanreg.utils.arrays import BoolArray
from stanreg.utils.exceptions import StanregError, build_unknown_name_error


@dataclass(frozen=True)
class Table:
    """Parsed columns of shape (n,), and their row index.

    Rows are selected by position only, so `index` may have duplicates. `boolean_columns` names the
    numeric columns whose 0 and 1 were read from false and true.
    """

    columns: dict[str, Column]
    index: pd.Index
    boolean_columns: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: Any) -> Table:
        """Select `rows` by slice (a view), or by boolean mask or integer indices (a copy)."""
        columns = {name: cells[rows] for name, cells in self.columns.items()}
        return replace(self, columns=columns, index=self.index[rows])

    def copy(self) -> Table:
        """Return a copy whose columns share no memory with the input data."""
        return Table({name: cells.copy() for name, cells in self.columns.items()}, self.index)

    def append_rows(self, other: Table) -> Table:
        """Return this table's rows followed by those of `other`, with the columns of `other`."""
        columns = {
            name: concatenate_columns(self.columns[name], cells)
            for name, cells in other.columns.items()
        }
        return Table(columns, self.index.append(other.index))

    def with_columns(self, columns: Mapping[str, Column]) -> Table:
        """Return a table with `columns` added or replaced."""
        return Table({**self.columns, **columns}, self.index)

    def find_complete_rows(self) -> BoolArray:
        """Return a mask of shape (n,) that is true for the rows with no missing value."""
        is_missing = np.zeros(len(self), dtype=bool)
        for cells in self.columns.values():
            is_missing |= cells.codes < 0 if isinstance(cells, pd.Categorical) else np.isnan(cells)
        return ~is_missing

    def get_roles(self) -> dict[str, Role]:
        """Return the roles that parse new rows to the same column types as this table's."""
        return {
            name: "group" if isinstance(cells, pd.Categorical) else "number"
            for name, cells in self.columns.items()
        }


def get_column_names(frame: pd.DataFrame) -> list[str]:
    """Return the frame's column names as trimmed strings, as a formula refers to them."""
    return [str(name).strip() for name in frame.columns.tolist()]


def read_columns(
    frame: pd.DataFrame,
    roles: Mapping[str, Role],
    read_column: Callable[[pd.Series, str, Role], Column] = read_column,
) -> Table:
    """Parse the columns named in `roles`, in any Unicode normal form. Others are not accessed."""
    indices_by_name: dict[str, list[int]] = {}
    for index, name in enumerate(get_column_names(frame)):
        indices_by_name.setdefault(get_label_key(name), []).append(index)
    columns, boolean_columns = {}, set()
    for name, role in roles.items():
        if get_label_key(name) not in indices_by_name:
            raise build_unknown_name_error("column", name, indices_by_name)
        indices_by_name[name] = indices_by_name[get_label_key(name)]
        if len(indices_by_name[name]) > 1:
            raise StanregError(
                f"{len(indices_by_name[name])} columns are named {name!r}. Rename them."
            )
        series = frame[frame.columns[indices_by_name[name][0]]]
        columns[name] = read_column(series, name, role)
        if is_boolean(series, columns[name]):
            boolean_columns.add(name)
    return Table(columns, frame.index, frozenset(boolean_columns))
