"""Detection of the formulas in which R omits columns of an interaction.

R drops a level of factor f in the term T if an earlier term contains the margin T − f, even where
that term does not span the margin, as x:z does not span x in `x:z + x:g`. R's model then depends on
the reference level, and is smaller than the span of the terms.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import combinations

from stanreg.formula.term_algebra import Term


def has_all_margins(terms: Sequence[Term], categorical: Collection[str]) -> bool:
    """Return whether removing any `categorical` factor from any term gives one of the `terms`."""
    factor_sets = set(map(frozenset, terms))
    return all(
        factors - {source} in factor_sets
        for factors in factor_sets
        for source in factors
        if source in categorical
    )


def find_ambiguous_margins(terms: Sequence[Term], categorical: Collection[str]) -> list[Term]:
    """Return the terms to append to `terms` so that R's columns have their full span."""
    margins: list[Term] = []
    while omitted := _find_omitted_margins(sorted([*terms, *margins], key=len), categorical):
        margins += omitted
    return margins


def _find_omitted_margins(terms: Sequence[Term], categorical: Collection[str]) -> list[Term]:
    """Return the margins that `terms` span and R's columns do not."""
    factor_sets = list(map(frozenset, terms))
    needs_constant = () not in terms
    r_span: set[frozenset[str]] = set()
    full_span: dict[frozenset[str], Term] = {}
    for index, term in enumerate(terms):
        factors = [source for source in term if source in categorical]
        reduced = [
            source
            for source in factors
            if len(term) == 1
            or any(map((factor_sets[index] - {source}).issubset, factor_sets[:index]))
        ]
        # Without an intercept, R keeps every level in the first term that has a factor.
        if needs_constant and factors:
            needs_constant, reduced = False, []
        unreduced = [source for source in factors if source not in reduced]
        r_span.update(map(frozenset, _iterate_margins(term, unreduced)))
        full_span |= {frozenset(margin): margin for margin in _iterate_margins(term, factors)}
    return [margin for key, margin in full_span.items() if key not in r_span]


def _iterate_margins(term: Term, removable: Sequence[str]) -> Iterator[Term]:
    """Yield `term` without each subset of the factors `removable`."""
    for count in range(len(removable) + 1):
        for removed in combinations(removable, count):
            yield tuple(source for source in term if source not in removed)
