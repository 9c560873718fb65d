"""The change of variables from a formula's left-hand side to the column that it transforms."""

import ast
from dataclasses import dataclass

import numpy as np

from stanreg.data.table import Table
from stanreg.design.design import Design
from stanreg.formula import expressions
from stanreg.formula.derivatives import differentiate
from stanreg.utils.arrays import FloatArray, iterate_chunks

_PROBE_COUNT = 33


@dataclass(frozen=True)
class OutcomeScale:
    """Adding `log_jacobian` to a row's log density gives the log density of `observed`.

    `name` is the original column. If there is no change of variables to it, `name` is the
    left-hand side, `log_jacobian` is zero, and `warning` gives the cause.
    """

    name: str
    observed: FloatArray
    log_jacobian: FloatArray
    warning: str | None = None


def is_transformed(design: Design) -> bool:
    """Return whether the left-hand side is anything other than a column name."""
    return not isinstance(expressions.parse_expression(design.outcome).tree, ast.Name)


def compute_outcome_scale(design: Design, rows: Table) -> OutcomeScale:
    """Compute the untransformed outcome and the log Jacobian, each of shape (rows,)."""
    transformed, zeros = design.evaluate_outcome(rows).copy(), np.zeros(len(rows))
    column = _select_column(design) if is_transformed(design) else None
    if column is None:
        return OutcomeScale(design.outcome_label, transformed, zeros)
    original = np.array(rows.columns[column])
    _, derivative = differentiate(design.outcome, column, original, rows, design.outcome_state)
    singular = ~np.isfinite(derivative) | (derivative == 0)
    if singular.any():
        row_index = singular.argmax()
        cause = (
            f"has derivative {derivative[row_index]:g} in row {rows.index[row_index]} "
            f"({column} = {original[row_index]:g})"
        )
    elif not _is_injective(design, column, rows):
        cause = f"is not one-to-one over the observed range of {column!r}"
    else:
        return OutcomeScale(column, original, np.log(np.abs(derivative)))
    if np.array_equal(transformed, original):  # such as floor(y) of integers
        return OutcomeScale(column, original, zeros)
    return OutcomeScale(design.outcome_label, transformed, zeros, format_warning(design, cause))


def format_warning(design: Design, cause: str) -> str:
    """Return the warning that a density stays on the transformed scale because of `cause`."""
    label = design.outcome_label
    return (
        f"The outcome {label} {cause}, so its density cannot be converted to the original scale. "
        f"The result is on the scale of {label}: compare it only with fits of that same outcome."
    )


def _select_column(design: Design) -> str | None:
    """Return the numeric column of the left-hand side whose density is reported.

    The model conditions on its predictors and weights, so those come last. Next, the column with
    the fewest occurrences is preferred, as `post` in (pre - post) / pre, and then the leftmost.
    """
    names = expressions.parse_expression(design.outcome).names
    covariates = {design.weights}
    for predictor in filter(None, [design.mean, design.variance]):
        covariates.update(predictor.variables, predictor.slope_variables)
        covariates.update(name for grouping in predictor.groups for name in grouping.variables)
    numeric = [name for name in names if design.roles[name] == "number"]
    return min(numeric, key=lambda name: (name in covariates, names.count(name)), default=None)


def _is_injective(design: Design, column: str, rows: Table) -> bool:
    """Return whether the left-hand side is one-to-one in `column`, given the other columns."""
    points = np.unique(np.asarray(rows.columns[column]))
    if set(expressions.parse_expression(design.outcome).names) == {column}:
        rows = rows.take(slice(1))  # every row has the same function
    else:
        points = np.unique(np.quantile(points, np.linspace(0, 1, _PROBE_COUNT), method="nearest"))
    points, state = points[:, None], design.outcome_state
    return all(
        _is_monotonic(
            points, *differentiate(design.outcome, column, points, rows.take(chunk), state)
        )
        for chunk in iterate_chunks(len(rows), len(points))
    )


def _is_monotonic(points: FloatArray, values: FloatArray, derivatives: FloatArray) -> bool:
    """Return whether the function of every row is monotonic over the sorted `points`.

    `values` and `derivatives` have shape (points, rows). Points outside the function's domain are
    ignored. One pole is allowed if the ranges of the two branches are disjoint, as in 1 / y.
    """
    defined = np.isfinite(values) & np.isfinite(derivatives)
    values, derivatives = np.where(defined, values, np.nan), np.where(defined, derivatives, 0.0)
    increasing, decreasing = (derivatives > 0).any(axis=0), (derivatives < 0).any(axis=0)
    if (increasing & decreasing).any():
        return False
    values, slopes = np.where(decreasing, -values, values), np.abs(derivatives)
    # A step that is expected to be within rounding error is no evidence of a reversal.
    expected_steps = np.minimum(slopes[:-1], slopes[1:]) * np.diff(points, axis=0)
    rounding_error = 1e-9 * (np.abs(values) + slopes * np.abs(points))[1:]
    reversals = (np.diff(values, axis=0) <= 0) & (expected_steps > rounding_error)
    max_reversals = np.where(values[-1] < values[0], 1, 0)
    return bool((reversals.sum(axis=0) <= max_reversals).all())
