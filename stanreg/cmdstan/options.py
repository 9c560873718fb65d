"""Validating the `sampler=` options, and merging them with a model's defaults.

CmdStan ignores some combinations of options without an error. Here each option that the user sets
either takes effect, by changing the defaults that conflict with it, or is refused.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from stanreg.utils import validation
from stanreg.utils.exceptions import StanregError, build_unknown_name_error
from stanreg.utils.formatting import format_items

# CmdStan's defaults: the three warm-up phases in order, and the length of the warm-up.
_DEFAULT_PHASES = {"adapt_init_phase": 75, "adapt_metric_window": 25, "adapt_step_size": 50}
_DEFAULT_WARMUP = 1000
_ADAPTATION_OPTIONS = ("adapt_delta", *_DEFAULT_PHASES)
# CmdStan estimates no metric in a shorter warm-up.
_MIN_METRIC_WARMUP = 20
# A variance needs two draws. With fewer, CmdStan replaces the metric by its regularization term.
_MIN_METRIC_WINDOW = 2


def merge_sampler_options(
    defaults: Mapping[str, Any], user_options: Mapping[str, Any]
) -> dict[str, Any]:
    """Merge `user_options` into `defaults` for `run_chains`. None selects the default."""
    for name in user_options:
        if name not in _PARSERS:
            raise build_unknown_name_error("sampler option", name, _PARSERS)
    explicit = {
        name: _PARSERS[name](name, value)
        for name, value in user_options.items()
        if value is not None
    }
    options = {**defaults, **explicit}
    if "max_treedepth" not in explicit and explicit.keys() & {"adapt_delta", "step_size", "metric"}:
        options.pop("max_treedepth", None)  # A default depth suits only the default step size.
    # The explicit options that have an effect only if CmdStan estimates a metric.
    metric_options = [name for name in _DEFAULT_PHASES if name in explicit]
    if explicit.get("metric", "unit_e") != "unit_e":
        metric_options.append("metric")

    if not options.get("adapt_engaged", True):
        conflicts = [name for name in explicit if name in ("adapt_delta", *metric_options)]
        _reject_options(conflicts, "adapt_engaged=False")
        return {name: value for name, value in options.items() if name not in _ADAPTATION_OPTIONS}
    if options.get("iter_warmup") == 0:
        raise StanregError(
            "iter_warmup=0 needs adapt_engaged=False: adaptation is part of warm-up."
        )
    if not metric_options:
        return options
    if explicit.get("metric") == "unit_e":
        _reject_options(metric_options, 'metric="unit_e", which is not estimated')
    if options.get("metric") == "unit_e":
        options["metric"] = "diag_e"
    warmup = options.get("iter_warmup", _DEFAULT_WARMUP)
    phases = {name: explicit[name] for name in _DEFAULT_PHASES if name in explicit}
    if phases and "iter_warmup" not in explicit:
        # Allow for the first metric window and a second window of twice its length.
        initial, window, final = (_DEFAULT_PHASES | phases).values()
        warmup = max(warmup, initial + 3 * window + final)
    if warmup < _MIN_METRIC_WARMUP:
        _reject_options(metric_options, f"iter_warmup={warmup}, below {_MIN_METRIC_WARMUP}")
    return options | {"iter_warmup": warmup} | _schedule_phases(warmup, phases)


def select_chain_options(options: Mapping[str, Any], chain_count: int) -> list[dict[str, Any]]:
    """Split `options` into one dict per chain. A list holds one value per chain."""
    for name, value in options.items():
        if isinstance(value, list) and len(value) != chain_count:
            raise StanregError(
                f"{name} must have one value for each of the {chain_count} chains; "
                f"got {len(value)}."
            )
    return [
        {name: v[index] if isinstance(v, list) else v for name, v in options.items()}
        for index in range(chain_count)
    ]


def _reject_options(names: list[str], condition: str) -> None:
    if names:
        raise StanregError(
            f"In sampler=, {format_items(names)} would have no effect with {condition}."
        )


def _schedule_phases(warmup: int, explicit: Mapping[str, int]) -> dict[str, int]:
    """Choose three phase lengths that fit in `warmup`, so that CmdStan does not rescale them."""
    phases = {**_DEFAULT_PHASES, **explicit}
    if sum(phases.values()) > warmup:
        phases |= {"adapt_init_phase": warmup // 5, "adapt_step_size": warmup // 3, **explicit}
    remainder = warmup - phases["adapt_init_phase"] - phases["adapt_step_size"]
    # One long window, where a second window would be truncated to a few draws.
    if "adapt_metric_window" not in explicit and remainder < 3 * phases["adapt_metric_window"]:
        phases["adapt_metric_window"] = max(remainder, _MIN_METRIC_WINDOW)
    if sum(phases.values()) > warmup:
        lengths = ", ".join(f"{name}={length}" for name, length in phases.items())
        raise StanregError(f"The sum of {lengths} exceeds iter_warmup={warmup}.")
    return phases


def _parse_boolean(name: str, value: Any) -> bool:
    if not np.isscalar(value) or value not in (True, False):
        raise StanregError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def _parse_probability(name: str, value: Any) -> float:
    if validation.validate_number(name, value, above=0) >= 1:
        raise StanregError(f"{name} must be less than 1; got {value!r}.")
    return float(value)


def _parse_metric(name: str, value: Any) -> str:
    metrics = ("unit_e", "diag_e", "dense_e", "unit", "diag", "dense")
    return validation.validate_choice(name, value, metrics).removesuffix("_e") + "_e"


def _parse_step_size(name: str, value: Any) -> float | list[float]:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if isinstance(value, list | tuple):
        return [validation.validate_number(name, element, above=0) for element in value]
    return validation.validate_number(name, value, above=0)


def _parse_inits(name: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple) and all(isinstance(element, Mapping) for element in value):
        return list(value)
    if validation.validate_number(f"{name}, unless it is a dict or a list of dicts,", value) < 0:
        raise StanregError(f"{name} must not be negative; got {value!r}.")
    return float(value)


_PARSERS: dict[str, Callable[[str, Any], Any]] = {
    "adapt_delta": _parse_probability,
    "max_treedepth": partial(validation.validate_integer, least=1),
    "iter_warmup": partial(validation.validate_integer, least=0),
    "thin": partial(validation.validate_integer, least=1),
    "metric": _parse_metric,
    "step_size": _parse_step_size,
    "inits": _parse_inits,
    "adapt_engaged": _parse_boolean,
    "adapt_init_phase": partial(validation.validate_integer, least=0),
    "adapt_metric_window": partial(validation.validate_integer, least=_MIN_METRIC_WINDOW),
    # With 0, warm-up ends before the step size has adapted to the final metric.
    "adapt_step_size": partial(validation.validate_integer, least=1),
    "sig_figs": partial(validation.validate_integer, least=1, most=18),
    "parallel_chains": partial(validation.validate_integer, least=1),
}
