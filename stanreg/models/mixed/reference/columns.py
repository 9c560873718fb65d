"""A linear predictor's columns on the raw rows, and the coefficient of each in every draw."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stanreg.data.table import Table
from stanreg.design.groups import GroupingFactor
from stanreg.distributions.draws import Draws
from stanreg.models.mixed.structure import EffectStructure
from stanreg.utils.arrays import FloatArray

# A dense or a sparse matrix.
type Matrix = Any


@dataclass(frozen=True)
class PredictorColumns:
    """The terms and smooths, then the effects of each grouping factor but `integrated`.

    Effects are in the basis of their priors, and a factor's columns are ordered by term, then by
    level. The effects of related levels are the independent ones behind them.
    """

    structure: EffectStructure
    table: Table
    integrated: GroupingFactor | None = None

    @property
    def groupings(self) -> list[GroupingFactor]:
        """The grouping factors that have columns."""
        return [other for other in self.structure.predictor.groups if other is not self.integrated]

    @cached_property
    def blocks(self) -> list[Matrix]:
        """The columns of the terms and smooths, then those of each of `groupings`."""
        dense = self.structure.predictor.build_matrix(self.table)
        return [dense, *map(self.build_group_columns, self.groupings)]

    def build_group_columns(self, grouping: GroupingFactor) -> Matrix:
        """Build the (row, term × level) columns of one grouping factor."""
        if grouping.relatedness_factor is None:
            return self.structure.build_sparse_columns(grouping, self.table)
        loadings = grouping.relatedness_factor[grouping.encode_levels(self.table)]
        return self.structure.build_group_matrix(grouping, self.table) * loadings

    def gather_coefficients(self, draws: Draws) -> list[FloatArray]:
        """Return a (column, draw) array for each of `blocks`."""
        coefficients = [draws.coefficients.reshape(draws.size, -1).T]
        for grouping, effects in zip(self.structure.predictor.groups, draws.effects, strict=True):
            if grouping is self.integrated:
                continue
            centering = np.linalg.inv(self.structure.compute_uncentering(grouping))
            by_draw = effects.reshape(draws.size, *effects.shape[2:])
            values = np.tensordot(centering, by_draw, (1, 2)).transpose(0, 2, 1)
            values = values.reshape(-1, draws.size)
            if (factor := grouping.relatedness_factor) is not None:
                values = np.linalg.solve(factor.T @ factor, factor.T @ values)
            coefficients.append(values)
        return coefficients


def multiply_blocks(blocks: list[Matrix], coefficients: list[FloatArray]) -> FloatArray:
    """Compute the (row, draw) linear predictor."""
    total = blocks[0] @ coefficients[0]
    for block, values in zip(blocks[1:], coefficients[1:], strict=True):
        total += block @ values
    return np.asarray(total)
