"""What to change after a failed check, given the sampler options that ran."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from stanreg.utils.failure import Failure

MIN_ESS = 400
MAX_AUTOMATIC_THIN = 16
MAX_EXTENSIBLE_R_HAT = 1.1
STAN_ADAPT_DELTA = 0.8


def advise_on_divergences(options: Mapping[str, Any]) -> str:
    """Propose a smaller step size than `options` gave."""
    if not options.get("adapt_engaged", True):
        return "Refit with adapt_engaged=True, or with a smaller step_size."
    adapt_delta = options.get("adapt_delta", STAN_ADAPT_DELTA)
    priors = "more informative priors on the scales"
    if adapt_delta >= 0.998:
        return f"They persist at adapt_delta={adapt_delta:g}, so use {priors}, or a simpler model."
    proposal = 0.99 if adapt_delta < 0.99 else 0.999
    return f"Refit with sampler={{'adapt_delta': {proposal}}}, or with {priors}."


def advise_on_mixing(min_ess: float, max_r_hat: float, run_length: int) -> str:
    """Advise on chains that mixed poorly in `run_length` iterations, before thinning."""
    if not max_r_hat <= MAX_EXTENSIBLE_R_HAT:
        return "Refit with more draws, and look in plot.trace() for chains in different modes."
    return f"Refit with more draws, such as draws={run_length * _compute_extension(min_ess)}."


def _compute_extension(min_ess: float) -> int:
    """Compute the factor by which to lengthen a run whose smallest ESS is `min_ess`."""
    return max(2, math.ceil(2 * MIN_ESS / min_ess)) if min_ess > 8 else 100


def choose_thinning(failures: Iterable[Failure], thin: int) -> int | None:
    """Return the thinning of a longer run, or None unless a low ESS explains all `failures`.

    A slightly high R-hat and rare moves between modes are both symptoms of a low ESS.
    """
    details = {failure.code: failure.details for failure in failures}
    if "low_ess" not in details or details.keys() - {"low_ess", "high_r_hat", "missed_mode"}:
        return None
    min_ess, max_r_hat = details["low_ess"]["min_ess"], details["low_ess"]["max_r_hat"]
    if not max_r_hat <= MAX_EXTENSIBLE_R_HAT or thin >= MAX_AUTOMATIC_THIN:
        return None
    return min(thin * _compute_extension(min_ess), MAX_AUTOMATIC_THIN)
