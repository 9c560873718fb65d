"""Fitting the stateful transforms and label comparisons of an expression to rows."""

from dataclasses import replace
from typing import Any, override

import numpy as np
import pandas as pd

from stanreg.data import cells
from stanreg.data.cells import Level
from stanreg.data.table import Table
from stanreg.formula import expressions
from stanreg.formula.evaluation import (
    Evaluator,
    TransformCall,
    TransformState,
    Value,
    require_numeric,
)
from stanreg.utils import limits, validation
from stanreg.utils.arrays import FloatArray
from stanreg.utils.exceptions import StanregError

MAX_DEGREE = 50


def fit_expression(source: str, table: Table) -> tuple[Value, TransformState]:
    """Fit `source` to the complete rows `table`, and return its value there and a new state."""
    state: TransformState = {}
    return _Fitter(expressions.parse_expression(source), table, state).evaluate_root(), state


def fit_number(source: str, table: Table) -> tuple[FloatArray, TransformState]:
    """Fit an expression that must give one numeric column, of shape (rows,)."""
    value, state = fit_expression(source, table)
    return require_numeric(value, source), state


class _Fitter(Evaluator):
    """An evaluator that adds an entry to `state` at the first occurrence of each source."""

    @override
    def get_levels(self, source: str, labels: pd.Categorical) -> tuple[Level, ...]:
        if source not in self.state:
            self.state[source] = {"levels": cells.get_observed_levels(labels)}
        return super().get_levels(source, labels)

    @override
    def run_transform(self, call: TransformCall, x: FloatArray) -> Any:
        if call.source in self.state:
            return super().run_transform(call, x)
        if call.name not in ("center", "scale"):
            _validate_basis_size(call, x)
        if call.name in ("bs", "ns"):
            self.state[call.source] = _fit_spline(call, x)
            return super().run_transform(call, x)
        self.state[call.source] = {}
        return call.run(x, self.state[call.source])


def _fit_spline(call: TransformCall, x: FloatArray) -> dict[str, Any]:
    """Fit the bounds and sorted knots of bs() or ns(). Only `x` within the bounds places knots."""
    bound_index = 4 if call.name == "bs" else 3
    lower, upper = (
        validation.validate_number(f"{key} in {call.source}", call.get_option(index, key, default))
        for index, key, default in [
            (bound_index, "lower_bound", x.min()),
            (bound_index + 1, "upper_bound", x.max()),
        ]
    )
    inner_x = x[(x >= lower) & (x <= upper)]
    if lower >= upper or not len(inner_x):
        raise StanregError(
            f"The bounds of {call.source}, {lower:g} and {upper:g}, must be increasing and contain "
            "some of the values."
        )
    if (knots := call.get_option(1, "knots")) is not None:
        knots = sorted(
            validation.validate_number(f"Each knot in {call.source}", knot)
            for knot in (knots if isinstance(knots, list | tuple) else [knots])
        )
        _require_interior_knots(knots, lower, upper, call.source)
        keywords = call.keywords | {"knots": knots}
        positional = [knots if k == 1 else value for k, value in enumerate(call.positional)]
        is_positional = len(positional) > 1
        call = (
            replace(call, positional=positional)
            if is_positional
            else replace(call, keywords=keywords)
        )
    parameters: dict[str, Any] = {"lower_bound": lower, "upper_bound": upper}
    call.run(inner_x, parameters)
    multiplicity = 1 + (call.get_option(2, "degree", 3) if call.name == "bs" else 3)
    _require_interior_knots(
        parameters["knots"][multiplicity:-multiplicity], lower, upper, call.source
    )
    return parameters


def _require_interior_knots(knots: list[float], lower: float, upper: float, source: str) -> None:
    for knot in knots:
        if not lower < knot < upper:
            raise StanregError(
                f"{source} has a knot at {knot:g}, which is not strictly between its bounds, "
                f"{lower:g} and {upper:g}. Give knots= inside that range, in place of any df."
            )


def _validate_basis_size(call: TransformCall, x: FloatArray) -> None:
    """Raise if the basis exceeds a size limit, or `x` has too few distinct values for it."""
    name, source = call.name, call.source
    size = call.get_option(0, "degree" if name == "poly" else "df", 1)
    degree = {"poly": size, "bs": call.get_option(2, "degree", 3)}.get(name, 3)
    if not all(isinstance(value, int) and value >= 0 for value in (size, degree)):
        raise StanregError(f"In {source}, the degree and df must be non-negative integers.")
    limits.enforce_limit(degree, MAX_DEGREE, f"degrees in {source}", "Use a spline: s(x).")
    limits.enforce_limit(size, limits.MAX_DESIGN_COLUMNS // 10, f"columns in {source}", "Use s(x).")
    is_raw = name == "poly" and call.get_option(1, "raw")
    if not is_raw and "knots" not in call.keywords and size >= len(np.unique(x)):
        raise StanregError(
            f"{source} needs more than {size} distinct values; lower its degree or df."
        )
