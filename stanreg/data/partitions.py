"""Partitioned data: a Dask frame, or the files of a directory or glob pattern.

This is the only module that imports Dask. Rows are read only when tasks are computed.
"""

import operator
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from stanreg.data.cells import get_natural_sort_key
from stanreg.data.files import Roles, TableFile
from stanreg.data.table import get_column_names
from stanreg.utils import progress
from stanreg.utils.exceptions import StanregError, build_unknown_name_error
from stanreg.utils.threads import limit_blas_threads

_TASK_CELLS = 2**23  # The approximate size of the Parquet row groups that one task reads.
_MAX_TASK_GROUPS = 64
Task = Callable[[pd.DataFrame], Any]
Combine = Callable[[list[Any]], Any]


class Partitions(ABC):
    """A table whose partitions are read and processed independently."""

    @abstractmethod
    def read_column_names(self) -> list[str]:
        """Read the column names."""

    @abstractmethod
    def _build_tasks(self, task: Task, combine: Combine, roles: Roles) -> list[Any]:
        """Build a delayed call of `task` on the columns in `roles` of each partition, in order."""

    def iterate_results(self, task: Task, roles: Roles) -> Iterator[Any]:
        """Lazily yield the result of `task` on the first batch of each partition."""
        for delayed in self._build_tasks(task, operator.itemgetter(0), roles):
            yield _compute_tasks([delayed], lambda: None)[0]

    def map(
        self,
        task: Task,
        combine: Combine,
        roles: Roles,
        show_progress: bool | None,
    ) -> Any:
        """Apply `task` to each partition in one pass, and reduce the results with `combine`.

        `combine` receives a list of results in partition order, and must be associative.
        """
        tasks = self._build_tasks(task, combine, roles)
        index_groups = np.array_split(np.arange(len(tasks)), min(len(tasks), _MAX_TASK_GROUPS))
        groups = [
            _import_dask().delayed(combine)([tasks[k] for k in indices]) for indices in index_groups
        ]
        with progress.create_progress_bar("Reading", len(groups), show_progress) as bar:
            return combine(_compute_tasks(groups, bar.update))

    def read(self, roles: Roles = None) -> pd.DataFrame:
        """Load all rows of the columns in `roles`, or of all columns, into memory."""
        return self.map(pd.DataFrame, concatenate_frames, roles, None)


@dataclass(frozen=True)
class DaskFrame(Partitions):
    """The partitions of a Dask data frame."""

    frame: Any

    def read_column_names(self) -> list[str]:
        """Return the column names from the frame's metadata."""
        return get_column_names(self.frame)

    def _build_tasks(self, task: Task, combine: Combine, roles: Roles) -> list[Any]:
        for name in set(roles or ()).difference(self.read_column_names()):
            raise build_unknown_name_error("column", name, self.read_column_names())
        labels = [
            label
            for label, name in zip(self.frame.columns, self.read_column_names(), strict=True)
            if name in (roles or [name])
        ]
        delayed_call = _import_dask().delayed(task, name="stanreg")
        return [delayed_call(part) for part in self.frame[labels].to_delayed()]


@dataclass(frozen=True)
class Files(Partitions):
    """Files of one format, each with one or more partitions.

    The index of the frame passed to a task is named with the file's path. `partition_keys` has
    one dict for each file, whose items are added to its frames as constant categorical columns.
    """

    files: tuple[TableFile, ...]
    partition_keys: tuple[dict[str, str], ...]

    def read_column_names(self) -> list[str]:
        """Read the first file's column names, followed by its partition keys."""
        return list(dict.fromkeys([*self.files[0].read_column_names(), *self.partition_keys[0]]))

    def read(self, roles: Roles = None) -> pd.DataFrame:
        """Load all rows of the columns in `roles`, or of all, with a new range index."""
        return super().read(roles).reset_index(drop=True)

    def _build_tasks(self, task: Task, combine: Combine, roles: Roles) -> list[Any]:
        delayed_call = _import_dask().delayed(operator.call, name="stanreg", traverse=False)
        column_count = len(roles or self.read_column_names())
        return [
            delayed_call(partial(_process_file, file, groups, keys, roles, task, combine))
            for file, keys in zip(self.files, self.partition_keys, strict=True)
            for groups in file.split_row_groups(_TASK_CELLS // column_count)
        ]


def _process_file(
    file: TableFile,
    groups: range | None,
    keys: dict[str, str],
    roles: Roles,
    task: Task,
    combine: Combine,
) -> Any:
    stored_roles = {name: role for name, role in (roles or {}).items() if name not in keys}
    results = []
    with file.translate_errors():
        for frame in file.iterate_batches(stored_roles, groups):
            for name in filter((roles or keys).__contains__, keys):
                frame[name] = pd.Categorical.from_codes(np.zeros(len(frame), np.int8), [keys[name]])
            frame.index.name = file.path
            results.append(task(frame))
    return combine(results)


def concatenate_frames(frames: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate the rows of `frames`.

    A column that is categorical in every frame remains categorical. Its levels are sorted unless
    they are identical in every frame.
    """
    parts = [frame.set_axis(get_column_names(frame), axis=1) for frame in frames]
    parts = [part for part in parts if len(part)] or parts[:1]
    combined = pd.concat(parts)
    for name in combined:
        dtypes = [part.dtypes.get(name) for part in parts]
        if all(isinstance(dtype, pd.CategoricalDtype) for dtype in dtypes):
            levels, *others = (dtype.categories.tolist() for dtype in dtypes)
            if any(other != levels for other in others):
                levels = sorted(
                    set(levels).union(*others), key=lambda cell: get_natural_sort_key(str(cell))
                )
            combined[name] = pd.Categorical(combined[name].astype(object), levels)
    return combined


def _import_dask() -> Any:
    try:
        import dask
    except ImportError as error:
        raise StanregError(
            'Reading a directory or a glob pattern requires Dask: pip install "dask[dataframe]".'
        ) from error
    return dask


def _compute_tasks(delayed: Sequence[Any], on_progress: Callable[[], object]) -> list[Any]:
    """Compute `delayed` on the active dask.distributed client, or else the local scheduler."""
    client = getattr(_import_dask().base.get_scheduler(), "__self__", None)
    try:
        if client is not None and "distributed" in sys.modules:
            futures = client.compute(delayed)
            for _ in sys.modules["distributed"].as_completed(futures, with_results=True):
                on_progress()
            return list(client.gather(futures))
        keys = {task.key for task in delayed}
        callbacks = (None, None, None, lambda key, *_: key in keys and on_progress(), None)
        with limit_blas_threads():
            return list(_import_dask().compute(*delayed, callbacks=[callbacks]))
    except StanregError:
        raise
    except (OSError, KeyError, ValueError, pa.ArrowException) as error:
        raise StanregError(f"A partition of the Dask frame cannot be read: {error}") from error
