"""Validation of the scalar arguments that several entry points share."""

import math
import numbers
import secrets
from collections.abc import Collection
from typing import Any

from stanreg.utils.exceptions import StanregError
from stanreg.utils.formatting import format_items

SEED_COUNT = 2**31


def validate_number(
    name: str, value: Any, *, above: float = -math.inf, infinite: bool = False
) -> float:
    """Return `value` as a float, or raise unless it is a real number greater than `above`.

    Positive infinity is accepted only if `infinite` is true. `name` is the parameter's name in the
    error message.
    """
    is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_real and value > above and (infinite or math.isfinite(value))):
        bound = f" greater than {above:g}" if math.isfinite(above) else ""
        raise StanregError(f"{name} must be a finite number{bound}; got {value!r}.")
    return float(value)


def validate_integer(name: str, value: Any, least: int, most: int | None = None) -> int:
    """Return `value` as an int, or raise unless it is an integer in [`least`, `most`]."""
    is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_integer or value < least or (most is not None and value > most):
        bounds = f"of at least {least:,}" if most is None else f"from {least:,} to {most:,}"
        raise StanregError(f"{name} must be a whole number {bounds}; got {value!r}.")
    return int(value)


def validate_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """Return `value`, or raise unless it is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise StanregError(f"{name} must be one of {format_items(choices)}; got {value!r}.")
    return value


def compute_tail_probabilities(prob: Any) -> tuple[float, float, float]:
    """Return the lower, median and upper quantile levels of a central interval of mass `prob`."""
    if validate_number("prob", prob, above=0) >= 1:
        raise StanregError(f"prob must lie between 0 and 1, such as 0.95; got {prob!r}.")
    return (1 - prob) / 2, 0.5, (1 + prob) / 2


def resolve_seed(seed: Any) -> int:
    """Return the validated `seed`, or a random seed if it is None."""
    if seed is None:
        return secrets.randbelow(SEED_COUNT)
    return validate_integer("seed", seed, 0, 2**32 - 1)
