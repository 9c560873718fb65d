"""Discovery of the files and partition keys of a directory or glob pattern."""

import filecmp
import glob
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from stanreg.data.files import PARQUET_SUFFIXES, TableFile, strip_compression
from stanreg.data.partitions import Files
from stanreg.utils.exceptions import StanregError
from stanreg.utils.formatting import format_items

_DIRECTORY_SUFFIXES = (*PARQUET_SUFFIXES, ".csv", ".tsv")
_IGNORED_PREFIXES = (".", "_", "~$")  # Hidden, metadata and lock files.
_COPY_MARKER = re.compile(r"( \(\d+\)| - copy| copy( \d+)?)(?=\.\w+$)")


def discover_files(file: TableFile) -> TableFile | Files:
    """Expand a directory or glob pattern to `Files`. Return any other `file` unchanged."""
    path, other_files = file.path, []
    if not path.is_dir() and (path.exists() or not glob.has_magic(str(path))):
        return file
    root_directory = next(directory for directory in (path, *path.parents) if directory.is_dir())
    pattern = "**" if path.is_dir() else str(path.relative_to(root_directory))
    files = [replace(file, path=name) for name in _list_files(root_directory, pattern)]
    if path.is_dir():
        other_files = [file for file in files if file.suffix not in _DIRECTORY_SUFFIXES]
        files = [file for file in files if file.suffix in _DIRECTORY_SUFFIXES]
    if not files:
        problem = "holds no Parquet, CSV or TSV file" if path.is_dir() else "matches no file"
        raise StanregError(f"{path} {problem}.")
    for other in other_files:
        with suppress(StanregError):  # A file that is not a table is not a partition.
            if set(other.read_column_names()) >= set(files[0].read_column_names()):
                files.append(other)
    path_by_format = {file.suffix: str(file.path.relative_to(root_directory)) for file in files}
    if len(path_by_format) > 1:
        raise StanregError(
            f"{path} has files of several formats ({format_items([*path_by_format.values()])}), "
            "which may duplicate rows. Choose with a pattern, such as "
            f"{root_directory / '*'}{files[0].suffix}."
        )
    _reject_copies([file.path for file in files])
    keys = (_parse_partition_keys(file.path.relative_to(root_directory)) for file in files)
    return Files(tuple(files), tuple(keys))


def _list_files(root_directory: Path, pattern: str) -> list[Path]:
    """List each file that matches `pattern` once, by its own path in preference to a symlink."""
    paths = _walk_directory(root_directory) if "**" in pattern else root_directory.glob(pattern)
    real_root, path_by_target = root_directory.resolve(), {}
    for path in sorted(paths):
        relative_path, target = path.relative_to(root_directory), path.resolve()
        is_ignored = any(part.startswith(_IGNORED_PREFIXES) for part in relative_path.parts)
        is_match = relative_path.full_match(pattern) and not is_ignored and not path.is_dir()
        if is_match and (target not in path_by_target or target == real_root / relative_path):
            path_by_target[target] = path
    return sorted(path_by_target.values())


def _walk_directory(root_directory: Path) -> Iterator[Path]:
    """Yield the files at any depth. Arrow's listing omits broken symlinks and follows cycles."""

    def raise_error(error: OSError) -> None:
        raise StanregError(f"{error.filename} cannot be listed: {error.strerror}.") from error

    for directory, subdirectories, names in root_directory.walk(True, raise_error, True):
        ancestors = {parent.resolve() for parent in (directory, *directory.absolute().parents)}
        subdirectories[:] = [
            name
            for name in subdirectories
            if not name.startswith(_IGNORED_PREFIXES)
            and (directory / name).resolve() not in ancestors
        ]
        yield from (directory / name for name in names)


def _reject_copies(paths: list[Path]) -> None:
    """Raise for a file beside its compressed form, or beside a file manager's copy of it."""
    path_by_name: dict[Path, Path] = {}
    for path in paths:
        name = _COPY_MARKER.sub("", strip_compression(path).name)
        other = path_by_name.setdefault(path.with_name(name), path)
        if other != path and (other.suffix != path.suffix or filecmp.cmp(other, path, False)):
            raise StanregError(
                f"{other} and {path} may hold the same rows. Remove one, or choose with a pattern."
            )


def _parse_partition_keys(path: Path) -> dict[str, str]:
    """Parse the Hive-style directories of `path`, such as chromosome=7.

    Values remain strings, so that 007 and 7 are distinct levels. A null value becomes "".
    """
    from pyarrow import dataset

    names = dict.fromkeys(unquote(part.split("=")[0]) for part in path.parent.parts if "=" in part)
    partitioning = dataset.HivePartitioning(pa.schema([(name, pa.string()) for name in names]))
    try:
        keys = dataset.get_partition_keys(partitioning.parse(path.as_posix()))
    except pa.ArrowInvalid as error:
        raise StanregError(f"{path.parent} is an invalid partition directory: {error}") from error
    return {name: keys[name] or "" for name in names}
