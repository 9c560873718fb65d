"""A script that installs CmdStan and a compiler from conda-forge into the directory `prefix`.

It runs as a subprocess in a temporary directory. py-rattler needs an event loop, which a notebook
already runs, and its threads can abort the interpreter at exit.
"""

import asyncio
import os
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def install_requirement(requirement: str) -> None:
    """Install the conda `requirement` and its dependencies into `prefix`."""
    package_cache = Path("packages").absolute()
    records = await solve(
        ["conda-forge"],
        [requirement],
        gateway=Gateway(cache_dir=package_cache),
        virtual_packages=VirtualPackage.detect(),
    )
    # Conda writes the prefix into the compiler's settings, where a space or comma breaks them.
    # The compile step supplies every path itself, so a placeholder is sufficient.
    await install(
        records,
        target_prefix=Path("prefix").absolute(),
        alternative_target_prefix="/nonexistent/stanreg",
        cache_dir=package_cache,
        show_progress=False,
    )


if __name__ == "__main__":
    try:
        asyncio.run(install_requirement(sys.argv[1]))
    except Exception as error:
        print(error, flush=True)
        os._exit(1)
    os._exit(0)
