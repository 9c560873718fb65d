"""The map between a predictor's smooths and group terms and a model's columns and effect blocks."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag, solve_triangular

from stanreg.data.table import Table
from stanreg.design.groups import GroupingFactor
from stanreg.design.predictor import LinearPredictor
from stanreg.distributions.resolved_priors import CENTERED_PREFIX
from stanreg.distributions.scale_priors import HalfT
from stanreg.models.mixed.effect_blocks import EffectBlock
from stanreg.utils import limits
from stanreg.utils.arrays import FloatArray


@dataclass(frozen=True)
class EffectStructure:
    """The effect blocks of one predictor: those of `largest`, the smooths, then the other factors.

    The `largest` grouping factor gets no columns. `sd_priors` is keyed by the SDs' names, and
    `prefix` starts the term in each name.
    """

    predictor: LinearPredictor
    largest: GroupingFactor | None
    sd_priors: dict[str, HalfT]
    prefix: str = ""

    @cached_property
    def other_groupings(self) -> list[GroupingFactor]:
        """The grouping factors that have columns, from smallest to largest."""
        groupings = (grouping for grouping in self.predictor.groups if grouping is not self.largest)
        return sorted(groupings, key=lambda grouping: grouping.effect_count)

    @property
    def groupings(self) -> list[GroupingFactor]:
        """All grouping factors, in the order of their effect blocks."""
        return [self.largest, *self.other_groupings] if self.largest else self.other_groupings

    @cached_property
    def effects(self) -> tuple[EffectBlock, ...]:
        """The effect blocks, in order."""
        effects: list[EffectBlock] = []

        def add_blocks(
            names: list[str], size: int, first_correlated_indices: tuple[int, ...]
        ) -> None:
            limits.enforce_group_effect_limit(len(names))
            start = len(effects)
            for name, first_correlated in zip(names, first_correlated_indices, strict=True):
                prior = self.sd_priors[name if name in self.sd_priors else CENTERED_PREFIX + name]
                effects.append(EffectBlock(name, prior, size, start + first_correlated))

        if self.largest:
            add_blocks(
                self.largest.format_sd_names(self.prefix), 0, self.largest.first_correlated_indices
            )
        for smooth in self.predictor.smooths:
            for curve in smooth.curves:
                add_blocks([f"sd({self.prefix}{curve})"], smooth.values.shape[1], (0,))
        for grouping in self.other_groupings:
            add_blocks(
                grouping.format_sd_names(self.prefix),
                grouping.independent_effect_count,
                grouping.first_correlated_indices,
            )
        return tuple(effects)

    @property
    def correlation_names(self) -> list[str]:
        """The name of each correlation, in the order of `list_correlated_pairs`."""
        return [
            name for group in self.groupings for name in group.format_correlation_names(self.prefix)
        ]

    def compute_uncentering(self, grouping: GroupingFactor) -> FloatArray:
        """Compute the matrix that maps a level's effects from the priors' basis to the user's."""
        is_centered = np.array(
            [name not in self.sd_priors for name in grouping.format_sd_names(self.prefix)]
        )
        identity = np.eye(len(is_centered))
        if not is_centered.any():
            return identity
        centering = np.where(is_centered[:, None], grouping.orthogonalize()[0], identity)
        return solve_triangular(centering, identity, unit_diagonal=True)

    @cached_property
    def uncentering(self) -> FloatArray:
        """`compute_uncentering` for all of `effects`, as one block-diagonal matrix."""
        blocks = [self.compute_uncentering(grouping) for grouping in self.groupings]
        curve_count = sum(len(smooth.curves) for smooth in self.predictor.smooths)
        blocks.insert(1 if self.largest else 0, np.eye(curve_count))
        return block_diag(*blocks)

    def uncenter(self, effects: tuple[FloatArray, ...]) -> tuple[FloatArray, ...]:
        """Map each grouping factor's effects from the basis of their priors to the user's."""
        return tuple(
            values @ self.compute_uncentering(grouping).T if grouping.correlated_pairs else values
            for grouping, values in zip(self.predictor.groups, effects, strict=True)
        )

    def build_group_matrix(self, grouping: GroupingFactor, table: Table) -> FloatArray:
        """Build the columns that multiply a level's effects, in the basis of their priors."""
        return grouping.build_matrix(table) @ self.compute_uncentering(grouping)

    def build_sparse_columns(self, grouping: GroupingFactor, table: Table) -> sparse.csr_array:
        """Build the (row, term × level) columns of a factor whose levels are unrelated."""
        z, level_count = self.build_group_matrix(grouping, table), len(grouping.levels)
        indices = grouping.encode_levels(table)[:, None] + level_count * np.arange(z.shape[1])
        entries = z.ravel(), indices.ravel(), np.arange(0, z.size + 1, z.shape[1])
        return sparse.csr_array(entries, shape=(len(z), grouping.effect_count))

    def label_effects(self, effects: tuple[FloatArray | None, ...]) -> dict[str, FloatArray]:
        """Name the (chain, draw) array of each effect of each factor whose entry is not None."""
        return {
            f"effect({self.prefix}{term}|{grouping.name})[{level}]": values[:, :, j, k]
            for grouping, values in zip(self.predictor.groups, effects, strict=True)
            if values is not None
            for j, level in enumerate(grouping.levels)
            for k, term in enumerate(grouping.terms)
        }

    def build_matrix(self, table: Table) -> FloatArray:
        """Build the columns of the fixed effects, and then of each effect block."""
        column_count = len(self.predictor.encoder.names) + sum(
            effect.size for effect in self.effects
        )
        limits.enforce_dense_limits(len(table), column_count)
        parts = [self.predictor.build_matrix(table)]
        for grouping in self.other_groupings:
            codes = grouping.encode_levels(table)
            if grouping.relatedness_factor is None:
                loadings = (codes[:, None] == np.arange(len(grouping.levels))).astype(float)
            else:
                loadings = grouping.relatedness_factor[codes]
            parts += [
                loadings * column[:, None] for column in self.build_group_matrix(grouping, table).T
            ]
        return np.hstack(parts)

    def split_coefficients(
        self, values: FloatArray, largest_effects: FloatArray | None
    ) -> tuple[FloatArray, tuple[Any, ...]]:
        """Split `values`, (..., column), into the coefficients and each factor's effects.

        A factor's effects are (..., level, term). Those of `largest` are `largest_effects`.
        """
        sizes = [
            grouping.independent_effect_count * len(grouping.terms)
            for grouping in self.other_groupings
        ]
        ends = np.cumsum([len(self.predictor.names), *sizes])
        coefficients, *parts = np.split(values, ends[:-1], axis=-1)
        effects = {self.largest.name: largest_effects} if self.largest else {}
        for grouping, part in zip(self.other_groupings, parts, strict=True):
            by_term = part.reshape(*part.shape[:-1], len(grouping.terms), -1)
            if grouping.relatedness_factor is not None:
                by_term = by_term @ grouping.relatedness_factor.T
            effects[grouping.name] = np.swapaxes(by_term, -1, -2)
        ordered = tuple(effects[grouping.name] for grouping in self.predictor.groups)
        return np.ascontiguousarray(coefficients), ordered
