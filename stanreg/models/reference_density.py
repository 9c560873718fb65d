"""The interface of a model's reference log density, against which the check tests draws."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from stanreg.design.groups import GroupingFactor
from stanreg.distributions.draws import Draws
from stanreg.utils.arrays import FloatArray


@dataclass(frozen=True)
class LatentScores:
    """A block of effects with a common prior SD, and the log density's gradient in them.

    `values` and `scores` have shape (effect, draw), and `prior_sd` has shape (draw,).
    """

    values: FloatArray
    scores: FloatArray
    prior_sd: FloatArray


@dataclass(frozen=True)
class Scores:
    """The gradient of the log posterior at each draw, with the chains joined.

    `coordinates` holds a (draw,) array for each key of `ReferenceDensity.compute_coordinates`.
    """

    coordinates: dict[str, FloatArray]
    latent: list[LatentScores]


class ReferenceDensity(ABC):
    """A log posterior in NumPy, written from the model's definition and not from its Stan data."""

    @property
    def max_draw_count(self) -> int | None:
        """The most draws to evaluate, if a draw costs far more here than in the sampler."""
        return None

    @property
    def integrated(self) -> GroupingFactor | None:
        """The grouping factor of the mean whose effects the density does not need."""
        return None

    @abstractmethod
    def compute_coordinates(self, draws: Draws) -> dict[str, FloatArray]:
        """Compute the unconstrained parameters other than effects, as (chain, draw) arrays.

        A coordinate that is a monotone function of a row of the summary has that row's name.
        """

    @abstractmethod
    def compute_scores(self, draws: Draws) -> Scores:
        """Differentiate the log density of the coordinates and effects, Jacobians included."""
