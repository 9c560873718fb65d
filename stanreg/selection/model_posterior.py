"""The posterior over sub-models, as computed by enumeration or estimated by search."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stanreg.diagnostics.result import Check
from stanreg.utils.arrays import BoolArray, FloatArray, IntArray

MAX_LISTED_MODELS = 2**20
MODEL_SAMPLE_SIZE = 4096
_GOLDEN_RATIO_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def compute_sampling_keys(log_weight: FloatArray, model_ids: IntArray) -> FloatArray:
    """Compute the keys of priority sampling (Duffield, Lund and Thorup), which keeps the largest.

    The uniform numbers are quasi-random functions of `model_ids`.
    """
    uniform = ((model_ids + 1).astype(np.uint64) * _GOLDEN_RATIO_MULTIPLIER) / 2.0**64
    return log_weight - np.log(uniform)


@dataclass(frozen=True)
class ModelPosterior:
    """The posterior probabilities of the sub-models.

    Attributes
    ----------
    packed_models : ndarray of shape (models, bytes)
        The most probable models, unordered, as little-endian bit sets of the free terms.
    log_bayes_factor, log_probability : ndarray of shape (models,)
        The values for each row of `packed_models`.
    inclusion : ndarray of shape (free terms,)
        The posterior inclusion probabilities.
    sampled_models, sample_weights : ndarray of shapes (samples, free terms) and (samples,)
        A weighted sample of models that represents the whole posterior.
    moments : tuple or None
        The exact mean and covariance of (coefficients of `ModelSpace.centered_r_factor`, v − 1),
        where v = 1/(1 + g), and the mean of σ². None after a search.
    check : Check or None
        The convergence diagnostics of a search. None after an enumeration.
    model_count, unfittable_count : int
        The numbers of evaluated models that have posterior mass, and that cannot be fitted.
    """

    packed_models: NDArray[np.uint8]
    log_bayes_factor: FloatArray
    log_probability: FloatArray
    inclusion: FloatArray
    sampled_models: BoolArray
    sample_weights: FloatArray
    moments: tuple[FloatArray, FloatArray, float] | None
    check: Check | None
    model_count: int
    unfittable_count: int

    @property
    def warning(self) -> str | None:
        """The message about sub-models that cannot be fitted, or None if there are none."""
        if not self.unfittable_count:
            return None
        subject = (
            f"{self.unfittable_count:,} sub-models" if self.check is None else "Some sub-models"
        )
        return (
            f"{subject} cannot be fitted, and have no posterior mass: their terms are collinear, "
            "or have too many columns for the rows."
        )
