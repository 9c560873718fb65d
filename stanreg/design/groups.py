"""Grouping factors, as in (1 + age | mouse): their levels and the columns that vary by level."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from stanreg.data import cells
from stanreg.data.cells import Level
from stanreg.data.table import Table
from stanreg.design.term_encoder import TermEncoder, fit_term_encoder
from stanreg.formula.parser import GroupTerm
from stanreg.linalg.qr import compute_r_factor, require_full_rank
from stanreg.utils.arrays import FloatArray, IntArray
from stanreg.utils.exceptions import StanregError


@dataclass(frozen=True)
class GroupingFactor:
    """All the group terms of one factor.

    `first_correlated_indices[k]` is the first column that column k is correlated with, or k
    itself. `moments` is the mean of zzᵀ over the rows z of `build_matrix`.
    `has_row_level_effects` is set if some level has a single row, or the levels are `related`.
    The effects of related levels are `relatedness_factor` times a vector of independent effects.
    `relatedness_change` is the largest change in an entry that made their matrix valid.
    """

    variables: tuple[str, ...]
    levels: tuple[Level, ...]
    encoders: tuple[TermEncoder, ...]
    first_correlated_indices: tuple[int, ...]
    moments: FloatArray
    has_row_level_effects: bool
    related: bool = False
    relatedness_factor: FloatArray | None = None
    relatedness_change: float = 0.0

    @property
    def name(self) -> str:
        """The variables joined by colons."""
        return ":".join(self.variables)

    @property
    def terms(self) -> list[str]:
        """The name of each column whose coefficient varies by level."""
        return [name for encoder in self.encoders for name in encoder.names]

    @property
    def effect_count(self) -> int:
        """The number of levels times the number of columns."""
        return len(self.levels) * len(self.first_correlated_indices)

    @property
    def independent_effect_count(self) -> int:
        """The number of independent effects for each column."""
        return (
            len(self.levels)
            if self.relatedness_factor is None
            else self.relatedness_factor.shape[1]
        )

    @property
    def correlated_pairs(self) -> list[tuple[int, int]]:
        """The sorted index pairs (j, k), with j > k, of the correlated columns."""
        pairs = combinations(range(len(self.first_correlated_indices)), 2)
        return sorted(
            (j, k)
            for k, j in pairs
            if self.first_correlated_indices[j] == self.first_correlated_indices[k]
        )

    def format_sd_names(self, prefix: str = "") -> list[str]:
        """Return the parameter name of the SD of each column's effects."""
        return [f"sd({prefix}{term}|{self.name})" for term in self.terms]

    def format_correlation_names(self, prefix: str = "") -> list[str]:
        """Return the parameter name of the correlation of each of `correlated_pairs`."""
        return [
            f"cor({prefix}{self.terms[k]},{self.terms[j]}|{self.name})"
            for j, k in self.correlated_pairs
        ]

    @cached_property
    def _level_keys(self) -> pd.Index:
        return pd.Index([cells.get_label_key(level) for level in self.levels], dtype=object)

    def encode_levels(self, table: Table) -> IntArray:
        """Return the level index of each row. Each unknown level has its own negative index."""
        labels = build_group_labels(self.variables, table)
        used_codes, codes = np.unique(labels.codes, return_inverse=True)
        level_indices = self._level_keys.get_indexer(
            [cells.get_label_key(level) for level in labels.categories[used_codes].tolist()]
        )
        return np.where(level_indices < 0, -1 - used_codes.astype(int), level_indices)[codes]

    def orthogonalize(self) -> tuple[FloatArray, FloatArray]:
        """Factor each correlated block of columns as Z = Z′U, with Z′ orthogonal over the rows.

        Returns the unit upper-triangular U, and the root mean square of each column of Z′. After an
        intercept, Z′ holds centered covariates, so it does not depend on their origins.
        """
        rms = np.sqrt(np.diag(self.moments))
        cosines = (
            np.equal.outer(self.first_correlated_indices, self.first_correlated_indices)
            * self.moments
            / np.outer(rms, rms)
        )
        factor = np.linalg.cholesky(cosines + 1e-14 * np.eye(len(rms)), upper=True)
        factor = factor * rms
        return factor / np.diag(factor)[:, None], np.diag(factor)

    def build_matrix(self, table: Table) -> FloatArray:
        """Return Z, the columns whose coefficients vary by level, of shape (rows, columns)."""
        return np.hstack([encoder.build_matrix(table) for encoder in self.encoders])

    def compute_covariance(
        self, scalar_parameters: Mapping[str, FloatArray], prefix: str = ""
    ) -> FloatArray:
        """Return the covariance of one level's effects, of shape (draws, columns, columns)."""
        sd = np.stack(
            [scalar_parameters[name].ravel() for name in self.format_sd_names(prefix)], axis=1
        )
        correlation = np.tile(np.eye(sd.shape[1]), (len(sd), 1, 1))
        for (j, k), name in zip(
            self.correlated_pairs, self.format_correlation_names(prefix), strict=True
        ):
            correlation[:, j, k] = correlation[:, k, j] = scalar_parameters[name].ravel()
        return correlation * sd[:, :, None] * sd[:, None, :]


def build_group_labels(variables: Sequence[str], table: Table) -> pd.Categorical:
    """Return the label of each row. The labels of several `variables` are joined by colons."""
    label_columns = [cells.convert_to_labels(table.columns[name]) for name in variables]
    if len(label_columns) == 1:
        return label_columns[0]
    code_combinations, codes = np.unique(
        [labels.codes for labels in label_columns], axis=1, return_inverse=True
    )
    escaped_keys = [
        [
            cells.get_label_key(level).replace(":", r"\:")
            for level in labels.categories[used_codes].tolist()
        ]
        for labels, used_codes in zip(label_columns, code_combinations, strict=True)
    ]
    names = pd.Index([":".join(row) for row in zip(*escaped_keys, strict=True)], dtype=object)
    return pd.Categorical.from_codes(codes.ravel(), names)


def fit_grouping_factors(terms: Sequence[GroupTerm], table: Table) -> tuple[GroupingFactor, ...]:
    """Fit one grouping factor for each distinct set of variables in `terms`."""
    terms_by_factor: dict[frozenset[str], list[GroupTerm]] = {}
    for term in terms:
        terms_by_factor.setdefault(frozenset(term.variables), []).append(term)
    return tuple(
        _fit_grouping_factor(factor_terms, table) for factor_terms in terms_by_factor.values()
    )


def _fit_grouping_factor(terms: Sequence[GroupTerm], table: Table) -> GroupingFactor:
    variables = terms[0].variables
    for name in variables:
        cells.require_consistent_spelling(
            cells.convert_to_labels(table.columns[name]), name, declared=True
        )
    labels = build_group_labels(variables, table)
    levels = cells.get_observed_levels(labels)
    if len(levels) < 2:
        raise StanregError(f"The grouping factor {':'.join(variables)!r} has a single level.")
    encoders = tuple(fit_term_encoder(term.terms, table) for term in terms)
    first_correlated_indices: list[int] = []
    for term, encoder in zip(terms, encoders, strict=True):
        start, column_count = len(first_correlated_indices), len(encoder.names)
        first_correlated_indices += (
            [start] * column_count if term.correlated else range(start, start + column_count)
        )
    r_factor = compute_r_factor(np.hstack([encoder.build_matrix(table) for encoder in encoders]))
    names = tuple(f"{name}|{':'.join(variables)}" for encoder in encoders for name in encoder.names)
    hint = "Write each group effect once. For independent effects, write (1 + x || g)."
    require_full_rank(r_factor, names, hint)
    has_row_level_effects = bool((np.bincount(labels.codes) == 1).any())
    return GroupingFactor(
        variables,
        levels,
        encoders,
        tuple(first_correlated_indices),
        r_factor.T @ r_factor / len(table),
        has_row_level_effects,
    )
