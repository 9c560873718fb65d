"""Converting between a document that holds arrays, and strict JSON that refers to variables."""

import json
import math
import re
from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

DOCUMENT_GROUP = "stanreg"

type Array = NDArray[Any]


class ArrayList(list[Array]):
    """Arrays that differ only in their first axis, and are stored as one variable."""


class DocumentSerializer:
    """A converter to JSON. `variables` collects the parts of each variable that is to be written.

    Parameters
    ----------
    stored_arrays : mapping of str to ndarray
        The arrays that the file holds in other groups, by path. They are not written again.
    """

    def __init__(self, stored_arrays: Mapping[str, Array]) -> None:
        self.variables: dict[str, list[Array]] = {}
        self._paths = {_get_memory_key(array): path for path, array in stored_arrays.items()}

    def serialize(self, document: Mapping[str, Any]) -> str:
        """Return `document` as JSON text."""
        return json.dumps(self._convert(document, ""), allow_nan=False, separators=(",", ":"))

    def _convert(self, value: Any, name: str) -> Any:
        match value:
            case np.generic() | np.ndarray(ndim=0):
                return self._convert(value.item(), name)
            case float() if not math.isfinite(value):
                return {"$float": str(value)}
            case None | bool() | int() | float() | str():
                return value
            case np.ndarray() if value.dtype.kind not in "biuf":
                return self._convert(value.tolist(), name)
            case np.ndarray(size=0):
                return {"$empty": value.shape, "dtype": value.dtype.name}
            case np.ndarray():
                key = _get_memory_key(value)
                if key not in self._paths:
                    self._paths[key] = self._add_variable(name, [value])
                return {"$array": self._paths[key]}
            case ArrayList() if any(array.size for array in value):
                return {"$array": self._add_variable(name, value), "lengths": [*map(len, value)]}
            case Mapping():
                return {key: self._convert(item, f"{name}_{key}") for key, item in value.items()}
            case list() | tuple():
                if set(map(type, value)) <= {str, int}:
                    return value
                return [self._convert(item, f"{name}_{index}") for index, item in enumerate(value)]
            case _ if np.ndim(value):
                return self._convert(np.asarray(value), name)
        return str(value)

    def _add_variable(self, name: str, parts: list[Array]) -> str:
        name = re.sub(r"\W", "_", name.removeprefix("_"), flags=re.ASCII)
        while name in self.variables:
            name += "_"
        self.variables[name] = parts
        return f"/{DOCUMENT_GROUP}/{name}"


def deserialize_document(text: str | bytes, read_array: Callable[[str], Array]) -> dict[str, Any]:
    """Parse JSON `text`, and replace each reference by the array that `read_array` returns."""

    def resolve_reference(entry: dict[str, Any]) -> Any:
        if "$float" in entry:
            return float(entry["$float"])
        if "$empty" in entry:
            return np.zeros(entry["$empty"], entry["dtype"])
        if "$array" not in entry:
            return entry
        array = read_array(entry["$array"])
        if "lengths" in entry:
            return np.split(array, list(accumulate(entry["lengths"]))[:-1])
        return array

    return json.loads(text, object_hook=resolve_reference)


def _get_memory_key(array: Array) -> tuple[Any, ...]:
    """Return a key that is equal for identical views of the same memory."""
    return array.__array_interface__["data"][0], array.shape, array.strides, array.dtype
