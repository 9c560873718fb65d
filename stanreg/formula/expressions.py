"""Parsing one expression of a formula, such as `log(dose)`, and validating it.

Nothing is passed to `eval`. The allow-list has columns, constants, arithmetic, comparisons and
`ALLOWED_FUNCTIONS`. `evaluation.py` interprets the syntax tree.
"""

import ast
import keyword
import re
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from stanreg.data.cells import Role
from stanreg.formula.formulaic_adapter import STATEFUL_TRANSFORMS
from stanreg.utils import limits
from stanreg.utils.exceptions import StanregError
from stanreg.utils.formatting import format_items

_UNARY_FUNCTION_NAMES = (
    "log log2 log10 log1p exp exp2 expm1 sqrt square abs sin cos tan tanh asin acos atan asinh "
    "floor ceil trunc sign"
)
FUNCTIONS: dict[str, Any] = {
    name: getattr(np, name)
    for name in [*_UNARY_FUNCTION_NAMES.split(), "minimum", "maximum", "power"]
} | {"round": np.rint, "ifelse": np.where}
OPERATORS: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Invert: np.logical_not,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
ALLOWED_FUNCTIONS = ("I", "C", *STATEFUL_TRANSFORMS, *FUNCTIONS)

_TOKEN_PATTERN = re.compile(
    r"""("[^"]*"|'[^']*'|%in%)|`((?:[^`]|``)*)`|(?<![\w.])([^\W\d][\w.]*)(\s*(?:\(|=(?!=)))?"""
)
_ALIAS_PATTERN = re.compile(r"""("[^"]*"|'[^']*')|\b_c(\d+)\b""")
_ROLES_BY_STRICTNESS = ("group", "label", "either", "number")


@dataclass(frozen=True)
class Expression:
    """A syntax tree in which every column is the alias `_c<index in names>`."""

    tree: ast.expr
    names: tuple[str, ...]

    def get_column_name(self, node: ast.Name) -> str:
        """Return the name of the column whose alias is `node`."""
        return self.names[int(node.id[2:])]

    def format_source(self, node: ast.expr | None = None) -> str:
        """Return the normalized source of `node`, or of the tree, which can be parsed again."""
        return _ALIAS_PATTERN.sub(
            lambda match: match[1] or quote_name(self.names[int(match[2])]),
            ast.unparse(node or self.tree),
        )

    @property
    def label(self) -> str:
        """The display name: the source, or the unquoted name of a single column."""
        return (
            self.get_column_name(self.tree)
            if isinstance(self.tree, ast.Name)
            else self.format_source()
        )

    @property
    def function(self) -> str | None:
        """The name of the outermost function, if there is one."""
        return get_function_name(self.tree) if isinstance(self.tree, ast.Call) else None


def quote_name(name: str) -> str:
    """Return the column name `name`, in backticks if a formula requires them."""
    is_identifier = re.fullmatch(r"(?!True$|False$|np\.pi$|contr\.)[^\W\d][\w.]*", name)
    return name if is_identifier else "`" + name.replace("`", "``") + "`"


def get_function_name(call: ast.Call) -> str:
    """Return the name of the called function, without a NumPy prefix."""
    return re.sub(r"^(np|numpy)\.", "", ast.unparse(call.func))


@lru_cache(maxsize=16_384)
def parse_expression(source: str) -> Expression:
    """Parse `source` without executing it. `infer_roles` applies the allow-list."""
    return parse_rewritten_expression(source, str)


def parse_rewritten_expression(source: str, rewrite_text: Callable[[str], str]) -> Expression:
    """Parse `source` to a new tree, applying `rewrite_text` once its columns are aliases."""
    names: list[str] = []

    def replace_with_alias(match: re.Match[str]) -> str:
        verbatim, backticked, identifier, call_or_keyword = match.groups()
        if (
            verbatim
            or call_or_keyword
            or identifier in ("True", "False", "np.pi")
            or (identifier or "").startswith("contr.")
        ):
            return match[0]
        names.append(identifier or backticked.replace("``", "`"))
        return f" _c{len(names) - 1} "

    text = rewrite_text(_TOKEN_PATTERN.sub(replace_with_alias, source)).strip()
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            tree = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        hint = " Use & and | for 'and' and 'or'." if any(map(keyword.iskeyword, names)) else ""
        raise StanregError(
            f"{format_items([source])} in the formula cannot be read. A column name with spaces or "
            f"symbols goes in backticks: `body weight`.{hint}"
        ) from error
    nodes_at_depth: list[ast.AST] = [tree]
    depth = 0
    while nodes_at_depth := [
        child for node in nodes_at_depth for child in ast.iter_child_nodes(node)
    ]:
        depth += 1
    require_shallow_depth(depth, source)
    identifiers = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]
    if sum(name.startswith("_c") for name in identifiers) > len(names):
        raise _build_disallowed_error(source, "calls a function that is not on the allow-list")
    return Expression(tree, tuple(names))


def require_shallow_depth(depth: int, source: str) -> None:
    """Raise if `depth`, that of the syntax tree of `source`, is too large for recursion."""
    if depth >= 4 * limits.MAX_FORMULA_NESTING:
        raise StanregError(
            f"{format_items([source])} is nested too deeply. Compute it as a column."
        )


def is_logical_operation(node: ast.expr) -> bool:
    """Return whether the outermost operator of `node` is &, | or ~."""
    return isinstance(getattr(node, "op", None), ast.BitAnd | ast.BitOr | ast.Invert)


def is_boolean(source: str, boolean_columns: Collection[str]) -> bool:
    """Return whether the value of `source` is true or false, as opposed to a number."""
    expression = parse_expression(source)

    def visit_node(node: ast.expr) -> bool:
        match node:
            case ast.Name():
                return expression.get_column_name(node) in boolean_columns
            case ast.Compare() | ast.Constant(value=bool()):
                return True
            case ast.Call(args=[*_, _] as arguments) if get_function_name(node) in ("I", "ifelse"):
                return all(map(visit_node, arguments[-2:]))
        return is_logical_operation(node)

    return visit_node(expression.tree)


def merge_roles(*role_maps: dict[str, Role]) -> dict[str, Role]:
    """Merge `role_maps`, keeping the strictest role of each column."""
    merged: dict[str, Role] = {}
    for roles in role_maps:
        for name, role in roles.items():
            merged[name] = max(role, merged.get(name, role), key=_ROLES_BY_STRICTNESS.index)
    return merged


def infer_roles(source: str, role: Role = "either") -> dict[str, Role]:
    """Return the role of each column in `source`. Raise for syntax not on the allow-list."""
    expression = parse_expression(source)

    def visit_node(node: ast.expr, role: Role) -> dict[str, Role]:
        match node:
            case ast.Name(id=name) if name.startswith("_c"):
                return {expression.get_column_name(node): role}
            case ast.Constant(value=int() | float()) | ast.Attribute(ast.Name("np"), "pi"):
                return {}
            case ast.BinOp(left, op, right) if type(op) in OPERATORS:
                return merge_roles(visit_node(left, "number"), visit_node(right, "number"))
            case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
                return visit_node(operand, "number")
            case ast.Compare(left, [ast.Eq() | ast.NotEq()], [ast.Constant(value=str())]):
                return visit_node(left, "label")
            case ast.Compare(left, [op], [right]) if type(op) in OPERATORS:
                return merge_roles(visit_node(left, "number"), visit_node(right, "number"))
            case ast.Call():
                return visit_call(node, role)
        raise _build_disallowed_error(source, f"uses {expression.format_source(node)!r}")

    def visit_call(call: ast.Call, role: Role) -> dict[str, Role]:
        name = get_function_name(call)
        if name.rpartition(".")[2] in ("mean", "median", "std", "sd", "var", "min", "max", "sum"):
            raise StanregError(
                f"{source!r} would be recomputed on new rows, so predictions would be wrong. "
                "Write center(x) or scale(x), which store the fitted values, or use a constant."
            )
        if name not in ALLOWED_FUNCTIONS:
            raise _build_disallowed_error(source, f"calls {name!r}")
        if name in FUNCTIONS or name == "I":
            argument_count = {"I": 1, "ifelse": 3}.get(name) or FUNCTIONS[name].nin
            if len(call.args) != argument_count or call.keywords:
                raise StanregError(
                    f"In {source!r}, {name} takes {argument_count} positional argument(s)."
                )
            argument_role: Role = role if name == "I" else "number"
            return merge_roles(*(visit_node(argument, argument_role) for argument in call.args))
        if not call.args:
            raise StanregError(f"In {source!r}, {name} needs a column as its first argument.")
        if name == "C":
            return visit_node(call.args[0], "label")
        parse_call_options(call, source)
        return visit_node(call.args[0], "number")

    return visit_node(expression.tree, role)


def parse_call_options(call: ast.Call, source: str) -> tuple[list[Any], dict[str, Any]]:
    """Return the positional and keyword arguments after the first, which must be literals."""
    try:
        keywords = {str(option.arg): ast.literal_eval(option.value) for option in call.keywords}
        positional = [ast.literal_eval(argument) for argument in call.args[1:]]
    except (ValueError, TypeError) as error:
        raise StanregError(f"The options in {source!r} must be literal constants.") from error
    if any(name.startswith("_") for name in keywords):
        raise _build_disallowed_error(source, "sets a private option")
    return positional, keywords


def _build_disallowed_error(source: str, violation: str) -> StanregError:
    return StanregError(
        f"{format_items([source])} {violation[:120]}, which a formula does not allow. "
        "It may use columns, numbers, arithmetic, comparisons and these functions: "
        f"{', '.join(ALLOWED_FUNCTIONS)}."
    )
