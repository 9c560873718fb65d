"""The data of the mixed-model Stan programs, and the conversion of their output."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import block_diag

from stanreg.models.mixed.effect_blocks import (
    EffectBlock,
    compute_lkj_shapes,
    list_correlated_pairs,
)
from stanreg.models.mixed.laplace import HyperparameterMode, LaplaceApproximation
from stanreg.models.mixed.likelihoods.base import Likelihood
from stanreg.models.mixed.marginalized_model import MarginalizedLinearModel
from stanreg.models.mixed.parameter_layout import (
    Hyperparameters,
    ParameterKind,
    ParameterLayout,
    build_parameter_layout,
)
from stanreg.models.mixed.reparameterization import (
    CONSTANT_SOURCE,
    FIRST_EFFECT_SOURCE,
    SIGMA_SOURCE,
    Reparameterization,
    build_reparameterization,
)
from stanreg.models.stan_priors import encode_half_t, encode_sigma_prior
from stanreg.utils.arrays import FloatArray

if TYPE_CHECKING:
    from stanreg.cmdstan.output import StanOutput


@dataclass(frozen=True)
class SampledParameters:
    """Draws in the data's units.

    Attributes
    ----------
    columns : (chain, draw, column)
        The coefficients of the mean's design matrix.
    gamma : (chain, draw, variance column)
        The coefficients of the variance's design matrix.
    groups : (chain, draw, level, term), optional
        The effects of the largest grouping factor, unless they were integrated out.
    """

    hyperparameters: Hyperparameters
    columns: FloatArray
    gamma: FloatArray
    groups: FloatArray | None


@dataclass(frozen=True)
class StanAdapter:
    """Stan works in the coordinates of `approximation`, with the outcome in units of its σ.

    `effects` holds the blocks of the mean, and then those of the variance.
    """

    mean: MarginalizedLinearModel
    effects: tuple[EffectBlock, ...]
    likelihood: Likelihood[Any]
    approximation: LaplaceApproximation

    def build_data(self) -> dict[str, Any]:
        """Build the data of `likelihood.program`."""
        return (
            self._build_row_data()
            | self._build_hyperparameter_data()
            | self._build_prior_data()
            | self._build_approximation_data()
            | self.likelihood.build_stan_data(self.approximation)
        )

    def convert_output(self, output: StanOutput) -> SampledParameters:
        """Convert Stan's draws to the data's units and the design matrices' columns."""
        theta = output.get_variable("theta") + self._log_units
        coordinates = self._reparameterizations[0]
        coefficients = np.concatenate(
            [output.get_variable("beta"), output.get_variable("effects")], axis=-1
        )
        columns, gamma = np.split(coefficients, [len(coordinates.origin)], axis=-1)
        groups = self.likelihood.read_group_effects(output, self.mean.q)
        return SampledParameters(
            self._layout.unpack(theta[..., self._layout.free_indices]),
            coordinates.origin + columns @ coordinates.basis.T,
            gamma @ self._gamma_basis.T,
            None if groups is None else self._unit * groups,
        )

    @cached_property
    def _layout(self) -> ParameterLayout:
        return build_parameter_layout(
            self.mean.sigma_prior,
            self.effects,
            self.mean.prior.g_hyperprior,
            self.likelihood.parameters,
        )

    @cached_property
    def _unit(self) -> float:
        return float(self.approximation.mean.hyperparameters.sigma)

    @cached_property
    def _log_units(self) -> FloatArray:
        """The log of each hyperparameter's unit. Only σ and the mean's SDs have the outcome's."""
        scaled = [
            parameter
            for parameter in self.mean.layout.parameters
            if parameter.kind in (ParameterKind.SIGMA, ParameterKind.SD)
        ]
        is_scaled = [parameter in scaled for parameter in self._layout.parameters]
        return np.where(is_scaled, math.log(self._unit), 0.0)

    @property
    def _modes(self) -> list[HyperparameterMode]:
        return [mode for mode in (self.approximation.mean, self.approximation.variance) if mode]

    @cached_property
    def _reparameterizations(self) -> list[Reparameterization]:
        return [build_reparameterization(mode.model, mode.hyperparameters) for mode in self._modes]

    @property
    def _gamma_basis(self) -> FloatArray:
        if self.approximation.variance is None:
            return np.zeros((0, 0))
        return self._reparameterizations[1].basis

    def _build_row_data(self) -> dict[str, Any]:
        rows, coordinates, q = self.mean.rows, self._reparameterizations[0], self.mean.q
        design, blocks = rows.data[:, :-1], self.effects[q:]
        variance_design = rows.variance @ self._gamma_basis
        if not variance_design.size:
            variance_design = np.zeros((0, 0))
        pairs = list_correlated_pairs(self.effects)
        return {
            "n": round(rows.observation_count.sum()),
            "N": len(design),
            "p": self.mean.p,
            "r": design.shape[1] - self.mean.p,
            "v": variance_design.shape[1],
            "variance_row_count": len(variance_design),
            "y": (rows.data[:, -1] - design @ coordinates.origin) / self._unit,
            "X": design @ coordinates.basis / self._unit,
            "V": variance_design,
            "q": q,
            "J": len(rows.group_multiplicity),
            "grouped_row_count": len(rows.z),
            "group_start": rows.group_indicator_matrix.indptr + 1,
            "Z": rows.z.T,
            "group_multiplicity": rows.group_multiplicity,
            "block_count": len(blocks),
            "block_start": np.cumsum([1, *(block.size for block in blocks)]),
            "first_correlated_block": [block.first_correlated_index - q + 1 for block in blocks],
            "pair_count": len(pairs),
            "pair": np.array(pairs, dtype=int) + 1,
        }

    def _build_hyperparameter_data(self) -> dict[str, Any]:
        layout = self._layout
        free_center, covariance = self._combine_modes()
        values, vectors = np.linalg.eigh(covariance)
        center = np.zeros(len(layout.parameters))
        center[layout.free_indices] = free_center
        center[list(layout.fixed_values)] = np.log(list(layout.fixed_values.values()))
        scale = np.zeros((len(center), len(free_center)))
        scale[layout.free_indices] = vectors * np.sqrt(np.abs(values)) @ vectors.T
        return {
            "H": len(center),
            "S": len(free_center),
            "theta_center": center - self._log_units,
            "theta_scale": scale,
        }

    def _combine_modes(self) -> tuple[FloatArray, FloatArray]:
        """Return the center and covariance of all free hyperparameters, in the layout's order."""
        layout, error_fit = self._layout, self.approximation.error_fit
        parameters = layout.free_parameters
        center, covariance = np.zeros(len(parameters)), np.zeros((len(parameters),) * 2)
        for mode in self._modes:
            indices = [parameters.index(entry) for entry in mode.model.layout.free_parameters]
            center[indices], covariance[np.ix_(indices, indices)] = mode.center, mode.covariance
        if error_fit and error_fit.center is not None and error_fit.covariance is not None:
            indices, joint = layout.find_free_indices(ParameterKind.ERROR), error_fit.covariance
            center[indices] = error_fit.center[1:]
            covariance[np.ix_(indices, indices)] = joint[1:, 1:]
            for k in layout.find_free_indices(ParameterKind.SIGMA):
                covariance[k, k] = max(covariance[k, k], joint[0, 0])
                covariance[k, indices] = covariance[indices, k] = joint[0, 1:]
        return center, covariance

    def _build_prior_data(self) -> dict[str, Any]:
        prior, sigma_prior, p = self.mean.prior, self.mean.sigma_prior, self.mean.p
        coordinates, g = self._reparameterizations[0], prior.g_hyperprior
        factor = prior.precision_factor / (self._unit if prior.scales_with_sigma else 1.0)
        sd_priors = [
            encode_half_t(block.prior, self._unit if k < len(self.mean.effects) else 1.0)
            for k, block in enumerate(self.effects)
        ]
        return {
            "prior_rank": prior.rank,
            "prior_factor": factor @ coordinates.basis[:p, :p],
            "prior_target": factor @ (prior.mean - coordinates.origin[:p]),
            "prior_scales_with_sigma": int(prior.scales_with_sigma),
            **encode_sigma_prior(sigma_prior, self._unit),
            "sd_df": [df for df, _ in sd_priors],
            "sd_inverse_scale": [inverse_scale for _, inverse_scale in sd_priors],
            "partial_shape": compute_lkj_shapes(self.effects),
            "g_prior": [g.power, g.shifted_power, g.rate] if g else np.zeros(3),
        }

    def _build_approximation_data(self) -> dict[str, Any]:
        parts = self._reparameterizations
        p, column_count = self.mean.p, len(parts[0].origin)
        information = np.concatenate([part.information for part in parts])
        score = np.concatenate([part.score for part in parts])
        coupling = block_diag(*(part.coupling for part in parts))
        shares = parts[0].noise_shares
        if self.approximation.variance:
            variance_shares = parts[1].noise_shares
            shares = block_diag(shares, variance_shares[:, FIRST_EFFECT_SOURCE:])
            # The linearized variance model has σ = 1, so its sampling variance is constant.
            shares[column_count:, CONSTANT_SOURCE] = variance_shares[:, SIGMA_SOURCE]
        coupled_count = sum(block.size for block in self.effects[:-1])
        return {
            "beta_information": information[:p],
            "beta_score": score[:p],
            "beta_coupling": coupling[:p, p:column_count],
            "effect_information": information[p:],
            "effect_score": score[p:],
            "coupled_effect_count": coupled_count,
            "effect_coupling": coupling[p:, p : p + coupled_count],
            "noise_shares": shares,
        }
