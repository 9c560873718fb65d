"""Counting the rows of small cells from an unweighted R factor, for fits that hold no rows."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from stanreg.design.design import Design
from stanreg.design.factor_encoder import FactorEncoder
from stanreg.design.sufficient_statistics import SufficientStatistics
from stanreg.design.term_encoder import TermEncoder
from stanreg.formula import expressions
from stanreg.utils.arrays import FloatArray
from stanreg.utils.formatting import format_items

MIN_CELL_SIZE = 3
REFIT_HINT = "Fit all the rows from one data frame, and save that fit."
_MAX_PATTERN_COUNT = 4096
_TOLERANCE = 1e-7


def describe_small_cell(subject: str, row_count: int) -> str:
    """Return the cause and fix for a cell of `subject` that has only `row_count` rows."""
    return (
        f"A level, value or cell of {subject} has only {row_count} row(s), which its sums and "
        "estimates reveal. Merge rare levels, remove the rows or the term, or write an identifier "
        "as a group term: (1 | id)."
    )


def find_r_factor_disclosures(design: Design, statistics: SufficientStatistics) -> Iterator[str]:
    """Yield a message for each small cell that `statistics` shows, or cannot rule out."""
    yield from _find_small_factor_cells(design.mean.encoder, statistics)
    yield from _find_sparse_columns(design, statistics)
    yield from _find_small_indicator_cells(design.terms, statistics)


def _build_level_matrix(factor: FactorEncoder, reduced: bool) -> FloatArray:
    """Build the (level, column) encoder of a categorical factor."""
    identity = np.eye(len(factor.levels))
    if not reduced:
        return identity
    return np.delete(identity, factor.reference, 1) if factor.contrast is None else factor.contrast


def _find_small_factor_cells(
    encoder: TermEncoder, statistics: SufficientStatistics
) -> Iterator[str]:
    """Write each cell's indicator as a combination of columns, whose sum is its row count."""
    sums = statistics.augmented_r_factor[:, -1] @ statistics.augmented_r_factor
    blocks = [dict(block) for blocks in encoder.blocks for block in blocks]
    widths = [math.prod(len(encoder.factors[k].get_column_names(b[k])) for k in b) for b in blocks]
    offsets = np.cumsum([0, *widths])
    categorical = {k for k, factor in enumerate(encoder.factors) if factor.levels}
    for indices in dict.fromkeys(frozenset(categorical & block.keys()) for block in blocks):
        if not indices:
            continue
        factors = {k: encoder.factors[k] for k in sorted(indices)}
        subject = repr(":".join(factor.label for factor in factors.values()))
        codes = np.indices([len(factor.levels) for factor in factors.values()])
        cell_codes = dict(zip(factors, codes.reshape(len(factors), -1), strict=True))
        columns, totals, numeric_widths = [np.ones(codes[0].size)], [sums[-1]], {}
        for block, offset in zip(blocks, offsets[:-1], strict=True):
            if block.keys() <= indices:
                parts = [
                    _build_level_matrix(factors[k], block[k])[cell_codes[k]].T
                    for k in reversed(block)
                ]
                for index, part in enumerate(product(*parts)):
                    columns.append(math.prod(part, start=columns[0]))
                    totals.append(sums[offset + index])
            if indices <= block.keys():
                numeric = frozenset(block.keys() - categorical)
                numeric_widths[numeric] = math.prod(
                    len(encoder.factors[k].suffixes) for k in numeric
                )
        counts, _, rank, _ = np.linalg.lstsq(np.array(columns), np.array(totals))
        counts = np.round(counts)
        if rank < len(counts):
            yield f"It holds no rows, so the cells of {subject} cannot be counted. {REFIT_HINT}"
        # A cell with no more rows than coefficients of its own is fitted exactly.
        elif (count := counts[counts > 0].min()) < max(
            MIN_CELL_SIZE, sum(numeric_widths.values()) + 1
        ):
            yield describe_small_cell(subject, int(count))


def _find_sparse_columns(design: Design, statistics: SufficientStatistics) -> Iterator[str]:
    """Find columns with the mean and variance of a constant that differs in one or two rows.

    Any two moments fit that form, so the constant must be 0, or both values must be integers.
    """
    ones, encoder, row_count = (
        statistics.augmented_r_factor[:, -1],
        design.mean.encoder,
        statistics.n,
    )
    columns = dict(zip(design.terms, statistics.r_factor.T, strict=True))
    columns = {name: np.pad(column, (0, 2)) for name, column in columns.items()}
    for factor in encoder.factors:
        names, learned = factor.get_column_names(True), factor.state.get(factor.source, {})
        if factor.levels and factor.contrast is not None:
            columns = {name: column for name, column in columns.items() if name not in names}
        elif columns.keys() >= set(names) and "center" in learned:
            center, scale = learned["center"] or 0.0, learned["scale"] or 1.0
            columns[factor.label] = columns[factor.label] * scale + center * ones
        elif (
            columns.keys() >= set(names)
            and expressions.parse_expression(factor.source).function == "bs"
        ):
            columns[factor.label] = ones - sum(columns[name] for name in names)  # the omitted one
    columns[design.outcome_label] = statistics.augmented_r_factor[:, -2]
    for name, column in columns.items():
        mean = column @ ones / row_count
        spread = np.linalg.norm(column - mean * ones)
        if spread <= 1e-12 * np.linalg.norm(column):
            continue
        for count, sign in product(range(1, MIN_CELL_SIZE), (1, -1)):
            step = sign * spread / math.sqrt(count * (1 - count / row_count))
            values = mean - step * count / row_count + np.array([0, step])
            integers = np.round(values)
            if abs(values[0]) < 1e-9 * abs(mean) or (
                np.abs(values - integers).max() < _TOLERANCE and 0 < np.ptp(integers) < 1e6
            ):
                yield describe_small_cell(repr(name), count)


def _find_small_indicator_cells(
    terms: tuple[str, ...], statistics: SufficientStatistics
) -> Iterator[str]:
    """Find patterns of the 0/1 columns with leverage 1/k, as an isolated cell of k rows has."""
    gram = statistics.augmented_r_factor.T @ statistics.augmented_r_factor
    sums, row_count = gram[-1], statistics.n
    rounded = np.round(gram)
    binary = [
        k
        for k in range(statistics.p)
        if np.allclose([gram[k, k], sums[k]], rounded[-1, k], rtol=1e-11, atol=_TOLERANCE)
        and 0 < rounded[-1, k] < row_count
    ]
    patterns, indices = np.ones((1, 1), dtype=bool), [-1]
    for column in binary:
        # Extend each pattern by the values that occur together with each of its entries.
        both, totals = rounded[column, indices], rounded[-1, indices]
        with_one = np.where(patterns, both, rounded[-1, column] - both)
        with_zero = np.where(patterns, totals, row_count - totals) - with_one
        patterns = np.vstack(
            [
                np.insert(patterns[(counts > 0).all(axis=1)], len(indices), value, axis=1)
                for value, counts in ((False, with_zero), (True, with_one))
            ]
        )
        indices.append(column)
        if len(patterns) <= _MAX_PATTERN_COUNT and column != binary[-1]:
            continue
        inverse = np.linalg.pinv(rounded[np.ix_(indices, indices)], rtol=1e-12, hermitian=True)
        solutions = patterns @ inverse
        leverages = (solutions * patterns).sum(axis=1)
        for count in range(1, MIN_CELL_SIZE):
            for solution in solutions[np.abs(count * leverages - 1) < _TOLERANCE]:
                involved = np.array(indices[1:])[np.abs(solution[1:]) > _TOLERANCE]
                yield describe_small_cell(format_items([terms[k] for k in involved], 4), count)
        patterns, indices = np.ones((1, 1), dtype=bool), [-1]
