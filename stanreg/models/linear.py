"""The fixed-effects model with normal errors, computed from sufficient statistics."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, override

import numpy as np

from stanreg.cmdstan.compiler import PROGRAM_DIRECTORY
from stanreg.distributions.draws import Draws
from stanreg.distributions.resolved_priors import estimate_sigma
from stanreg.distributions.scale_priors import FixedValue, HalfT
from stanreg.exact.conditional import compute_conditional_posterior, diagonalize
from stanreg.exact.posterior import ExactPosterior, ScaleTransform
from stanreg.exact.solve import HyperparameterIntegrand, integrate_hyperparameter, solve_posterior
from stanreg.models.base import Model
from stanreg.models.diagonal_target import DiagonalTarget, build_diagonal_target
from stanreg.models.gibbs import GibbsSampler
from stanreg.models.stan_job import UNIT_METRIC_OPTIONS, StanJob
from stanreg.models.stan_priors import encode_sigma_prior
from stanreg.utils.arrays import FloatArray

if TYPE_CHECKING:
    from stanreg.cmdstan.output import StanOutput

# With few rows, a half-t prior that conflicts with the data can make the gradient in σ steep.
_HALF_T_FALLBACKS = ({"adapt_delta": 0.99}, {"adapt_delta": 0.998})


@dataclass(frozen=True)
class LinearModel(Model):
    """Fixed effects with normal errors of one variance, computed from sufficient statistics."""

    @override
    def supports(self, method: str) -> bool:
        # Its Stan programs have no learned g.
        is_supported = method != "nuts" or not self.priors.beta.g_hyperprior
        return is_supported and self.uses_sufficient_statistics and not self.program

    @cached_property
    def exact(self) -> ExactPosterior:
        """The exact posterior, with a learned g integrated by quadrature."""
        statistics, terms = self.model_data.statistics, self.model_data.design.terms
        beta = self.priors.beta
        unit = estimate_sigma(statistics, self.priors.sigma)
        compute_conditional = partial(
            compute_conditional_posterior,
            statistics.rows,
            statistics.n,
            statistics.log_weights / 2,
            unit=unit,
        )
        if (g_prior := beta.g_hyperprior) is None:
            return solve_posterior(compute_conditional(beta), terms, self.priors)
        integrand = HyperparameterIntegrand(
            lambda log_g: compute_conditional(beta.fix_g(math.exp(log_g))),
            lambda log_g, _: g_prior.compute_log_density(np.array(log_g)),
            {g_prior.name: ScaleTransform(0.0, 1.0)},
            math.log(statistics.n),
            step=0.5,
            independent=True,
        )
        return integrate_hyperparameter(integrand, terms, self.priors)

    @cached_property
    def sigma_quantiles(self) -> FloatArray:
        """The posterior quantiles of σ at the normal scores −1, 0 and 1."""
        if isinstance(self.priors.sigma, FixedValue):
            return np.full(3, self.priors.sigma.value)
        return self.exact.marginals["sigma"].compute_quantiles(np.array([-1.0, 0.0, 1.0]))

    @property
    def unit(self) -> float:
        """The samplers' unit of y and σ. Any positive value gives the same posterior."""
        return float(self.sigma_quantiles[1])

    @cached_property
    def typical_g(self) -> float:
        """The fixed g, the posterior median of a learned one, or 1 for any other prior."""
        beta = self.priors.beta
        if beta.g_hyperprior is None:
            return beta.g or 1.0
        return float(self.exact.marginals[beta.g_hyperprior.name].compute_quantiles(np.zeros(1))[0])

    @cached_property
    def target(self) -> DiagonalTarget:
        """The samplers' target. Its prior's sum of squares is that for g = 1."""
        statistics, beta = self.model_data.statistics, self.priors.beta
        data_rows = statistics.rows / self.unit
        prior_rows = beta.build_pseudo_rows(statistics.p) * math.sqrt(beta.g or 1.0)
        if beta.scales_with_sigma:
            prior_rows /= self.unit
        prior_sd = math.sqrt(self.typical_g)
        coordinates = diagonalize(data_rows, prior_rows / prior_sd, 1.0)
        return build_diagonal_target(
            data_rows, prior_rows, coordinates.center, coordinates.basis, self.typical_g
        )

    @override
    def draw_prior(self, rng: np.random.Generator, shape: tuple[int, int]) -> Draws:
        beta, sigma_prior = self.priors.beta, self.priors.sigma
        sigma, g = sigma_prior.draw(rng, shape), beta.draw_g(rng, shape)
        scalar_parameters = {} if isinstance(sigma_prior, FixedValue) else {"sigma": sigma}
        if beta.g_hyperprior:
            scalar_parameters[beta.g_hyperprior.name] = g
        return Draws(beta.draw(rng, sigma, g), scalar_parameters)

    @override
    def sample_gibbs(self, rng: np.random.Generator, shape: tuple[int, int], thin: int) -> Draws:
        n = self.model_data.statistics.n
        sampler = GibbsSampler(self.target, self.priors, n, self.unit, self.typical_g, rng)
        return sampler.sample(shape, thin)

    @override
    def build_stan_job(self, rng: np.random.Generator) -> StanJob:
        likelihood, prior = self.target.likelihood, self.target.prior
        data: dict[str, Any] = {
            "p": self.model_data.statistics.p,
            "g": self.typical_g,
            "data_precision": likelihood.precision,
            "data_cross": likelihood.cross,
            "data_sum_squares": likelihood.sum_squares,
            "prior_precision": prior.precision,
            "prior_cross": prior.cross,
            "prior_sum_squares": prior.sum_squares,
        }
        if isinstance(self.priors.sigma, FixedValue):
            return StanJob(
                PROGRAM_DIRECTORY / "known_sigma.stan",
                data,
                UNIT_METRIC_OPTIONS,
                self._convert_output,
            )
        data |= self._build_sigma_data()
        convert_output = partial(self._convert_output, sigma_data=data)
        return StanJob(
            PROGRAM_DIRECTORY / "inverse_gamma.stan",
            data,
            UNIT_METRIC_OPTIONS,
            convert_output,
            _HALF_T_FALLBACKS if isinstance(self.priors.sigma, HalfT) else (),
        )

    def _build_sigma_data(self) -> dict[str, Any]:
        """Build the Stan data for the prior on σ and for its change of variables."""
        statistics, beta = self.model_data.statistics, self.priors.beta
        prior_data = encode_sigma_prior(self.priors.sigma, self.unit)
        sigma_sum_squares = prior_data["sigma_sum_squares"]
        min_sum_squares = (
            float(self.target.compute_min_sum_squares(self.typical_g))
            if beta.scales_with_sigma
            else statistics.compute_rss_and_df()[0] / self.unit**2
        )
        softplus_scale = math.sqrt(max(2 * (min_sum_squares + sigma_sum_squares), 1e-12))
        softplus = softplus_scale * self.unit / self.sigma_quantiles
        high, middle, low = softplus + np.log(-np.expm1(-softplus))
        return {
            "n": statistics.n,
            "prior_rank": beta.rank,
            "prior_scales_with_sigma": int(beta.scales_with_sigma),
            **prior_data,
            "w_center": middle,
            "w_scale": (high - low) / 2,
            "softplus_scale": softplus_scale,
        }

    def _convert_output(
        self, output: StanOutput, sigma_data: dict[str, Any] | None = None
    ) -> Draws:
        """Apply the program's change of variables here, which halves the size of Stan's output."""
        sigma, scalar_parameters = np.ones(()), {}
        if sigma_data is not None:
            x = sigma_data["w_center"] + sigma_data["w_scale"] * output.get_variable("w")[..., 0]
            sigma = sigma_data["softplus_scale"] / np.logaddexp(0, x)
            scalar_parameters = {"sigma": self.unit * sigma}
        if self.priors.beta.scales_with_sigma:
            mean, precision = self.target.compute_conditional(1.0, self.typical_g)
            sd = sigma[..., None] / np.sqrt(precision)
        else:
            mean, precision = self.target.compute_conditional(sigma**2, 1.0)
            sd = 1 / np.sqrt(precision)
        coefficients = self.target.compute_coefficients(mean + sd * output.get_variable("z"))
        return Draws(coefficients, scalar_parameters, output.get_sample_stats())
