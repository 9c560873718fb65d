"""The design and the sufficient statistics of partitioned data, which need not fit in memory.

The design is fitted to a few representative rows, which together contain every level. They come
from the first partition. A later partition that the design cannot encode returns its own
representative rows in place of statistics, and the pass restarts with a refitted design.
"""

import ast
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from stanreg.data.cells import Role, is_numeric
from stanreg.data.frames import resolve_column_names
from stanreg.data.partitions import Partitions, concatenate_frames
from stanreg.data.table import get_column_names, read_columns
from stanreg.design.column_reader import create_design_reader, create_formula_reader
from stanreg.design.design import Design, fit_design
from stanreg.design.sufficient_statistics import SufficientStatistics, merge_statistics
from stanreg.design.usable_rows import drop_unusable_rows, find_usable_rows, require_usable_rows
from stanreg.formula import expressions
from stanreg.formula.formulaic_adapter import STATEFUL_TRANSFORMS
from stanreg.formula.parsed_formula import ParsedFormula
from stanreg.formula.transform_fitting import fit_expression
from stanreg.utils import limits
from stanreg.utils.exceptions import LevelError, StanregError

_LEADING_ROW_COUNT = 50
_MAX_PASSES = 4
_EXPLICIT_SPLINE_ARGUMENTS = "(x, knots=[2, 5], lower_bound=0, upper_bound=10)"
_EXPLICIT_EXAMPLES = {
    "center": "I(x - 50)",
    "scale": "I((x - 50) / 10)",
    "poly": "poly(x, 2, raw=True)",
}


@dataclass(frozen=True)
class _PartitionResult:
    """The statistics of partitions, or representative rows if some could not be encoded."""

    statistics: SufficientStatistics | None
    representative_rows: pd.DataFrame | None = None


def reduce_partitions(
    parsed_formula: ParsedFormula, source: Partitions, show_progress: bool | None
) -> tuple[Design, SufficientStatistics]:
    """Fit the design to `source`, and compute the sufficient statistics of all its rows."""
    _require_explicit_transforms(parsed_formula)
    roles = parsed_formula.get_roles()
    stored_roles = resolve_column_names(source, roles)
    representative_rows = pd.DataFrame(columns=list(roles))
    for representative_rows in source.iterate_results(
        partial(_select_representative_rows, parsed_formula, None), stored_roles
    ):
        if len(representative_rows):
            break
    for pass_index in range(_MAX_PASSES):
        design = None
        try:
            table = create_formula_reader(parsed_formula).read_table(representative_rows, roles)
            rows, _ = require_usable_rows(table, parsed_formula.weights)
            design = fit_design(parsed_formula, rows)
        except LevelError:
            if pass_index > 0:  # the first partition alone may lack some levels
                raise
        # The last pass has no fallback, so it ends in a result or in an error.
        fallback = (
            partial(_select_representative_rows, parsed_formula, design)
            if pass_index < _MAX_PASSES - 1
            else None
        )
        total = source.map(
            partial(_reduce_partition, design, fallback, roles),
            _merge_results,
            stored_roles,
            show_progress,
        )
        if design and total.representative_rows is None:
            break
        representative_rows = concatenate_frames([representative_rows, total.representative_rows])
        _require_consistent_labels(representative_rows)
    assert design is not None
    return design, total.statistics


def reduce_additional_partitions(
    design: Design, source: Partitions, show_progress: bool | None
) -> SufficientStatistics:
    """Compute the sufficient statistics of `source` under an already fitted `design`."""
    total: _PartitionResult = source.map(
        partial(_reduce_partition, design, None, {}),
        _merge_results,
        resolve_column_names(source, design.roles),
        show_progress,
    )
    assert total.statistics is not None
    return total.statistics


def _reduce_partition(
    design: Design | None,
    fallback: Callable[[pd.DataFrame], pd.DataFrame] | None,
    roles: dict[str, Role],
    frame: pd.DataFrame,
) -> _PartitionResult:
    """Return the statistics of `frame`, or `fallback(frame)` if `design` cannot encode it."""
    if design is not None:
        try:
            _validate_inferred_numbers(frame, roles, design)
            table = create_design_reader(design).read_table(frame, design.roles)
            rows, dropped = drop_unusable_rows(table, design.weights)
            return _PartitionResult(design.compute_statistics(rows, dropped))
        except LevelError:
            if fallback is None:
                raise
    assert fallback is not None
    return _PartitionResult(None, fallback(frame))


def _validate_inferred_numbers(frame: pd.DataFrame, roles: dict[str, Role], design: Design) -> None:
    """Raise if a column inferred to be numeric has dates or leading zeros in `frame`.

    Reading it with the formula's own `roles` rejects those, as it does for data in memory.
    """
    text_columns = [
        name
        for name, dtype in zip(get_column_names(frame), frame.dtypes, strict=True)
        if not is_numeric(dtype)
    ]
    inferred_numeric = [
        name
        for name in text_columns
        if roles.get(name) == "either" and design.roles[name] == "number"
    ]
    read_columns(frame, dict.fromkeys(inferred_numeric, "either"))


def _merge_results(results: list[_PartitionResult]) -> _PartitionResult:
    if representative_rows := [
        result.representative_rows for result in results if result.representative_rows is not None
    ]:
        return _PartitionResult(None, concatenate_frames(representative_rows))
    return _PartitionResult(
        merge_statistics([result.statistics for result in results if result.statistics])
    )


def _select_representative_rows(
    parsed_formula: ParsedFormula, design: Design | None, frame: pd.DataFrame
) -> pd.DataFrame:
    """Return the leading usable rows of `frame`, and the first row with each label."""
    is_numeric_by_name = dict(
        zip(get_column_names(frame), map(is_numeric, frame.dtypes), strict=True)
    )
    roles: dict[str, Role] = {}
    for name, role in parsed_formula.get_roles().items():
        is_inferred_numeric = (
            role == "either"
            and is_numeric_by_name.get(name)
            and (not design or design.roles[name] == "number")
        )
        roles[name] = "number" if role == "number" or is_inferred_numeric else "group"
    table = create_formula_reader(parsed_formula).read_table(frame, roles)
    usable_indices = np.flatnonzero(find_usable_rows(table, parsed_formula.weights))
    table = table.take(usable_indices)
    labels = list(table.columns.values())
    for source in _collect_sources(parsed_formula):
        if expressions.parse_expression(source).function == "C":
            with suppress(LevelError):
                labels.append(fit_expression(source, table)[0])
    first_occurrences = [
        np.sort(np.unique(column.codes, return_index=True)[1])[: limits.MAX_DESIGN_COLUMNS + 1]
        for column in labels
        if isinstance(column, pd.Categorical)
    ]
    selected_indices = np.unique(
        np.concatenate(
            [np.arange(min(len(usable_indices), _LEADING_ROW_COUNT)), *first_occurrences]
        )
    )
    selected_rows, file = frame.iloc[usable_indices[selected_indices]], frame.index.name
    return (
        selected_rows.rename(lambda row: f"{row} of {file}")
        if isinstance(file, Path)
        else selected_rows
    )


def _require_consistent_labels(representative_rows: pd.DataFrame) -> None:
    """Raise if a label is text in one partition and a number in another.

    The number 2.5 in a Parquet file could be the label "2.50" of another file, or the label "2.5".
    """
    for name, column in representative_rows.items():
        numbers = {cell for cell in column if isinstance(cell, float)}
        for text in {cell for cell in column if isinstance(cell, str)}:
            if re.fullmatch(r"[0-9]+\.[0-9]*0", text) and float(text) in numbers:
                raise StanregError(
                    f"The column {name!r} has the label {text!r} in one partition, and the number "
                    f"{float(text):g} in another. Store it as text in all."
                )


def _collect_sources(parsed_formula: ParsedFormula) -> Collection[str]:
    factors = (source for term in parsed_formula.mean.terms for source in term)
    return dict.fromkeys([parsed_formula.outcome, *factors, *parsed_formula.mean.offsets])


def _iterate_stateful_calls(parsed_formula: ParsedFormula) -> Iterator[tuple[str, ast.Call]]:
    for expression in map(expressions.parse_expression, _collect_sources(parsed_formula)):
        for node in ast.walk(expression.tree):
            if (
                isinstance(node, ast.Call)
                and expressions.get_function_name(node) in STATEFUL_TRANSFORMS
            ):
                yield expression.format_source(node), node


def _require_explicit_transforms(parsed_formula: ParsedFormula) -> None:
    for source, call in _iterate_stateful_calls(parsed_formula):
        name = expressions.get_function_name(call)
        positional, keywords = expressions.parse_call_options(call, source)
        if name == "poly":
            is_explicit = any([*positional[1:2], keywords.get("raw")])
        else:
            has_knots_and_bounds = keywords.keys() >= {"knots", "lower_bound", "upper_bound"}
            is_explicit = (
                has_knots_and_bounds
                and not positional
                and not keywords.keys() & {"df", "constraints"}
            )
        if not is_explicit:
            example = _EXPLICIT_EXAMPLES.get(name, name + _EXPLICIT_SPLINE_ARGUMENTS)
            raise StanregError(
                f"{source} estimates its parameters from the rows, and partitioned data are never "
                f"all in memory. Give the parameters explicitly, as in {example}."
            )
