"""Draws of a mixed model's parameters from their priors."""

from dataclasses import replace

import numpy as np

from stanreg.distributions.resolved_priors import ResolvedPriors
from stanreg.models.mixed.effect_blocks import (
    EffectBlock,
    build_correlation_factor,
    compute_lkj_shapes,
)
from stanreg.models.mixed.parameter_layout import Hyperparameters
from stanreg.models.mixed.stan_adapter import SampledParameters
from stanreg.models.mixed.structure import EffectStructure
from stanreg.utils.arrays import FloatArray


def draw_prior_parameters(
    priors: ResolvedPriors,
    structure: EffectStructure,
    effects: tuple[EffectBlock, ...],
    rng: np.random.Generator,
    shape: tuple[int, int],
) -> SampledParameters:
    """Draw every parameter. `effects` holds the blocks of the mean, then those of the variance."""
    largest, beta_shapes = structure.largest, compute_lkj_shapes(effects)
    hyperparameters = Hyperparameters(
        priors.sigma.draw(rng, shape),
        np.moveaxis(
            np.reshape([block.prior.draw(rng, shape) for block in effects], (-1, *shape)), 0, -1
        ),
        2 * rng.beta(beta_shapes, beta_shapes, (*shape, len(beta_shapes))) - 1,
        priors.beta.draw_g(rng, shape),
    )
    beta = priors.beta.draw(rng, hyperparameters.sigma, hyperparameters.g)
    level_count = largest.independent_effect_count if largest else 0
    values = _draw_effects(effects, hyperparameters, level_count, rng)
    q, mean_block_count = len(largest.terms) if largest else 0, len(structure.effects)
    groups = None
    if largest:
        groups = np.stack(values[:q], axis=-1)
        if largest.relatedness_factor is not None:
            groups = largest.relatedness_factor @ groups
    gamma = np.concatenate([beta[..., :0], *values[mean_block_count:]], axis=-1)
    error_parameters = {
        name: prior.draw(rng, shape) for name, prior in priors.errors.parameter_priors.items()
    }
    columns = np.concatenate([beta, *values[q:mean_block_count]], axis=-1)
    return SampledParameters(
        replace(hyperparameters, error_parameters=error_parameters), columns, gamma, groups
    )


def _draw_effects(
    effects: tuple[EffectBlock, ...],
    hyperparameters: Hyperparameters,
    level_count: int,
    rng: np.random.Generator,
) -> list[FloatArray]:
    factor = hyperparameters.sds[..., None] * build_correlation_factor(
        effects, hyperparameters.partial_correlations
    )
    z = [
        rng.standard_normal((*hyperparameters.sigma.shape, block.size or level_count))
        for block in effects
    ]
    return [
        np.sum(
            [factor[..., j, k, None] * z[k] for k in range(block.first_correlated_index, j + 1)],
            axis=0,
        )
        for j, block in enumerate(effects)
    ]
