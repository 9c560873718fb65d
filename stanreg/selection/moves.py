"""Least-squares fits of all models that differ from a given model by one move.

A move toggles one term, or an interaction together with its prerequisites. The second kind reaches
an interaction whose main effects are null.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from stanreg.selection.model_space import MIN_PIVOT, ModelSpace
from stanreg.utils.arrays import BoolArray, FloatArray, IntArray

_MIN_RSS_RATIO = 1e-12  # rounding error of a sum of squares found by subtraction
# A move is refitted by QR if a column retains less than this fraction of its sum of squares.
_REFIT_TOLERANCE = 1e-8


@dataclass(frozen=True)
class MoveEvaluator:
    """The moves between the models of `space`."""

    space: ModelSpace

    @cached_property
    def leading_terms(self) -> IntArray:
        """The highest-order term of each move, of shape (moves,). Single-term moves are first."""
        prerequisites = self.space.prerequisites
        return np.append(np.arange(len(prerequisites)), np.flatnonzero(prerequisites.any(axis=1)))

    @cached_property
    def moves(self) -> sparse.csr_array:
        """An indicator matrix (moves, free terms) of the terms that each move toggles."""
        prerequisites = self.space.prerequisites
        identity = np.eye(len(prerequisites), dtype=bool)
        return sparse.csr_array(
            np.vstack([identity, (identity | prerequisites)[prerequisites.any(axis=1)]]), dtype=int
        )

    @cached_property
    def _prerequisite_pairs(self) -> tuple[IntArray, ...]:
        return self.space.prerequisites.nonzero()

    @cached_property
    def _move_counts(self) -> IntArray:
        """The counts (3, moves) of each move's terms, columns and internal prerequisites."""
        term_counts, prerequisites = np.diff(self.moves.indptr), self.space.prerequisites
        internal_counts = np.where(term_counts > 1, self.moves @ prerequisites.sum(axis=1), 0)
        return np.array([term_counts, self.moves @ self.space.column_counts, internal_counts])

    def count_terms(self, models: BoolArray) -> tuple[IntArray, BoolArray]:
        """Count the terms after each move from `models` (models, free terms).

        Returns the counts and a mask of the valid moves, both of shape (models, moves + 1). The
        last column is for the unchanged model.
        """
        child, parent = self._prerequisite_pairs
        term_counts, _, internal_counts = self._move_counts
        rows = [
            np.bincount(terms, minlength=len(model))
            for model in models
            for terms in (model.nonzero()[0], parent[model[child]], child[~model[parent]])
        ]
        included_counts, dependent_counts, missing_counts = (
            (self.moves @ np.transpose(rows)).reshape(len(term_counts), -1, 3).transpose(2, 1, 0)
        )
        is_valid = np.ones((len(models), len(term_counts) + 1), dtype=bool)
        can_remove = (included_counts == term_counts) & (dependent_counts == internal_counts)
        can_add = (included_counts == 0) & (missing_counts == internal_counts)
        is_valid[:, :-1] = can_remove | can_add
        terms = models.sum(axis=1, keepdims=True).repeat(is_valid.shape[1], axis=1)
        terms[:, :-1] += term_counts - 2 * included_counts
        return terms, is_valid & (terms <= self.space.max_terms)

    @cached_property
    def _gram(self) -> FloatArray:
        return self.space.centered_r_factor.T @ self.space.centered_r_factor

    @cached_property
    def _columns_by_move(self) -> list[IntArray]:
        terms = np.split(self.moves.indices, self.moves.indptr[1:-1])
        return [np.flatnonzero(np.isin(self.space.term_by_column, toggled)) for toggled in terms]

    @cached_property
    def _blocks(self) -> list[tuple[IntArray, IntArray, FloatArray]]:
        """For each column count: the moves, their columns and the outcome, and their Gram."""
        column_counts = self._move_counts[1]
        blocks: list[tuple[IntArray, IntArray, FloatArray]] = []
        for column_count in np.unique(column_counts):
            moves = np.flatnonzero(column_counts == column_count)
            columns = np.transpose([[*self._columns_by_move[move], -1] for move in moves])
            blocks.append((moves, columns, self._gram[columns[:, None], columns]))
        return blocks

    def fit_neighbors(
        self, model: BoolArray, is_valid: BoolArray
    ) -> tuple[IntArray, FloatArray, BoolArray]:
        """Fit the model that results from each move from `model` (free terms,).

        Returns the column counts, the residual sums of squares, and a mask of the models that can
        be fitted. These and `is_valid` have the shape (moves + 1,), with `model` itself last.
        """
        space, included_columns = self.space, np.flatnonzero(self.space.select_columns(model))
        r_factor = space.factorize_columns(included_columns)
        is_removal = model[self.leading_terms]
        column_counts = self._move_counts[1]
        inverse = (
            lapack.dtrtri(r_factor[:-1, :-1])[0].T if len(included_columns) else np.zeros((0, 0))
        )
        # An excluded column is projected on the model; an included one selects its coefficient.
        loadings = inverse @ self._gram[included_columns]
        loadings[:, included_columns], loadings[:, -1] = inverse, r_factor[:-1, -1]
        rss = np.full(len(is_valid), r_factor[-1, -1] ** 2)
        needs_refit = np.zeros(len(is_valid), dtype=bool)
        for moves, columns, gram in self._blocks:
            block_loadings, block_is_removal = loadings[:, columns], is_removal[moves]
            block = np.einsum("kit,kjt->ijt", block_loadings, block_loadings)
            block = np.where(block_is_removal, block, gram - block)
            rss_change, is_well_conditioned = np.zeros(len(moves)), is_valid[moves]
            for k in range(len(columns) - 1):
                is_well_conditioned &= block[0, 0] > np.where(
                    block_is_removal, 0, _REFIT_TOLERANCE * gram[k, k] + MIN_PIVOT**2
                )
                slope = block[0, 1:] / np.where(is_well_conditioned, block[0, 0], np.inf)
                rss_change += slope[-1] * block[0, -1]
                block = block[1:, 1:] - slope[:, None] * block[0, 1:]
            rss[moves] = np.maximum(
                rss[-1] + np.where(block_is_removal, rss_change, -rss_change),
                _MIN_RSS_RATIO * rss[-1],
            )
            needs_refit[moves] = ~is_well_conditioned
        new_column_counts = len(included_columns) + np.append(
            np.where(is_removal, -column_counts, column_counts), 0
        )
        is_fittable = is_valid & space.can_fit(new_column_counts)
        for move in np.flatnonzero(needs_refit & is_fittable):
            pivots = np.diag(
                space.factorize_columns(np.setxor1d(included_columns, self._columns_by_move[move]))
            )
            rss[move], is_fittable[move] = pivots[-1] ** 2, (pivots[:-1] >= MIN_PIVOT).all()
        return new_column_counts, rss, is_fittable
