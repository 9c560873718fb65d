"""Selection of the rows that have no missing value and a positive weight."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from stanreg.data.table import Table
from stanreg.utils.arrays import BoolArray
from stanreg.utils.exceptions import StanregError
from stanreg.utils.formatting import format_items


@dataclass(frozen=True)
class DroppedRows:
    """The number of dropped rows, and for each column the number that it makes unusable.

    A row with several missing values counts in each of their columns. `by_column` is empty for a
    saved fit that did not record it.
    """

    count: int = 0
    by_column: dict[str, int] = field(default_factory=dict)


def merge_dropped_rows(parts: Sequence[DroppedRows]) -> DroppedRows:
    """Add the counts of `parts`. The counts by column are kept only if every part has them."""
    by_column: Counter[str] = Counter()
    if all(part.by_column or not part.count for part in parts):
        for part in parts:
            by_column.update(part.by_column)
    return DroppedRows(sum(part.count for part in parts), dict(by_column))


def find_usable_rows(table: Table, weights: str | None) -> BoolArray:
    """Return a mask of the rows with no missing value and a positive value in `weights`."""
    usable = table.find_complete_rows()
    if weights:
        values = np.asarray(table.columns[weights])
        if (values < 0).any():
            row_index = (values < 0).argmax()
            raise StanregError(
                f"The weights {weights!r} cannot be negative; row {table.index[row_index]} has "
                f"{values[row_index]:g}."
            )
        usable &= values > 0
    return usable


def drop_unusable_rows(table: Table, weights: str | None) -> tuple[Table, DroppedRows]:
    """Return the usable rows of `table`, and the counts of the others."""
    usable = find_usable_rows(table, weights)
    if usable.all():
        return table, DroppedRows()
    counts = {
        name: int((pd.isna(values) | (values == 0) if name == weights else pd.isna(values)).sum())
        for name, values in table.take(~usable).columns.items()
    }
    by_column = {name: count for name, count in counts.items() if count}
    return table.take(usable), DroppedRows(int((~usable).sum()), by_column)


def require_usable_rows(table: Table, weights: str | None) -> tuple[Table, DroppedRows]:
    """Return the result of `drop_unusable_rows`, and raise if no row is usable."""
    usable, dropped = drop_unusable_rows(table, weights)
    if not len(usable):
        empty_columns = [name for name, values in table.columns.items() if pd.isna(values).all()]
        if not len(table):
            cause = "there are none"
        elif empty_columns:
            cause = f"{format_items(empty_columns)} is empty"
        else:
            cause = "each has a missing value or a weight of 0"
            cause += format_column_counts(dropped.by_column)
        raise StanregError(f"No row can be used: {cause}.")
    return usable, dropped


def format_column_counts(count_by_column: Mapping[str, int]) -> str:
    """Format the dropped rows of each column as " (y: 2, x: 1)", or as "" if there are none."""
    counts = sorted(count_by_column.items(), key=lambda item: (-item[1], item[0]))
    return f" ({', '.join(f'{name}: {count:,}' for name, count in counts)})" if counts else ""
