"""The text of a check, generated from its failure codes and statistics."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from stanreg.diagnostics.advice import MIN_ESS, advise_on_divergences, advise_on_mixing
from stanreg.utils.failure import Failure, FailureCode
from stanreg.utils.formatting import format_items

JOINT_ROW_NAME = "(joint shape)"
SCOPE = "This does not test whether the model fits the data."
_MAX_CHANCE_Z = 5.5

type Details = Mapping[str, Any]


def format_failure(failure: Failure) -> str:
    """Return the sentences that state `failure` and what to do."""
    return _FORMATTERS[failure.code](failure.details)


def format_pass_message(statistics: Details, z_limit: float | None) -> str:
    """Return the evidence on which draws passed their check."""
    convergence = _format_convergence(statistics)
    convergence += ", no divergences." if statistics["reports_divergences"] else "."
    if z_limit is None:  # A fit that was saved by a release without the score identities.
        return (
            "this model has no exact posterior, so the verdict rests on convergence diagnostics "
            f"alone. {convergence} {SCOPE}"
        )
    finding = "match the exact posterior"
    if statistics.get("reference") == "score_identities":
        finding = "satisfy the score identities of the model's log density"
    if thinning := statistics.get("thinning"):
        convergence = (
            f"The identities used {thinning['draw_count']:,} of the draws, which detect a shift of "
            f"{thinning['detectable_shift']:.2f} SD or a spread "
            f"{thinning['detectable_spread']:.0%} off. {convergence}"
        )
    return (
        f"the draws {finding} (largest error {statistics['max_z']:.1f} Monte Carlo SEs, limit "
        f"{z_limit:.1f}). {convergence} {SCOPE}"
    )


def format_search_message(statistics: Details) -> str:
    """Return the length and the convergence diagnostics of a search over models."""
    convergence = _format_convergence(statistics)
    if (mcse := statistics["max_inclusion_mcse"]) is not None:
        convergence += f", inclusion probabilities to an SE of {mcse:.3f}"
    chain_count, step_count = statistics["chain_count"], statistics["step_count"]
    return f"{chain_count} chains of {step_count:,} steps over models. {convergence}."


def _format_convergence(statistics: Details) -> str:
    return f"R-hat at most {statistics['max_r_hat']:.3f}, ESS at least {statistics['min_ess']:,.0f}"


def _format_parameters(details: Details, max_count: int = 4) -> str:
    """List the parameters that failed, with a count of the group effects that have no name."""
    parts = [format_items(details["parameters"], max_count)] if details["parameters"] else []
    if effect_count := details.get("unnamed_effect_count"):
        parts.append(f"{effect_count:,} of the group effects")
    return ", and ".join(parts)


def _format_mixing_advice(details: Details) -> str:
    return advise_on_mixing(details["min_ess"], details["max_r_hat"], details["iteration_count"])


def _format_non_finite_draws(details: Details) -> str:
    return (
        f"Some draws of {_format_parameters(details, 8)} are not finite, or are out of range. Look "
        "for a fault in the sampler."
    )


def _format_missed_mode(details: Details) -> str:
    probabilities = details["probabilities"]
    masses = f"{100 * probabilities[0]:.0f}% of the mass", f"{100 * probabilities[1]:.2g}%"
    if "values" in details:
        if "term" in details:
            quantity = repr(details["term"])
        else:
            kind = {"mean": "fitted value", "log_sigma": "relative log σ"}[details["predictor"]]
            quantity = f"the {kind} of row {details['row']}"
        modes = (
            f"{quantity} is near {details['values'][0]:.4g} in one (about {masses[0]}) and near "
            f"{details['values'][1]:.4g} in another (about {masses[1]})"
        )
    else:
        modes = f"one has about {masses[0]} and another about {masses[1]}"
    rows = "rows"
    if "outlier_rows" in details:
        rows = f"of the rows {format_items(details['outlier_rows'], 4)}"
    return (
        f"The posterior has separate modes that the chains do not move between: {modes}. They "
        f"differ in which {rows} are outliers. Correct or remove the erroneous rows, or use a "
        "prior that rules out one mode."
    )


def _format_divergences(details: Details) -> str:
    advice = advise_on_divergences(details["sampler_options"])
    return f"{details['count']} transitions diverged. {advice}"


def _format_high_r_hat(details: Details) -> str:
    return (
        f"The chains disagree on {_format_parameters(details)} (R-hat up to "
        f"{details['max_failed_r_hat']:.3f}). {_format_mixing_advice(details)}"
    )


def _format_low_ess(details: Details) -> str:
    return (
        f"Too few effective draws of {_format_parameters(details)} ({details['min_ess']:.0f}, and "
        f"{MIN_ESS} are needed). {_format_mixing_advice(details)}"
    )


def _format_mismatch(violation: str, details: Details) -> str:
    name = details["worst_parameter"]
    finding = (
        f"{'A group effect' if name is None else repr(name)} is off by {details['shift']:+.2f} SD "
        f"with {details['spread']:.2f} times the correct spread"
    )
    if details["parameters"] == [JOINT_ROW_NAME] and not details.get("unnamed_effect_count"):
        finding = (
            "Each parameter alone is correct, so their correlations, or the effects, are wrong"
        )
    message = (
        f"The draws {violation} in {_format_parameters(details)}. {finding}: "
        f"{details['z']:.1f} Monte Carlo errors. Look for a fault in the sampler, its program or "
        "its data."
    )
    if details["z"] < _MAX_CHANCE_Z:
        message += (
            " An error this small arises by chance in fewer than 1 fit in 200: with more draws, a "
            "real one grows."
        )
    return message


def _format_inconsistent_draws(details: Details) -> str:
    return (
        f"The draws of {_format_parameters(details)} contradict the model, in which sigma and the "
        "variance formula determine every cell's SD."
    )


def _format_search_not_converged(details: Details) -> str:
    return (
        f"The chains have not converged on {_format_parameters(details)}, so the probabilities are "
        "imprecise. With few rows, models that nearly fit them all trap the chains: rule those out "
        "with max_terms=."
    )


_FORMATTERS: dict[FailureCode, Callable[[Details], str]] = {
    "non_finite_draws": _format_non_finite_draws,
    "missed_mode": _format_missed_mode,
    "divergences": _format_divergences,
    "high_r_hat": _format_high_r_hat,
    "low_ess": _format_low_ess,
    "exact_mismatch": partial(_format_mismatch, "do not match the exact posterior"),
    "score_mismatch": partial(_format_mismatch, "violate the score identities of the log density"),
    "inconsistent_draws": _format_inconsistent_draws,
    "search_not_converged": _format_search_not_converged,
    "format_1_text": lambda details: details["text"],
}
