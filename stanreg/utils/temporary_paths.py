"""Temporary files and directories that a later run removes if their process was killed.

The owner holds a lock on its entry, which the kernel releases however the process ends. An entry's
name identifies the host, because a network file system may not share locks between hosts.
"""

import os
import platform
import re
import secrets
import shutil
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def create_temporary_path(parent: Path, *, is_directory: bool) -> Iterator[Path]:
    """Yield a new empty file or private directory in `parent`, and remove it on exit.

    The entries that this user's killed processes left in `parent` are removed first.
    """
    prefix = f".stanreg-{zlib.crc32(os.fsencode(platform.node())):08x}-"
    _remove_stale_entries(parent, re.compile(re.escape(prefix) + r"[0-9a-f]{16}\.tmp"))
    path = parent / f"{prefix}{secrets.token_hex(8)}.tmp"
    try:
        if is_directory:
            path.mkdir(mode=0o700)
        else:
            path.touch(exist_ok=False)
        with _lock_entry(path):
            yield path
    finally:
        _remove_entry(path)


def _remove_stale_entries(parent: Path, name_pattern: re.Pattern[str]) -> None:
    if sys.platform == "win32":
        return
    names: list[str] = []
    with suppress(OSError):  # a directory may be writable but not readable
        names = [entry.name for entry in os.scandir(parent)]
    for path in (parent / name for name in names if name_pattern.fullmatch(name)):
        with suppress(OSError):
            status = path.lstat()
            if status.st_uid != os.geteuid():
                continue
            # An empty entry holds no data, and its owner may not have locked it yet.
            if stat.S_ISDIR(status.st_mode):
                has_content = any(path.iterdir())
            else:
                has_content = stat.S_ISREG(status.st_mode) and status.st_size > 0
            if has_content:
                with _lock_entry(path) as is_locked:
                    if is_locked:
                        _remove_entry(path)


@contextmanager
def _lock_entry(path: Path) -> Iterator[bool]:
    """Try to lock `path` without waiting, and yield whether that succeeded."""
    if sys.platform == "win32":
        yield False
        return
    import fcntl

    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        is_locked = False
        with suppress(OSError):  # the lock is held, or the file system has no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_locked = True
        yield is_locked
    finally:
        os.close(descriptor)


def _remove_entry(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()
