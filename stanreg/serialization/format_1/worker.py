"""A script that copies the arrays of an unverified HDF5 file to standard output, as .npz.

HDF5 can hang or crash on a damaged file, so this runs in a child process. Its arguments are the
file's path and a timeout in seconds. It does not import stanreg, so that it starts quickly.
"""

import faulthandler
import sys
import zlib
from pathlib import Path
from typing import Any

import h5py
import numpy as np


def read_arrays(path: Path) -> dict[str, Any]:
    """Return `version` and, for format 1, every data variable by its path."""
    with h5py.File(path, "r", locking=False) as file:
        attributes = dict(file.attrs)
        arrays = {"version": np.asarray(attributes.get("stanreg_format", 0), int).reshape(())}
        if arrays["version"] != 1:
            return arrays
        checksum = 0
        for group_name, group in sorted(file.items()):
            dict(group.attrs)  # All metadata is read, so that damage to it is detected.
            for name, variable in sorted(group.items()):
                is_boolean = dict(variable.attrs).get("dtype") == "bool"
                if variable.is_scale and variable.id.get_storage_size() == 0:
                    continue  # A dimension with no coordinate values.
                if variable.chunks is None and variable.nbytes > path.stat().st_size:
                    raise ValueError(f"the variable {name!r} is larger than the file")
                values = variable[...]
                if not variable.is_scale:
                    checksum = zlib.crc32(values.data, checksum)
                    arrays[f"{group_name}/{name}"] = values.view(bool) if is_boolean else values
    if checksum != attributes["stanreg_crc32"]:
        raise ValueError("its checksum does not match its contents")
    return arrays


if __name__ == "__main__":
    # The watchdog thread needs no GIL, and ends this process even if its parent has been killed.
    faulthandler.dump_traceback_later(float(sys.argv[2]), exit=True)
    np.savez(sys.stdout.buffer, allow_pickle=False, **read_arrays(Path(sys.argv[1])))
