"""Array type aliases, and chunked iteration that bounds the size of temporary arrays."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.integer]
BoolArray = NDArray[np.bool]

CHUNK_CELLS = 2**19


def iterate_chunks(
    item_count: int, cells_per_item: int, max_cells: int = CHUNK_CELLS
) -> Iterator[slice]:
    """Return slices that cover `item_count` items, each slice with at most `max_cells` cells.

    A slice always has at least one item, even if `cells_per_item` exceeds `max_cells`.
    """
    chunk_size = max(1, max_cells // max(1, cells_per_item))
    return (
        slice(start, min(start + chunk_size, item_count))
        for start in range(0, item_count, chunk_size)
    )
