"""The exception and warning classes, and the error for an unknown name."""

import difflib
from collections.abc import Iterable

from stanreg.utils.formatting import format_items


class StanregError(ValueError):
    """Raised for invalid input, or when an external tool fails.

    The message names the cause and the correction. This is a subclass of `ValueError`.

    Examples
    --------
    >>> import stanreg as sr
    >>> try:
    ...     sr.read_table("missing.csv")
    ... except sr.StanregError as error:
    ...     print(error)
    There is no file missing.csv.
    """


class LevelError(StanregError):
    """Raised for an unknown level or a non-numeric label, which more rows could make valid."""


class StanregWarning(UserWarning):
    """Issued when a result is returned but may be unreliable or unintended.

    This is a subclass of `UserWarning`, and the base class of stanreg's warnings.

    Examples
    --------
    >>> import stanreg as sr
    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=sr.StanregWarning):
    ...     result = sr.ols("weight ~ age", sr.datasets.fto())  # any such warning would raise
    """


class CheckWarning(StanregWarning):
    """Issued when MCMC draws fail their check.

    `Fit.check` returns the diagnostics. This is a subclass of `StanregWarning`.

    Examples
    --------
    >>> import stanreg as sr
    >>> issubclass(sr.CheckWarning, sr.StanregWarning)
    True
    """


def build_unknown_name_error(
    kind: str, name: object, known_names: Iterable[object]
) -> StanregError:
    """Build the error for an unknown `name`, suggesting the closest of `known_names`."""
    names = [str(item) for item in known_names]
    names_by_casefold = {item.casefold(): item for item in names}
    suggestions = [
        names_by_casefold[match]
        for match in difflib.get_close_matches(str(name).casefold(), names_by_casefold)
    ]
    hint = f" Did you mean {format_items(suggestions)}?" if suggestions else ""
    return StanregError(
        f"There is no {kind} {format_items([name])}.{hint} "
        f"Available: {format_items(names, 12) or 'none'}."
    )
