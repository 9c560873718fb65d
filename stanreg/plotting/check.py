"""Plots of the evidence behind a fit's check."""

import numpy as np
from scipy.special import ndtri

from stanreg.diagnostics.convergence import compute_convergence
from stanreg.diagnostics.exact_comparison import compute_normal_scores
from stanreg.diagnostics.messages import JOINT_ROW_NAME
from stanreg.diagnostics.result import Check
from stanreg.exact.posterior import ExactPosterior
from stanreg.inference.fit_state import FitState
from stanreg.plotting import canvas
from stanreg.plotting.canvas import Figure
from stanreg.plotting.parameters import MAX_PANELS, ParameterNames
from stanreg.utils import limits
from stanreg.utils.exceptions import StanregError, build_unknown_name_error

BAND_PROBABILITY = 0.99
MAX_DEFAULT_PANELS = 24
MAX_DEFAULT_ROWS = 40
_PROBABILITIES = np.linspace(0, 1, 51)


def plot_check(state: FitState, names: ParameterNames) -> Figure:
    """Plot ECDF differences if the fit holds an exact posterior, and otherwise the z-scores."""
    check = state.check
    if check is not None and check.reference is None:
        raise StanregError(
            f"This fit's draws were not compared with a reference, so there is no plot. {check}"
        )
    if state.exact is not None:
        return _plot_ecdf_differences(state, state.exact, names)
    assert check is not None
    return _plot_z_scores(check, names)


def _select_rows(
    available: list[str], check: Check | None, names: ParameterNames, max_count: int
) -> list[str]:
    """Validate `names`. By default keep the `max_count` rows with the largest z, in their order."""
    if names is None:
        if check is None:
            return available[:max_count]
        max_z = check.table.loc[available, ["z_location", "z_spread"]].abs().max(axis=1)
        largest = set(max_z.fillna(np.inf).nlargest(max_count).index)
        return [name for name in available if name in largest]
    names = [names] if isinstance(names, str) else list(names)
    limits.enforce_limit(
        len(names), MAX_PANELS, "parameters for this plot", "Pass fewer in names=."
    )
    for name in names or [""]:
        if name not in available:
            raise build_unknown_name_error("parameter", name, available)
    return names


def _compute_band_multiplier(panel_count: int, rng: np.random.Generator) -> float:
    """Simulate the number of pointwise SEs that bounds `panel_count` Brownian bridges together."""
    inner = _PROBABILITIES[1:-1]
    walks = rng.normal(scale=np.sqrt(inner[0]), size=(100_000, len(inner) + 1)).cumsum(axis=1)
    bridges = (walks[:, :-1] - inner * walks[:, -1:]) / np.sqrt(inner * (1 - inner))
    return float(np.quantile(np.abs(bridges).max(axis=1), BAND_PROBABILITY ** (1 / panel_count)))


def _plot_ecdf_differences(state: FitState, exact: ExactPosterior, names: ParameterNames) -> Figure:
    """Plot the ECDF of each parameter's probability integral transform, minus the uniform CDF."""
    draws, terms = state.draws, state.design.terms
    smooths = np.moveaxis(draws.coefficients[..., len(terms) :], -1, 0)
    scores = compute_normal_scores(
        draws, np.concatenate([draws.stack_parameters(len(terms)), smooths]), exact
    )
    scores_by_name = dict(zip([*terms, *draws.scalar_parameters], scores, strict=False))
    if draws.coefficients.shape[-1] == exact.coefficient_count:
        scores_by_name[JOINT_ROW_NAME] = scores[-1]
    names = _select_rows([*scores_by_name], state.check, names, MAX_DEFAULT_PANELS)
    selected = np.array([scores_by_name[name] for name in names])
    convergence = compute_convergence(selected)
    ess = np.minimum(np.minimum(convergence["ess_bulk"], convergence["ess_tail"]), draws.size)
    multiplier = _compute_band_multiplier(len(names), state.create_table_generator("check"))
    figure, axes = canvas.create_panels(names)
    for axis, values, count in zip(axes, selected, ess, strict=True):
        ecdf = np.searchsorted(np.sort(values, axis=None), ndtri(_PROBABILITIES)) / values.size
        difference = ecdf - _PROBABILITIES
        band = multiplier * np.sqrt(_PROBABILITIES * (1 - _PROBABILITIES) / count)
        label = f"{BAND_PROBABILITY:.0%} simultaneous band"
        axis.fill_between(_PROBABILITIES, -band, band, color="0.88", lw=0, label=label)
        is_inside = (np.abs(difference) <= band).all()
        color, label = ("C0", "inside the band") if is_inside else ("C3", "outside the band")
        axis.plot(_PROBABILITIES, difference, color=color, label=label)
    figure.supxlabel("exact CDF", fontsize="medium")
    figure.supylabel("ECDF of the draws − exact CDF", fontsize="medium")
    return canvas.finalize_figure(figure)


def _plot_z_scores(check: Check, names: ParameterNames) -> Figure:
    """Plot each compared row's errors in location and spread, against the check's limit."""
    assert check.z_limit is not None
    table = check.table[["z_location", "z_spread"]].dropna(how="all")
    table = table.loc[_select_rows(table.index.tolist(), check, names, MAX_DEFAULT_ROWS)]
    figure, axis = canvas.create_figure(height=1.6 + 0.3 * len(table))
    positions = np.arange(len(table))
    label = f"limit ±{check.z_limit:.1f}"
    axis.axvspan(-check.z_limit, check.z_limit, color="0.92", lw=0, label=label)
    axis.axvline(0, color="0.6", lw=0.8)
    axis.plot(table["z_location"], positions - 0.12, "o", color="C0", label="location")
    axis.plot(table["z_spread"], positions + 0.12, "D", color="C1", ms=5, label="spread")
    axis.set_yticks(positions, [canvas.format_label(name, 44) for name in table.index])
    for text, is_outside in zip(
        axis.get_yticklabels(), table.abs().max(axis=1) > check.z_limit, strict=True
    ):
        if is_outside:
            text.set(color="C3", fontweight="bold")
    axis.set_ylim(len(table) - 0.5, -0.5)
    reference = "exact posterior" if check.reference == "exact" else "score identities"
    axis.set_xlabel(f"error against the {reference}, in Monte Carlo SEs")
    return canvas.finalize_figure(figure)
