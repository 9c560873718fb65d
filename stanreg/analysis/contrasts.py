"""Contrasts, as differences of predicted means, and linear combinations of coefficients."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from stanreg.analysis.derived_quantities import DerivedQuantities, build_linear_quantities
from stanreg.data import cells
from stanreg.data.cells import Column, Level
from stanreg.data.table import Table
from stanreg.design.column_reader import create_design_reader
from stanreg.design.slopes import build_slope_columns, classify_smoothness, find_discontinuity
from stanreg.inference.fit_state import FitState
from stanreg.utils import limits, validation
from stanreg.utils.arrays import FloatArray, iterate_chunks
from stanreg.utils.exceptions import StanregError, build_unknown_name_error
from stanreg.utils.formatting import format_items

MAX_GRID_POINTS = 100_000


def build_combination(
    state: FitState, weights: Mapping[str, float], shift: float = 0.0
) -> DerivedQuantities:
    """Build the quantity Σ weights[term]·β[term] + shift."""
    terms = state.design.terms
    if not hasattr(weights, "items") or not len(weights):
        raise StanregError(f"A combination is a dict of weights by term; got {weights!r}.")
    row = np.zeros((1, state.draws.coefficients.shape[-1]))
    for term, weight in weights.items():
        if term not in terms:
            raise build_unknown_name_error("term", term, terms)
        row[0, terms.index(term)] = validation.validate_number(f"The weight of {term!r}", weight)
    label = " + ".join(
        term if weight == 1 else f"{weight:g}·{term}" for term, weight in weights.items()
    )
    return build_linear_quantities(
        state, pd.Index([label.replace("+ -", "− ")]), row, np.array([shift])
    )


def build_contrast(
    state: FitState, variable: str, at: Mapping[str, Any] | None
) -> DerivedQuantities:
    """Build each level's difference from the reference, or the slope, at each point of `at`."""
    predictor = state.design.mean
    if variable not in predictor.variables:
        raise build_unknown_name_error("predictor", variable, predictor.variables)
    grid, grid_values = _build_grid(state, at)
    if variable in grid_values and not has_slope(state, variable):
        levels = _get_requested_values(state, variable, grid)
        del grid_values[variable]
        grid, grid_values = _build_grid(state, grid_values)
    else:
        levels = () if variable in grid_values else find_compared_values(state, variable)
    if not levels and not has_slope(state, variable):
        raise StanregError(
            f"The mean changes with {variable!r} only in steps, so it has no slope. Give the "
            f"values to compare, the reference first: at={{{variable!r}: [a, b]}}."
        )
    interacting_variables = predictor.find_interacting_variables(variable)
    if levels:
        interacting_variables = interacting_variables - {variable}
    background, frequencies = _find_background_rows(
        state, interacting_variables - grid.columns.keys(), variable
    )
    # Cross the grid with the background rows, one chunk of grid points at a time.
    coefficient_count, blocks = state.draws.coefficients.shape[-1], []
    for chunk in iterate_chunks(len(grid), len(background) * coefficient_count):
        point_count = chunk.stop - chunk.start
        table = background.take(np.tile(np.arange(len(background)), point_count))
        table = table.with_columns(
            grid.take(np.arange(len(grid))[chunk].repeat(len(frequencies))).columns
        )
        if not levels:
            _require_continuity(state, variable, table, is_averaged=variable not in grid_values)
        blocks.append(_average_changes(state, variable, levels, table, frequencies))
    rows = np.concatenate(blocks, axis=1).reshape(-1, coefficient_count + 1)
    names = [f"{level} vs {levels[0]}" for level in levels[1:]] or [f"slope of {variable}"]
    index = pd.Index(names, name="contrast")
    if grid_values:
        index = pd.MultiIndex.from_product(
            [names, *grid_values.values()], names=["contrast", *grid_values]
        )
    return build_linear_quantities(state, index, rows[:, :-1], rows[:, -1])


def has_slope(state: FitState, variable: str) -> bool:
    """Return whether the mean depends on `variable` other than through levels and steps."""
    predictor = state.design.mean
    return not predictor.get_levels(variable) and classify_smoothness(predictor, variable).has_slope


def find_compared_values(state: FitState, variable: str) -> tuple[Level, ...]:
    """Return the levels of a factor or the values of a two-valued variable, and otherwise ()."""
    predictor, rows = state.design.mean, state.model_data.rows
    if levels := predictor.get_levels(variable):
        return levels
    if variable in predictor.boolean_variables:
        return False, True
    if rows is None:
        return ()
    x = np.asarray(rows.columns[variable])
    extremes = np.array([x.min(), x.max()])
    is_two_valued = extremes[0] < extremes[1] and np.isin(x, extremes).all()
    return cells.get_observed_levels(cells.convert_to_labels(extremes)) if is_two_valued else ()


def _get_requested_values(state: FitState, variable: str, grid: Table) -> tuple[Level, ...]:
    """Return the distinct values of `variable`, which has no slope, in the order of `grid`."""
    if state.design.mean.get_levels(variable):
        raise StanregError(f"The levels of {variable!r} are compared, so it cannot be in at=.")
    values = tuple(dict.fromkeys(cells.convert_to_labels(grid.columns[variable]).tolist()))
    if len(values) < 2:
        raise StanregError(
            f"The mean changes with {variable!r} only in steps, so it has no slope. Give at least "
            f"two values of {variable!r} in at=, to compare the others with the first."
        )
    return values


def _require_continuity(state: FitState, variable: str, table: Table, is_averaged: bool) -> None:
    """Raise if the mean jumps at a row of `table`, or between rows whose slopes are averaged."""
    predictor = state.design.mean
    smoothness = classify_smoothness(predictor, variable)
    if not smoothness.step_sources:
        return
    x = np.asarray(table.columns[variable])
    if is_averaged:
        values = np.unique(x)
        neighbors = [values.take(np.searchsorted(values, x) + k, mode="clip") for k in (-1, 1)]
    else:
        radius = np.maximum(1e-9 * predictor.variable_scales[variable], 64 * np.spacing(np.abs(x)))
        neighbors = [x - radius, x + radius]
    for endpoints in neighbors:
        value = find_discontinuity(predictor, variable, smoothness, table, endpoints)
        if value is not None:
            consequence = (
                "an average slope would omit the jump" if is_averaged else "it has no slope there"
            )
            raise StanregError(
                f"The mean is discontinuous at {variable} = {value:g}, so {consequence}. Choose "
                f"other values of {variable!r} with at=, or compare predictions."
            )


def _build_grid(
    state: FitState, at: Mapping[str, Any] | None
) -> tuple[Table, dict[str, list[Any]]]:
    """Build the Cartesian product of the values in `at`. Also return those values as lists."""
    if not isinstance(at, Mapping | None):
        raise StanregError(f'at must be a dict, such as {{"age": [1, 2, 3]}}; got {at!r}.')
    design = state.design
    grid_values = {
        name: list(values) if pd.api.types.is_list_like(values) else [values]
        for name, values in (at or {}).items()
    }
    for name in grid_values:
        if name not in design.mean.variables:
            raise build_unknown_name_error("predictor", name, design.mean.variables)
    point_count = np.prod([float(len(values)) for values in grid_values.values()])
    limits.enforce_limit(
        point_count, MAX_GRID_POINTS, "points in the grid", "Give fewer values in at=."
    )
    value_indices = np.indices([len(values) for values in grid_values.values()]).reshape(
        len(grid_values), int(point_count)
    )
    reader = create_design_reader(design, rejects_ambiguous_words=False)
    columns = {
        name: reader.read_column(pd.Series(values), name, design.roles[name])[indices]
        for (name, values), indices in zip(grid_values.items(), value_indices, strict=True)
    }
    grid = Table(columns, pd.RangeIndex(int(point_count)))
    if not len(grid) or not grid.find_complete_rows().all():
        raise StanregError("at= has a missing value or an empty list.")
    for name in grid_values:
        if levels := design.mean.get_levels(name):
            cells.require_level_indices(cells.convert_to_labels(grid.columns[name]), levels, name)
    return grid, grid_values


def _find_background_rows(
    state: FitState, names: set[str], variable: str
) -> tuple[Table, FloatArray]:
    """Return the distinct rows of the columns `names`, and the relative frequency of each."""
    if not names:
        return Table({}, pd.RangeIndex(1)), np.ones(1)
    if state.model_data.rows is None:
        raise StanregError(
            f"The effect of {variable!r} depends on {format_items(sorted(names))}, and this fit "
            "holds no rows to average over. Give their values in at=."
        )
    rows = Table(
        {name: state.model_data.rows.columns[name] for name in names}, state.model_data.rows.index
    )
    codes = pd.DataFrame(rows.columns).groupby(list(names), observed=True, sort=False).ngroup()
    _, first_indices, counts = np.unique(codes, return_index=True, return_counts=True)
    return rows.take(first_indices), counts / len(rows)


def _average_changes(
    state: FitState, variable: str, levels: tuple[Level, ...], table: Table, frequencies: FloatArray
) -> FloatArray:
    """Average the change in the design row over the background rows, weighted by `frequencies`.

    `table` has every background row for each grid point. The result has shape (comparison,
    grid point, coefficient_count + 1), with the offset in the last column.
    """
    point_count, column_count = (
        len(table) // len(frequencies),
        state.draws.coefficients.shape[-1] + 1,
    )
    averages = np.zeros((max(len(levels) - 1, 1), point_count, column_count))
    for chunk in iterate_chunks(len(frequencies), point_count * column_count):
        chunk_rows = table.take(
            (np.arange(point_count)[:, None] * len(frequencies) + np.r_[chunk]).ravel()
        )

        changes = _iterate_changes(state, variable, levels, chunk_rows)
        for average, change in zip(averages, changes, strict=True):
            average += frequencies[chunk] @ change.reshape(point_count, -1, column_count)
    return averages


def _iterate_changes(
    state: FitState, variable: str, levels: tuple[Level, ...], rows: Table
) -> Iterator[FloatArray]:
    """Yield the difference in [design matrix, offset] for each later level, or else the slope."""
    predictor = state.design.mean
    if not levels:
        if variable not in rows.columns:  # the slope is the same at every value
            rows = rows.with_columns({variable: np.zeros(len(rows))})
        yield build_slope_columns(
            predictor, variable, classify_smoothness(predictor, variable), rows
        )
        return
    matrices = (
        predictor.build_dependent_columns(
            variable,
            rows.with_columns(
                {variable: _build_constant_column(state, variable, level, len(rows))}
            ),
        )
        for level in levels
    )
    reference = next(matrices)
    yield from (matrix - reference for matrix in matrices)


def _build_constant_column(state: FitState, variable: str, level: Level, row_count: int) -> Column:
    if state.design.roles[variable] == "number":
        return np.full(row_count, float(level))
    return pd.Categorical.from_codes(
        np.zeros(row_count, dtype=int), pd.Index([level], dtype=object)
    )
