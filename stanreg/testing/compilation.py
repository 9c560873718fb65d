"""`compile_program`, which builds an executable for CmdStanPy with stanreg's CmdStan."""

import os
from pathlib import Path

from stanreg.cmdstan import compiler
from stanreg.cmdstan.toolchain import ensure_toolchain


def compile_program(path: str | os.PathLike[str]) -> Path:
    """Compile any Stan program into stanreg's cache, installing CmdStan if it is missing.

    Parameters
    ----------
    path : str or path
        The Stan file. It is compiled once for each version of its source.

    Returns
    -------
    pathlib.Path
        The executable, for `cmdstanpy.CmdStanModel(exe_file=...)`.

    Raises
    ------
    StanregError
        If the file cannot be read or does not compile.

    Examples
    --------
    >>> import stanreg as sr
    >>> path = sr.fit("weight ~ age", sr.datasets.fto()).stan_file
    >>> sr.testing.compile_program(path).is_file()
    True
    """
    return compiler.compile_program(Path(path).expanduser().absolute(), ensure_toolchain())
