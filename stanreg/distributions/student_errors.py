"""Student-t errors, and the prior on their degrees of freedom."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, override

import numpy as np
from scipy.special import digamma

from stanreg.distributions.error_distribution import ErrorDistribution, ScalarDraws
from stanreg.distributions.marginals import compute_student_log_density
from stanreg.distributions.scale_priors import ScalarPrior
from stanreg.utils.arrays import FloatArray
from stanreg.utils.validation import validate_number

_NU_RATE = 0.1


@dataclass(frozen=True)
class NuPrior:
    """Gamma(2, 0.1), truncated to ν > 1."""

    proper = True

    def compute_log_density(self, log_nu: FloatArray) -> FloatArray:
        """Compute the log density of log ν."""
        nu, mass_above_one = np.exp(log_nu), (1 + _NU_RATE) * math.exp(-_NU_RATE)
        log_density = 2 * log_nu + math.log(_NU_RATE**2 / mass_above_one) - _NU_RATE * nu
        return np.where(nu > 1, log_density, -np.inf)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> FloatArray:
        """Draw ν, as 1 plus a mixture of an exponential and a gamma variable."""
        gamma_shape = np.where(rng.random(shape) < 1 / (1 + _NU_RATE), 2, 1)
        return 1 + rng.gamma(gamma_shape, 1 / _NU_RATE)

    def format_equation(self, symbol: str) -> str:
        """Format the prior as an equation in `symbol`."""
        return f"{symbol} ~ Gamma(2, {_NU_RATE}), {symbol} > 1"

    def __str__(self) -> str:
        return f"gamma(2, {_NU_RATE}), above 1"


@dataclass(frozen=True)
class Student(ErrorDistribution):
    """Student-t errors, which give outliers little weight. σ is then their scale, not their SD.

    Parameters
    ----------
    df : float, optional
        The degrees of freedom ν. By default they are learned, under a Gamma(2, 0.1) prior
        truncated to ν > 1, and reported as `nu`.

    Raises
    ------
    StanregError
        If `df` is not a positive finite number.

    Examples
    --------
    >>> import stanreg as sr
    >>> sr.Student(4)
    Student(df=4)
    """

    df: float | None = None
    kind = "student"
    saved_kind = "student_t"

    def __post_init__(self) -> None:
        if self.df is not None:
            validate_number("Student's df", self.df, above=0)

    @property
    @override
    def parameter_priors(self) -> dict[str, ScalarPrior]:
        return {"nu": NuPrior()} if self.df is None else {}

    @override
    def encode_parameters(self) -> dict[str, Any]:
        return {"df": self.df}

    @classmethod
    @override
    def decode_parameters(cls, document: Mapping[str, Any]) -> Self:
        return cls(df=document["df"])

    @property
    @override
    def description(self) -> str:
        return "Student-t" if self.df is None else f"Student-t, df = {self.df:g}"

    @override
    def format_equation(self, mean: str, variance: str) -> str:
        return f"Student-t({self.df or 'nu'}, {mean}, {variance})"

    @override
    def compute_log_density(self, z: FloatArray, parameters: ScalarDraws) -> FloatArray:
        return compute_student_log_density(z, self._get_nu(parameters))

    @override
    def compute_scores(
        self, z: FloatArray, parameters: ScalarDraws
    ) -> tuple[FloatArray, dict[str, FloatArray]]:
        nu = self._get_nu(parameters)
        total = np.square(z)
        total += nu
        score = z / total
        score *= -(nu + 1)
        if self.df is not None:
            return score, {}
        constant = digamma((nu + 1) / 2) - digamma(nu / 2) - 1 / nu + np.log(nu)
        log_sum = np.log(total, out=total).sum(axis=0)
        nu_score = len(z) * constant - log_sum - np.einsum("is,is->s", z, score) / nu
        return score, {"nu": nu_score / 2}

    @override
    def compute_variance(self, parameters: ScalarDraws) -> FloatArray:
        with np.errstate(divide="ignore"):
            return np.asarray(1 / np.maximum(1 - 2 / self._get_nu(parameters), 0))

    @override
    def draw(
        self, rng: np.random.Generator, shape: tuple[int, ...], parameters: ScalarDraws
    ) -> FloatArray:
        return rng.standard_t(self._get_nu(parameters), shape)

    def _get_nu(self, parameters: ScalarDraws) -> FloatArray | float:
        return self.df or parameters["nu"].ravel()
