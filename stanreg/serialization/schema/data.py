"""The schema of the rows and of their sufficient statistics."""

import pandas as pd

from stanreg.data.cells import Column
from stanreg.data.table import Table
from stanreg.design.sufficient_statistics import SufficientStatistics
from stanreg.design.usable_rows import DroppedRows
from stanreg.serialization.schema.entries import Document, decode_entries, encode_entries
from stanreg.serialization.schema.index import decode_index, encode_index


def encode_sufficient_statistics(statistics: SufficientStatistics) -> Document:
    """Return the document of `statistics`."""
    return {
        "r_factor": statistics.augmented_r_factor,
        "row_count": statistics.n,
        "dropped_row_count": statistics.dropped_count,
        "dropped_row_counts_by_column": encode_entries(statistics.dropped.by_column),
        "log_weight_sum": statistics.log_weights,
        # A string, because many JSON parsers round 64-bit integers.
        "outcome_hash": None if statistics.outcome_hash is None else str(statistics.outcome_hash),
    }


def decode_sufficient_statistics(document: Document) -> SufficientStatistics:
    """Invert `encode_sufficient_statistics`."""
    return SufficientStatistics(
        augmented_r_factor=document["r_factor"],
        n=document["row_count"],
        dropped=DroppedRows(
            document["dropped_row_count"],
            decode_entries(document.get("dropped_row_counts_by_column", [])),
        ),
        log_weights=document["log_weight_sum"],
        outcome_hash=None if document["outcome_hash"] is None else int(document["outcome_hash"]),
    )


def encode_rows(rows: Table) -> Document:
    """Return the document of `rows`."""
    columns = encode_entries(rows.columns, _encode_column)
    return {"columns": columns, "index": encode_index(rows.index)}


def decode_rows(document: Document) -> Table:
    """Invert `encode_rows`."""
    columns = decode_entries(document["columns"], _decode_column)
    return Table(columns=columns, index=decode_index(document["index"]))


def _encode_column(column: Column) -> Document:
    if isinstance(column, pd.Categorical):
        return {"kind": "categorical", "codes": column.codes, "levels": column.categories.tolist()}
    return {"kind": "numeric", "values": column}


def _decode_column(document: Document) -> Column:
    if document["kind"] == "categorical":
        levels = pd.Index(document["levels"], dtype=object)
        return pd.Categorical.from_codes(document["codes"], levels)
    return document["values"]
