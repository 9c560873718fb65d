"""A Gibbs sampler for the fixed-effects model: β given σ, then σ given β, in turn.

It works in the coordinates θ of the model's target, and `variance` is σ² in the model's unit.
The updates are vectorized over the chains.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from stanreg.distributions.draws import Draws
from stanreg.distributions.resolved_priors import ResolvedPriors
from stanreg.distributions.scale_priors import FixedValue, GHyperprior, InverseGamma
from stanreg.models.diagonal_target import DiagonalTarget
from stanreg.utils.arrays import FloatArray

WARMUP_SWEEPS = 50


@dataclass(frozen=True)
class GibbsSampler:
    """Samples `target`, whose `n` rows have their outcome divided by `unit`.

    `typical_g` is the fixed g, or the initial value of a learned one. In the methods, `z` holds the
    standard normal variables of each retained sweep, as (chain, sweep, coefficient).
    """

    target: DiagonalTarget
    priors: ResolvedPriors
    n: int
    unit: float
    typical_g: float
    rng: np.random.Generator

    @property
    def observation_count(self) -> int:
        """The number of observations with SD σ, including the prior's pseudo-observations."""
        beta = self.priors.beta
        return self.n + beta.rank if beta.scales_with_sigma else self.n

    def sample(self, shape: tuple[int, int], thin: int) -> Draws:
        """Draw `shape` = (chains, draws), with `thin` times the default number of sweeps."""
        beta, prior, p = self.priors.beta, self.priors.sigma, len(self.target.origin)
        is_sigma_known, g_prior = isinstance(prior, FixedValue), beta.g_hyperprior
        # The autocorrelation of σ is about p/observation_count, which this thinning removes.
        thin *= int(
            np.clip(round(self.observation_count / max(self.observation_count - p, 1)), 1, 25)
        )
        z = self.rng.standard_normal((shape[0], WARMUP_SWEEPS + shape[1], p))
        initial_variance = (
            np.ones(shape[0]) if is_sigma_known else self.rng.lognormal(size=shape[0])
        )
        is_conjugate = isinstance(prior, InverseGamma) and beta.scales_with_sigma and not g_prior
        run_chains = self._run_conjugate if is_conjugate else self._run_general
        traces = run_chains(z, initial_variance, thin)
        theta, variance, g = (values[:, WARMUP_SWEEPS:] for values in traces)
        scalar_parameters = {} if is_sigma_known else {"sigma": self.unit * np.sqrt(variance)}
        if g_prior:
            scalar_parameters[g_prior.name] = g
        return Draws(self.target.compute_coefficients(theta), scalar_parameters)

    def _run_conjugate(
        self, z: FloatArray, initial_variance: FloatArray, thin: int
    ) -> tuple[FloatArray, ...]:
        """Return the traces of θ, σ² and g under a conjugate prior.

        Drawing θ adds σ²|z|² to the minimum sum of squares, so a sweep is a scalar update.
        """
        target, prior, g = self.target, self.priors.sigma, self.typical_g
        assert isinstance(prior, InverseGamma)
        chain_count, sweep_count, p = z.shape
        min_sum_squares = (
            float(target.compute_min_sum_squares(g)) + prior.sum_squares / self.unit**2
        )
        squared_norms: FloatArray = self.rng.chisquare(p, (chain_count, sweep_count * thin))
        squared_norms[:, thin - 1 :: thin] = np.einsum("csp,csp->cs", z, z)
        divisors = self.rng.chisquare(
            self.observation_count + prior.df, (chain_count, sweep_count * thin)
        )

        def update_variance(variance: float, noise: tuple[float, float]) -> float:
            return (min_sum_squares + variance * noise[0]) / noise[1]

        chain_noises = map(zip, squared_norms.tolist(), divisors.tolist(), strict=True)
        traces = np.array(
            [
                [*accumulate(noise, update_variance, initial=float(initial))]
                for noise, initial in zip(chain_noises, initial_variance, strict=True)
            ]
        )
        previous_variance, variance = traces[:, thin - 1 : -1 : thin], traces[:, thin::thin]
        mean, precision = target.compute_conditional(1.0, g)
        theta = mean + np.sqrt(previous_variance[..., None] / precision) * z
        return theta, variance, np.full_like(variance, g)

    def _run_general(
        self, z: FloatArray, variance: FloatArray, thin: int
    ) -> tuple[FloatArray, ...]:
        """Return the traces of θ, σ² and g under any prior."""
        target, beta = self.target, self.priors.beta
        traces = (np.empty(z.shape), *np.empty((2, *z.shape[:2])))
        g = np.full(len(z), self.typical_g)
        for step in range(z.shape[1] * thin):
            if beta.g_hyperprior:
                g = self._draw_g(g, variance, beta.g_hyperprior)
            prior_variance = g * variance if beta.scales_with_sigma else 1.0
            mean, precision = target.compute_conditional(variance, prior_variance)
            noise = self.rng.standard_normal(mean.shape) if step % thin else z[:, step // thin]
            theta = mean + noise / np.sqrt(precision)
            sum_squares = target.likelihood.evaluate(theta)
            if beta.scales_with_sigma:
                sum_squares += target.prior.evaluate(theta) / g
            variance = self._draw_variance(variance, sum_squares)
            for trace, value in zip(traces, (theta, variance, g), strict=True):
                trace[:, step // thin] = value
        return traces

    def _draw_variance(self, variance: FloatArray, sum_squares: FloatArray) -> FloatArray:
        prior, unit = self.priors.sigma, self.unit
        if isinstance(prior, FixedValue):
            return variance
        if isinstance(prior, InverseGamma):
            total = sum_squares + prior.sum_squares / unit**2
            return total / self.rng.chisquare(self.observation_count + prior.df, len(total))

        def compute_log_density(log_value: FloatArray) -> FloatArray:
            deviance = self.observation_count * log_value + sum_squares / np.exp(log_value)
            return prior.compute_log_density(log_value / 2 + np.log(unit)) - deviance / 2

        return self._run_metropolis(variance, compute_log_density, self.observation_count / 2)

    def _draw_g(self, g: FloatArray, variance: FloatArray, prior: GHyperprior) -> FloatArray:
        """Draw g given σ alone, because g and β are strongly dependent when g is small."""
        target, rank = self.target, self.priors.beta.rank

        def compute_log_density(log_g: FloatArray) -> FloatArray:
            g = np.exp(log_g)
            theta, precision = target.compute_conditional(1.0, g)
            sum_squares = target.likelihood.evaluate(theta) + target.prior.evaluate(theta) / g
            deviance = rank * log_g + np.log(precision).sum(axis=1) + sum_squares / variance
            return prior.compute_log_density(log_g) - deviance / 2

        return self._run_metropolis(g, compute_log_density, (rank + 1) / 2, (0.5, 1, 2, 4) * 2)

    def _run_metropolis(
        self,
        value: FloatArray,
        log_density: Callable[[FloatArray], FloatArray],
        curvature: float,
        step_scales: tuple[float, ...] = (1,) * 8,
    ) -> FloatArray:
        """Update `value` by one random-walk step on the log scale for each of `step_scales`."""
        log_value = np.log(value)
        current, shape = log_density(log_value), (len(step_scales), len(log_value))
        steps = self.rng.normal(0, 2.4 / np.sqrt(curvature), shape)
        steps *= np.reshape(step_scales, (-1, 1))
        for step, threshold in zip(steps, self.rng.exponential(size=shape), strict=True):
            proposed = log_density(log_value + step)
            accepted = proposed + threshold > current
            log_value, current = (
                np.where(accepted, log_value + step, log_value),
                np.where(accepted, proposed, current),
            )
        return np.exp(log_value)
