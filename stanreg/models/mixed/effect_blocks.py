"""Blocks of normal effects, and the correlations between them."""

from dataclasses import dataclass

import numpy as np

from stanreg.distributions.scale_priors import FixedValue, HalfT
from stanreg.utils.arrays import FloatArray


@dataclass(frozen=True)
class EffectBlock:
    """Coefficients that share an SD, which has this `name` and `prior`.

    The block is correlated with the blocks from `first_correlated_index` up to itself. The blocks
    of the largest grouping factor have no columns, and so a `size` of 0.
    """

    name: str
    prior: HalfT | FixedValue
    size: int
    first_correlated_index: int


def list_correlated_pairs(effects: tuple[EffectBlock, ...]) -> list[tuple[int, int]]:
    """List the (row, column) of each correlation below the diagonal, in row-major order."""
    return [
        (j, k) for j, effect in enumerate(effects) for k in range(effect.first_correlated_index, j)
    ]


def compute_lkj_shapes(effects: tuple[EffectBlock, ...]) -> FloatArray:
    """Compute each pair's a: under LKJ(1), (partial correlation + 1)/2 is Beta(a, a)."""
    starts = [effect.first_correlated_index for effect in effects]
    pairs = list_correlated_pairs(effects)
    return np.array([(starts.count(starts[k]) - (k - starts[k])) / 2 for _, k in pairs])


def build_correlation_factor(
    effects: tuple[EffectBlock, ...], partial_correlations: FloatArray
) -> FloatArray:
    """Build the correlations' (..., effect, effect) Cholesky factor from (..., pair) values."""
    factor = np.zeros((*partial_correlations.shape[:-1], len(effects), len(effects)))
    unexplained = np.ones(factor.shape[:-1])
    for index, (j, k) in enumerate(list_correlated_pairs(effects)):
        factor[..., j, k] = partial_correlations[..., index] * np.sqrt(unexplained[..., j])
        unexplained[..., j] *= 1 - partial_correlations[..., index] ** 2
    return factor + np.sqrt(unexplained)[..., None] * np.eye(len(effects))
