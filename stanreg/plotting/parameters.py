"""Plots of the parameters' posterior distributions."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from stanreg.analysis.group_effects import build_group_effects
from stanreg.analysis.prior_density import compute_prior_density
from stanreg.analysis.summaries import summarize_parameters
from stanreg.inference.fit_state import FitState
from stanreg.plotting import canvas
from stanreg.plotting.canvas import Figure
from stanreg.utils import limits
from stanreg.utils.arrays import FloatArray
from stanreg.utils.exceptions import StanregError, build_unknown_name_error
from stanreg.utils.formatting import format_interval_label, format_number

MAX_PANELS = 120
MAX_PAIRS_PARAMETERS = 8
MAX_LEGEND_CHAINS = 8
MAX_LABELED_LEVELS = 60
ParameterNames = str | Sequence[str] | None


def select_parameters(
    state: FitState, names: ParameterNames, max_count: int = MAX_PANELS
) -> dict[str, FloatArray]:
    """Return the draws of `names`, each of shape (chain, draw), keyed by parameter name.

    If `names` is None, return at most `max_count` parameters: the leading terms and the scalar
    parameters.
    """
    terms, scalar_parameters = state.design.terms, state.draws.scalar_parameters
    draws = dict(
        zip([*terms, *scalar_parameters], state.draws.stack_parameters(len(terms)), strict=True)
    )
    if names is None:
        names = [
            *terms[: max(max_count - len(scalar_parameters), max_count // 2)],
            *scalar_parameters,
        ][:max_count]
    names = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    limits.enforce_limit(len(names), max_count, "parameters for this plot", "Pass fewer in names=.")
    for name in names or [""]:
        if not isinstance(name, str) or name not in draws:
            raise build_unknown_name_error("parameter", name, draws)
    return {name: draws[name] for name in names}


def plot_with_arviz(kind: str, state: FitState, names: ParameterNames) -> Figure:
    """Create the ArviZ plot of `kind` "trace" or "rank", with one panel per parameter."""
    import arviz_plots
    from arviz_base import rc_context

    draws = select_parameters(state, names)
    chain_count, draw_count = state.draws.shape
    line_labels = [f"chain {chain + 1}" for chain in range(chain_count)]
    if kind == "rank" and chain_count == 1:  # ranks are compared between at least two sequences
        chain_count, draw_count, line_labels = 2, draw_count // 2, ["first half", "second half"]
        draws = {
            name: values[0, -2 * draw_count :].reshape(2, -1) for name, values in draws.items()
        }
    coords = {"chain": np.arange(chain_count), "draw": np.arange(draw_count)}
    variables = {
        f"v{index}": (("chain", "draw"), values) for index, values in enumerate(draws.values())
    }
    column_count, figure_size = canvas.compute_grid_layout(len(draws))
    visuals = {"trace": {"width": 0.4, "alpha": 0.6}} if kind == "trace" else {}
    with rc_context({"plot.max_subplots": None}):
        collection = getattr(arviz_plots, f"plot_{kind}")(
            xr.DataTree.from_dict({"posterior": xr.Dataset(variables, coords)}),
            backend="matplotlib",
            col_wrap=column_count,
            visuals=visuals,
            figure_kwargs={"figsize": figure_size, "layout": "constrained"},
        )
    figure: Figure = collection.viz["figure"].item()
    for axis, name in zip(figure.axes[: len(draws)], draws, strict=True):
        axis.set_title(canvas.format_label(name), fontsize="medium")
        axis.tick_params(labelbottom=True)
    if 1 < chain_count <= MAX_LEGEND_CHAINS:
        for index, label in enumerate(line_labels):
            figure.axes[0].plot([], [], color=f"C{index}", label=label)
    return canvas.finalize_figure(figure)


def plot_posterior(state: FitState, names: ParameterNames) -> Figure:
    """Plot a histogram of each parameter's draws, and its exact density if available."""
    draws = select_parameters(state, names)
    figure, axes = canvas.create_panels(list(draws))
    for axis, (name, values) in zip(axes, draws.items(), strict=True):
        x_range = _plot_histogram(axis, values, "draws")
        if state.exact:
            grid = np.linspace(*x_range, 200)
            density = state.exact.compute_marginal(name).compute_density(grid)
            axis.plot(grid, density, "k", lw=1.3, label="exact")
    return canvas.finalize_figure(figure)


def plot_prior_posterior(state: FitState, names: ParameterNames) -> Figure:
    """Plot each parameter's posterior density, and its prior density if that is proper."""
    draws = select_parameters(state, names)
    figure, axes = canvas.create_panels(list(draws))
    for axis, (name, values) in zip(axes, draws.items(), strict=True):
        low, high = np.quantile(values, [0.01, 0.99])
        is_positive = name in state.draws.scalar_parameters and not name.startswith(
            ("cor(", "log_sigma[")
        )
        grid = np.linspace(high / 400 if is_positive else 2 * low - high, 2 * high - low, 400)
        if state.exact:
            density = state.exact.compute_marginal(name).compute_density(grid)
            axis.fill_between(grid, density, color="C0", alpha=0.5, lw=0, label="posterior")
            axis.set_yticks([])
        else:
            _plot_histogram(axis, values, "posterior")
        if (prior := compute_prior_density(state, name, grid)) is not None:
            axis.plot(grid, prior, color="C1", label="prior")
        else:
            axis.set_xlabel("no proper marginal prior", fontsize="small")
        axis.set_ylim(bottom=0)
    return canvas.finalize_figure(figure)


def plot_pairs(state: FitState, names: ParameterNames) -> Figure:
    """Create a scatter plot of each pair of parameters, and mark the divergent draws."""
    draws = select_parameters(state, names, MAX_PAIRS_PARAMETERS)
    if len(draws) < 2:
        raise StanregError("A pairs plot needs at least two parameters.")
    titles, values = list(draws), [value.ravel() for value in draws.values()]
    diverging = np.zeros(len(values[0]), dtype=bool)
    if "diverging" in state.draws.sample_stats:
        diverging = state.draws.sample_stats["diverging"].ravel().astype(bool)
    thinning = slice(None, None, max(1, len(values[0]) // 2000))
    grid_size = len(draws) - 1
    figure, axes = canvas.create_panels([""] * grid_size**2, grid_size)
    for panel_index, axis in enumerate(axes):
        row, column = divmod(panel_index, grid_size)
        if column > row:
            axis.remove()
            continue
        x, y = values[column], values[row + 1]
        axis.plot(x[thinning], y[thinning], ".", ms=2, alpha=0.3, rasterized=True)
        if diverging.any():
            axis.plot(x[diverging], y[diverging], "x", color="C3", label="divergent")
        axis.set(
            xlabel=canvas.format_label(titles[column], 20),
            ylabel=canvas.format_label(titles[row + 1], 20),
        )
        axis.label_outer()
    if names is None and len(state.design.terms) + len(state.draws.scalar_parameters) > len(draws):
        figure.supxlabel(
            f"{len(draws)} of the parameters. Choose others with names=.", size="medium"
        )
    return canvas.finalize_figure(figure)


def plot_forest(state: FitState, names: ParameterNames, prob: float) -> Figure:
    """Plot each parameter's median, 50% interval and `prob` interval."""
    terms = state.design.terms
    slopes = [term for term in terms if term != "Intercept"][:MAX_PANELS]
    row_names = list(select_parameters(state, (slopes or terms) if names is None else names))
    outer_intervals, inner_intervals = (
        summarize_parameters(state, probability).loc[row_names] for probability in (prob, 0.5)
    )
    quantiles = outer_intervals[["median", "lower", "upper"]]
    widths = quantiles["upper"] - quantiles["lower"]
    interval_labels = [
        "{} ({}, {})".format(*(format_number(value, width) for value in row))
        for row, width in zip(quantiles.to_numpy(), widths, strict=True)
    ]
    # On a shared axis, an interval 15 times smaller than the largest would be unreadable.
    magnitudes = quantiles.abs().max(axis=1)
    has_shared_scale = magnitudes.min() > magnitudes.max() / 15
    if not has_shared_scale:
        outer_intervals, inner_intervals = (
            table.div(magnitudes, axis=0) for table in (outer_intervals, inner_intervals)
        )
    figure, axis = canvas.create_figure(8.5, 1.2 + 0.24 * len(row_names))
    positions = np.arange(len(row_names))
    axis.axvline(0, color="0.6", lw=0.8)
    axis.hlines(
        positions,
        outer_intervals["lower"],
        outer_intervals["upper"],
        lw=1,
        label=format_interval_label(prob),
    )
    axis.hlines(
        positions, inner_intervals["lower"], inner_intervals["upper"], lw=3.5, label="50% interval"
    )
    axis.plot(outer_intervals["median"], positions, "o", color="k", mfc="w", ms=4, label="median")
    axis.set_yticks(positions, [canvas.format_label(name, 70) for name in row_names])
    label_axis = axis.secondary_yaxis("right")
    label_axis.set_yticks(positions, interval_labels, fontsize="small")
    label_axis.tick_params(length=0)
    label_axis.spines["right"].set_visible(False)
    effect_label = canvas.format_label(f"effect on {state.design.outcome_label}", 70)
    axis.set(ylim=(len(row_names) - 0.4, -0.6), xlabel=effect_label)
    if not has_shared_scale:
        axis.set(xticks=[0], xlabel=f"{effect_label}, each row on its own scale")
    return canvas.finalize_figure(figure)


def plot_group_effects(state: FitState, factor: str | None, prob: float) -> Figure:
    """Plot one panel per term, with the levels sorted by the median of the first term."""
    table = build_group_effects(state, factor).summarize(prob)
    terms = list(table.index.unique("term"))
    sorted_levels = table["median"].xs(terms[0], level="term").sort_values().index
    figure, axes = canvas.create_panels(terms)
    show_labels = len(sorted_levels) <= MAX_LABELED_LEVELS
    figure.set_figheight(
        max(figure.get_figheight(), 1.2 + 0.2 * len(sorted_levels) if show_labels else 4)
    )
    for axis, term in zip(axes, terms, strict=True):
        effects, positions = (
            table.xs(term, level="term").loc[sorted_levels],
            np.arange(len(sorted_levels)),
        )
        axis.axvline(0, color="0.6", lw=0.8)
        interval_label = format_interval_label(prob)
        axis.hlines(
            positions,
            effects["lower"],
            effects["upper"],
            lw=1 if show_labels else 0.3,
            label=interval_label,
        )
        axis.plot(
            effects["median"], positions, ".", color="k", ms=6 if show_labels else 1, label="median"
        )
        if show_labels:
            axis.set_yticks(positions, [canvas.format_label(level) for level in sorted_levels])
        else:
            axis.set_yticks([], [])
    axes[0].set_ylabel(canvas.format_label(sorted_levels.name))
    return canvas.finalize_figure(figure)


def _plot_histogram(axis: Any, values: FloatArray, label: str) -> tuple[float, float]:
    """Plot a density histogram of the central 99.8% of `values`, and return its range."""
    low, high = np.quantile(values, [0.001, 0.999])
    # Each bin must span several floating-point numbers, even if the draws are all equal.
    padding = 200 * np.spacing(max(abs(low), abs(high)) or 1.0)
    if high - low < padding:
        low, high = low - padding, high + padding
    counts, edges = np.histogram(values, 40, (low, high))
    axis.stairs(counts / np.diff(edges) / values.size, edges, fill=True, alpha=0.5, label=label)
    axis.set_yticks([])
    axis.locator_params(axis="x", nbins=5)
    return low, high
