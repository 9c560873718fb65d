"""Atomic file replacement: a reader sees the old file or the whole new one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedRandom
from typing import Any

from stanreg.utils.output_paths import OutputKind, convert_write_errors, resolve_output_path
from stanreg.utils.temporary_paths import create_temporary_path


def write_atomically(path: Any, content: bytes | memoryview, kind: OutputKind) -> None:
    """Write `content` to `path`, which must be absent, empty or a file of the same `kind`."""
    with open_atomically(path, kind) as file:
        file.write(content)


@contextmanager
def open_atomically(path: Any, kind: OutputKind) -> Iterator[BufferedRandom]:
    """Yield a temporary file that replaces `path` if the block raises no exception."""
    target = resolve_output_path(path, kind)
    with (
        convert_write_errors(path),
        create_temporary_path(target.parent, is_directory=False) as partial,
    ):
        with partial.open("r+b") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
