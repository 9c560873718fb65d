"""Random streams for predictive draws: independent between calls, and equal between runs."""

import hashlib
import threading
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from stanreg.data.table import Table
from stanreg.inference.fit_state import FitState


class RandomStreams:
    """Creates a generator for each call on one fit.

    A stream is keyed by the fit's seed and data, the request, and the number of earlier calls with
    that request. Different requests are therefore independent even in separate processes, and
    their results do not depend on the order in which threads make them.
    """

    def __init__(self, state: FitState, call_counts: dict[int, int] | None = None) -> None:
        self._state = state
        self._call_counts = Counter(call_counts)
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            return RandomStreams, (self._state, dict(self._call_counts))

    def create_generator(self, purpose: str, rows: Table) -> np.random.Generator:
        """Create the generator for the next call with this `purpose` and these `rows`."""
        request_hash = _hash_request(purpose, rows)
        with self._lock:
            self._call_counts[request_hash] += 1
            call_count = self._call_counts[request_hash]
        return self._state.create_generator(f"{request_hash} {call_count}")


def _hash_request(purpose: str, rows: Table) -> int:
    """Hash `purpose` and the index and values of `rows`, identically in every process."""
    digest = hashlib.sha256(repr((purpose, rows.index.tolist())).encode())
    for _, column in sorted(rows.columns.items()):
        is_categorical = isinstance(column, pd.Categorical)
        digest.update(repr(column.tolist()).encode() if is_categorical else column.tobytes())
    return int.from_bytes(digest.digest()[:16])
