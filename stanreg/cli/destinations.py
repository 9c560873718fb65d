"""Validation of a command's output paths against its inputs, before any work is done."""

import glob
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from stanreg.data.files import TableFile
from stanreg.data.frames import convert_to_source
from stanreg.data.partitions import Files
from stanreg.utils.exceptions import StanregError
from stanreg.utils.output_paths import OutputKind, resolve_output_path

STANDARD_OUTPUT = "-"
# The suffixes of output files that are never read as a directory's partitions.
_NON_TABLE_SUFFIXES = (".nc", ".html", ".htm", ".json", ".png", ".pdf", ".svg", ".jpg")


def require_safe_outputs(
    inputs: list[str | None], outputs: Mapping[OutputKind, str | None]
) -> None:
    """Raise if an output would replace other data, or would be read as part of an input."""
    files_by_input = {name: _list_files(name) for name in inputs if name}
    used_paths = {file.resolve() for files in files_by_input.values() for file in files}
    _require_separate_standard_output(used_paths)
    for kind, name in outputs.items():
        is_streamable = kind in (OutputKind.JSON, OutputKind.PREDICTIONS)
        if name is None or (name == STANDARD_OUTPUT and is_streamable):
            continue
        if name == STANDARD_OUTPUT:
            raise StanregError(f"Standard output cannot take {kind.description}. Name a file.")
        path = resolve_output_path(name, kind, used_paths)
        for input_name, files in files_by_input.items():
            if _is_partition_path(path, Path(input_name).expanduser(), files):
                raise StanregError(
                    f"{name} is inside the input {input_name}, and a later run would read it as "
                    "data. Write it to another directory."
                )
        used_paths.add(path)


def _list_files(name: str) -> list[Path]:
    source = convert_to_source(name)
    files = source.files if isinstance(source, Files) else [source]
    return [file.path for file in files if isinstance(file, TableFile)]


def _require_separate_standard_output(input_paths: set[Path]) -> None:
    """Raise if the shell has redirected standard output to one of the input files."""
    for path in input_paths:
        # Standard output may be closed, or may have no descriptor.
        with suppress(AttributeError, OSError):
            if path.is_file() and os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno())):
                raise StanregError(f"Standard output is redirected to the input {path}.")


def _is_partition_path(path: Path, source: Path, files: list[Path]) -> bool:
    """Test whether a file at the resolved `path` could be a partition of `source`.

    `files` are the present partitions, whose directories may be symlinks.
    """
    if source.is_dir() and path.suffix.lower() not in _NON_TABLE_SUFFIXES:
        root_directory, pattern = source, "**"
    elif glob.has_magic(str(source)) and not source.exists():
        root_directory = next(directory for directory in source.parents if directory.is_dir())
        pattern = str(source.relative_to(root_directory))
    else:
        return False
    relative_paths = (
        directory.relative_to(root_directory) / path.relative_to(directory.resolve())
        for directory in {root_directory, *(file.parent for file in files)}
        if path.is_relative_to(directory.resolve())
    )
    return any(
        relative.full_match(pattern)
        and not any(part.startswith((".", "_")) for part in relative.parts)
        for relative in relative_paths
    )
