"""The interface between a mixed model and its error distribution."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from stanreg.distributions.error_distribution import ErrorDistribution
from stanreg.models.mixed.laplace import LaplaceApproximation
from stanreg.models.mixed.marginalized_model import MarginalizedLinearModel
from stanreg.models.mixed.mode_search import PosteriorMode
from stanreg.models.mixed.parameter_layout import PositiveParameter
from stanreg.models.mixed.rows import WeightedRows
from stanreg.utils.arrays import FloatArray

if TYPE_CHECKING:
    from stanreg.cmdstan.output import StanOutput


@dataclass(frozen=True)
class Likelihood[Errors: ErrorDistribution](ABC):
    """How a mixed model samples under `errors`. `registry.py` lists the implementations.

    Attributes
    ----------
    program : str
        The Stan program in `stan_models/`. It declares the data of `include/mixed_model.standata`,
        and outputs `theta`, `beta` and `effects`.
    """

    errors: Errors
    program: ClassVar[str]

    @property
    def parameters(self) -> tuple[PositiveParameter, ...]:
        """The distribution's entries in the hyperparameter vector, whether learned or fixed."""
        return ()

    def compress_rows(
        self, rows: WeightedRows, relatedness_factor: FloatArray | None
    ) -> WeightedRows:
        """Return rows with the same likelihood, in which each group is still separate.

        `relatedness_factor` is that of the largest grouping factor.
        """
        return rows

    def pool_groups(self, rows: WeightedRows) -> WeightedRows:
        """Return compressed `rows` with the same likelihood once their effects are integrated."""
        return rows

    @abstractmethod
    def find_modes(
        self, mean: MarginalizedLinearModel, variance: MarginalizedLinearModel | None, sigma: float
    ) -> list[PosteriorMode]:
        """Find the modes, in order of decreasing mass. `sigma` is the least-squares estimate."""

    def build_stan_data(self, approximation: LaplaceApproximation) -> dict[str, Any]:
        """Build the data that only this program declares."""
        return {}

    def read_group_effects(self, output: StanOutput, q: int) -> FloatArray | None:
        """Read the largest factor's effects as (chain, draw, level, q), if Stan samples them."""
        return None
