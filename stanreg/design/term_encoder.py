"""Encoding of terms as columns. An encoder is fitted once, and then applied to any rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, product

import numpy as np

from stanreg.data.table import Table
from stanreg.design.factor_encoder import FactorEncoder, fit_factor_encoder
from stanreg.design.margins import find_ambiguous_margins, has_all_margins
from stanreg.formula import expressions
from stanreg.formula.formulaic_adapter import find_full_rank_blocks
from stanreg.formula.term_algebra import Term
from stanreg.utils import limits
from stanreg.utils.arrays import BoolArray, FloatArray
from stanreg.utils.exceptions import StanregError
from stanreg.utils.formatting import format_items

# A product of factors, each given as (factor index, whether one of its levels is omitted).
Block = tuple[tuple[int, bool], ...]

INTERCEPT = "Intercept"


@dataclass(frozen=True)
class TermEncoder:
    """The fitted encoding of `terms`. `blocks[t]` holds the column blocks of `terms[t]`."""

    factors: tuple[FactorEncoder, ...]
    terms: tuple[Term, ...]
    blocks: tuple[tuple[Block, ...], ...]

    @cached_property
    def names_by_term(self) -> list[list[str]]:
        """The column names of each term."""
        return [
            [
                ":".join(reversed(parts)) or INTERCEPT
                for block in blocks
                for parts in product(
                    *(
                        self.factors[k].get_column_names(omit_level)
                        for k, omit_level in reversed(block)
                    )
                )
            ]
            for blocks in self.blocks
        ]

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The name of each column."""
        return tuple(name for names in self.names_by_term for name in names)

    def format_label(self, term: Term) -> str:
        """Return the display name of `term`."""
        return ":".join(expressions.parse_expression(source).label for source in term) or INTERCEPT

    def select_terms(self, mask: BoolArray) -> TermEncoder:
        """Return the encoder of the terms for which `mask` is true."""
        terms, blocks = compress(self.terms, mask), compress(self.blocks, mask)
        return TermEncoder(self.factors, tuple(terms), tuple(blocks))

    def fill_matrix(
        self,
        table: Table,
        out: FloatArray,
        replacements: Mapping[int, list[FloatArray]] | None = None,
    ) -> None:
        """Write the (rows, columns) matrix into `out`. The first factor varies fastest.

        `replacements` holds columns to use in place of those of numeric factors, by factor index.
        """
        blocks = [block for blocks in self.blocks for block in blocks]
        used_factors = {part for block in blocks for part in block}
        columns = {
            (k, omit_level): (replacements or {}).get(k)
            or self.factors[k].build_columns(table, omit_level)
            for k, omit_level in used_factors
        }
        targets = iter(out.T)
        with np.errstate(over="ignore"):
            for block in blocks:
                for parts in product(*(columns[part] for part in reversed(block))):
                    target = next(targets)
                    target[:] = parts[0] if parts else 1.0
                    for column in parts[1:]:
                        target *= column

    def build_matrix(
        self, table: Table, replacements: Mapping[int, list[FloatArray]] | None = None
    ) -> FloatArray:
        """Return the (rows, columns) matrix, in column-major order."""
        out = np.empty((len(table), len(self.names)), order="F")
        self.fill_matrix(table, out, replacements)
        return out


def fit_term_encoder(terms: Sequence[Term], table: Table) -> TermEncoder:
    """Fit levels and transforms to `table`, and choose columns of full rank."""
    sources = {source: None for term in terms for source in term}
    index_by_source = {source: index for index, source in enumerate(sources)}
    factors = tuple(fit_factor_encoder(source, table) for source in sources)
    indexed_terms = [tuple(index_by_source[source] for source in term) for term in terms]
    categorical = {factor.source for factor in factors if factor.levels}
    is_categorical = [bool(factor.levels) for factor in factors]
    if has_all_margins(terms, categorical):
        blocks = [[tuple((k, is_categorical[k]) for k in term)] for term in indexed_terms]
    elif margins := find_ambiguous_margins(terms, categorical):
        summands = " + ".join(":".join(margin) or "1" for margin in margins)
        raise StanregError(
            "The formula is ambiguous: an interaction lacks lower-order terms, and R would fix its "
            f"effect at 0 for the reference level. To estimate every level, append: + {summands}"
        )
    else:
        blocks = find_full_rank_blocks(indexed_terms, is_categorical)
    column_count = sum(
        math.prod(len(factors[k].get_column_names(omit_level)) for k, omit_level in block)
        for term in blocks
        for block in term
    )
    limits.enforce_limit(
        column_count,
        limits.MAX_DESIGN_COLUMNS,
        "columns in the design",
        "A factor with many levels is better written as a group term: (1 | factor).",
    )
    encoder = TermEncoder(factors, tuple(terms), tuple(map(tuple, blocks)))
    if len(set(encoder.names)) < column_count:
        duplicates = {name for name in encoder.names if encoder.names.count(name) > 1}
        raise StanregError(f"Two terms are named {format_items(duplicates)}. Rename the column.")
    return encoder
