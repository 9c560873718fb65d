"""Splitting a formula into its outcome, ordinary terms, offsets, smooths and group terms."""

import ast
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from stanreg.data.cells import Role
from stanreg.formula import expressions
from stanreg.formula.formulaic_adapter import Token, tokenize_formula
from stanreg.formula.r_syntax import translate_source
from stanreg.formula.term_algebra import Term, build_self_crossing_error, expand_terms
from stanreg.utils import limits, validation
from stanreg.utils.exceptions import StanregError

_PLUS, _OPEN, _CLOSE = Token("operator", "+"), Token("context", "("), Token("context", ")")
_DOT, _ONE = Token("value", "."), Token("value", "1")
_BARS = (Token("operator", "|"), Token("operator", "||"))
_STANDALONE_FUNCTIONS = ("offset", "s")


@dataclass(frozen=True)
class SmoothTerm:
    """The term s(source, by=by, k=knot_count) or s(source, by=by, knots=explicit_knots)."""

    source: str
    by: str | None
    knot_count: int | None
    explicit_knots: tuple[float, ...] | None = None

    @property
    def linear_terms(self) -> list[Term]:
        """The ordinary terms that form the unpenalized linear part of the smooth."""
        return [(self.source,), (self.by,), (self.source, self.by)] if self.by else [(self.source,)]


@dataclass(frozen=True)
class GroupTerm:
    """The term (terms | a:b), where a and b are the `variables`."""

    variables: tuple[str, ...]
    terms: tuple[Term, ...]
    correlated: bool = True


@dataclass(frozen=True)
class PredictorTerms:
    """The right-hand side of a formula. A term is a product of the sources of expressions."""

    terms: tuple[Term, ...]
    offsets: tuple[str, ...] = ()
    smooths: tuple[SmoothTerm, ...] = ()
    groups: tuple[GroupTerm, ...] = ()

    def get_roles(self) -> dict[str, Role]:
        """Return the role of each column that the terms read."""
        terms = [*self.terms, *(term for group in self.groups for term in group.terms)]
        numeric_sources = [*self.offsets, *(smooth.source for smooth in self.smooths)]
        return expressions.merge_roles(
            *(
                expressions.infer_roles(source)
                for source in dict.fromkeys(source for term in terms for source in term)
            ),
            *(expressions.infer_roles(source, "number") for source in numeric_sources),
            {name: "group" for group in self.groups for name in group.variables},
        )


def split_formula(
    formula: str, columns: Sequence[str] = (), other_columns: Collection[str] = ()
) -> tuple[str | None, PredictorTerms]:
    """Return the source of the outcome, or None if there is none, and the right-hand side.

    A dot expands to every name in `columns` that the outcome, the offsets and the grouping
    factors do not use. `other_columns` are the data's remaining columns.
    """
    if not isinstance(formula, str):
        raise StanregError(
            f'The formula must be a string, such as "y ~ x"; got {type(formula).__name__}.'
        )
    hint = "Write y ~ . for all other columns, or use fit_xy."
    limits.enforce_limit(
        len(formula), limits.MAX_FORMULA_CHARACTERS, "characters in the formula", hint
    )
    tokens = [part for token in tokenize_formula(formula) for part in _split_operators(token)]
    tilde_indices = [k for k, token in enumerate(tokens) if token == Token("operator", "~")]
    if len(tilde_indices) != 1:
        raise StanregError(f'A formula has exactly one ~, as in "y ~ x"; got {formula[:80]!r}.')
    all_columns = {*columns, *other_columns}
    outcome = _parse_outcome(tokens[: tilde_indices[0]], all_columns)
    right = [
        Token("python", translate_source(token.text, all_columns))
        if token.kind == "python"
        else token
        for token in tokens[tilde_indices[0] + 1 :]
    ]
    if _DOT in right:
        excluded_columns = {
            *(expressions.parse_expression(outcome).names if outcome else ()),
            *_find_reserved_columns(right),
        }
        dot_tokens = [
            part
            for name in columns
            if name not in excluded_columns
            for part in (_PLUS, Token("name", name))
        ]
        if not dot_tokens:
            raise StanregError("The dot in the formula expands to no column.")
        expansion = [_OPEN, *dot_tokens[1:], _CLOSE]
        right = [part for token in right for part in (expansion if token == _DOT else [token])]
    predictor_terms = _parse_right_hand_side(right)
    if (outcome,) in predictor_terms.terms:
        raise StanregError(f"The outcome {outcome} is also a term. Remove it from the right of ~.")
    return outcome, predictor_terms


def _split_operators(token: Token) -> list[Token]:
    """Split adjacent operators, as in "~ -1", which formulaic joins into one token."""
    if token.kind != "operator":
        return [token]
    return [Token("operator", text) for text in re.findall(r"in|\*\*|\|\||[<>=!]=|.", token.text)]


def _format_token(token: Token) -> str:
    if token.kind == "name":
        return expressions.quote_name(token.text)
    return (
        expressions.parse_expression(token.text).format_source()
        if token.kind == "python"
        else token.text
    )


def _parse_outcome(left: list[Token], columns: Collection[str]) -> str | None:
    if not left:
        return None
    source = " ".join(
        expressions.quote_name(token.text) if token.kind == "name" else token.text for token in left
    )
    expression = expressions.parse_expression(translate_source(source, columns))
    if isinstance(expression.tree, ast.BinOp) and isinstance(expression.tree.op, ast.Add):
        raise StanregError("A model has one outcome. For a sum, write I(a + b) ~ ...")
    return expression.format_source()


def _split_summands(tokens: list[Token]) -> list[list[Token]]:
    """Split at each + or - outside brackets. A summand starts with its sign."""
    summands, depth = [[_PLUS]], 0
    for token in tokens:
        if token.kind == "context":
            depth += 1 if token.text in "([" else -1
            limits.enforce_limit(
                depth, limits.MAX_FORMULA_NESTING, "nested brackets", "Flatten the formula."
            )
        is_sign = token.kind == "operator" and token.text in ("+", "-")
        is_first = summands == [[_PLUS]]
        if depth == 0 and is_sign and (is_first or summands[-1][-1].kind != "operator"):
            summands.append([])
        summands[-1].append(token)
    if summands[0] == [_PLUS] and len(summands) > 1:
        del summands[0]
    if depth or any(len(summand) == 1 for summand in summands):
        raise StanregError(
            "The formula has an unmatched bracket, or nothing after a ~, + or -. "
            'For an intercept alone, write "y ~ 1".'
        )
    return summands


def _classify_summand(summand: list[Token]) -> str | None:
    """Return "offset", "s" (a smooth) or "group", or None for an ordinary summand."""
    if summand[0] != _PLUS:
        return None
    if len(summand) == 2 and summand[1].kind == "python":
        function = expressions.parse_expression(summand[1].text).function
        return function if function in _STANDALONE_FUNCTIONS else None
    is_bracketed = summand[1] == _OPEN and summand[-1] == _CLOSE
    return "group" if is_bracketed and any(token in _BARS for token in summand) else None


def _find_reserved_columns(tokens: list[Token]) -> set[str]:
    """Return the columns of offsets and grouping factors, which a dot excludes."""
    predictor_terms = _parse_right_hand_side(
        [
            token
            for summand in _split_summands(tokens)
            if _classify_summand(summand)
            for token in summand
        ]
        or [_ONE]
    )
    groups = (name for group in predictor_terms.groups for name in group.variables)
    return {*groups, *PredictorTerms((), predictor_terms.offsets).get_roles()}


def _parse_right_hand_side(tokens: list[Token]) -> PredictorTerms:
    ordinary_tokens: list[Token] = []
    offsets, smooths, groups = [], [], []
    for summand in _split_summands(tokens):
        match _classify_summand(summand):
            case "offset":
                offsets.append(_parse_offset(summand[1].text))
            case "s":
                smooths.append(_parse_smooth(summand[1].text))
            case "group":
                groups += _parse_group_terms(summand[2:-1])
            case _:
                ordinary_tokens += summand
    if len({(smooth.source, smooth.by) for smooth in smooths}) < len(smooths):
        raise StanregError("The formula has the same smooth twice.")
    terms = {frozenset(term): term for term in _parse_ordinary_terms(ordinary_tokens)}
    for term in (term for smooth in smooths for term in smooth.linear_terms):
        terms.setdefault(frozenset(term), term)
    return PredictorTerms(
        tuple(sorted(terms.values(), key=len)),
        tuple(dict.fromkeys(offsets)),
        tuple(smooths),
        tuple(groups),
    )


def _parse_smooth(source: str) -> SmoothTerm:
    expression = expressions.parse_expression(source)
    assert isinstance(expression.tree, ast.Call)
    keywords = {option.arg: option.value for option in expression.tree.keywords}
    by, k_node = keywords.pop("by", None), keywords.pop("k", ast.Constant(None))
    explicit_knots = _parse_knots(keywords.pop("knots"), source) if "knots" in keywords else None
    if keywords or len(expression.tree.args) != 1 or not isinstance(k_node, ast.Constant):
        raise StanregError(
            f"{source} must have the form s(x), s(x, k=10), s(x, knots=[0, 5, 10]) or "
            "s(x, by=factor)."
        )
    if explicit_knots and k_node.value is not None:
        raise StanregError(f"{source} takes k or knots, not both.")
    knot_count = (
        None
        if k_node.value is None
        else validation.validate_integer(f"k in {source}", k_node.value, 3, 200)
    )

    def parse_argument(node: ast.expr) -> str:
        return _parse_factor(Token("python", expression.format_source(node)))

    return SmoothTerm(
        parse_argument(expression.tree.args[0]),
        parse_argument(by) if by else None,
        knot_count,
        explicit_knots,
    )


def _parse_knots(node: ast.expr, source: str) -> tuple[float, ...]:
    message = f"knots in {source} must be a list of 3 to 200 increasing numbers."
    try:
        knots = tuple(
            validation.validate_number("knots", value) for value in ast.literal_eval(node)
        )
    except (StanregError, ValueError, TypeError) as error:
        raise StanregError(message) from error
    if not 3 <= len(knots) <= 200 or list(knots) != sorted(set(knots)):
        raise StanregError(message)
    return knots


def _parse_group_terms(tokens: list[Token]) -> list[GroupTerm]:
    """Parse the `tokens` inside one pair of brackets. (1 | a/b) expands to (1 | a) + (1 | a:b)."""
    bar_index = next(index for index, token in enumerate(tokens) if token in _BARS)
    left, right = (
        [token for part in _split_summands(operand) for token in part]
        for operand in (tokens[:bar_index], tokens[bar_index + 1 :])
    )
    right = list(map(_unwrap_grouping_column, right))
    effects, factors = (
        _parse_ordinary_terms(left),
        [term for term in _parse_ordinary_terms(right) if term],
    )
    if not effects or not factors or any(token.kind in ("python", "value") for token in right):
        raise StanregError(
            "A group term has effects before the bar and plain columns after it, as in "
            "(1 | mouse), (1 + age | mouse) or (1 | school/class)."
        )
    names = [
        tuple(expressions.parse_expression(source).label for source in term) for term in factors
    ]
    return [GroupTerm(variables, effects, tokens[bar_index].text == "|") for variables in names]


def _unwrap_grouping_column(token: Token) -> Token:
    """Replace C(column) with the column, because a grouping factor is always categorical."""
    if token.kind == "python":
        expression = expressions.parse_expression(token.text)
        match expression.tree:
            case ast.Call(ast.Name("C"), [ast.Name(), *_]) if expression.names:
                return Token("name", expression.names[0])
    return token


def _parse_offset(source: str) -> str:
    expression = expressions.parse_expression(source)
    match expression.tree:
        case ast.Call(args=[argument], keywords=[]):
            return expression.format_source(argument)
    raise StanregError(f"{source} must have exactly one argument.")


def _parse_ordinary_terms(tokens: list[Token]) -> tuple[Term, ...]:
    """Validate the factors in `tokens`, and expand the operators between them."""
    tokens = [
        Token("name", _parse_factor(token)) if token.kind in ("name", "python") else token
        for token in tokens
    ]
    sources = {token.text for token in tokens if token.kind == "name"}
    limits.enforce_limit(len(sources), limits.MAX_DESIGN_COLUMNS, "variables", "Use fewer.")
    for left, operator, right in zip(tokens, tokens[1:], tokens[2:], strict=False):
        is_product = operator.kind == "operator" and operator.text in ("*", ":")
        if is_product and left == right and left.kind == "name":
            raise build_self_crossing_error(operator.text, left.text)
    terms = expand_terms(tokens or [_ONE])
    max_factor_count = max(map(len, terms), default=0)
    limits.enforce_limit(
        max_factor_count, limits.MAX_FACTORS_PER_TERM, "factors in one interaction", "Use fewer."
    )
    return tuple(terms)


def _parse_factor(token: Token) -> str:
    source = _format_token(token)
    function = expressions.parse_expression(source).function
    if function in _STANDALONE_FUNCTIONS:
        hint = " For a curve in each group, write s(x, by=group)." if function == "s" else ""
        raise StanregError(f"{source} must be added as a term of its own.{hint}")
    if not expressions.infer_roles(source):
        raise StanregError(f"{source} uses no column of the data.")
    return source
