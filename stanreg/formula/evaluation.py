"""Evaluation of an expression that has been validated against the allow-list.

Evaluation only reads the transform state. `transform_fitting.py` creates it.
"""

import ast
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from stanreg.data import cells
from stanreg.data.cells import Level
from stanreg.data.table import Table
from stanreg.formula import expressions
from stanreg.formula.expressions import FUNCTIONS, OPERATORS, Expression
from stanreg.formula.formulaic_adapter import STATEFUL_TRANSFORMS
from stanreg.utils.arrays import BoolArray, FloatArray
from stanreg.utils.exceptions import StanregError, StanregWarning
from stanreg.utils.formatting import format_items

# The fitted parameters of each stateful transform or label comparison, keyed by its source text.
TransformState = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Basis:
    """The columns of a multi-column transform. `fields[k]` names `columns[k]`."""

    fields: tuple[str, ...]
    columns: list[FloatArray]


type Value = FloatArray | Basis | pd.Categorical


def evaluate_expression(source: str, table: Table, state: TransformState) -> Value:
    """Evaluate `source` on the complete rows `table`, with the parameters in `state`.

    `state` is not modified. An error is raised if it lacks a parameter that `source` needs.
    """
    return Evaluator(expressions.parse_expression(source), table, state).evaluate_root()


def evaluate_number(source: str, table: Table, state: TransformState) -> FloatArray:
    """Evaluate an expression that must give one numeric column, of shape (rows,)."""
    return require_numeric(evaluate_expression(source, table, state), source)


def get_fitted_parameters(
    state: TransformState, source: str, required_keys: Iterable[str] = ()
) -> dict[str, Any]:
    """Return `state[source]`, and raise if it is absent or lacks one of `required_keys`."""
    if source not in state:
        raise StanregError(f"The model has no fitted parameters for {source}. Fit it again.")
    if missing_keys := [key for key in required_keys if key not in state[source]]:
        raise StanregError(
            f"The fitted parameters of {source} lack {format_items(missing_keys)}. "
            "Fit the model again."
        )
    return state[source]


def require_numeric(value: Value, source: str) -> FloatArray:
    """Return `value`, the result of `source`, and raise unless it is one numeric column."""
    if not isinstance(value, np.ndarray):
        raise StanregError(f"{source!r} must evaluate to a single numeric column.")
    return value


def _require_finite(
    values: FloatArray, expression: Expression, table: Table, row_mask: BoolArray | bool = True
) -> None:
    non_finite = ~np.isfinite(values) & row_mask
    if non_finite.any():
        index = non_finite.argmax()
        inputs = ", ".join(
            f"{name} = {table.columns[name][index]}" for name in set(expression.names)
        )
        raise StanregError(
            f"{expression.label} is {values[index]} in row {table.index[index]} ({inputs}). "
            "Correct or remove such rows, or change the transform."
        )


@dataclass(frozen=True)
class TransformCall:
    """A call of the stateful transform `name`, with its arguments after the first."""

    name: str
    source: str
    positional: list[Any]
    keywords: dict[str, Any]

    def get_option(self, index: int, keyword: str, default: Any = None) -> Any:
        """Return the option at position `index` after x, or else the one named `keyword`."""
        if index < len(self.positional):
            return self.positional[index]
        return self.keywords.get(keyword, default)

    @property
    def extrapolation(self) -> str | None:
        """The `extrapolation` option of a spline, or None if the formula has none."""
        return self.get_option(6, "extrapolation")

    def run(self, x: FloatArray, parameters: dict[str, Any]) -> Any:
        """Transform `x`. formulaic fits any key that `parameters` lacks, and stores it there."""
        transform = STATEFUL_TRANSFORMS[self.name]
        is_default = self.name == "bs" and self.extrapolation is None
        keywords = self.keywords | {"extrapolation": "extend"} if is_default else self.keywords
        try:
            return transform(x, *self.positional, **keywords, _state=parameters)
        except (ValueError, TypeError, LookupError, ArithmeticError, RuntimeError) as error:
            raise StanregError(f"{self.source} cannot be computed: {error}") from error


def parse_transform_call(expression: Expression, node: ast.Call) -> TransformCall:
    """Return the call of a stateful transform that `node`, a part of `expression`, denotes."""
    source = expression.format_source(node)
    options = expressions.parse_call_options(node, source)
    return TransformCall(expressions.get_function_name(node), source, *options)


def convert_transform_result(result: Any) -> FloatArray | Basis:
    """Convert the result of `TransformCall.run` to one column or a `Basis`."""
    unwrapped = getattr(result, "__wrapped__", result)
    if isinstance(unwrapped, dict):
        columns = [np.asarray(column) for column in unwrapped.values()]
        return Basis(tuple(map(str, unwrapped)), columns)
    if unwrapped.ndim == 1:
        return np.asarray(unwrapped, dtype=float)
    # formulaic numbers raw powers from 0, and other columns from 1.
    start = 0 if unwrapped is result else 1
    return Basis(tuple(str(start + k) for k in range(unwrapped.shape[1])), list(unwrapped.T))


@dataclass(frozen=True)
class Evaluator:
    """An interpreter of `expression`. A subclass's `get_levels` and `run_transform` fit `state`.

    `row_mask` selects the rows whose values must be finite: those of the current `ifelse` branch.
    """

    expression: Expression
    table: Table
    state: TransformState
    row_mask: BoolArray | bool = True

    def evaluate_root(self) -> Value:
        """Evaluate the whole expression, and require finite values."""
        if isinstance(self.expression.tree, ast.Name):
            return self.table.columns[self.expression.names[0]]
        with np.errstate(all="ignore"):
            value = self._evaluate(self.expression.tree)
        if isinstance(value, pd.Categorical):
            return value
        for column in value.columns if isinstance(value, Basis) else [value]:
            _require_finite(column, self.expression, self.table, self.row_mask)
        return value

    def get_levels(self, source: str, labels: pd.Categorical) -> tuple[Level, ...]:
        """Return the fitted levels of `labels`, the left operand of the comparison `source`."""
        return get_fitted_parameters(self.state, source, ["levels"])["levels"]

    def run_transform(self, call: TransformCall, x: FloatArray) -> Any:
        """Return formulaic's result for `call` on `x`, with the fitted parameters."""
        parameters = dict(get_fitted_parameters(self.state, call.source))
        result = call.run(x, parameters)
        # A key that formulaic has added to the copy was missing from the state.
        get_fitted_parameters(self.state, call.source, parameters)
        return result

    def _evaluate(self, node: ast.expr) -> Value:
        match node:
            case ast.Name():
                return self.table.columns[self.expression.get_column_name(node)]
            case ast.Constant(value=int() | float() as constant):
                return np.full(len(self.table), float(min(constant, np.inf, 10**308)))
            case ast.Attribute():
                return np.full(len(self.table), np.pi)
            case ast.Compare(left, [op], [ast.Constant(value=str() as text)]):
                return self._apply_function(
                    OPERATORS[type(op)], self._compare_labels(left, text, node), np.ones(1)
                )
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self._apply_function(
                    OPERATORS[type(op)], self._evaluate_number(left), self._evaluate_number(right)
                )
            case ast.UnaryOp(op, operand):
                return self._apply_function(OPERATORS[type(op)], self._evaluate_number(operand))
        assert isinstance(node, ast.Call)
        name = expressions.get_function_name(node)
        if name == "I":
            return self._evaluate(node.args[0])
        if name == "C":
            inner = self._evaluate(node.args[0])
            return (
                inner if isinstance(inner, pd.Categorical) else self._evaluate_labels(node.args[0])
            )
        if name == "ifelse":
            condition = self._evaluate_number(node.args[0]) != 0
            if_true, if_false = (
                replace(self, row_mask=mask & self.row_mask)._evaluate_number(branch)
                for mask, branch in zip((condition, ~condition), node.args[1:], strict=True)
            )
            return np.where(condition, if_true, if_false)
        if name in FUNCTIONS:
            return self._apply_function(FUNCTIONS[name], *map(self._evaluate_number, node.args))
        return self._apply_transform(node)

    def _evaluate_number(self, node: ast.expr) -> FloatArray:
        """Evaluate `node` and require finite values: a comparison would turn NaN into False."""
        values = self._evaluate(node)
        if not isinstance(values, np.ndarray):
            return require_numeric(values, self.expression.format_source(node))
        _require_finite(values, self.expression, self.table, self.row_mask)
        return values

    def _evaluate_labels(self, node: ast.expr) -> pd.Categorical:
        values = self._evaluate_number(node)
        return cells.convert_to_labels(
            values.astype(bool) if isinstance(node, ast.Compare) else values
        )

    def _compare_labels(self, node: ast.expr, text: str, comparison: ast.expr) -> FloatArray:
        """Return 1 where the label equals `text`, which must be a fitted level, and else 0."""
        value = self._evaluate(node)
        labels = value if isinstance(value, pd.Categorical) else self._evaluate_labels(node)
        levels = self.get_levels(self.expression.format_source(comparison), labels)
        name = self.expression.format_source(node)
        [text_index] = cells.require_level_indices(pd.Categorical([text]), levels, name)
        return (cells.require_level_indices(labels, levels, name) == text_index).astype(float)

    @staticmethod
    def _apply_function(function: Any, *arguments: FloatArray) -> FloatArray:
        return np.asarray(function(*arguments), dtype=float)

    def _apply_transform(self, node: ast.Call) -> Value:
        call, x = parse_transform_call(self.expression, node), self._evaluate_number(node.args[0])
        result = self.run_transform(call, x)
        if call.name == "bs" and call.extrapolation is None:
            lower, upper = (self.state[call.source][key] for key in ("lower_bound", "upper_bound"))
            if ((x < lower) | (x > upper)).any():
                warnings.warn(
                    f"Some values are beyond the boundary knots of {call.source}, {lower:g} and "
                    f"{upper:g}, where the basis is an extrapolated polynomial and may be "
                    "ill-conditioned. ns() and s() extrapolate linearly.",
                    StanregWarning,
                    stacklevel=2,
                )
        return convert_transform_result(result)
