"""Detection of the installed tools, their versions and the hardware."""

import os
import platform
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import psutil

from benchmarks.schema import MAX_CORES

R_TOOLS = {
    "rstanarm": ("rstanarm", "rstan", "posterior"),
    "MCMCpack": ("MCMCpack", "posterior"),
    "BMS": ("BMS",),
    "lme4": ("lme4",),
}
PYTHON_TOOLS = {
    "stanreg": ("cmdstanpy", "numpy", "scipy", "pandas", "pyarrow"),
    "Bambi": ("bambi", "pymc", "nutpie", "numba"),
    "statsmodels": ("statsmodels",),
}
_R_PROBE = """
stopifnot(requireNamespace("jsonlite"))
found <- sapply(commandArgs(TRUE), function(name) paste(name, packageVersion(name)))
cat(found, paste("R", getRversion()), basename(extSoftVersion()[["BLAS"]]), sep = ", ")
"""
_PYTHON_PROBE = """
import platform, sys
from importlib.metadata import version
found = [f"{name} {version(name)}" for name in sys.argv[2:]]
if sys.argv[1] == "stanreg":
    from stanreg import __version__
    from stanreg.cmdstan.toolchain import find_toolchain
    found.insert(0, f"stanreg {__version__}")
    if toolchain := find_toolchain():
        found.append("CmdStan " + ".".join(map(str, toolchain.version)))
print(*found, f"Python {platform.python_version()}", sep=", ")
"""


def get_interpreter(tool: str) -> str:
    """Return the executable that runs the workers of `tool`."""
    if tool in R_TOOLS:
        return "Rscript"
    override = os.environ.get("STANREG_BAMBI_PYTHON") if tool == "Bambi" else None
    return override or sys.executable


@cache
def get_versions(tool: str) -> str | None:
    """Return the versions of `tool` and its dependencies, or None if it is not installed."""
    if tool in R_TOOLS:
        probe = ["-e", _R_PROBE.strip().replace("\n", "; "), *R_TOOLS[tool]]
    else:
        probe = ["-c", _PYTHON_PROBE, tool, *PYTHON_TOOLS[tool]]
    try:
        return subprocess.check_output(
            [get_interpreter(tool), *probe], text=True, stderr=subprocess.DEVNULL
        ).strip()
    except OSError, subprocess.CalledProcessError:
        return None


def limit_cores() -> None:
    """Restrict this process and its children to `MAX_CORES` cores, if the OS supports it."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:MAX_CORES])


def describe_hardware() -> str:
    """Format the CPU model, core count, memory size and operating system."""
    cpuinfo_path = Path("/proc/cpuinfo")
    model = (
        re.search(r"model name\s*: (.*)", cpuinfo_path.read_text())
        if cpuinfo_path.exists()
        else None
    )
    core_count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    )
    return (
        f"{model[1] if model else platform.machine()}, {core_count} cores, "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, {platform.system()}"
    )
