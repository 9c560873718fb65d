"""The Gaussian form to which every prior on the coefficients resolves."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stanreg.design.sufficient_statistics import SufficientStatistics
from stanreg.distributions.scale_priors import GHyperprior
from stanreg.utils.arrays import FloatArray


@dataclass(frozen=True)
class GaussianPrior:
    """The prior precision_factor·(β − mean) ~ N(0, I), which is flat in all other directions.

    Attributes
    ----------
    precision_factor : ndarray of shape (rank, term_count)
        A square root of the precision matrix. It includes a fixed g.
    mean : ndarray of shape (term_count,)
        The prior mean.
    scales_with_sigma : bool
        Whether the covariance is multiplied by σ².
    log_volume : float
        The log density of β minus that of precision_factor·(β − mean).
    flat_terms : tuple of str
        The names of the flat directions.
    description : str
        The text in a printed fit.
    g : float or None
        The fixed g of a g-prior.
    g_hyperprior : GHyperprior or None
        The prior on a learned g. The other fields then describe the prior at g = 1.
    source_row_count : int
        The number of rows from which a g-prior took XᵀX.
    """

    precision_factor: FloatArray
    mean: FloatArray
    scales_with_sigma: bool
    log_volume: float
    flat_terms: tuple[str, ...]
    description: str
    g: float | None = None
    g_hyperprior: GHyperprior | None = None
    source_row_count: int = 0

    @property
    def rank(self) -> int:
        """The number of directions with a proper prior."""
        return len(self.precision_factor)

    @property
    def equation(self) -> str:
        """The prior in mathematical notation."""
        if not self.rank:
            return "p(β) ∝ 1"
        return "β ~ Normal(β₀, g σ² (XᵀX)⁻¹)" if self.scales_with_sigma else "β ~ Normal(β₀, Σ₀)"

    def fix_g(self, g: float) -> GaussianPrior:
        """Return a copy with a fixed `g`, which multiplies the covariance."""
        log_volume = self.log_volume - self.rank / 2 * math.log(g)
        return replace(
            self,
            precision_factor=self.precision_factor / math.sqrt(g),
            log_volume=log_volume,
            g=g,
            g_hyperprior=None,
        )

    def draw_g(self, rng: np.random.Generator, shape: tuple[int, ...]) -> FloatArray:
        """Draw a learned g. Otherwise return ones, since `precision_factor` includes a fixed g."""
        return self.g_hyperprior.draw(rng, shape) if self.g_hyperprior else np.ones(shape)

    def draw(self, rng: np.random.Generator, sigma: FloatArray, g: FloatArray) -> FloatArray:
        """Draw β for each element of `sigma` and `g`. The prior must be proper."""
        z = rng.standard_normal((*sigma.shape, self.rank))
        scale = sigma * np.sqrt(g) if self.scales_with_sigma else np.ones(sigma.shape)
        return self.mean + z @ np.linalg.inv(self.precision_factor).T * scale[..., None]

    def build_pseudo_rows(self, coefficient_count: int) -> FloatArray:
        """Express the prior as pseudo-observations [precision_factor 0 target].

        The result has shape (rank, coefficient_count + 1), with β in the leading columns.
        """
        rows = np.zeros((self.rank, coefficient_count + 1))
        rows[:, : len(self.mean)] = self.precision_factor
        rows[:, -1] = self.precision_factor @ self.mean
        return rows


class CoefficientPrior(ABC):
    """The base class of the values that `prior=` accepts."""

    def expand_terms(self, columns_by_term: Mapping[str, Sequence[str]]) -> CoefficientPrior:
        """Return the prior with each dict key that names a term replaced by the term's columns."""
        return self

    @abstractmethod
    def resolve(self, statistics: SufficientStatistics, terms: tuple[str, ...]) -> GaussianPrior:
        """Resolve the prior for one design. Raise if the posterior would be improper."""
