"""`load`, which opens a saved fit."""

from pathlib import Path

from stanreg.api.fit import Fit


def load(path: str | Path) -> Fit:
    """Open a file written by `Fit.save`. This needs no CmdStan, and runs no code from the file.

    Parameters
    ----------
    path : str or Path
        The netCDF file.

    Returns
    -------
    Fit
        The saved fit.

    Raises
    ------
    StanregError
        If the file is missing, damaged, not a saved fit, or in a newer format.

    Examples
    --------
    >>> import stanreg as sr
    >>> from tempfile import TemporaryDirectory
    >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
    >>> with TemporaryDirectory() as directory:
    ...     fit.save(f"{directory}/fit.nc")
    ...     sr.load(f"{directory}/fit.nc").summary().equals(fit.summary())
    True
    """
    from stanreg.serialization.saved_fit import load_fit_state

    return Fit(load_fit_state(path))
