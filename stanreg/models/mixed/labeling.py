"""The conversion of sampled arrays to named draws in the user's basis."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from stanreg.distributions.draws import Draws
from stanreg.distributions.resolved_priors import CENTERED_PREFIX, ResolvedPriors
from stanreg.distributions.scale_priors import FixedValue
from stanreg.models.mixed.effect_blocks import (
    EffectBlock,
    build_correlation_factor,
    list_correlated_pairs,
)
from stanreg.models.mixed.group_posterior import draw_group_effects
from stanreg.models.mixed.parameter_layout import Hyperparameters
from stanreg.models.mixed.rows import WeightedRows
from stanreg.models.mixed.stan_adapter import SampledParameters
from stanreg.models.mixed.structure import EffectStructure
from stanreg.models.mixed.variance import VarianceModel
from stanreg.utils.arrays import FloatArray


@dataclass(frozen=True)
class DrawLabeler:
    """Names a mixed model's draws. `effects` holds the mean's blocks, and then the variance's.

    `get_rows` is called only to draw group effects that were integrated out.
    """

    priors: ResolvedPriors
    structure: EffectStructure
    variance: VarianceModel | None
    effects: tuple[EffectBlock, ...]
    get_rows: Callable[[], WeightedRows]

    def label_draws(
        self,
        sampled: SampledParameters,
        sample_stats: dict[str, FloatArray],
        rng: np.random.Generator,
    ) -> Draws:
        """Name the hyperparameters, and express the effects in the user's basis."""
        hyperparameters, sigma = sampled.hyperparameters, sampled.hyperparameters.sigma
        scalars = {} if isinstance(self.priors.sigma, FixedValue) else {"sigma": sigma}
        factor = self._build_covariance_factor(hyperparameters)
        scalars |= self._label_covariance(factor)
        if self.variance:
            scalars |= self.variance.label_reported(sigma, sampled.gamma)
        if g_hyperprior := self.priors.beta.g_hyperprior:
            scalars[g_hyperprior.name] = hyperparameters.g
        scalars |= hyperparameters.error_parameters
        # The group effects are drawn in the priors' basis, so the covariance is converted last.
        draws = Draws(sampled.columns, scalars, sample_stats)
        draws = self.attach_effects(draws, sigma, sampled.gamma, sampled.groups, rng)
        factor = block_diag(*(structure.uncentering for structure in self._structures)) @ factor
        return replace(
            draws,
            scalar_parameters=scalars | self._label_covariance(factor),
            covariance_factors=self._split_covariance_factor(factor),
        )

    def attach_effects(
        self,
        draws: Draws,
        sigma: FloatArray,
        gamma: FloatArray,
        groups: FloatArray | None,
        rng: np.random.Generator,
    ) -> Draws:
        """Split the columns of `draws` into coefficients and effects, drawing `groups` if None."""
        if (largest := self.structure.largest) and groups is None:
            groups = draw_group_effects(self.get_rows(), largest, draws, sigma, gamma, rng)
        coefficients, effects = self.structure.split_coefficients(draws.coefficients, groups)
        return replace(
            draws,
            coefficients=coefficients,
            effects=self.structure.uncenter(effects),
            variance=self.variance.build_draws(sigma, gamma) if self.variance else None,
        )

    def label_latent(self, sampled: SampledParameters) -> dict[str, FloatArray]:
        """Name all that Stan sampled, other than the summary's rows and the mean's smooths."""
        latent = {}
        if self.priors.sd_names != list(self.priors.sds):
            factor = self._build_covariance_factor(sampled.hyperparameters)
            latent = {
                CENTERED_PREFIX + name: values
                for name, values in self._label_covariance(factor).items()
                if name not in self.priors.sds
            }
        _, effects = self.structure.split_coefficients(sampled.columns, sampled.groups)
        latent |= self.structure.label_effects(effects)
        if self.variance:
            latent |= self.variance.label_latent(sampled.gamma)
        return latent

    @property
    def _structures(self) -> list[EffectStructure]:
        return [self.structure, self.variance.structure] if self.variance else [self.structure]

    @property
    def _learned_effects(self) -> tuple[EffectBlock, ...]:
        return self.effects[: len(self.priors.sds)]

    def _build_covariance_factor(self, hyperparameters: Hyperparameters) -> FloatArray:
        """Build the Cholesky factor of the covariance of all effects whose SDs are learned."""
        effects = self._learned_effects
        factor = build_correlation_factor(effects, hyperparameters.partial_correlations)
        return hyperparameters.sds[..., : len(effects), None] * factor

    def _label_covariance(self, factor: FloatArray) -> dict[str, FloatArray]:
        """Name the SDs and correlations of a (chain, draw, effect, effect) covariance `factor`."""
        sds = np.asarray(np.hypot.reduce(factor, axis=-1, initial=0.0))
        sds_by_name = {effect.name: sds[..., k] for k, effect in enumerate(self._learned_effects)}
        scalars = {name: sds_by_name[name] for name in self.priors.sd_names}
        names = [name for structure in self._structures for name in structure.correlation_names]
        factor = factor / sds[..., None]
        for name, (j, k) in zip(names, list_correlated_pairs(self.effects), strict=True):
            scalars[name] = np.clip((factor[..., j, :] * factor[..., k, :]).sum(axis=-1), -1, 1)
        return scalars

    def _split_covariance_factor(self, factor: FloatArray) -> dict[str, FloatArray]:
        """Extract the diagonal block of each grouping factor that has correlated effects."""
        factors, names = {}, [effect.name for effect in self.effects]
        for structure in self._structures:
            for grouping in structure.groupings:
                if grouping.correlated_pairs:
                    start = names.index(grouping.format_sd_names(structure.prefix)[0])
                    block = slice(start, start + len(grouping.terms))
                    factors[structure.prefix + grouping.name] = factor[..., block, block].copy()
        return factors
