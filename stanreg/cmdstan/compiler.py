"""Compiling a Stan program once per machine, into a cache keyed by content."""

import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from functools import lru_cache
from pathlib import Path

from stanreg.cmdstan.cache import build_once, run_tool
from stanreg.cmdstan.flags import choose_make_flags
from stanreg.cmdstan.settings import get_cache_directory
from stanreg.cmdstan.toolchain import Toolchain
from stanreg.utils.exceptions import StanregError

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
# A wheel holds the programs inside the package; a checkout holds them beside it.
PROGRAM_DIRECTORY = next(
    path
    for path in (_PACKAGE_DIRECTORY, _PACKAGE_DIRECTORY.parent)
    if (path / "stan_models").is_dir()
)
PROGRAM_DIRECTORY /= "stan_models"

# The rpath is a symlink beside the executable. An absolute rpath would pass through make, the shell
# and the linker, which split it at spaces, commas and colons.
_LIBRARY_LINK = "runtime"
_RPATH = (
    f"-Wl,-rpath,@loader_path/{_LIBRARY_LINK}"
    if sys.platform == "darwin"
    else f"-Wl,--disable-new-dtags,-rpath,'$$ORIGIN/{_LIBRARY_LINK}'"
)
# TBB_LIB and LDFLAGS_TBB_RPATH are non-empty in a CmdStan that is configured with an external TBB.
_LINK_FLAGS = f"LDFLAGS_TBB=-L{_LIBRARY_LINK} {_RPATH} $(TBB_LIB:%=-L%) $(LDFLAGS_TBB_RPATH)"
_INCLUDE_PATTERN = re.compile(rb"""^\s*#include\s+["<']?([^\s">']+)[">']?""", re.MULTILINE)


def list_shipped_programs() -> list[Path]:
    """List the Stan programs that are distributed with the package."""
    return sorted(PROGRAM_DIRECTORY.rglob("*.stan"))


def get_program_name(program: Path) -> str:
    """Return the path of `program`, relative to `PROGRAM_DIRECTORY` if it is shipped."""
    return str(
        program.relative_to(PROGRAM_DIRECTORY)
        if program.is_relative_to(PROGRAM_DIRECTORY)
        else program
    )


def restore_program_name(messages: str, program: Path) -> str:
    """Replace `model.stan`, the name under which `program` was compiled, in Stan's `messages`."""
    return messages.replace("'model.stan'", f"'{program.name}'")


def get_executable_path(program: Path, toolchain: Toolchain) -> Path:
    """Return the cache path for `program`, keyed by its source, the flags and `toolchain`."""
    cache_key = (
        _choose_flags(program, toolchain),
        _LINK_FLAGS,
        toolchain.version,
        str(toolchain.cmdstan),
        platform.machine(),
    )
    digest = hashlib.sha256(_read_source(program) + repr(cache_key).encode()).hexdigest()
    name = re.sub(r"\W", "_", program.stem)[:40]
    return get_cache_directory() / "programs" / f"{name}-{digest[:16]}" / "model"


def is_compiled(executable: Path) -> bool:
    """Test whether `executable` exists, can run, and matches its recorded checksum."""
    try:
        expected_checksum = executable.with_name("sha256").read_bytes()
        status = executable.stat()
        is_intact = (
            _compute_checksum(executable, status.st_ctime_ns, status.st_size) == expected_checksum
        )
    except OSError:
        return False
    has_libraries = executable.with_name(_LIBRARY_LINK).is_symlink()
    return is_intact and has_libraries and os.access(executable, os.X_OK)


def compile_program(program: Path, toolchain: Toolchain, show_progress: bool | None = None) -> Path:
    """Return the executable of `program`, compiling it if it is not in the cache."""
    executable = get_executable_path(program, toolchain)
    build_once(
        executable.parent,
        lambda: is_compiled(executable),
        lambda build_directory: _build_executable(
            program, toolchain, build_directory, show_progress
        ),
    )
    return executable


def read_parameter_names(program: Path, toolchain: Toolchain) -> list[str]:
    """Read the names in the `parameters` block of `program`, which must compile."""
    command = [str(toolchain.cmdstan / "bin" / "stanc"), "--info", "-"]
    result = subprocess.run(command, input=_read_source(program), capture_output=True, check=True)
    return list(json.loads(result.stdout)["parameters"])


def _choose_flags(program: Path, toolchain: Toolchain) -> tuple[str, ...]:
    shipped_name = get_program_name(program) if program.is_relative_to(PROGRAM_DIRECTORY) else None
    return choose_make_flags(shipped_name, toolchain.version)


def _read_source(program: Path, depth: int = 0) -> bytes:
    """Read `program` with its includes expanded, so that they are part of the cache key."""
    if depth > 10:
        raise StanregError(f"The Stan program {program} includes itself.")
    try:
        text = program.read_bytes().removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise StanregError(
            f"The Stan program {program} cannot be read: {error.strerror}."
        ) from error
    return _INCLUDE_PATTERN.sub(
        lambda m: _read_source(program.parent / os.fsdecode(m[1]), depth + 1), text
    )


@lru_cache(maxsize=64)
def _compute_checksum(path: Path, ctime_ns: int, size: int) -> bytes:
    """Compute the SHA-256 of `path`. `ctime_ns` and `size` only invalidate the cached result."""
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


def _build_executable(
    program: Path, toolchain: Toolchain, build_directory: Path, show_progress: bool | None
) -> Path:
    """Run make among symlinks, on relative paths, since it rejects spaces and commas in paths."""
    for entry in ("makefile", "make", "src", "stan", "bin", "lib"):
        (build_directory / entry).symlink_to(toolchain.cmdstan / entry)
    (build_directory / "model.stan").write_bytes(_read_source(program))
    (build_directory / _LIBRARY_LINK).symlink_to(toolchain.library_directory)
    make_variables = [*_choose_flags(program, toolchain), _LINK_FLAGS]
    if toolchain.prefix:
        (build_directory / "prefix").symlink_to(toolchain.prefix)
        make_variables += ["TBB_INC=prefix/include/", "TBB_LIB=prefix/lib/", "LDFLAGS_TBB_RPATH="]
        make_variables += [f"CXX={toolchain.compiler.name}"] if toolchain.compiler else []
    env = toolchain.build_compile_environment()
    make = shutil.which("make", path=env.get("PATH"))
    if make is None:
        raise StanregError(f"The CmdStan in {toolchain.cmdstan} needs make, which is not on PATH.")
    description = f"Compiling {program.name} (once on this machine)"
    error_output = run_tool(
        [make, "--silent", *make_variables, "model"],
        build_directory,
        env,
        description,
        show_progress,
    )
    if error_output is not None:
        messages = restore_program_name(error_output[-2000:], program)
        raise StanregError(f"{program} does not compile:\n{messages}")
    output_directory = build_directory / "built"
    output_directory.mkdir()
    executable = (build_directory / "model").rename(output_directory / "model")
    (build_directory / _LIBRARY_LINK).rename(output_directory / _LIBRARY_LINK)
    (output_directory / "sha256").write_bytes(_compute_checksum(executable, 0, 0))
    return output_directory
