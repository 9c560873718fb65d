"""Plots of the fitted model against the observed outcome."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from stanreg.analysis import contrasts
from stanreg.analysis.predictions import predict_table
from stanreg.data import cells
from stanreg.data.table import Table
from stanreg.inference.fit_state import FitState
from stanreg.plotting import canvas
from stanreg.plotting.canvas import Figure
from stanreg.utils import limits
from stanreg.utils.arrays import FloatArray
from stanreg.utils.exceptions import StanregError, build_unknown_name_error
from stanreg.utils.formatting import format_interval_label

MAX_POINTS = 5000
MAX_GROUPS = 10


def plot_fitted(state: FitState, x: str | None, by: str | None, kind: str, prob: float) -> Figure:
    """Plot the data and predictions against `x`, with other predictors at their median or mode."""
    design, rows = state.design, _subsample_rows(state)
    x, by = _resolve_plot_variables(state, x, by)
    all_rows = state.model_data.require_rows("This plot")
    is_discrete = bool(design.mean.get_levels(x))
    positions, grid = _build_axis_grid(all_rows.columns[x], is_discrete)
    reference_values = {
        name: _compute_median_or_mode(column) for name, column in all_rows.columns.items()
    }
    table = (
        Table(reference_values, pd.RangeIndex(1)).take([0] * len(positions)).with_columns({x: grid})
    )
    levels = cells.get_observed_levels(cells.convert_to_labels(grid)) if is_discrete else ()
    observed_x = (
        cells.find_level_indices(cells.convert_to_labels(rows.columns[x]), levels)
        if is_discrete
        else rows.columns[x]
    )
    groups: Any = _build_axis_grid(all_rows.columns[by], True)[1] if by else [None]
    limits.enforce_limit(
        len(groups), MAX_GROUPS, f"values of {by!r} to plot", "Choose another by=."
    )
    figure, axis = canvas.create_figure()
    for group_index, group in enumerate(groups):
        group_mask = np.asarray(rows.columns[by] == group) if by else slice(None)
        table = table.with_columns({by: groups[[group_index] * len(positions)]} if by else {})
        intervals = predict_table(state, table, kind == "observation", "population").summarize(prob)
        shift, point_offset = 0.0, 0.0
        if is_discrete:
            shift, point_offset = 0.5 * (group_index + 0.5) / len(groups) - 0.25, 0.04
        points = (
            observed_x[group_mask] + shift - point_offset,
            design.evaluate_outcome(rows)[group_mask],
        )
        axis.plot(
            *points, ".", color=f"C{group_index}", alpha=_compute_opacity(rows), rasterized=True
        )
        _plot_intervals(
            axis,
            positions + shift,
            intervals,
            is_discrete,
            group_index,
            by and cells.get_label_key(group),
        )
    if is_discrete:
        _set_level_ticks(axis, levels)
    quantity = "Mean" if kind == "mean" else "A new observation"
    title = f"{quantity}, with {format_interval_label(prob)}"
    if design.mean.groups:
        title += " for the population"
    if set(design.mean.variables) - {x, by}:
        title += "\n(other predictors at their median or mode)"
    axis.set(
        xlabel=canvas.format_label(x, 70), ylabel=canvas.format_label(design.outcome_label, 50)
    )
    axis.set_title(title, fontsize="medium")
    return canvas.finalize_figure(figure, by)


def _resolve_plot_variables(
    state: FitState, x: str | None, by: str | None
) -> tuple[str, str | None]:
    """Validate `x` and `by`. They default to the first numeric predictor and a small factor."""
    mean = state.design.mean
    if not mean.variables:
        raise StanregError("The model has no predictor to plot against.")
    if not (isinstance(x, str | None) and isinstance(by, str | None)):
        raise StanregError(f"x and by must each name one predictor; got x={x!r} and by={by!r}.")
    x = x or min(mean.variables, key=lambda name: bool(mean.get_levels(name)))
    candidate_factors = (
        name for name in mean.variables if 0 < len(mean.get_levels(name)) <= MAX_GROUPS
    )
    by = by or next((name for name in candidate_factors if name != x), None)
    for name in {x, by or x}.difference(mean.variables):
        if any(name in grouping.variables for grouping in mean.groups):
            raise StanregError(f"{name!r} is a grouping factor. See plot.group_effects().")
        raise build_unknown_name_error("predictor", name, mean.variables)
    return x, by


def plot_contrast(
    state: FitState, variable: str, at: Mapping[str, Any] | None, prob: float
) -> Figure:
    """Plot a contrast against the first variable in `at`, or against an interacting variable."""
    if at is None and state.model_data.rows is not None and variable in state.design.mean.variables:
        mean, columns = state.design.mean, state.model_data.rows.columns
        interacting_variables = [
            name for name in mean.variables if name in mean.find_interacting_variables(variable)
        ]
        is_slope = contrasts.has_slope(state, variable) and not contrasts.find_compared_values(
            state, variable
        )
        for name in interacting_variables:
            if name != variable or is_slope:
                at = {name: list(_build_axis_grid(columns[name], bool(mean.get_levels(name)))[1])}
                break
    table = contrasts.build_contrast(state, variable, at).summarize(prob)
    at = {name: values for name, values in (at or {}).items() if name in table.index.names[1:]}
    effect_label = canvas.format_label(f"effect of {variable} on {state.design.outcome_label}", 50)
    if not at:
        figure, axis = canvas.create_figure(7, 1.2 + 0.24 * len(table))
        positions: FloatArray = np.arange(len(table), dtype=float)
        axis.axvline(0, color="0.6", lw=0.8)
        axis.hlines(positions, table["lower"], table["upper"], label=format_interval_label(prob))
        axis.plot(table["median"], positions, "o")
        axis.set_yticks(positions, [canvas.format_label(name, 70) for name in table.index])
        axis.set(xlabel=effect_label, ylim=(len(table) - 0.4, -0.6))
        return canvas.finalize_figure(figure)
    x_variable = next(iter(at))
    is_discrete = bool(state.design.mean.get_levels(x_variable))
    figure, axis = canvas.create_figure()
    axis.axhline(0, color="0.6", lw=0.8)
    curve_levels = [level for level in range(table.index.nlevels) if level != 1]
    curves = list(
        table.groupby([table.index.get_level_values(index) for index in curve_levels], sort=False)
    )
    for index, (name, curve) in enumerate(curves):
        values = curve.index.get_level_values(1)
        if is_discrete:
            _set_level_ticks(axis, values)
            positions = np.arange(len(values)) + 0.5 * (index + 0.5) / len(curves) - 0.25
        else:
            positions, curve = np.sort(values.to_numpy(float)), curve.iloc[values.argsort()]
        details = [f"{key} = {value}" for key, value in zip(list(at)[1:], name[1:], strict=True)]
        _plot_intervals(
            axis,
            positions,
            curve,
            is_discrete or len(positions) == 1,
            index,
            ", ".join([name[0], *details]),
        )
    axis.set(xlabel=canvas.format_label(x_variable, 70), ylabel=effect_label)
    axis.set_title(f"Median with {format_interval_label(prob)}", fontsize="medium")
    return canvas.finalize_figure(figure)


def plot_residuals(state: FitState) -> Figure:
    """Plot standardized residuals against the fitted values and their expected quantiles."""
    rows = _subsample_rows(state)
    model = state.thin_draws(min(100, state.draws.shape[1])).build_observation_model()
    means, sds = model.compute_mean(rows), model.compute_scale(rows)
    mean = np.median(means, axis=1)
    # Var(residual) = σ²(1 − leverage), where leverage is the posterior variance of the mean / σ².
    leverage = np.minimum(np.mean(((means - mean[:, None]) / sds) ** 2, axis=1), 0.95)
    residual_sd = np.median(sds, axis=1) * np.sqrt(1 - leverage)
    standardized = (state.design.evaluate_outcome(rows) - mean) / residual_sd
    errors = model.draw_standardized_errors(state.create_table_generator("plot"), 500)
    expected = np.quantile(errors, (np.arange(len(rows)) + 0.5) / len(rows))
    figure, (residual_axis, quantile_axis) = canvas.create_panels(["Residuals", "Quantiles"])
    figure.set_size_inches(8.5, 3.6)
    residual_axis.axhline(0, color="0.6", lw=0.8)
    residual_axis.plot(mean, standardized, ".", alpha=_compute_opacity(rows), rasterized=True)
    residual_axis.set(
        xlabel=canvas.format_label(f"fitted {state.design.outcome_label}", 45),
        ylabel="standardized residual",
    )
    quantile_axis.axline((0, 0), slope=1, color="0.6", lw=0.8)
    quantile_axis.plot(
        expected, np.sort(standardized), ".", alpha=_compute_opacity(rows), rasterized=True
    )
    quantile_axis.set(xlabel="expected under the model", ylabel="standardized residual")
    return canvas.finalize_figure(figure)


def plot_predictive(state: FitState) -> Figure:
    """Plot the empirical CDFs of the outcome and of posterior predictive replicates."""
    rows = _subsample_rows(state)
    model = state.thin_draws(
        min(max(1, 48 // state.draws.shape[0]), state.draws.shape[1])
    ).build_observation_model()
    y = state.design.evaluate_outcome(rows)
    cumulative_proportions = np.arange(1, len(rows) + 1) / len(rows)
    figure, axis = canvas.create_figure()
    replicates = np.sort(model.simulate(rows, state.create_table_generator("plot")), axis=0)
    axis.step(
        replicates,
        cumulative_proportions,
        where="post",
        color="C0",
        alpha=0.25,
        lw=0.7,
        label="simulated from the fit",
    )
    axis.step(np.sort(y), cumulative_proportions, where="post", color="k", label="observed")
    low, high = (
        min(y.min(), np.quantile(replicates, 0.005)),
        max(y.max(), np.quantile(replicates, 0.995)),
    )
    axis.set(xlim=(low, high), xlabel=canvas.format_label(state.design.outcome_label, 70))
    axis.set_ylabel("cumulative proportion of rows")
    return canvas.finalize_figure(figure)


def _subsample_rows(state: FitState) -> Table:
    """Return the fitted rows, or a random sample of MAX_POINTS of them."""
    rows = state.model_data.require_rows("This plot")
    if len(rows) <= MAX_POINTS:
        return rows
    return rows.take(
        state.create_table_generator("plot").choice(len(rows), MAX_POINTS, replace=False)
    )


def _compute_opacity(rows: Table) -> float:
    return float(np.clip(15 / np.sqrt(len(rows)), 0.2, 0.9))


def _compute_median_or_mode(column: cells.Column) -> cells.Column:
    """Return a column of length 1: the median of `column`, or its mode if it is categorical."""
    if isinstance(column, pd.Categorical):
        return column[[(column.codes == np.bincount(column.codes).argmax()).argmax()]]
    return np.quantile(column, [0.5], method="lower")


def _build_axis_grid(column: cells.Column, is_discrete: bool) -> tuple[FloatArray, cells.Column]:
    """Return axis positions, and the value of `column` at each position."""
    if not is_discrete:
        grid = np.linspace(column.min(), column.max(), 100)
        return grid, grid
    first_indices = np.unique(cells.convert_to_labels(column).codes, return_index=True)[1]
    return np.arange(len(first_indices), dtype=float), column[first_indices]


def _plot_intervals(
    axis: Any,
    x: FloatArray,
    intervals: pd.DataFrame,
    is_discrete: bool,
    color_index: int,
    label: Any,
) -> None:
    # A zero-width space keeps a name that starts with "_" in the legend.
    style = {
        "color": f"C{color_index}",
        "label": None if label is None else "\u200b" + canvas.format_label(label),
    }
    if is_discrete:
        axis.vlines(x, intervals["lower"], intervals["upper"], color=f"C{color_index}", lw=2)
        axis.plot(x, intervals["median"], "o", **style)
    else:
        axis.fill_between(
            x, intervals["lower"], intervals["upper"], color=f"C{color_index}", alpha=0.2, lw=0
        )
        axis.plot(x, intervals["median"], **style)


def _set_level_ticks(axis: Any, levels: Any) -> None:
    names = [canvas.format_label(level, 14) for level in levels]
    axis.set_xticks(range(len(names)), names, rotation=90 if len("".join(names)) > 60 else 0)
    axis.set_xlim(-0.5, len(names) - 0.5)
