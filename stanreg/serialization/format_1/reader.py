"""Reading a file that has no whole-file checksum, and decoding format 1 to plain values."""

import io
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from stanreg.serialization.format_1 import worker
from stanreg.serialization.format_1.conversion import convert_fit

BASE_TIMEOUT_SECONDS = 10.0
MIN_BYTES_PER_SECOND = 1e6


def read_file(path: Path) -> tuple[int, dict[str, Any] | None]:
    """Return the format version and, for format 1, the equivalent format-2 document."""
    arrays = _run_worker(path)
    version = int(arrays["version"])
    if version != 1:
        return version, None
    return version, convert_fit(decode_value(json.loads(bytes(arrays["stanreg/record"])), arrays))


def _run_worker(path: Path) -> dict[str, Any]:
    timeout = BASE_TIMEOUT_SECONDS + path.stat().st_size / MIN_BYTES_PER_SECOND
    # An empty entry is the working directory, from which the worker must not import.
    import_path = os.pathsep.join(str(entry) for entry in sys.path if entry)
    process = subprocess.run(
        [sys.executable, "-P", worker.__file__, path, str(timeout)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=os.environ | {"PYTHONPATH": import_path, "OPENBLAS_NUM_THREADS": "1"},
    )
    if b"Timeout (" in process.stderr:
        raise TimeoutError(f"HDF5 did not finish reading it in {timeout:.0f} seconds")
    if process.returncode:
        last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ValueError(last_line or f"HDF5 ended with exit status {process.returncode}")
    with np.load(io.BytesIO(process.stdout), allow_pickle=False) as arrays:
        return dict(arrays)


def decode_value(value: Any, arrays: Mapping[str, Any]) -> Any:
    """Decode a format-1 JSON value. An object becomes a dict, with its class name at "class"."""

    def decode_item(item: Any) -> Any:
        return decode_value(item, arrays)

    match value:
        case None | bool() | int() | float() | str():
            return value
        case ["shared", name]:
            return arrays[name]
        case ["array", dtype, shape, [start, stop]] if np.dtype(dtype).kind in "biuf":
            return arrays["stanreg/arrays"][start:stop].view(dtype).reshape(shape)
        case ["tuple", *items]:
            return tuple(map(decode_item, items))
        case ["list", *items]:
            return list(map(decode_item, items))
        case ["dict", *items]:
            return dict(map(decode_item, items))
        case ["labels", codes, levels]:
            return {"codes": decode_item(codes), "levels": decode_item(levels)}
        case ["frame", columns, index]:
            return {"columns": decode_item(columns), "index": decode_item(index)}
        case ["levels", *levels]:
            return pd.MultiIndex.from_arrays(list(map(decode_item, levels)))
        case ["range", name, start, stop, step]:
            return pd.RangeIndex(start, stop, step, name=decode_item(name))
        case ["objects", name, items]:
            labels = decode_item(items)
            return pd.Index(labels, dtype=object, name=decode_item(name), tupleize_cols=False)
        case ["arrow", name, [start, stop]]:
            frame = pa.ipc.deserialize_pandas(arrays["stanreg/arrays"][start:stop].tobytes())
            return pd.Index(frame["index"]).rename(decode_item(name))
        case ["record", name, fields]:
            return {key: decode_item(item) for key, item in fields.items()} | {"class": name}
    raise ValueError("an entry of unknown type")
