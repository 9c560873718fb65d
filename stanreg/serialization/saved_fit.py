"""Saving and loading a fit. docs/saved-format.md specifies the format."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

from stanreg.inference.fit_state import FitState
from stanreg.serialization.checksum import verify_checksum
from stanreg.serialization.schema.fit import decode_fit, encode_fit
from stanreg.utils.atomic_write import open_atomically
from stanreg.utils.exceptions import StanregError
from stanreg.utils.output_paths import OutputKind


def require_h5py() -> None:
    """Raise unless h5py, which is a dependency only where it has wheels, can be imported."""
    try:
        import_module("h5py")
    except ImportError as error:
        raise StanregError(
            f"Saving and loading a fit need h5py, which cannot be imported ({error}). Run "
            "`pip install h5py`. Where h5py has no wheel, that needs a C compiler and the HDF5 "
            "headers (libhdf5-dev on Debian). On Python 3.14, stanreg installs h5py itself."
        ) from error


def save_fit_state(state: FitState, path: Any) -> None:
    """Write `state` to `path` atomically, in the current format."""
    require_h5py()
    from stanreg.inference.inference_data import build_inference_data
    from stanreg.serialization.format_2 import write_file

    tree, document = build_inference_data(state), encode_fit(state)
    with open_atomically(path, OutputKind.FIT) as file:
        write_file(file, tree, document)


def load_fit_state(path: Any) -> FitState:
    """Read a fit of any format up to the current one, or raise StanregError."""
    require_h5py()
    if not isinstance(path, str | os.PathLike) or not Path(path).expanduser().is_file():
        raise StanregError(f"There is no file {path}.")
    from stanreg.serialization.format_2 import FORMAT_VERSION

    try:
        version, document = _read_document(Path(path).expanduser().absolute())
        if document is not None:
            return decode_fit(document)
    except Exception as error:  # HDF5 and the decoders report damage through many exception types
        raise StanregError(
            f"{path} cannot be opened: it is cut short, damaged, or not a saved fit ({error})."
        ) from error
    if version < 1:
        raise StanregError(f"{path} is a netCDF file, but not a fit saved by stanreg.")
    if version > FORMAT_VERSION:
        raise StanregError(
            f"{path} has format {version}, from a newer stanreg; this one reads up to format "
            f"{FORMAT_VERSION}. Upgrade stanreg."
        )
    raise StanregError(f"{path} is damaged, or another program rewrote it: it has no checksum.")


def _read_document(path: Path) -> tuple[int, dict[str, Any] | None]:
    """Return the file's format version, and its format-2 document if it has a valid one."""
    from stanreg.serialization import format_2
    from stanreg.serialization.format_1 import reader

    with path.open("rb") as file:
        if verify_checksum(file):
            return format_2.read_file(file)
    return reader.read_file(path)
