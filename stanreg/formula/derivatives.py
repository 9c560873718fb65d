"""Forward-mode differentiation of an expression with respect to one of its columns."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stanreg.data.table import Table
from stanreg.formula import expressions
from stanreg.formula.evaluation import (
    Basis,
    Evaluator,
    TransformCall,
    TransformState,
    convert_transform_result,
    get_fitted_parameters,
    parse_transform_call,
    require_numeric,
)
from stanreg.formula.expressions import FUNCTIONS, OPERATORS, Expression
from stanreg.utils.arrays import FloatArray

_BASIS_TRANSFORMS = ("poly", "bs", "ns", "cr", "cc")
_CORNER_PATTERN = re.compile(r"abs|minimum|maximum|ifelse|[<>]")

# The partial derivative with respect to each argument. None marks a piecewise constant function.
PARTIAL_DERIVATIVES: dict[Any, tuple[Callable[..., Any], ...] | None] = {
    np.log: (lambda a: 1 / a,),
    np.log2: (lambda a: 1 / (a * np.log(2)),),
    np.log10: (lambda a: 1 / (a * np.log(10)),),
    np.log1p: (lambda a: 1 / (1 + a),),
    np.exp: (np.exp,),
    np.exp2: (lambda a: np.exp2(a) * np.log(2),),
    np.expm1: (np.exp,),
    np.sqrt: (lambda a: 0.5 / np.sqrt(a),),
    np.square: (lambda a: 2 * a,),
    np.abs: (lambda a: np.where(a < 0, -1.0, 1.0),),
    np.sin: (np.cos,),
    np.cos: (lambda a: -np.sin(a),),
    np.tan: (lambda a: np.cos(a) ** -2,),
    np.tanh: (lambda a: np.cosh(a) ** -2,),
    np.asin: (lambda a: (1 - a * a) ** -0.5,),
    np.acos: (lambda a: -((1 - a * a) ** -0.5),),
    np.atan: (lambda a: 1 / (1 + a * a),),
    np.asinh: (lambda a: 1 / np.hypot(1, a),),
    np.negative: (lambda a: -1.0,),
    np.positive: (lambda a: 1.0,),
    np.add: (lambda a, b: 1.0, lambda a, b: 1.0),
    np.subtract: (lambda a, b: 1.0, lambda a, b: -1.0),
    np.multiply: (lambda a, b: b, lambda a, b: a),
    np.divide: (lambda a, b: 1 / b, lambda a, b: -a / b / b),
    np.mod: (lambda a, b: 1.0, lambda a, b: -(a // b)),
    np.power: (lambda a, b: b * a ** (b - 1), lambda a, b: a**b * np.log(a)),
    np.minimum: (np.less_equal, np.greater),
    np.maximum: (np.greater_equal, np.less),
    np.where: (lambda c, a, b: 0.0, lambda c, a, b: c != 0, lambda c, a, b: c == 0),
    **dict.fromkeys([np.floor, np.ceil, np.trunc, np.rint, np.sign, np.floor_divide]),
    **dict.fromkeys([np.logical_and, np.logical_or, np.logical_not, np.equal, np.not_equal]),
    **dict.fromkeys([np.less, np.less_equal, np.greater, np.greater_equal]),
}


def differentiate(
    source: str, column: str, points: FloatArray, table: Table, state: TransformState
) -> tuple[FloatArray, FloatArray]:
    """Return the value and derivative of `source` where `column` equals `points`.

    `points` is broadcast against the rows of `table`, which supplies the other columns. `state`
    must be already fitted. Both results are NaN or infinite where they are undefined.
    """
    expression = expressions.parse_expression(source)
    with np.errstate(all="ignore"):
        value, derivative = _Differentiator(expression, column, points, table, state).visit(
            expression.tree
        )
    return value, np.broadcast_to(0.0 if derivative is None else derivative, value.shape)


def differentiate_columns(
    source: str, column: str, table: Table, state: TransformState
) -> list[FloatArray]:
    """Return the derivative of each column of `source`, which may be a basis, at `table`.

    At a corner, such as that of abs(x) at 0, it is the mean of the one-sided derivatives.
    """
    expression = expressions.parse_expression(source)
    node = expression.tree
    while isinstance(node, ast.Call) and expressions.get_function_name(node) == "I":
        node = node.args[0]
    call = None
    if isinstance(node, ast.Call) and expressions.get_function_name(node) in _BASIS_TRANSFORMS:
        call, node = parse_transform_call(expression, node), node.args[0]
    source, x = expression.format_source(node), np.asarray(table.columns[column])
    value, derivative = differentiate(source, column, x, table, state)
    if _CORNER_PATTERN.search(source):
        left, right = (
            differentiate(source, column, np.nextafter(x, limit), table, state)[1]
            for limit in (-np.inf, np.inf)
        )
        is_corner = np.isfinite(left + derivative + right)
        derivative = np.where(is_corner, (left + right) / 2, derivative)
    if call is None:
        return [derivative]
    parameters = get_fitted_parameters(state, call.source)
    return list(_differentiate_basis(call, value, parameters) * derivative)


def _differentiate_basis(
    call: TransformCall, x: FloatArray, parameters: dict[str, Any]
) -> FloatArray:
    """Return the derivative of a basis with respect to its argument `x`, of shape (columns, rows).

    The bases are piecewise polynomials on the whole real line, so central differences with
    Richardson extrapolation stay in their domain.
    """
    if call.name == "poly" and call.get_option(1, "raw"):
        powers = np.arange(1, call.get_option(0, "degree", 1) + 1)[:, None]
        return powers * x ** (powers - 1)
    is_varying = np.ones(len(x), dtype=bool)
    if call.name == "poly":
        scale = np.sqrt(parameters["norms2"][1] / parameters["norms2"][0])
    else:
        scale = np.diff(np.unique(parameters["knots"])).min()
        if call.extrapolation in ("clip", "zero"):
            is_varying = (x >= parameters["lower_bound"]) & (x <= parameters["upper_bound"])
        if call.extrapolation:
            keywords = call.keywords | {"extrapolation": "extend"}
            call = replace(call, positional=call.positional[:6], keywords=keywords)

    def evaluate_basis(points: FloatArray) -> FloatArray:
        basis = convert_transform_result(call.run(points, dict(parameters)))
        assert isinstance(basis, Basis)
        return np.array(basis.columns)

    step = np.maximum(1e-4 * scale, 64 * np.spacing(np.abs(x)))
    coarse, fine = (
        (evaluate_basis(x + h) - evaluate_basis(x - h)) / ((x + h) - (x - h))
        for h in (step, step / 2)
    )
    return (fine + (fine - coarse) / 3) * is_varying


@dataclass(frozen=True)
class _Differentiator:
    expression: Expression
    column: str
    points: FloatArray
    table: Table
    state: TransformState

    def visit(self, node: ast.expr) -> tuple[FloatArray, FloatArray | None]:
        """Return the value and derivative of `node`. The derivative of a constant is None."""
        source = self.expression.format_source(node)
        subexpression = expressions.parse_expression(source)
        if self.column not in subexpression.names:
            evaluator = Evaluator(subexpression, self.table, self.state, row_mask=False)
            return require_numeric(evaluator.evaluate_root(), source), None
        match node:
            case ast.Name():
                return self.points, np.ones(1)
            case ast.Compare(_, _, [ast.Constant(value=str())]):
                return np.full(self.points.shape, np.nan), None  # labels are not differentiable
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self.apply_chain_rule(OPERATORS[type(op)], [left, right])
            case ast.UnaryOp(op, operand):
                return self.apply_chain_rule(OPERATORS[type(op)], [operand])
        assert isinstance(node, ast.Call)
        name = expressions.get_function_name(node)
        if name in FUNCTIONS:
            return self.apply_chain_rule(FUNCTIONS[name], node.args)
        value, derivative = self.visit(node.args[0])
        if name == "I":
            return value, derivative
        assert name in ("center", "scale"), "the other transforms return several columns"
        parameters = get_fitted_parameters(self.state, source, ["center", "scale"])
        center, scale = parameters["center"], parameters["scale"]
        center, scale = 0.0 if center is None else center, 1.0 if scale is None else scale
        return (value - center) / scale, None if derivative is None else derivative / scale

    def apply_chain_rule(self, function: Any, nodes: list[ast.expr]) -> tuple[FloatArray, Any]:
        values, derivatives = zip(*map(self.visit, nodes), strict=True)
        value = np.asarray(function(*values), dtype=float)
        if function is np.sign:
            # Like abs, take the right limit at 0, so that sign(y) * log1p(abs(y)) has slope 1.
            value = np.where(value == 0, 1.0, value)
        partials = PARTIAL_DERIVATIVES[function]
        if partials is None:
            return value, None
        terms = []
        for partial, inner in zip(partials, derivatives, strict=True):
            if inner is not None:
                # A zero factor cancels an undefined one, such as an unselected branch of ifelse.
                outer = partial(*values)
                is_zero = outer == 0 if function is np.where else inner == 0
                terms.append(np.where(is_zero, 0.0, outer * inner))
        return value, sum(terms) if terms else None
