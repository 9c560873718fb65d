"""Classification of how an expression depends on a column: smoothly, through steps, or both."""

import ast
from dataclasses import dataclass, field

import numpy as np

from stanreg.formula import expressions
from stanreg.formula.derivatives import PARTIAL_DERIVATIVES
from stanreg.formula.evaluation import parse_transform_call
from stanreg.formula.expressions import FUNCTIONS, OPERATORS


@dataclass
class Smoothness:
    """How expressions depend on one column.

    `sloped_sources` are the expressions whose derivative is not identically 0. The expressions can
    be discontinuous only where one of the piecewise constant `step_sources` changes its value,
    unless `is_discrete` is set, as for C(2 * x).
    """

    sloped_sources: set[str] = field(default_factory=set)
    step_sources: set[str] = field(default_factory=set)
    is_discrete: bool = False

    @property
    def has_slope(self) -> bool:
        """Whether the derivative with respect to the column is a meaningful effect."""
        return bool(self.sloped_sources) and not self.is_discrete

    def add_source(self, source: str, column: str) -> None:
        """Record how the expression `source` depends on `column`."""
        expression = expressions.parse_expression(source)

        def visit_node(node: ast.expr) -> bool:
            """Record the steps in `node`, and return whether it has a slope."""
            match node:
                case ast.Name():
                    return expression.get_column_name(node) == column
                case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                    function, operands = OPERATORS[type(op)], [left, right]
                case ast.UnaryOp(op, operand):
                    function, operands = OPERATORS[type(op)], [operand]
                case ast.Call(args=operands):
                    name = expressions.get_function_name(node)
                    if name not in FUNCTIONS:
                        has_slope = visit_node(operands[0])
                        is_discrete = name == "C" or (
                            name == "bs"
                            and parse_transform_call(expression, node).get_option(2, "degree") == 0
                        )
                        self.is_discrete |= has_slope and is_discrete
                        return has_slope and not is_discrete
                    function = FUNCTIONS[name]
                case _:
                    return False
            has_slopes = list(map(visit_node, operands))
            step: ast.expr | None = None
            if PARTIAL_DERIVATIVES[function] is None:
                step, has_slopes = node if any(has_slopes) else None, []
            elif function is np.where and has_slopes.pop(0):
                step = ast.Compare(operands[0], [ast.NotEq()], [ast.Constant(0)])
            elif function is np.mod and any(has_slopes):
                step = ast.BinOp(operands[0], ast.FloorDiv(), operands[1])
            if step:
                self.step_sources.add(expression.format_source(step))
            return any(has_slopes)

        if visit_node(expression.tree):
            self.sloped_sources.add(source)
