"""Testing draws for convergence, and for agreement with an independent reference."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from stanreg.diagnostics import convergence, exact_comparison, score_identities
from stanreg.diagnostics.advice import MIN_ESS
from stanreg.diagnostics.messages import JOINT_ROW_NAME
from stanreg.diagnostics.result import Check
from stanreg.distributions.draws import Draws
from stanreg.exact.posterior import ExactPosterior
from stanreg.models.reference_density import ReferenceDensity
from stanreg.models.stan_job import ModelDiagnostics
from stanreg.utils.arrays import BoolArray, FloatArray
from stanreg.utils.exceptions import StanregError
from stanreg.utils.failure import Failure

MIN_DRAWS = 8
FALSE_ALARM_RATE = 0.0015  # for all the comparisons of one fit together
R_HAT_FALSE_ALARM_RATE = 0.0005
_DETECTION_Z = 1.645  # an error this far beyond the limit is detected 95 times in 100


@dataclass(frozen=True)
class _Comparison:
    """The rows' `names` and table `columns`. Rows with `is_compared` False have no z-scores."""

    names: list[str]
    columns: dict[str, FloatArray]
    is_compared: BoolArray
    square_ess: FloatArray
    z_limit: float
    statistics: dict[str, Any] = field(default_factory=dict)


def check_draws(
    draws: Draws,
    terms: tuple[str, ...],
    reference: ExactPosterior | ReferenceDensity,
    model_diagnostics: ModelDiagnostics | None = None,
    options: Mapping[str, Any] | None = None,
) -> Check:
    """Check every sampled quantity. `options` are those that the sampler ran with, for advice."""
    model_diagnostics, options = model_diagnostics or ModelDiagnostics(), options or {}
    if draws.shape[1] < MIN_DRAWS:
        raise StanregError(f"A check needs {MIN_DRAWS} draws a chain; got {draws.shape[1]}.")
    smooths = np.moveaxis(draws.coefficients[..., len(terms) :], -1, 0)
    latent = {f"smooth[{k + 1}]": row for k, row in enumerate(smooths)} | model_diagnostics.latent
    names = [*terms, *draws.scalar_parameters, *latent]
    values = np.stack([*draws.stack_parameters(len(terms)), *latent.values()])
    if not (is_finite := np.isfinite(values).all(axis=(1, 2))).all():
        failure = Failure("non_finite_draws", {"parameters": _select(names, ~is_finite)})
        table = pd.DataFrame(np.nan, index=names, columns=["ess_bulk", "ess_tail", "r_hat"])
        return Check(table.assign(passed=False), 0, None, (failure,))
    if isinstance(reference, ExactPosterior):
        comparison = _compare_with_exact(draws, names, values, reference)
    else:
        comparison = _compare_with_density(draws, names, values, len(latent), reference)
    failed_rows = _find_failed_rows(comparison, draws.shape[0])
    divergences = int(np.sum(draws.sample_stats.get("diverging", 0)))
    failures = model_diagnostics.failures
    if divergences:
        step_options = {
            name: options[name] for name in ("adapt_engaged", "adapt_delta") if name in options
        }
        details = {"count": divergences, "sampler_options": step_options}
        failures += (Failure("divergences", details),)
    statistics = _compute_statistics(comparison, draws)
    iteration_count = draws.shape[1] * options.get("thin", 1)
    failures += tuple(_create_failures(comparison, failed_rows, statistics, iteration_count))
    passed = ~np.any([*failed_rows.values()], axis=0)
    table = pd.DataFrame(comparison.columns | {"passed": passed}, index=comparison.names)
    return Check(table, divergences, comparison.z_limit, failures, statistics)


def _compare_with_exact(
    draws: Draws, names: list[str], values: FloatArray, exact: ExactPosterior
) -> _Comparison:
    scores = exact_comparison.compute_normal_scores(draws, values, exact)
    if len(scores) > len(names):
        names, values = [*names, JOINT_ROW_NAME], np.concatenate([values, scores[-1:]])
    columns = convergence.compute_convergence(values)
    square_ess = convergence.compute_mean_ess(scores**2)
    columns |= exact_comparison.compare_normal_scores(scores, columns["ess_bulk"], square_ess)
    z_limit = _compute_z_limit(exact_comparison.TESTS_PER_ROW * len(names))
    is_compared = np.ones(len(names), dtype=bool)
    return _Comparison(names, columns, is_compared, square_ess, z_limit, {"reference": "exact"})


def _compare_with_density(
    draws: Draws, names: list[str], values: FloatArray, latent_count: int, density: ReferenceDensity
) -> _Comparison:
    """Test the summary's rows and the density's coordinates. Effects enter only the joint row."""
    coordinates = density.compute_coordinates(draws)
    theta, _ = score_identities.standardize_rows(
        np.array([x.ravel() for x in coordinates.values()])
    )
    added = {name: coordinates[name] for name in coordinates if name not in names}
    added[JOINT_ROW_NAME] = np.square(theta).sum(axis=0).reshape(draws.shape)
    summary_count = len(names) - latent_count
    names, values = [*names, *added], np.concatenate([values, [*added.values()]])
    is_compared = np.array([k < summary_count or x in coordinates for k, x in enumerate(names)])
    indices = np.arange(draws.shape[1])
    if is_thinned := density.max_draw_count is not None and density.max_draw_count < draws.size:
        count = max(MIN_DRAWS, (density.max_draw_count or 0) // draws.shape[0])
        indices = np.linspace(0, draws.shape[1] - 1, count).astype(int)
    with np.errstate(all="ignore"):
        results = score_identities.evaluate_identities(
            {names[k]: values[k][:, indices] for k in np.flatnonzero(is_compared).tolist()},
            {name: x[:, indices] for name, x in coordinates.items()},
            density.compute_scores(draws.take(indices) if is_thinned else draws),
        )
    is_compared[-1] = True
    columns = convergence.compute_convergence(values)
    for name, column in results.columns.items():
        columns[name] = np.full(len(names), np.nan)
        columns[name][is_compared] = column
    z_limit = _compute_z_limit(score_identities.TESTS_PER_ROW * int(is_compared.sum()))
    statistics: dict[str, Any] = {"reference": "score_identities"}
    if is_thinned:
        statistics["thinning"] = {
            "draw_count": len(indices) * draws.shape[0],
            "detectable_shift": (z_limit + _DETECTION_Z) * results.shift_standard_error,
            "detectable_spread": (z_limit + _DETECTION_Z) * results.spread_standard_error,
        }
    square_ess = np.minimum(columns["ess_bulk"], columns["ess_tail"]) / 2
    return _Comparison(names, columns, is_compared, square_ess, z_limit, statistics)


def _compute_z_limit(test_count: int) -> float:
    return float(-ndtri(FALSE_ALARM_RATE / (2 * test_count)))


def _select(names: list[str], mask: BoolArray) -> list[str]:
    return [name for name, is_selected in zip(names, mask, strict=True) if is_selected]


def _find_failed_rows(comparison: _Comparison, chain_count: int) -> dict[str, BoolArray]:
    """Find the rows that fail each test. A NaN fails."""
    columns = comparison.columns
    r_hat_limit = convergence.compute_r_hat_limit(
        np.minimum(columns["ess_bulk"], comparison.square_ess),
        chain_count,
        R_HAT_FALSE_ALARM_RATE / len(comparison.names),
    )
    return {
        "r_hat": ~(columns["r_hat"] <= r_hat_limit),
        "ess": ~(np.minimum(columns["ess_bulk"], columns["ess_tail"]) >= MIN_ESS),
        "z": comparison.is_compared & ~(_compute_max_z(columns) <= comparison.z_limit),
    }


def _compute_max_z(columns: dict[str, FloatArray]) -> FloatArray:
    return np.maximum(np.abs(columns["z_location"]), np.abs(columns["z_spread"]))


def _create_failures(
    comparison: _Comparison,
    failed_rows: dict[str, BoolArray],
    statistics: dict[str, Any],
    iteration_count: int,
) -> Iterator[Failure]:
    """Yield a failure for each test that a row failed."""
    names, columns = comparison.names, comparison.columns
    mixing = {name: statistics[name] for name in ("min_ess", "max_r_hat")}
    mixing["iteration_count"] = iteration_count
    if (failed := failed_rows["r_hat"]).any():
        max_failed_r_hat = float(columns["r_hat"][failed].max())
        details = {"parameters": _select(names, failed), "max_failed_r_hat": max_failed_r_hat}
        yield Failure("high_r_hat", details | mixing)
    if (failed := failed_rows["ess"]).any():
        yield Failure("low_ess", {"parameters": _select(names, failed), **mixing})
    if (failed := failed_rows["z"]).any():
        errors = _compute_max_z(columns)
        worst = np.where(failed, np.nan_to_num(errors), -1).argmax()
        details = {
            "parameters": _select(names, failed),
            "worst_parameter": names[worst],
            "shift": float(columns["shift"][worst]),
            "spread": float(columns["spread"][worst]),
            "z": float(errors[worst]),
        }
        is_exact = statistics["reference"] == "exact"
        yield Failure("exact_mismatch" if is_exact else "score_mismatch", details)


def _compute_statistics(comparison: _Comparison, draws: Draws) -> dict[str, Any]:
    columns = comparison.columns
    return comparison.statistics | {
        "max_r_hat": float(columns["r_hat"].max()),
        "min_ess": float(min(columns["ess_bulk"].min(), columns["ess_tail"].min())),
        "max_z": float(_compute_max_z(columns)[comparison.is_compared].max()),
        "reports_divergences": "diverging" in draws.sample_stats,
    }
