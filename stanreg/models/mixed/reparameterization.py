"""Coordinates in which a model's coefficients are nearly independent, given its hyperparameters.

The blocks are eliminated in turn: the fixed effects first, then the effect blocks from last to
first. Stan builds them in the opposite order, each centered on those that it has already built.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from stanreg.exact.conditional import diagonalize
from stanreg.models.mixed.marginalized_model import MarginalizedLinearModel
from stanreg.models.mixed.parameter_layout import Hyperparameters
from stanreg.utils.arrays import BoolArray, FloatArray

# The columns of `noise_shares`: a constant, σ², and then each effect's variance.
CONSTANT_SOURCE, SIGMA_SOURCE, FIRST_EFFECT_SOURCE = range(3)
_FIXED_EFFECTS = -1  # their block index


@dataclass(frozen=True)
class Reparameterization:
    """The map coefficients = origin + basis·a, and a normal approximation to the likelihood of a.

    Attributes
    ----------
    information, score : (coefficient,)
        The diagonal of the information matrix, and the score at a = 0.
    coupling : (coefficient, coefficient)
        The information between each element and those of the blocks that Stan builds before it.
    noise_shares : (coefficient, 2 + effect)
        How each element's sampling variance splits among a constant, σ² and each effect's variance.
    """

    origin: FloatArray
    basis: FloatArray
    information: FloatArray
    score: FloatArray
    coupling: FloatArray
    noise_shares: FloatArray


def build_reparameterization(
    model: MarginalizedLinearModel, hyperparameters: Hyperparameters
) -> Reparameterization:
    """Build the coordinates that suit `model` at `hyperparameters`.

    An effect block's basis is σ times a rotation, so that its elements stay independent a priori.
    """
    p, sigma = model.p, float(hyperparameters.sigma)
    factor = model.build_relative_factor(hyperparameters)
    stacked, effect_indices, _ = model.partial_out_groups(factor)
    residuals, sources = stacked / sigma, effect_indices + FIRST_EFFECT_SOURCE
    column_count = residuals.shape[1] - 1
    origin = np.zeros(column_count)
    origin[:p] = model.compute_conditional(hyperparameters).diagonal.center[:p]
    residuals[:, -1] -= residuals[:, :p] @ origin[:p]
    prior_sd = sigma * np.sqrt(hyperparameters.g) if model.prior.scales_with_sigma else 1.0
    prior_rows = model.prior.build_pseudo_rows(p) / prior_sd
    prior_rows[:, -1] -= prior_rows[:, :p] @ origin[:p]
    bases: dict[int, FloatArray] = {}
    cross_products = np.zeros((column_count, column_count + 1))
    shares = np.zeros((column_count, FIRST_EFFECT_SOURCE + len(factor)))
    information, is_remaining = np.zeros(column_count), np.ones(column_count + 1, dtype=bool)
    for k in [*([_FIXED_EFFECTS] if p else []), *reversed(range(model.q, len(factor)))]:
        if k == _FIXED_EFFECTS:
            columns = slice(0, p)
            bases[k] = _build_fixed_effect_basis(
                residuals[:, [*range(p), -1]], prior_rows, sources >= FIRST_EFFECT_SOURCE
            )
            penalty, target = prior_rows[:, :p] @ bases[k], prior_rows[:, -1]
            penalty_source = SIGMA_SOURCE if model.prior.scales_with_sigma else CONSTANT_SOURCE
        else:
            columns = model.effect_columns[k]
            gram = residuals[:, columns].T @ residuals[:, columns]
            if k + 1 < len(factor) and model.effects[k + 1].first_correlated_index <= k:
                bases[k] = bases[k + 1]  # correlated blocks must share a rotation
            else:
                bases[k] = sigma * np.linalg.eigh(gram)[1]
            penalty, target = np.eye(len(gram)) / factor[k, k], np.zeros(len(gram))
            penalty_source = FIRST_EFFECT_SOURCE + k
        block = residuals[:, columns] @ bases[k]
        is_remaining[columns] = False
        information[columns] = np.square(block).sum(axis=0)
        cross_products[columns, is_remaining] = block.T @ residuals[:, is_remaining]
        for source in np.unique(sources):
            shares[columns, source] = np.square(block[sources == source]).sum(axis=0)
        if is_remaining[:-1].any():
            block = np.vstack([block, penalty])
            sources = np.append(sources, np.full(len(penalty), penalty_source))
            penalty_rows = np.column_stack([np.zeros((len(target), column_count)), target])
            residuals = np.vstack([residuals, penalty_rows])
            residuals[:, is_remaining] -= block @ np.linalg.solve(
                block.T @ block, block.T @ residuals[:, is_remaining]
            )
    basis = block_diag(*(bases[k] for k in sorted(bases)))
    shares[:, SIGMA_SOURCE] += 1e-12 * information + 1e-200
    shares /= shares.sum(axis=1, keepdims=True)
    shares[:, FIRST_EFFECT_SOURCE:] /= (hyperparameters.sds / sigma) ** 2
    score, coupling = cross_products[:, -1], cross_products[:, :-1] @ basis
    return Reparameterization(origin, basis, information, score, coupling, shares)


def _build_fixed_effect_basis(
    rows: FloatArray, prior_rows: FloatArray, is_between_groups: BoolArray
) -> FloatArray:
    """Diagonalize the prior together with the data.

    If the prior is weak, separate instead the directions that are estimated between groups from
    those that are estimated within them, which gains more.
    """
    diagonal = diagonalize(rows, prior_rows, 1.0)
    if not is_between_groups.any() or diagonal.prior_root.max() > 0.3:
        return diagonal.basis
    between = rows[is_between_groups, :-1] @ diagonal.basis
    return np.asarray(diagonal.basis @ np.linalg.eigh(between.T @ between)[1])
