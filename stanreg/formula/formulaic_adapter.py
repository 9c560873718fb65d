"""The only module that imports formulaic.

formulaic supplies the tokens, the choice of full-rank encodings, the contrast matrices and most
transforms. It receives placeholder names only, so it never evaluates user text.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Factor, Term
from formulaic.transforms import TRANSFORMS, ContrastsRegistry

from stanreg.formula.natural_spline import build_natural_spline_basis
from stanreg.utils.arrays import FloatArray
from stanreg.utils.exceptions import StanregError

STATEFUL_TRANSFORMS: dict[str, Callable[..., Any]] = {
    name: TRANSFORMS[name] for name in ("center", "scale", "poly", "bs", "cr", "cc")
} | {"ns": build_natural_spline_basis}
CONTRASTS = ("treatment", "sum", "helmert", "diff", "poly")


@dataclass(frozen=True)
class Token:
    """A formula token. `kind` is name, python, value, operator or context (a bracket)."""

    kind: str
    text: str


def tokenize_formula(formula: str) -> list[Token]:
    """Split `formula` into tokens."""
    try:
        tokens = [token for token in tokenize(formula) if token.kind]
    except FormulaicError as error:
        raise _build_syntax_error(error) from error
    for token in tokens:
        # formulaic strips the percent signs, which would turn %/% into /.
        is_special = token.kind.value == "operator" and formula[token.source_start] == "%"
        if is_special and token.token != "in":
            raise StanregError(
                "The only operator with % outside I() is %in%. For a %% b write I(a % b), and for "
                "a %/% b write I(a // b)."
            )
    return [Token(token.kind.value, token.token) for token in tokens]


def find_full_rank_blocks(
    terms: Sequence[tuple[int, ...]], is_categorical: Sequence[bool]
) -> list[list[tuple[tuple[int, bool], ...]]]:
    """Return the column blocks of each term, chosen so that the design matrix has full rank.

    A term is a tuple of factor indices. A block is a product of factors, each given as
    (factor index, whether one level is omitted).
    """
    # A term can overlap only with terms that share its numeric factors.
    numeric_sets = [
        frozenset(factor for factor in term if not is_categorical[factor]) for term in terms
    ]
    mixed_numeric_sets = {
        factors
        for factors, term in zip(numeric_sets, terms, strict=True)
        if len(factors) < len(term)
    }
    overlapping_terms = [
        term
        for factors, term in zip(numeric_sets, terms, strict=True)
        if factors in mixed_numeric_sets
    ]
    placeholder_data = {
        f"v{factor}": pd.Categorical([0, 1]) if is_categorical[factor] else [0.0, 1.0]
        for term in overlapping_terms
        for factor in term
    }
    intercept = [Factor("1", eval_method="literal")]
    formula = SimpleFormula(
        [
            Term([Factor(f"v{factor}") for factor in term] or intercept)
            for term in overlapping_terms
        ],
        _ordering="none",
    )
    structure = formula.get_model_matrix(
        pd.DataFrame(placeholder_data), output="numpy"
    ).model_spec.structure
    blocks = {
        term: [
            tuple((int(part.factor.expr[1:]), part.reduced) for part in block.factors)
            for block in row.scoped_terms
        ]
        for term, row in zip(overlapping_terms, structure, strict=True)
    }
    return [blocks.get(term, [tuple((factor, False) for factor in term)]) for term in terms]


def build_contrast_coding(kind: str, levels: Sequence[str]) -> tuple[FloatArray, tuple[str, ...]]:
    """Return the (levels, levels - 1) contrast matrix, and the name suffix of each column."""
    contrast = getattr(ContrastsRegistry, kind)()
    matrix = contrast.get_coding_matrix(list(levels))
    pattern = contrast.get_factor_format(list(levels))
    suffixes = tuple(pattern.format(name="", field=field) for field in matrix.columns)
    return np.asarray(matrix, dtype=float), suffixes


def _build_syntax_error(error: Exception) -> StanregError:
    cause = str(error).partition("\n")[0].partition(" `")[0].rstrip(".")
    return StanregError(
        f"The formula cannot be read ({cause}). Look for a stray operator, bracket or quote. "
        "A column name with spaces or symbols goes in backticks: `body weight`."
    )
