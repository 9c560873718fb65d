"""Validation of output paths: an existing file is replaced only by output of the same kind."""

import os
import re
import stat
from collections.abc import Container, Iterator
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from typing import Any

from stanreg.utils.exceptions import StanregError

_SAMPLE_BYTES = 2**20


class OutputKind(Enum):
    """A kind of output file: its description, and a pattern that matches its content.

    The pattern is applied to the first and the last `_SAMPLE_BYTES` of a file, concatenated.
    """

    FIT = "a saved fit", rb"\x89HDF.*stanreg_format"
    REPORT = "a stanreg report", rb"<!DOCTYPE html>.*content=\"default-src 'none'.*stanreg"
    JSON = "stanreg's JSON output", rb'\{\s*"formula":.*"rows":'
    PLOT = "a plot", rb"(\x89PNG|%PDF|<\?xml).*Matplotlib|\xff\xd8\xff\xe0"
    PREDICTIONS = "a table of predictions", rb'.*upper"?,"?(predicted_)*p_positive"?\r?\n'

    def __init__(self, description: str, pattern: bytes) -> None:
        self.description = description
        self.pattern = re.compile(pattern, re.DOTALL)


def resolve_output_path(path: Any, kind: OutputKind, used_paths: Container[Path] = ()) -> Path:
    """Return `path` with symlinks resolved, or raise unless a file of `kind` may be written there.

    An existing file must be writable, and either empty or of the same `kind`. `used_paths` are
    the resolved paths of a command's inputs and other outputs.
    """
    name = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(name, str) or not name or name.endswith(("/", os.sep)):
        raise StanregError(f"The output must be the path of a file; got {path!r}.")
    if "\0" in name:
        raise StanregError(f"The output path {name!r} contains a NUL character.")
    with convert_write_errors(name):
        # Path.expanduser would raise RuntimeError for a name such as "~fit.nc".
        target = Path(os.path.expanduser(name)).resolve()  # noqa: PTH111
        if target in used_paths:
            raise StanregError(f"{name} is already an input or an output. Choose another name.")
        if not target.parent.is_dir():
            raise StanregError(f"{name} cannot be written: there is no directory {target.parent}.")
        if not os.access(target.parent, os.W_OK):
            raise StanregError(f"{name} cannot be written: {target.parent} is read-only.")
        try:
            status = target.stat()
        except FileNotFoundError:
            return target
        if not stat.S_ISREG(status.st_mode):
            raise StanregError(f"{name} is not an ordinary file, so it is left as it is.")
        if not os.access(target, os.W_OK):
            raise StanregError(f"{name} is read-only, so it is left as it is.")
        if status.st_size and not kind.pattern.match(_read_sample(target, status.st_size)):
            raise StanregError(
                f"{name} exists and is not {kind.description}, so it is left as it is. Choose "
                "another name, or delete the file first."
            )
    return target


@contextmanager
def convert_write_errors(path: Any) -> Iterator[None]:
    """Convert an `OSError` in the block to a `StanregError` that names the output `path`."""
    try:
        yield
    except OSError as error:
        raise StanregError(
            f"{path} cannot be written: {error.strerror}. Any earlier file there is unchanged."
        ) from error


def _read_sample(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        head = file.read(_SAMPLE_BYTES)
        file.seek(max(len(head), size - _SAMPLE_BYTES))
        return head + file.read()
