"""Exact marginal distributions, and the columns of every summary table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from stanreg.distributions.quadrature import LOG_DENSITY_RANGE, NORMAL_SCORES
from stanreg.utils.arrays import FloatArray

SUMMARY_COLUMNS = ("mean", "sd", "lower", "median", "upper", "p_positive")


def compute_expectation(weights: FloatArray, values: FloatArray) -> FloatArray:
    """Compute the expectation of `values` (nodes, ...) under `weights` (nodes,).

    The result is NaN if the far tail still contributes to the sum, which indicates that the moment
    does not exist.
    """
    in_far_tail = weights < weights.max() * math.exp(10 - LOG_DENSITY_RANGE)
    magnitudes = np.abs(values)
    diverges = weights[in_far_tail] @ magnitudes[in_far_tail] > 0.01 * (weights @ magnitudes)
    return np.where(diverges, np.nan, weights @ values)


@dataclass(frozen=True)
class Mixture:
    """Several quantities, each a finite mixture of normals or of Student-t distributions.

    `location` and `scale` have the shape (components, quantities).
    """

    weights: FloatArray
    location: FloatArray
    scale: FloatArray
    df: float = math.inf

    def compute_moments(self) -> FloatArray:
        """Compute the means and SDs as (2, quantities), with NaN for undefined moments."""
        mean = self.weights @ self.location
        offsets = self.location - mean
        absolute_deviation = compute_expectation(self.weights, np.abs(offsets) + self.scale)
        inflation = 1 / (1 - 2 / self.df) if self.df > 2 else np.nan
        variance = compute_expectation(self.weights, offsets**2 + inflation * self.scale**2)
        return np.array(
            [
                np.where(np.isnan(absolute_deviation) | (self.df <= 1), np.nan, mean),
                np.sqrt(variance),
            ]
        )

    def summarize(self, tails: Sequence[float]) -> FloatArray:
        """Compute the summary table, of shape (quantities, `SUMMARY_COLUMNS`)."""
        mixture = self._pruned
        with np.errstate(divide="ignore", invalid="ignore"):
            standardized = np.nan_to_num(mixture.location / mixture.scale, nan=-np.inf)
        p_positive = mixture.weights @ self._compute_standard_cdf(standardized)
        return np.array(
            [*self.compute_moments(), *map(mixture._compute_quantile, tails), p_positive]
        ).T

    def __getitem__(self, quantity: int) -> Mixture:
        columns = slice(quantity, quantity + 1)
        return Mixture(self.weights, self.location[:, columns], self.scale[:, columns], self.df)

    def compute_normal_scores(self, values: FloatArray) -> FloatArray:
        """Compute Φ⁻¹(F(`values`)).

        `values` has the shape (quantities,), or any length if there is a single quantity.
        """
        mixture = self._pruned
        return special.ndtri(
            np.clip(
                mixture.weights @ self._compute_standard_cdf(mixture._standardize(values)),
                1e-15,
                1 - 1e-15,
            )
        )

    def compute_density(self, values: FloatArray) -> FloatArray:
        """Compute the density at `values`, shaped as for `compute_normal_scores`."""
        mixture = self._pruned
        return mixture.weights @ (
            np.exp(compute_student_log_density(mixture._standardize(values), self.df))
            / mixture.scale
        )

    @cached_property
    def _pruned(self) -> Mixture:
        """The mixture without components so small that they affect only the moments."""
        is_retained = self.weights > 1e-12
        if is_retained.all():
            return self
        weights = self.weights[is_retained] / self.weights[is_retained].sum()
        return Mixture(weights, self.location[is_retained], self.scale[is_retained], self.df)

    def _standardize(self, values: FloatArray) -> FloatArray:
        return (values - self.location) / self.scale

    def _compute_standard_cdf(self, z: FloatArray) -> FloatArray:
        return special.ndtr(z) if math.isinf(self.df) else special.stdtr(self.df, z)

    def _compute_quantile(self, prob: float) -> FloatArray:
        """Solve for the quantiles by Newton's method, bracketed by the components' quantiles."""
        # scipy.optimize.elementwise.find_root takes 2 to 10 times the CPU time: it cannot use
        # the density as a derivative, and has a higher overhead per call.
        z = special.ndtri(prob) if math.isinf(self.df) else special.stdtrit(self.df, prob)
        component_quantiles = self.location + (0.0 if prob == 0.5 else z) * self.scale
        if len(component_quantiles) == 1:
            return component_quantiles[0]
        lower = component_quantiles.min(axis=0)
        upper = component_quantiles.max(axis=0)
        dominant_index = self.weights.argmax()
        estimate = component_quantiles[dominant_index]
        with np.errstate(all="ignore"):
            for _ in range(200):
                residual = (
                    self.weights @ self._compute_standard_cdf(self._standardize(estimate)) - prob
                )
                lower = np.where(residual < 0, estimate, lower)
                upper = np.where(residual > 0, estimate, upper)
                proposal = estimate - residual / self.compute_density(estimate)
                proposal = np.where(
                    (lower <= proposal) & (proposal <= upper), proposal, (lower + upper) / 2
                )
                step_size, estimate = np.abs(proposal - estimate), proposal
                if (
                    step_size <= 1e-7 * self.scale[dominant_index] + 1e-15 * np.abs(estimate)
                ).all():
                    break
        return estimate


def compute_student_log_density(z: FloatArray, df: float | FloatArray) -> FloatArray:
    """Compute the standard Student-t log density, which is normal if `df` is infinite."""
    if np.all(np.isinf(df)):
        return -(z**2 + math.log(2 * math.pi)) / 2
    return -special.betaln(0.5, df / 2) - np.log(df) / 2 - (df + 1) / 2 * np.log1p(z**2 / df)


@dataclass(frozen=True)
class InverseChi:
    """The distribution of σ, where `sum_squares`/σ² is chi-squared on `df`."""

    df: float
    sum_squares: float

    def summarize(self, tails: Sequence[float]) -> FloatArray:
        """Compute the summary table, of shape (1, `SUMMARY_COLUMNS`)."""
        mean = sd = math.nan
        if self.df > 1:
            mean = math.sqrt(self.sum_squares / 2) / special.poch((self.df - 1) / 2, 0.5)
        if self.df > 2:
            sd = math.sqrt(self.sum_squares / (self.df - 2) - mean**2)
        return np.array([[mean, sd, *self.compute_quantiles(special.ndtri(tails)), 1.0]])

    def compute_quantiles(self, scores: FloatArray) -> FloatArray:
        """Compute the quantiles at the probabilities Φ(`scores`)."""
        return np.sqrt(self.sum_squares / special.chdtri(self.df, special.ndtr(scores)))

    def compute_normal_scores(self, values: FloatArray) -> FloatArray:
        """Compute Φ⁻¹(F(`values`)), elementwise."""
        cdf = special.chdtrc(self.df, self.sum_squares / values**2)
        return special.ndtri(np.clip(cdf, 1e-15, 1 - 1e-15))

    def compute_density(self, values: FloatArray) -> FloatArray:
        """Compute the density at `values`, elementwise."""
        half_chi_squared = self.sum_squares / values**2 / 2
        return (
            2
            / values
            * np.exp(
                self.df / 2 * np.log(half_chi_squared)
                - half_chi_squared
                - special.gammaln(self.df / 2)
            )
        )


@dataclass(frozen=True)
class Tabulated:
    """A distribution given by its `quantiles` at `NORMAL_SCORES`.

    If `is_log_scale`, they are the quantiles of its logarithm.
    """

    quantiles: FloatArray
    is_log_scale: bool
    mean: float
    sd: float

    def summarize(self, tails: Sequence[float]) -> FloatArray:
        """Compute the summary table, of shape (1, `SUMMARY_COLUMNS`)."""
        p_positive = (
            1.0 if self.is_log_scale else special.ndtr(-self.compute_normal_scores(np.zeros(1)))[0]
        )
        return np.array(
            [[self.mean, self.sd, *self.compute_quantiles(special.ndtri(tails)), p_positive]]
        )

    def compute_quantiles(self, scores: FloatArray) -> FloatArray:
        """Compute the quantiles at the probabilities Φ(`scores`)."""
        values = np.interp(scores, NORMAL_SCORES, self.quantiles)
        return np.exp(values) if self.is_log_scale else values

    def compute_normal_scores(self, values: FloatArray) -> FloatArray:
        """Compute Φ⁻¹(F(`values`)), elementwise."""
        return np.interp(self.transform_values(values), self.quantiles, NORMAL_SCORES)

    def compute_density(self, values: FloatArray) -> FloatArray:
        """Compute the density at `values`, elementwise."""
        densities = np.exp(compute_student_log_density(NORMAL_SCORES, math.inf)) / np.gradient(
            self.quantiles, NORMAL_SCORES
        )
        density = np.interp(
            self.transform_values(values), self.quantiles, densities, left=0, right=0
        )
        return density / values if self.is_log_scale else density

    def transform_values(self, values: FloatArray) -> FloatArray:
        """Transform `values` to the scale of `quantiles`."""
        return np.log(np.maximum(values, 1e-300)) if self.is_log_scale else values


Marginal = Mixture | InverseChi | Tabulated
