"""Whether the chains covered every posterior mode that carries appreciable mass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from stanreg.design.term_encoder import INTERCEPT
from stanreg.models.mixed.mode_search import PosteriorMode
from stanreg.utils.arrays import FloatArray
from stanreg.utils.failure import Failure

MIN_SHARE = 0.01
# A mode with a smaller share still matters if it is so far away that it inflates a variance.
MIN_DISTANT_SHARE = 2.5e-4
MIN_VARIANCE_INFLATION = 0.2
MIN_ENTRY_COUNT = 20


@dataclass(frozen=True)
class MissedMode:
    """A mode that the chains did not enter often enough to weight it.

    Attributes
    ----------
    shares : (float, float)
        The approximate posterior probabilities of the dominant mode and of this one.
    predictor_index : int
        The entry of `ModeLocation` that best separates the two.
    """

    mode: PosteriorMode
    shares: tuple[float, float]
    predictor_index: int


def find_missed_modes(
    modes: list[PosteriorMode], evaluate_predictor: Callable[[int], FloatArray]
) -> Iterator[MissedMode]:
    """Yield the modes of appreciable mass that the chains entered too rarely.

    `evaluate_predictor(k)` gives the draws of entry k of `ModeLocation`, as (chain, draw).
    """
    shares, dominant = softmax([mode.log_mass for mode in modes]), modes[0].location
    for mode, share in zip(modes[1:], shares[1:], strict=True):
        offset = mode.location.mean - dominant.mean
        inflation = share * np.square(offset / np.maximum(dominant.sd, 1e-100)).max()
        if share < MIN_SHARE and (share < MIN_DISTANT_SHARE or inflation < MIN_VARIANCE_INFLATION):
            continue
        index = int(mode.location.compute_separation(dominant).argmax())
        position = (evaluate_predictor(index) - dominant.mean[index]) / offset[index]
        radius = 2 * mode.location.sd[index] / abs(offset[index])
        inside = (position > 0.5) & (np.abs(position - 1) < radius)
        # An entry counts only if the chain has been back to the dominant mode since the last one.
        entry_count = sum(
            np.count_nonzero(np.diff(chain[chain | returned].astype(int)) == 1)
            for chain, returned in zip(inside, position < 0.25, strict=True)
        )
        if entry_count < min(MIN_ENTRY_COUNT, share * inside.size / 8):
            yield MissedMode(mode, (float(shares[0]), float(share)), index)


def create_missed_mode_failure(
    missed: MissedMode, dominant: PosteriorMode, terms: tuple[str, ...], row_labels: pd.Index
) -> Failure:
    """Name both modes by the coefficient, or else the row, that differs most between them."""
    modes, index = (dominant, missed.mode), missed.predictor_index
    means = [mode.approximation.mean for mode in modes]
    posteriors = [mean.model.compute_conditional(mean.hyperparameters).diagonal for mean in means]
    estimates = np.array([posterior.center[: len(terms)] for posterior in posteriors])
    sds = np.min([np.linalg.norm(d.basis[: len(terms)], axis=1) for d in posteriors], axis=0)
    separation = np.ptp(estimates, axis=0) / sds
    # The intercept moves with any slope on an uncentered covariate, and says less than the slope.
    separation[[term == INTERCEPT and len(terms) > 1 for term in terms]] /= 2
    details: dict[str, Any]
    if separation.max() > 2:
        term_index = separation.argmax()
        details = {"term": terms[term_index], "values": estimates[:, term_index].tolist()}
    else:
        details = {
            "predictor": "mean" if index < len(row_labels) else "log_sigma",
            "row": str(row_labels[index % len(row_labels)]),
            "values": [float(mode.location.mean[index]) for mode in modes],
        }
    ratio = np.abs(np.log(dominant.state.robust_weight / missed.mode.state.robust_weight))
    outlier_rows = row_labels[np.flatnonzero(ratio >= ratio.max() / 2)]
    details["outlier_rows"] = [str(label) for label in outlier_rows]
    details["probabilities"] = list(missed.shares)
    return Failure("missed_mode", details)
