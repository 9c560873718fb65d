"""The interface of an error distribution, and the normal one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, override

import numpy as np

from stanreg.distributions.marginals import compute_student_log_density
from stanreg.distributions.scale_priors import ScalarPrior
from stanreg.utils.arrays import FloatArray

# Draws of the scalar parameters by name, each of shape (chain, draw).
type ScalarDraws = Mapping[str, FloatArray]


class ErrorDistribution(ABC):
    """The distribution of the standardized error (y − μ)/σ.

    In every method the last axis runs over the draws of all chains.

    Attributes
    ----------
    kind : str
        The value of `errors=` that selects it.
    saved_kind : str
        Its name in saved files, which never changes.
    is_normal : bool
        Whether rows reduce to sufficient statistics, and effects integrate out in closed form.
    """

    kind: ClassVar[str]
    saved_kind: ClassVar[str]
    is_normal: ClassVar[bool] = False

    @property
    def parameter_priors(self) -> dict[str, ScalarPrior]:
        """The prior of each learned shape parameter, by its name in the summary."""
        return {}

    def encode_parameters(self) -> dict[str, Any]:
        """Return the constructor's arguments, under their keys in saved files."""
        return {}

    @classmethod
    def decode_parameters(cls, document: Mapping[str, Any]) -> Self:
        """Invert `encode_parameters`."""
        return cls()

    @property
    @abstractmethod
    def description(self) -> str:
        """The distribution's name, with any fixed parameters."""

    @abstractmethod
    def format_equation(self, mean: str, variance: str) -> str:
        """Format the distribution of an outcome, given the symbols of its mean and variance."""

    @abstractmethod
    def compute_log_density(self, z: FloatArray, parameters: ScalarDraws) -> FloatArray:
        """Compute the log density of the standardized errors `z`."""

    @abstractmethod
    def compute_scores(
        self, z: FloatArray, parameters: ScalarDraws
    ) -> tuple[FloatArray, dict[str, FloatArray]]:
        """Differentiate the log density of (row, draw) `z`.

        Returns the derivative in each element of `z`, as a new array, and that in each learned
        parameter, summed over the rows.
        """

    @abstractmethod
    def compute_variance(self, parameters: ScalarDraws) -> FloatArray | float:
        """Compute the variance of a standardized error, which may be infinite."""

    @abstractmethod
    def draw(
        self, rng: np.random.Generator, shape: tuple[int, ...], parameters: ScalarDraws
    ) -> FloatArray:
        """Draw standardized errors."""


@dataclass(frozen=True)
class NormalErrors(ErrorDistribution):
    """Normal errors, the default."""

    kind = saved_kind = "normal"
    is_normal = True

    @property
    @override
    def description(self) -> str:
        return "normal"

    @override
    def format_equation(self, mean: str, variance: str) -> str:
        return f"Normal({mean}, {variance})"

    @override
    def compute_log_density(self, z: FloatArray, parameters: ScalarDraws) -> FloatArray:
        return compute_student_log_density(z, math.inf)

    @override
    def compute_scores(
        self, z: FloatArray, parameters: ScalarDraws
    ) -> tuple[FloatArray, dict[str, FloatArray]]:
        return -z, {}

    @override
    def compute_variance(self, parameters: ScalarDraws) -> float:
        return 1.0

    @override
    def draw(
        self, rng: np.random.Generator, shape: tuple[int, ...], parameters: ScalarDraws
    ) -> FloatArray:
        return rng.standard_normal(shape)


def compute_error_log_density(
    error: FloatArray, variance: FloatArray, df: float = math.inf
) -> FloatArray:
    """Compute the log density of a normal error or, for finite `df`, of a Student-t one."""
    return compute_student_log_density(error / np.sqrt(variance), df) - np.log(variance) / 2
