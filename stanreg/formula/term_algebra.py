"""Expansion of the operators + - * / : ^ and %in% to terms, with R's precedence and meaning."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, product

from stanreg.formula.formulaic_adapter import Token
from stanreg.utils import limits
from stanreg.utils.exceptions import StanregError

# The source of each factor in a product. The intercept is ().
Term = tuple[str, ...]

_END = Token("operator", "the end")


def expand_terms(tokens: Sequence[Token]) -> list[Term]:
    """Expand `tokens` to terms, sorted by degree. The text of a name token is a factor's source."""
    parser = _TermParser(tokens)
    terms = parser.parse_sum(is_removed=False)
    parser.require_token(_END)
    return sorted([(), *terms] if parser.has_intercept else terms, key=len)


class _TermParser:
    """A recursive descent parser with one method for each precedence level.

    0 and 1 are not terms: wherever they occur, they set `has_intercept`, and the last one wins.
    `is_removed` is true under an odd number of minus signs, which swaps their meanings.
    """

    def __init__(self, tokens: Sequence[Token]) -> None:
        self.tokens = deque([*tokens, _END])
        self.has_intercept = True
        self.product_count = 0

    def pop_operator(self, *symbols: str) -> str | None:
        is_match = self.tokens[0].kind == "operator" and self.tokens[0].text in symbols
        return self.tokens.popleft().text if is_match else None

    def require_token(self, expected: Token) -> None:
        if (token := self.tokens.popleft()) != expected:
            raise _build_syntax_error(token)

    def parse_sum(self, is_removed: bool) -> list[Term]:
        terms: dict[frozenset[str], Term] = {}
        sign: str | None = self.pop_operator("+", "-") or "+"
        while sign:
            for term in self.parse_product(is_removed != (sign == "-")):
                if sign == "+":
                    terms.setdefault(frozenset(term), term)
                else:
                    terms.pop(frozenset(term), None)
            sign = self.pop_operator("+", "-")
        return list(terms.values())

    def parse_product(self, is_removed: bool) -> list[Term]:
        left = self.parse_nesting(is_removed)
        while symbol := self.pop_operator("*", "/"):
            right = self.parse_nesting(is_removed)
            if symbol == "*":
                left = _deduplicate_terms([*left, *right, *self.multiply_terms(left, right)])
            else:
                left = _deduplicate_terms([*left, *self.nest_terms(right, left)])
        return left

    def parse_nesting(self, is_removed: bool) -> list[Term]:
        return self.parse_chain("in", self.parse_interaction, self.nest_terms, is_removed)

    def parse_interaction(self, is_removed: bool) -> list[Term]:
        return self.parse_chain(":", self.parse_power, self.multiply_terms, is_removed)

    def parse_chain(
        self,
        symbol: str,
        parse_operand: Callable[[bool], list[Term]],
        combine_terms: Callable[[list[Term], list[Term]], list[Term]],
        is_removed: bool,
    ) -> list[Term]:
        terms = parse_operand(is_removed)
        while self.pop_operator(symbol):
            terms = combine_terms(terms, parse_operand(is_removed))
        return terms

    def parse_power(self, is_removed: bool) -> list[Term]:
        sign = self.pop_operator("+", "-")
        terms = base = self.parse_operand(is_removed != (sign == "-"))
        if symbol := self.pop_operator("^", "**"):
            exponent = self.tokens.popleft()
            if (
                exponent.kind != "value"
                or not exponent.text.isdecimal()
                or float(exponent.text) < 1
            ):
                raise StanregError(f"{symbol} needs a positive integer after it, as in (a + b)^2.")
            if len(base) == 1:
                raise build_self_crossing_error(symbol, ":".join(base[0]))
            for _ in range(int(min(float(exponent.text), len(base))) - 1):
                terms = self.multiply_terms(terms, base)
        return [] if sign == "-" else terms

    def parse_operand(self, is_removed: bool) -> list[Term]:
        match token := self.tokens.popleft():
            case Token("name", source):
                return [(source,)]
            case Token("value", "0" | "1" as digit):
                self.has_intercept = (digit == "1") != is_removed
                return []
            case Token("value", text):
                raise StanregError(
                    f"{text} cannot be part of a term. For arithmetic, write I(2*x) or I(x + 1); a "
                    "column name with spaces or symbols goes in backticks: `body weight`."
                )
            case Token("context", "("):
                terms = self.parse_sum(is_removed)
                self.require_token(Token("context", ")"))
                return terms
        raise _build_syntax_error(token)

    def nest_terms(self, nested: list[Term], parents: list[Term]) -> list[Term]:
        """Multiply each of `nested` by the product of all the `parents`."""
        return self.multiply_terms([tuple(chain(*parents))] if parents else [], nested)

    def multiply_terms(self, left: list[Term], right: list[Term]) -> list[Term]:
        if not left or not right:
            raise StanregError(
                "An operand of *, /, : or %in% has no terms, because it is a number or its terms "
                "are removed. For arithmetic, write I(1/x) or I(x * -z)."
            )
        self.product_count += len(left) * len(right)
        hint = "List the interactions that you need."
        limits.enforce_limit(
            self.product_count, limits.MAX_FORMULA_PRODUCTS, "terms to expand", hint
        )
        return _deduplicate_terms(tuple(dict.fromkeys(a + b)) for a, b in product(left, right))


def _deduplicate_terms(terms: Iterable[Term]) -> list[Term]:
    """Keep the first of the `terms` that have the same set of factors."""
    distinct_terms: dict[frozenset[str], Term] = {}
    for term in terms:
        distinct_terms.setdefault(frozenset(term), term)
    return list(distinct_terms.values())


def build_self_crossing_error(symbol: str, source: str) -> StanregError:
    """Build the error for crossing the factor `source` with itself by the operator `symbol`."""
    advice = "Remove the exponent." if ":" in source else f"For a power, write I({source}**2)."
    return StanregError(
        f"In a formula, {symbol} crosses terms, and {source} crossed with itself is just "
        f"{source}. {advice}"
    )


def _build_syntax_error(token: Token) -> StanregError:
    if token.kind == "operator" and token.text in ("|", "||"):
        return StanregError("A group term is added in brackets of its own: y ~ x + (1 | group).")
    return StanregError(
        f"The formula cannot be read at {token.text[:80]}. Look for a stray operator, bracket or "
        "quote. A comparison goes inside I(), as in I(x > 2), and a column name with spaces or "
        "symbols goes in backticks: `body weight`."
    )
