"""Tests of whether a fit's aggregates would reveal a row or a group.

Each generator yields messages that state a cause and what to do.
"""

import ast
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from stanreg.data.table import Table
from stanreg.design.design import Design
from stanreg.design.groups import GroupingFactor, build_group_labels
from stanreg.design.predictor import LinearPredictor
from stanreg.design.term_encoder import INTERCEPT, TermEncoder
from stanreg.formula import expressions, parser
from stanreg.formula.evaluation import TransformState, evaluate_expression
from stanreg.formula.transform_fitting import fit_expression
from stanreg.inference.fit_state import FitState
from stanreg.linalg.qr import compute_column_norms
from stanreg.serialization.r_factor_disclosure import (
    MIN_CELL_SIZE,
    REFIT_HINT,
    describe_small_cell,
    find_r_factor_disclosures,
)
from stanreg.utils.arrays import FloatArray
from stanreg.utils.formatting import format_items

MAX_LEVERAGE = 0.99
MIN_RESIDUAL_DF = 3
_SPLINE_BASES = ("bs", "ns", "cr", "cc")


def has_sufficient_statistics(state: FitState) -> bool:
    """Return whether the posterior depends on the rows only through one R factor."""
    return state.create_model().uses_sufficient_statistics


def find_disclosures(state: FitState) -> Iterator[str]:
    """Yield each reason why `state` cannot be stored without revealing a row or a group."""
    design, statistics, rows = state.design, state.model_data.statistics, state.model_data.rows
    sufficient = has_sufficient_statistics(state)
    if statistics.outcome_hash is None and not sufficient:
        return  # Only redaction removes the hash, and these models cannot be updated afterwards.
    yield from _find_learned_knots(design)
    rss, residual_df = statistics.compute_rss_and_df()
    if residual_df < MIN_RESIDUAL_DF:
        yield (
            f"It has too few rows: {statistics.n} rows leave {residual_df} residual degrees of "
            f"freedom, and {MIN_RESIDUAL_DF} are required. Use more rows or fewer terms."
        )
    if rss == 0:
        yield "The terms determine the outcome of every row exactly. Remove the term that does."
    if rows is not None:
        yield from _find_row_disclosures(state, rows)
        yield from _find_update_disclosures(state, rows)
    elif not design.has_only_fixed_effects:
        yield f"It holds no rows, so its groups and variance cells cannot be tested. {REFIT_HINT}"
    else:
        yield from _find_unverifiable_state(state)
        yield from find_r_factor_disclosures(design, statistics)


def _list_predictors(design: Design) -> list[LinearPredictor]:
    return [predictor for predictor in (design.mean, design.variance) if predictor]


def _list_groupings(design: Design) -> list[GroupingFactor]:
    return [grouping for predictor in _list_predictors(design) for grouping in predictor.groups]


def _list_encoders(design: Design) -> list[TermEncoder]:
    encoders = [predictor.encoder for predictor in _list_predictors(design)]
    return encoders + [encoder for group in _list_groupings(design) for encoder in group.encoders]


def _collect_transform_states(design: Design) -> TransformState:
    """Merge the state of every transform and comparison, by its source."""
    states = [design.outcome_state]
    states += [factor.state for encoder in _list_encoders(design) for factor in encoder.factors]
    for predictor in _list_predictors(design):
        states += [predictor.offset_state, *(smooth.state for smooth in predictor.smooths)]
    return {source: learned for state in states for source, learned in state.items()}


def _parse_options(source: str) -> dict[str, Any]:
    call = expressions.parse_expression(source).tree
    assert isinstance(call, ast.Call)
    return expressions.parse_call_options(call, source)[1]


def _has_learned_moments(source: str, learned: dict[str, Any]) -> bool:
    """Return whether a transform's state holds a mean or another moment of the rows."""
    function = expressions.parse_expression(source).function
    if function in _SPLINE_BASES:
        return _parse_options(source).get("constraints") == "center"
    return function is not None and bool(learned)


def _find_learned_knots(design: Design) -> Iterator[str]:
    """Find knots and bounds that are not in the formula, and so are quantiles of the data."""
    for source, learned in _collect_transform_states(design).items():
        if (function := expressions.parse_expression(source).function) in _SPLINE_BASES:
            options = _parse_options(source)
            bounds = [options.get("lower_bound"), options.get("upper_bound")]
            if not set(learned["knots"]) <= {*(options.get("knots") or ()), *bounds} or (
                None in bounds
            ):
                yield (
                    f"The knots or bounds of {source} are observed values. Specify them, as in "
                    f"{function}(x, knots=[40, 60], lower_bound=20, upper_bound=80)."
                )
    for predictor, formula in (
        (design.mean, design.formula),
        (design.variance, design.variance_formula),
    ):
        if predictor and formula and predictor.smooths:
            for term in parser.split_formula(formula, list(design.roles))[1].smooths:
                if term.explicit_knots is None:
                    yield (
                        f"The knots of s({term.source}) are observed values. Specify them, as in "
                        f"s({term.source}, knots=[20, 40, 60, 80])."
                    )


def _find_row_disclosures(state: FitState, rows: Table) -> Iterator[str]:
    design, groupings = state.design, _list_groupings(state.design)
    for encoder in _list_encoders(design):
        yield from _find_small_cells(encoder, rows)
    group_variables = {name for grouping in groupings for name in grouping.variables}
    for source, learned in _collect_transform_states(design).items():
        if "levels" not in learned:
            continue
        expression = expressions.parse_expression(source)
        assert isinstance(expression.tree, ast.Compare)
        labels = fit_expression(expression.format_source(expression.tree.left), rows)[0]
        if group_variables & set(expression.names) or _count_smallest([labels]) < MIN_CELL_SIZE:
            yield (
                f"The comparison {source} stores every label of {format_items(expression.names)}, "
                "and these identify rows or groups. Compute the comparison as a column."
            )
    if design.variance and any(name.startswith("sigma[") for name in state.draws.scalar_parameters):
        variables = design.variance.variables
        if (count := _count_smallest([rows.columns[name] for name in variables])) < MIN_CELL_SIZE:
            yield describe_small_cell(f"the variance formula {design.variance_formula}", count)
    root_weights = np.sqrt(design.get_weights(rows))[:, None]
    matrix = design.mean.build_matrix(rows)
    yield from _find_isolated_rows(matrix, design.mean.names, rows, groupings, root_weights)
    if has_sufficient_statistics(state):
        matrix = np.column_stack(
            [matrix, design.evaluate_outcome(rows) - design.mean.evaluate_offset(rows)]
        )
        names = [*design.terms, design.outcome_label]
        yield from _find_isolated_rows(matrix, names, rows, (), root_weights)
    if variance := design.variance:
        yield from _find_isolated_rows(variance.build_matrix(rows), variance.names, rows, groupings)
    for grouping in groupings:
        yield from _find_isolated_rows(
            grouping.build_matrix(rows), grouping.terms, rows, [grouping]
        )


def _count_smallest(columns: Sequence[Any]) -> int:
    """Count the rows of the least frequent combination of values that occurs in `columns`."""
    frame = pd.DataFrame(dict(enumerate(columns)))
    return int(frame.groupby(list(frame.columns), observed=True).size().min())


def _find_small_cells(encoder: TermEncoder, rows: Table) -> Iterator[str]:
    """Count the rows in each term's cells. A numeric factor with two values defines cells too."""
    discrete: dict[str, Any] = {}
    for factor in encoder.factors:
        values = evaluate_expression(factor.source, rows, factor.state)
        if isinstance(values, pd.Categorical):
            discrete[factor.source] = values
        elif isinstance(values, np.ndarray):
            counts = np.unique(values, return_counts=True)[1]
            if len(counts) == 2:
                discrete[factor.source] = values
            elif 0 < (count := len(values) - int(counts.max())) < MIN_CELL_SIZE:
                yield describe_small_cell(repr(factor.label), count)
    for term in encoder.terms:
        columns = [discrete[source] for source in term if source in discrete]
        if columns and (count := _count_smallest(columns)) < MIN_CELL_SIZE:
            yield describe_small_cell(repr(encoder.format_label(term)), count)


def _find_isolated_rows(
    matrix: FloatArray,
    names: Sequence[str],
    rows: Table,
    groupings: Sequence[GroupingFactor] = (),
    root_weights: FloatArray | float = 1.0,
) -> Iterator[str]:
    """Find a combination of the columns and the constant that is zero outside one row or group."""
    matrix = np.column_stack([matrix, np.ones(len(matrix))]) * root_weights
    matrix /= np.where((lengths := compute_column_norms(matrix)) > 0, lengths, 1.0)
    left, singular_values, right = np.linalg.svd(matrix, full_matrices=False)
    rank = np.count_nonzero(singular_values > 1e-12 * singular_values[0])
    basis = left[:, :rank]

    def name_columns(direction: FloatArray) -> str:
        loadings = np.abs((direction / singular_values[:rank]) @ right[:rank, :-1])
        loadings[[name == INTERCEPT for name in names]] *= 1e-6
        indices = np.flatnonzero(loadings >= loadings.max() / 2).tolist()
        return format_items([names[k] for k in indices], 4)

    leverages = np.einsum("ij,ij->i", basis, basis)
    if leverages[index := leverages.argmax()] > MAX_LEVERAGE:
        yield (
            f"Row {rows.index[index]} has leverage {leverages[index]:.3f} through "
            f"{name_columns(basis[index])}, so the sums and coefficients reveal it. Remove the "
            "row, or simplify or transform those columns."
        )
    for grouping in groupings:
        codes = build_group_labels(grouping.variables, rows).codes
        for code in np.flatnonzero(np.bincount(codes, leverages) > MAX_LEVERAGE):
            _, cosines, directions = np.linalg.svd(basis[codes == code], full_matrices=False)
            if cosines[0] ** 2 > MAX_LEVERAGE:
                yield (
                    f"One level of the grouping factor {grouping.name!r} alone determines "
                    f"{name_columns(directions[0])}, so the estimates reveal that group. Remove "
                    "the group or the term."
                )


def _find_update_disclosures(state: FitState, rows: Table) -> Iterator[str]:
    """Test what `update` kept from the first rows, since subtracting it leaves the later rows."""
    design, first_count = state.design, state.priors.beta.source_row_count
    hint = "Fit all the rows together."
    if 0 < first_count < len(rows):
        for batch in (rows.take(slice(first_count)), rows.take(slice(first_count, None))):
            root_weights = np.sqrt(design.get_weights(batch))[:, None]
            matrix = design.mean.build_matrix(batch)
            if len(batch) < MIN_CELL_SIZE or any(
                _find_isolated_rows(matrix, design.terms, batch, (), root_weights)
            ):
                yield (
                    f"The g-prior holds XᵀX of the first {first_count:,} rows, which reveals a "
                    f"row from before or after the update. {hint}"
                )
    transforms = _collect_transform_states(design)
    for source, learned in transforms.items() if has_sufficient_statistics(state) else ():
        if not _has_learned_moments(source, learned):
            continue
        # Relearning from the same rows repeats the same arithmetic, so the states are equal.
        for added_count in range(MIN_CELL_SIZE):
            _, relearned = fit_expression(source, rows.take(slice(len(rows) - added_count)))
            if _flatten_state(relearned[source]) == _flatten_state(learned):
                if added_count:
                    yield (
                        f"{source} holds the moments of all rows but the last {added_count}, "
                        f"which reveals the rows of the update. {hint}"
                    )
                break


def _flatten_state(value: Any) -> Any:
    """Convert arrays to lists, so that states can be compared with ==."""
    if isinstance(value, dict):
        return {name: _flatten_state(item) for name, item in value.items()}
    return np.asarray(value).tolist()


def _find_unverifiable_state(state: FitState) -> Iterator[str]:
    """Find stored values whose safety cannot be established from the R factor."""
    design, statistics = state.design, state.model_data.statistics
    if design.weights:
        yield f"It holds no rows, and its weighted sums do not give row counts. {REFIT_HINT}"
    if 0 < state.priors.beta.source_row_count < statistics.n:
        yield (
            "The g-prior holds XᵀX from before an update, and the fit holds no rows to test what "
            f"that reveals. {REFIT_HINT}"
        )
    # A transform that was learned from all the rows has columns that sum to zero.
    ones, columns = statistics.augmented_r_factor[:, -1], statistics.augmented_r_factor[:, :-1]
    centered = np.abs(ones @ columns) <= 1e-9 * compute_column_norms(columns) * np.linalg.norm(ones)
    encoder = design.mean.encoder
    centered_sources = {design.outcome} if centered[-1] else set()
    for term, names in zip(encoder.terms, encoder.names_by_term, strict=True):
        if len(term) == 1 and all(centered[encoder.names.index(name)] for name in names):
            centered_sources.add(term[0])
    for source, learned in _collect_transform_states(design).items():
        if (
            len(learned.get("levels", ())) > 2
            or expressions.parse_expression(source).function in ("cr", "cc")
            or (_has_learned_moments(source, learned) and source not in centered_sources)
        ):
            yield f"It holds no rows, so what {source} reveals cannot be tested. {REFIT_HINT}"
