"""A sub-model's Bayes factor and posterior, from its column count and residual sum of squares."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stanreg.design.sufficient_statistics import EXACT_FIT_TOLERANCE
from stanreg.distributions.coefficient_priors import Zellner
from stanreg.distributions.scale_priors import FixedValue, GHyperprior, InverseGamma
from stanreg.exact.g_prior_integrals import FixedG, LearnedG
from stanreg.selection.model_space import ModelSpace
from stanreg.utils.arrays import FloatArray, IntArray
from stanreg.utils.exceptions import StanregError


@dataclass(frozen=True)
class SubmodelPosteriors:
    """Posteriors of many models, in the units of `ModelSpace.centered_r_factor`.

    Every field has the shape (models,). `shrunk_count` is the number of columns under the g-prior.
    Given v = 1/(1 + g), σ² is scaled inverse chi-squared with the scale variance·(1 + signal·v/df).
    """

    log_bayes_factor: FloatArray
    shrunk_count: IntArray
    variance: FloatArray
    signal: FloatArray
    mean_v: FloatArray
    variance_v: FloatArray


@dataclass(frozen=True)
class MarginalLikelihood:
    """The marginal likelihood of any model in `space`, under a g-prior."""

    space: ModelSpace
    prior: Zellner
    sigma: FixedValue | InverseGamma

    @cached_property
    def df(self) -> float:
        """The degrees of freedom of the Student-t posterior, which all models share."""
        if isinstance(self.sigma, FixedValue):
            return math.inf
        n = self.space.model_data.statistics.n
        return (n if self.prior.shrink_intercept else n - 1) + self.sigma.df

    @cached_property
    def g(self) -> FixedG | LearnedG:
        """The integrator over g."""
        statistics = self.space.model_data.statistics
        g = self.prior.resolve_g(statistics.n)
        if isinstance(g, GHyperprior):
            return LearnedG(g, self.df, min(statistics.p, statistics.n))
        return FixedG(g, self.df)

    def compute_posteriors(self, column_counts: IntArray, rss: FloatArray) -> SubmodelPosteriors:
        """Compute posteriors from non-intercept `column_counts` and `rss`, both (models,)."""
        models = self._compute_unnormalized_posteriors(column_counts, rss)
        return replace(models, log_bayes_factor=models.log_bayes_factor - self._null_log_evidence)

    def compute_mean_sigma_squared(self, models: SubmodelPosteriors, shrunk: bool) -> FloatArray:
        """Compute the posterior mean of σ², or of σ²(1 − v) if `shrunk`; NaN if undefined."""
        v, signal_per_df = models.mean_v, models.signal / self.df
        factor = (
            (1 - v) + signal_per_df * (v - v * v - models.variance_v)
            if shrunk
            else 1 + signal_per_df * v
        )
        return models.variance * factor * (1 / (1 - 2 / self.df) if self.df > 2 else math.nan)

    @cached_property
    def _null_rss(self) -> float:
        """The residual sum of squares of the intercept-only model."""
        return float(np.square(self.space.centered_r_factor[:, -1]).sum())

    @cached_property
    def _null_log_evidence(self) -> float:
        null = self._compute_unnormalized_posteriors(
            np.zeros(1, dtype=int), np.array([self._null_rss])
        )
        return float(null.log_bayes_factor[0])

    def _compute_unnormalized_posteriors(
        self, column_counts: IntArray, rss: FloatArray
    ) -> SubmodelPosteriors:
        """Compute posteriors whose `log_bayes_factor` is not yet relative to the null model."""
        sigma = self.sigma
        outcome_norm = self.space.column_norms[-1]
        n = self.space.model_data.statistics.n
        if isinstance(sigma, FixedValue):
            variance = np.full(len(rss), (sigma.value / outcome_norm) ** 2)
            log_evidence = -rss / variance / 2
        else:
            if not sigma.proper and rss.min() < (4 * EXACT_FIT_TOLERANCE) ** 2:
                raise StanregError(
                    "A sub-model fits exactly: the outcome is a linear function of its terms, so σ "
                    "cannot be estimated. Remove any term that was computed from the outcome, or "
                    "give sigma as a number."
                )
            sum_squares, log_evidence = sigma.sum_squares / outcome_norm**2, 0.0
            if sigma.variance is None:  # the prior uses each model's least-squares estimate of σ²
                sum_squares = sigma.df * rss / (n - 1 - column_counts)
                log_evidence = sigma.df / 2 * np.log(rss / (n - 1 - column_counts))
            variance = (rss + sum_squares) / self.df
            log_evidence -= self.df / 2 * np.log(variance)
        total_ss, shrunk_count = self._null_rss, column_counts
        if self.prior.shrink_intercept:
            total_ss += (self.space.model_data.statistics.rows[0, -1] / outcome_norm) ** 2
            shrunk_count = column_counts + 1
        signal = np.maximum(total_ss - rss, 0) / variance
        log_factor, mean_v, variance_v = self.g.compute_integrals(shrunk_count, signal)
        return SubmodelPosteriors(
            log_evidence + log_factor, shrunk_count, variance, signal, mean_v, variance_v
        )
