"""Translation of an expression as typed, which may use R's spellings, to its canonical source.

Designs store and evaluate canonical sources, which have Python's operator precedence. Translating
a canonical source leaves it unchanged, so a term's name can be pasted into a formula.
"""

import ast
import keyword
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import override

from stanreg.formula import expressions
from stanreg.formula.expressions import Expression
from stanreg.formula.formulaic_adapter import STATEFUL_TRANSFORMS
from stanreg.utils.exceptions import StanregError

# Python's keywords have the precedence of R's logical operators, which is below the comparisons.
_PYTHON_SYMBOLS = {
    "&": " and ",
    "|": " or ",
    "!": " not ",
    "^": "**",
    "as.factor": "C",
    "as.character": "C",
}
_SYMBOL_PATTERN = re.compile(
    r""""[^"]*"|'[^']*'|&&|\|\||%(?:in|/)?%|[&|^]|!(?!=)|\b[ai]s\.\w+"""
    r"|(?<![\w.])(?P<keyword>[^\W\d][\w.]*)\s*=(?!=)"
)
_FUNCTION_ALIASES = {
    "factor": "C",
    "pmin": "minimum",
    "pmax": "maximum",
    "ceiling": "ceil",
}
# R's parameters after x, in positional order.
_R_PARAMETERS = {
    "poly": ("degree", "raw"),
    "scale": ("center", "scale"),
    "bs": ("df", "knots", "degree", "intercept", "Boundary.knots"),
    "ns": ("df", "knots", "intercept", "Boundary.knots"),
}
_ADVICE_BY_SPELLING = {
    "&&": "Write &.",
    "||": "Write |.",
    "%%": "For a %% b, write (a % b), with the brackets.",
    "%/%": "For a %/% b, write (a // b), with the brackets.",
    "%in%": 'For g %in% c("a", "b"), write I(g == "a" | g == "b").',
    "cut": "For cut(x, c(0, 2, 5, 10)), list the inner breaks: C((x > 2) + (x > 5)).",
    "interaction": "For interaction(a, b), write C(a) * C(b), or (1 | a:b) in a group term.",
    "cbind": "A model has one outcome, and predictors are joined by +.",
    "is.na": "Rows with a missing value are dropped, so compute the indicator as a column.",
    "quantile": "Write the values as numbers, or give df= for knots at evenly spaced quantiles.",
    **dict.fromkeys(["ordered", "as.ordered"], "Write C(x, contr.poly)."),
    **dict.fromkeys(["as.numeric", "as.double"], "For the values of x as numbers, write I(1 * x)."),
    "as.integer": "Write trunc(x).",
    "as.logical": "Write I(x != 0).",
}


def translate_source(source: str, columns: Collection[str]) -> str:
    """Return the canonical form of `source`. A name in `columns` shadows pi, TRUE and FALSE."""

    def replace_symbol(match: re.Match[str]) -> str:
        if match["keyword"]:
            # Unlike a Python keyword argument, this may precede a positional one, and have a dot.
            return f"{match['keyword']!r} if True else "
        _reject_spelling(match[0], source)
        return _PYTHON_SYMBOLS.get(match[0], match[0])

    expression = expressions.parse_rewritten_expression(
        source, lambda text: _SYMBOL_PATTERN.sub(replace_symbol, text)
    )
    return expression.format_source(_Translator(source, expression, columns).visit(expression.tree))


def _reject_spelling(spelling: str, source: str) -> None:
    if advice := _ADVICE_BY_SPELLING.get(spelling):
        raise StanregError(f"{source[:120]!r} uses {spelling}, which is not supported. {advice}")


def _build_call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name), list(arguments), [])


def _is_call(node: ast.expr, name: str) -> bool:
    return isinstance(node, ast.Call) and expressions.get_function_name(node) == name


def _name_displaced_arguments(call: ast.Call, parameters: tuple[str, ...]) -> None:
    """Assign positional options to the `parameters` that no keyword names, as R does."""
    named = {option.arg for option in call.keywords}
    if named & set(parameters[: max(len(call.args) - 1, 0)]):
        unnamed = [parameter for parameter in parameters if parameter not in named]
        while len(call.args) > 1 and unnamed:
            call.keywords.append(ast.keyword(unnamed.pop(0), call.args.pop(1)))


@dataclass
class _Translator(ast.NodeTransformer):
    source: str
    expression: Expression
    columns: Collection[str]

    @override
    def visit_Name(self, node: ast.Name) -> ast.expr:
        name = self.get_identifier(node)
        if name in self.columns:
            return node
        if name == "pi":
            return ast.Attribute(ast.Name("np"), "pi")
        return ast.Constant(name == "TRUE") if name in ("TRUE", "FALSE") else node

    @override
    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        expressions.require_shallow_depth(len(node.values), self.source)
        result, *operands = map(self.visit, node.values)
        for operand in operands:
            operator = ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
            result = ast.BinOp(result, operator, operand)
        return result

    @override
    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        operator = ast.Invert() if isinstance(node.op, ast.Not) else node.op
        return ast.UnaryOp(operator, self.visit(node.operand))

    @override
    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        if len(node.ops) > 1:
            raise StanregError(
                f"{self.source[:120]!r} chains comparisons. For 1 < x < 4, write I(1 < x & x < 4)."
            )
        match node.left:
            case ast.UnaryOp(ast.Invert()) if node.left.col_offset == node.col_offset:
                raise StanregError(
                    f"In {self.source[:120]!r}, ~ before a comparison is ambiguous. "
                    "Write ~(a == b) or (~a) == b."
                )
        operands = [self.visit(node.left), self.visit(node.comparators[0])]
        match operands[0], node.ops[0]:
            case ast.Constant(value=str()), ast.Eq() | ast.NotEq():
                operands.reverse()
        # `ast.unparse` omits the brackets in (a & b) == c, which would then translate differently.
        left, right = (
            _build_call("I", operand) if expressions.is_logical_operation(operand) else operand
            for operand in operands
        )
        return ast.Compare(left, node.ops, [right])

    @override
    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = expressions.get_function_name(node)
        _reject_spelling(name, self.source)
        self.restore_keywords(node)
        if name in _FUNCTION_ALIASES:
            if name == "factor" and len(node.args) == 2:
                node.keywords.insert(0, ast.keyword("levels", node.args.pop()))
            name = _FUNCTION_ALIASES[name]
            node.func = ast.Name(name)
        if name in _R_PARAMETERS:
            _name_displaced_arguments(node, _R_PARAMETERS[name])
        if name in STATEFUL_TRANSFORMS:
            node.args[1:] = map(self.translate_flag, node.args[1:])
            for option in node.keywords:
                option.value = self.translate_flag(option.value)
        self.generic_visit(node)
        match name, [*node.args, *(option.value for option in node.keywords)]:
            case "c", items:
                return ast.List(items)
            case "log", [x, base] if all(option.arg == "base" for option in node.keywords):
                ratio = ast.BinOp(_build_call("log", x), ast.Div(), _build_call("log", base))
                return _build_call("I", ratio)
            case "relevel", arguments:
                return self.translate_relevel(arguments)
            case "ifelse", [_, *branches]:
                self.require_numeric_branches(branches)
            case "bs" | "ns", _:
                self.translate_spline_options(node, _R_PARAMETERS[name])
            case "C", [ast.Call(args=[x]) as inner, *_] if node.args and _is_call(inner, "C"):
                node.args[0], node.keywords = x, [*inner.keywords, *node.keywords]
        for option in node.keywords:
            if not str(option.arg).isidentifier() or keyword.iskeyword(str(option.arg)):
                raise StanregError(f"In {self.source[:120]!r}, {name} has no option {option.arg}.")
        return node

    @override
    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        raise StanregError(f"{self.source[:120]!r} cannot be read. To compare values, write ==.")

    def restore_keywords(self, call: ast.Call) -> None:
        """Convert the conditional expressions from `translate_source` back to keyword arguments."""
        arguments, call.args = call.args, []
        for argument in arguments:
            match argument:
                case ast.IfExp(body=ast.Constant(value="x"), orelse=value):
                    call.args.insert(0, value)
                case ast.IfExp(body=ast.Constant(value=str() as name), orelse=value):
                    if any(option.arg == name for option in call.keywords):
                        raise StanregError(f"{self.source[:120]!r} sets {name} twice.")
                    call.keywords.append(ast.keyword(name, value))
                case _:
                    call.args.append(argument)

    def get_identifier(self, node: ast.expr) -> str | None:
        """Return the name as typed, if `node` is a column's alias."""
        if isinstance(node, ast.Name) and node.id.startswith("_c"):
            return self.expression.get_column_name(node)
        return None

    def translate_flag(self, node: ast.expr) -> ast.expr:
        """Translate T and F in an option of a transform, which cannot refer to a column."""
        name = self.get_identifier(node)
        return ast.Constant(name == "T") if name in ("T", "F") else node

    def translate_relevel(self, arguments: list[ast.expr]) -> ast.expr:
        match arguments:
            case [factor, ast.Constant(value=str()) as reference]:
                is_wrapped = isinstance(factor, ast.Call) and _is_call(factor, "C")
                call = factor if is_wrapped else _build_call("C", factor)
                assert isinstance(call, ast.Call)
                call.args[1:] = [_build_call("contr.treatment", reference)]
                return call
        raise StanregError(
            f"In {self.source[:120]!r}, name the reference level in quotes: relevel(g, ref='b')."
        )

    def require_numeric_branches(self, branches: list[ast.expr]) -> None:
        if any(isinstance(getattr(branch, "value", None), str) for branch in branches):
            raise StanregError(
                f"In {self.source[:120]!r}, ifelse must return numbers. For a factor, write "
                "C(x > 2) or C(ifelse(x > 2, 1, 0))."
            )

    def translate_spline_options(self, call: ast.Call, parameters: tuple[str, ...]) -> None:
        """Rename R's `intercept` and `Boundary.knots`, and make a single knot a list."""
        keywords = call.keywords
        if len(call.args) == len(parameters) + 1 and isinstance(call.args[-1], ast.List):
            keywords.append(ast.keyword(parameters[-1], call.args.pop()))
        call.keywords = []
        for option in keywords:
            match option.arg, option.value:
                case "intercept", value:
                    call.keywords.append(ast.keyword("include_intercept", value))
                case "knots", ast.Constant() | ast.UnaryOp() as knot:
                    call.keywords.append(ast.keyword("knots", ast.List([knot])))
                case "Boundary.knots", ast.List([lower, upper]):
                    call.keywords.append(ast.keyword("lower_bound", lower))
                    call.keywords.append(ast.keyword("upper_bound", upper))
                case "Boundary.knots", _:
                    raise StanregError(
                        f"In {self.source[:120]!r}, Boundary.knots must be two numbers: c(0, 10)."
                    )
                case _:
                    call.keywords.append(option)
