"""Lossless conversion of Arrow data to pandas."""

from typing import Any

import pandas as pd
import pyarrow as pa

from stanreg.data.cells import get_natural_sort_key

_NULLABLE_DTYPES = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


def convert_arrow_table(table: Any, **options: Any) -> pd.DataFrame:
    """Convert a table or record batch with `to_pandas(**options)`, keeping integers exact.

    A dictionary is sorted, unless it is ordered or was declared as a pandas categorical.
    """
    frame = table.to_pandas(**options)
    pandas_columns = (table.schema.pandas_metadata or {}).get("columns", ())
    declared = {item.get("field_name") for item in pandas_columns}
    for field, column in zip(table.schema, table.columns, strict=True):
        is_dictionary = pa.types.is_dictionary(field.type)
        if column.null_count and field.type in _NULLABLE_DTYPES:
            values = column.to_pandas(types_mapper=_NULLABLE_DTYPES.get).array
        elif is_dictionary and not field.type.ordered and field.name not in declared:
            values = column.to_pandas().array
            levels = sorted(values.categories, key=lambda level: get_natural_sort_key(str(level)))
            values = values.reorder_categories(pd.Index(levels, values.categories.dtype))
        else:
            continue
        if field.name in frame and frame[field.name].ndim == 1:
            frame[field.name] = values
    return frame
