"""Writing and reading netCDF-4 variables through h5py.

xarray's writer copies non-contiguous arrays, and takes milliseconds for each variable. This one
writes in blocks, and is fast enough to give each array of a small fit its own variable.
"""

from collections.abc import Callable, Iterable, Sequence
from io import BufferedRandom
from typing import Any

import h5py
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from stanreg.utils.arrays import iterate_chunks
from stanreg.utils.exceptions import StanregError

# netCDF-4 marks a dimension that has no coordinate variable by this name.
_DIMENSION_ONLY = "This is a netCDF dimension but not a netCDF variable.{:10d}"


class DeferredErrorFile:
    """A file that records its first OSError for `raise_error`, and then discards all output.

    HDF5 cannot close a file after a failed write, and may then crash when the process exits.
    """

    def __init__(self, file: BufferedRandom) -> None:
        self._file = file
        self._error: OSError | None = None
        self.read, self.readinto, self.tell = file.read, file.readinto, file.tell
        self.write, self.seek = self._defer_error(file.write), self._defer_error(file.seek)
        self.flush, self.truncate = self._defer_error(file.flush), self._defer_error(file.truncate)

    def raise_error(self) -> None:
        """Raise the recorded error, if there is one."""
        if self._error is not None:
            raise self._error

    def _defer_error(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def call_method(*arguments: Any) -> Any:
            if self._error is None:
                try:
                    return method(*arguments)
                except OSError as error:
                    self._error = error
            return 0

        return call_method


class GroupWriter:
    """A new netCDF group, and the dimensions that it has so far."""

    def __init__(self, file: h5py.File, name: str) -> None:
        self.group = file.create_group(name, track_order=True)
        self._dimensions: dict[str, h5py.Dataset] = {}

    def write_dataset(self, dataset: xr.Dataset) -> None:
        """Write a dataset whose coordinates are all dimension coordinates."""
        _reject_nul_characters([*dataset.variables, *dataset.attrs.values()])
        self.group.attrs.update(dataset.attrs)
        for name in map(str, dataset.coords):
            values = dataset.variables[name].to_numpy()
            if values.dtype.kind in "UO":
                _reject_nul_characters(values)
                values = values.astype(h5py.string_dtype())
            self._dimensions[name] = self.group.create_dataset(name, data=values)
            self._dimensions[name].make_scale(name)
        for name in map(str, dataset.data_vars):
            variable = dataset.variables[name]
            self.write_variable(name, [variable.data], list(map(str, variable.dims)))

    def write_variable(
        self, name: str, parts: Sequence[NDArray[Any]], dimensions: Sequence[str] | None = None
    ) -> None:
        """Write the concatenation of `parts`. Default dimension names hold the axis and length."""
        shape = (sum(map(len, parts)), *parts[0].shape[1:])
        dtype = np.result_type(*{part.dtype for part in parts})
        is_boolean = dtype.kind == "b"
        variable = self.group.create_dataset(name, shape, np.int8 if is_boolean else dtype)
        if is_boolean:
            variable.attrs["dtype"] = "bool"  # xarray's convention, since netCDF has no booleans
        start = 0
        # Small parts are joined, because each write has a fixed cost.
        for batch in iterate_chunks(len(parts), max(part.size for part in parts)):
            part = parts[batch.start] if len(parts[batch]) == 1 else np.concatenate(parts[batch])
            _write_blocks(variable, part.view(np.int8) if is_boolean else part, start)
            start += len(part)
        dimensions = dimensions or [f"axis{axis}_{size}" for axis, size in enumerate(shape)]
        for axis, (dimension, length) in enumerate(zip(dimensions, shape, strict=True)):
            if dimension not in self._dimensions:
                scale = self.group.create_dataset(dimension, (length,), "f4")
                scale.make_scale(_DIMENSION_ONLY.format(length))
                self._dimensions[dimension] = scale
            h5py.h5ds.attach_scale(variable.id, self._dimensions[dimension].id, axis)


def read_variable(file: h5py.File, path: str) -> NDArray[Any]:
    """Read the numeric or boolean variable at `path`."""
    variable = file[path]
    values = variable[()]
    return values.view(bool) if values.dtype == np.int8 and "dtype" in variable.attrs else values


def _reject_nul_characters(labels: Iterable[object]) -> None:
    for label in labels:
        if isinstance(label, str) and "\0" in label:
            raise StanregError(
                f"The label {str(label)!r} contains a NUL character, which netCDF cannot store. "
                "Remove it from the data, and fit again."
            )


def _write_blocks(variable: h5py.Dataset, values: NDArray[Any], start: int) -> None:
    """Write `values` from index `start`. h5py copies non-contiguous input, so that is split."""
    if values.size == 0:
        return
    if values.flags.c_contiguous:
        variable[start : start + len(values)] = values
        return
    for rows in iterate_chunks(len(values), values[0].size):
        target = slice(start + rows.start, start + rows.stop)
        if values.ndim == 1:
            variable[target] = values[rows]
        else:
            for columns in iterate_chunks(values.shape[1], values[0, 0].size):
                variable[target, columns] = values[rows, columns]
