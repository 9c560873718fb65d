"""Posterior draws as arrays, independent of the sampling method."""

from dataclasses import dataclass, field

import numpy as np

from stanreg.design.groups import GroupingFactor
from stanreg.utils.arrays import FloatArray, IntArray

# The prefix of the parameter names of the variance formula.
VARIANCE_PREFIX = "log_sigma:"


@dataclass(frozen=True)
class Draws:
    """Draws of every parameter. The leading axes of each array are (chain, draw).

    Attributes
    ----------
    coefficients : ndarray of shape (chain, draw, coefficient)
        The terms, followed by the basis columns of any smooths.
    scalar_parameters : dict of ndarray of shape (chain, draw)
        σ, unless it is known, and every other scalar parameter, by its name in the summary.
    sample_stats : dict of ndarray of shape (chain, draw)
        The sampler's statistics.
    effects : tuple of ndarray of shape (chain, draw, level, term)
        The effects of each grouping factor.
    variance : Draws or None
        The coefficients and effects of log σ, if there is a variance formula.
    covariance_factors : dict of ndarray of shape (chain, draw, term, term)
        F, with FFᵀ the covariance of a level's correlated effects, by `prefix + factor name`.
        Far from a covariate's origin, the SDs and correlations in `scalar_parameters` determine
        that covariance with too few significant digits.
    program_variables : dict of ndarray of shape (chain, draw, ...)
        The other parameters and generated quantities of a user's Stan program.
    """

    coefficients: FloatArray
    scalar_parameters: dict[str, FloatArray]
    sample_stats: dict[str, FloatArray] = field(default_factory=dict)
    effects: tuple[FloatArray, ...] = ()
    variance: Draws | None = None
    covariance_factors: dict[str, FloatArray] = field(default_factory=dict)
    program_variables: dict[str, FloatArray] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        """The pair (chain count, draws per chain)."""
        return self.coefficients.shape[:2]

    @property
    def size(self) -> int:
        """The number of draws in all chains."""
        return self.shape[0] * self.shape[1]

    def stack_parameters(self, term_count: int) -> FloatArray:
        """Stack `term_count` coefficients and the scalar parameters as (parameter, chain, draw)."""
        return np.stack(
            [*np.moveaxis(self.coefficients, -1, 0)[:term_count], *self.scalar_parameters.values()]
        )

    def compute_covariance_factor(self, grouping: GroupingFactor, prefix: str = "") -> FloatArray:
        """Compute F, as (draw, term, term), with FFᵀ the covariance of one level's effects."""
        if (factor := self.covariance_factors.get(prefix + grouping.name)) is not None:
            return factor.reshape(self.size, *factor.shape[2:])
        # The jitter keeps the matrix positive definite if a correlation has rounded to ±1.
        jitter = 1 + 1e-12 * np.eye(len(grouping.terms))
        return np.linalg.cholesky(
            grouping.compute_covariance(self.scalar_parameters, prefix) * jitter
        )

    def compute_centered_covariance(self, grouping: GroupingFactor) -> FloatArray:
        """Compute the effects' covariance in each draw, after `grouping.orthogonalize`."""
        factor = grouping.orthogonalize()[0] @ self.compute_covariance_factor(grouping)
        return factor @ factor.mT

    def take(self, indices: IntArray) -> Draws:
        """Select the draws at `indices` from every chain."""
        return Draws(
            self.coefficients[:, indices],
            {name: values[:, indices] for name, values in self.scalar_parameters.items()},
            {name: values[:, indices] for name, values in self.sample_stats.items()},
            tuple(values[:, indices] for values in self.effects),
            self.variance and self.variance.take(indices),
            {name: values[:, indices] for name, values in self.covariance_factors.items()},
            {name: values[:, indices] for name, values in self.program_variables.items()},
        )
