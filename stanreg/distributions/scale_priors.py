"""Priors on σ, on other standard deviations, and on g.

Each computes the density of the parameter's logarithm, which is normalized if the prior is proper.
"""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy.special import betaln, gammaln

from stanreg.utils.arrays import FloatArray
from stanreg.utils.exceptions import StanregError
from stanreg.utils.validation import validate_number


class ScalarPrior(Protocol):
    """The prior on one positive parameter. `str` gives its description."""

    @property
    def proper(self) -> bool:
        """Whether the density integrates to 1."""

    def compute_log_density(self, log_value: FloatArray, /) -> FloatArray:
        """Compute the log density of the parameter's logarithm."""

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> FloatArray:
        """Draw values of the parameter. The prior must be proper."""

    def format_equation(self, symbol: str) -> str:
        """Format the prior as an equation in `symbol`."""


@dataclass(frozen=True)
class InverseGamma:
    """The conjugate prior on the error variance, 1/σ² ~ Gamma(df/2, rate df·variance/2).

    It has the information of `df` earlier rows whose variance is `variance`.

    Parameters
    ----------
    df : float
        The prior degrees of freedom. A negative value requires `variance=0`.
    variance : float, optional
        The prior estimate of σ², by default the least-squares estimate. With 0 the prior is the
        improper p(σ) ∝ σ^(−df−1), so `InverseGamma(-1, 0)` is flat on σ.

    Raises
    ------
    StanregError
        If an argument is not a finite number, `variance` is negative, or `df` is negative and
        `variance` is not 0. When fitting, if the posterior is improper, or `variance` is omitted
        and the least-squares residuals are all zero.

    Examples
    --------
    >>> import stanreg as sr
    >>> sigma = sr.InverseGamma(df=2, variance=4)
    >>> fit = sr.fit("weight ~ age", sr.datasets.fto(), sigma=sigma, method="exact")
    >>> print(f"{fit.summary().loc['sigma', 'median']:.2f}")
    4.70
    """

    df: float
    variance: float | None = None

    def __post_init__(self) -> None:
        validate_number("InverseGamma's df", self.df)
        if (
            self.variance is not None
            and validate_number("InverseGamma's variance", self.variance) < 0
        ):
            raise StanregError(f"InverseGamma's variance cannot be negative; got {self.variance}.")
        if self.df < 0 and self.variance != 0:
            raise StanregError("InverseGamma with a negative df needs variance=0.")

    @property
    def sum_squares(self) -> float:
        """The prior sum of squares, df·variance."""
        return self.df * (self.variance or 0.0)

    @property
    def proper(self) -> bool:
        """Whether the density integrates to 1."""
        return self.sum_squares > 0

    @property
    def log_normalizer(self) -> float:
        """The log normalizing constant of the density of log σ, or 0 if it is improper."""
        if not self.proper:
            return 0.0
        return math.log(2) + self.df / 2 * math.log(self.sum_squares / 2) - gammaln(self.df / 2)

    def compute_log_density(self, log_sigma: FloatArray) -> FloatArray:
        """Compute the log density of log σ."""
        scaled_sum_squares = self.sum_squares * np.exp(-2 * log_sigma) if self.proper else 0.0
        return self.log_normalizer - self.df * log_sigma - scaled_sum_squares / 2

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> FloatArray:
        """Draw σ. The prior must be proper."""
        return np.sqrt(self.sum_squares / rng.chisquare(self.df, shape))

    def format_equation(self, symbol: str) -> str:
        """Format the prior as an equation in `symbol`."""
        if self.proper:
            return f"1/{symbol}² ~ Gamma({self.df / 2:g}, {self.sum_squares / 2:.4g})"
        if self.df:
            return f"p({symbol}) ∝ {symbol}^({-self.df - 1:g})"
        return f"p({symbol}²) ∝ 1/{symbol}²"

    def __str__(self) -> str:
        if self.variance is None:
            return f"inverse-gamma on σ², df = {self.df:g}, variance by least squares"
        if self.proper:
            return f"inverse-gamma on σ², df = {self.df:g}, variance = {self.variance:.4g}"
        return "flat" if self.df == -1 else self.format_equation("σ")


@dataclass(frozen=True)
class HalfT:
    """The half-t prior on a standard deviation, for `sigma=` and `scales=`.

    Parameters
    ----------
    df : float
        The degrees of freedom. 1 gives the half-Cauchy, and `float("inf")` the half-normal.
    scale : float
        The scale, in the units of the standard deviation.

    Raises
    ------
    StanregError
        If `df` is not a positive number, or `scale` is not a positive finite number.

    Examples
    --------
    >>> import stanreg as sr
    >>> sigma = sr.HalfT(df=3, scale=2)
    >>> fit = sr.fit("weight ~ age", sr.datasets.fto(), sigma=sigma, method="exact")
    >>> print(f"{fit.summary().loc['sigma', 'median']:.2f}")
    4.70
    """

    df: float
    scale: float
    proper = True

    def __post_init__(self) -> None:
        validate_number("HalfT's df", self.df, above=0, infinite=True)
        validate_number("HalfT's scale", self.scale, above=0)

    def compute_log_density(self, log_sigma: FloatArray) -> FloatArray:
        """Compute the log density of the standard deviation's logarithm."""
        log_ratio = log_sigma - math.log(self.scale)
        if math.isinf(self.df):
            return log_ratio + (math.log(2 / math.pi) - np.exp(2 * log_ratio)) / 2
        constant = math.log(2 / math.sqrt(self.df)) - betaln(0.5, self.df / 2)
        return (
            constant
            + log_ratio
            - (self.df + 1) / 2 * np.logaddexp(0, 2 * log_ratio - math.log(self.df))
        )

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> FloatArray:
        """Draw standard deviations."""
        return self.scale * np.abs(rng.standard_t(min(self.df, 1e12), shape))

    def format_equation(self, symbol: str) -> str:
        """Format the prior as an equation in `symbol`."""
        return f"{symbol} ~ half-t({self.df:g}, {self.scale:.4g})"

    def __str__(self) -> str:
        family = "half-normal" if math.isinf(self.df) else f"half-t, df = {self.df:g}"
        return f"{family}, scale = {self.scale:.4g}"


@dataclass(frozen=True)
class FixedValue:
    """A known σ, which `sigma=` gave as a number."""

    value: float
    proper = True

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> FloatArray:
        """Return an array filled with `value`. `rng` is not used."""
        return np.full(shape, self.value)

    def format_equation(self, symbol: str) -> str:
        """Format the value as an equation in `symbol`."""
        return f"{symbol} = {self.value:.6g}"

    def __str__(self) -> str:
        return f"known, {self.value:.6g}"


@dataclass(frozen=True)
class GHyperprior:
    """The prior p(g) ∝ g^−power (1 + g)^−shifted_power exp(−rate/g).

    It is inverse-gamma if `rate` is positive, and otherwise Lomax (a Pareto that starts at zero).
    """

    power: float
    shifted_power: float
    rate: float
    description: str
    name: str = "g"
    proper = True

    def compute_log_density(self, log_g: FloatArray) -> FloatArray:
        """Compute the log density of log g."""
        if self.rate:
            log_ratio = math.log(self.rate) - log_g
            return (self.power - 1) * log_ratio - np.exp(log_ratio) - gammaln(self.power - 1)
        shape = self.shifted_power
        return math.log(shape - 1) + log_g - shape * np.logaddexp(0, log_g)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> FloatArray:
        """Draw g."""
        if self.rate:
            return self.rate / rng.gamma(self.power - 1, size=shape)
        return rng.pareto(self.shifted_power - 1, shape)

    def format_equation(self, symbol: str) -> str:
        """Format the prior as an equation in `symbol`."""
        if self.rate:
            return f"1/{symbol} ~ Gamma({self.power - 1:g}, {self.rate:.10g})"
        return f"p({symbol}) ∝ (1 + {symbol})^(−{self.shifted_power:g})"

    def __str__(self) -> str:
        return self.description


SigmaPrior = FixedValue | InverseGamma | HalfT
REFERENCE_PRIOR = InverseGamma(0.0, 0.0)


def resolve_sigma_prior(sigma: Any) -> SigmaPrior:
    """Convert the `sigma=` argument to a prior."""
    if sigma is None:
        return REFERENCE_PRIOR
    if isinstance(sigma, InverseGamma | HalfT):
        return sigma
    return FixedValue(
        validate_number("sigma, unless it is None, InverseGamma or HalfT,", sigma, above=0)
    )
