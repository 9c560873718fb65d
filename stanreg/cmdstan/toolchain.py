"""Finding the user's CmdStan, or installing one."""

import os
import platform
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from stanreg.cmdstan.cache import build_once, run_tool
from stanreg.cmdstan.settings import are_downloads_allowed, get_cache_directory
from stanreg.utils.exceptions import StanregError

MIN_CMDSTAN_VERSION = (2, 37)
_ALTERNATIVES_HINT = (
    'set CMDSTAN to an installed CmdStan 2.37 or newer, or pass method="exact" or method="gibbs", '
    "which need no CmdStan."
)
_INSTALL_HINT = (
    "Run `stanreg setup` with a network connection and without STANREG_NO_DOWNLOAD, or "
    + _ALTERNATIVES_HINT
)
# The values of (platform.system(), platform.machine()) on which CmdStan is installed on demand.
_INSTALL_PLATFORMS = {
    ("Linux", "x86_64"),
    ("Linux", "aarch64"),
    ("Darwin", "x86_64"),
    ("Darwin", "arm64"),
}


@dataclass(frozen=True)
class Toolchain:
    """A CmdStan installation, found through `origin`.

    `prefix` is the conda environment that holds it and its compiler, or None.
    """

    cmdstan: Path
    version: tuple[int, ...]
    origin: str
    prefix: Path | None

    @property
    def compiler(self) -> Path | None:
        """The C++ compiler in `prefix`, or None."""
        patterns = ("bin/*-g++", "bin/*-clang++") if self.prefix else ()
        paths = (path for pattern in patterns for path in Path(self.prefix or "").glob(pattern))
        return next(paths, None)

    def build_compile_environment(self) -> dict[str, str]:
        """Copy the environment without make's variables, and with `prefix` first on PATH."""
        env = {name: value for name, value in os.environ.items() if "MAKE" not in name}
        if self.prefix:
            env["PATH"] = os.pathsep.join([str(self.prefix / "bin"), env.get("PATH", os.defpath)])
        return env

    @property
    def library_directory(self) -> Path:
        """The directory of the shared libraries that executables load: TBB, and conda's C++."""
        return self.prefix / "lib" if self.prefix else self.cmdstan / "stan/lib/stan_math/lib/tbb"


def find_toolchain() -> Toolchain | None:
    """Find the first usable CmdStan, searching the user's installations before the cache."""
    configured_path = os.environ.get("CMDSTAN")
    if configured_path and not _inspect_installation(Path(configured_path), ""):
        raise StanregError(
            f"CMDSTAN is {configured_path!r}, which is not a built CmdStan. {_INSTALL_HINT}"
        )
    home_toolchains = (
        _inspect_installation(path, "~/.cmdstan") for path in Path.home().glob(".cmdstan/cmdstan-*")
    )
    candidates = [
        _inspect_installation(Path(configured_path), "CMDSTAN") if configured_path else None,
        _inspect_installation(Path(sys.prefix, "bin", "cmdstan"), "this Python's environment"),
        max(filter(None, home_toolchains), key=lambda toolchain: toolchain.version, default=None),
        _find_cached_toolchain(),
    ]
    return next(
        (
            toolchain
            for toolchain in candidates
            if toolchain and toolchain.version >= MIN_CMDSTAN_VERSION
        ),
        None,
    )


def ensure_toolchain(show_progress: bool | None = None) -> Toolchain:
    """Return a usable CmdStan, installing one if none is found."""
    if platform.system() == "Windows":
        raise StanregError(
            "stanreg cannot compile Stan programs on Windows. Run it under WSL, or pass "
            'method="exact" or method="gibbs", which need no CmdStan.'
        )
    if toolchain := find_toolchain():
        return toolchain
    _require_install_platform()
    if not are_downloads_allowed():
        raise StanregError(f"No CmdStan was found, and downloads are forbidden. {_INSTALL_HINT}")

    def install_toolchain(build_directory: Path) -> Path:
        script = str(Path(__file__).with_name("download.py"))
        requirement = "cmdstan>={}.{},<3".format(*MIN_CMDSTAN_VERSION)
        description = (
            f"Installing CmdStan from conda-forge into {get_cache_directory()} "
            "(once; 210 MB to download)"
        )
        error_output = run_tool(
            [sys.executable, "-P", script, requirement],
            build_directory,
            os.environ,
            description,
            show_progress,
        )
        if error_output is not None:
            raise StanregError(
                f"CmdStan could not be installed ({error_output[-300:]}). {_INSTALL_HINT}"
            )
        return build_directory / "prefix"

    build_once(
        get_cache_directory() / "toolchain",
        lambda: _find_cached_toolchain() is not None,
        install_toolchain,
    )
    if installed := _find_cached_toolchain():
        return installed
    raise StanregError(
        f"The CmdStan from conda-forge is incomplete on this platform. {_INSTALL_HINT}"
    )


def _require_install_platform() -> None:
    system, machine = platform.system(), platform.machine()
    lacks_glibc = system == "Linux" and platform.libc_ver()[0] != "glibc"
    if lacks_glibc or (system, machine) not in _INSTALL_PLATFORMS:
        name = f"{system} {machine}" + (" without glibc" if lacks_glibc else "")
        raise StanregError(
            f"No CmdStan was found, and stanreg cannot install one on {name}: it installs on "
            f"Linux with glibc and on macOS, on x86-64 and ARM64. Instead, {_ALTERNATIVES_HINT}"
        )


def _find_cached_toolchain() -> Toolchain | None:
    prefix = get_cache_directory() / "toolchain"
    toolchain = _inspect_installation(prefix / "bin" / "cmdstan", "the stanreg cache")
    is_complete = toolchain and toolchain.compiler and any(prefix.glob("lib/libtbb.*"))
    return toolchain if is_complete and (prefix / "bin" / "make").exists() else None


def _inspect_installation(directory: Path, origin: str) -> Toolchain | None:
    try:
        makefile = (directory / "makefile").read_text(errors="replace")
    except OSError:
        return None
    version = re.search(r"^CMDSTAN_VERSION := (\d+)\.(\d+)\.(\d+)", makefile, re.MULTILINE)
    if not version or not (directory / "bin" / "stanc").exists():
        return None
    directory = directory.resolve()
    prefix = directory.parent.parent if (directory.parent.parent / "conda-meta").is_dir() else None
    return Toolchain(directory, tuple(map(int, version.groups())), origin, prefix)
