"""High-breakdown fits, as starting points for the search for posterior modes.

Each fit is represented by its residuals, one for each row of the model.
"""

from collections.abc import Iterator

import numpy as np

from stanreg.linalg.qr import compute_column_norms
from stanreg.models.mixed.marginalized_model import MarginalizedLinearModel
from stanreg.models.mixed.parameter_layout import Hyperparameters
from stanreg.utils.arrays import FloatArray

SUBSET_COUNT = 300
MAX_SCORED_ROWS = 2000
MAX_SUBSET_FLOPS = 1e8
TRIMMED_WEIGHT = 1e-20
TRIMMED_FRACTIONS = (0.1, 0.35)


def generate_robust_residuals(
    model: MarginalizedLinearModel, hyperparameters: Hyperparameters
) -> Iterator[FloatArray]:
    """Yield the residuals of fits that resist a minority of outliers at any leverage."""
    data, p = model.rows.data, model.p
    yield from _fit_least_quantile(data[:, :p], data[:, -1])
    coefficients, _, leverage = model.compute_residuals(hyperparameters)
    if model.effects:
        # Large effects can mask an outlier from the pooled fit, so remove their estimates too.
        within = model.partial_out_groups(model.build_relative_factor(hyperparameters))[0][
            : len(data)
        ]
        outcome = within[:, -1] - within[:, p:-1] @ coefficients[p:]
        yield from _fit_least_quantile(within[:, :p], outcome)
    weight = np.ones(len(data))
    for fraction in TRIMMED_FRACTIONS:
        trimmed_count = max(1, int(fraction * (len(data) - p)))
        weight = np.where(
            leverage / weight >= np.sort(leverage / weight)[-trimmed_count], TRIMMED_WEIGHT, 1.0
        )
        _, residual, leverage = model.reweight_rows(np.sqrt(weight)).compute_residuals(
            hyperparameters
        )
        yield residual / np.sqrt(weight)


def _fit_least_quantile(design: FloatArray, outcome: FloatArray) -> Iterator[FloatArray]:
    """Yield the residuals of the best exact fits to random subsets of p rows.

    They minimize the median absolute residual (least median of squares) and its upper quartile.
    """
    row_count, p = design.shape
    subset_count = min(SUBSET_COUNT, int(MAX_SUBSET_FLOPS / p**3))
    if row_count <= p + 1 or not subset_count:
        return
    rng = np.random.default_rng(0)  # the modes found must not depend on the user's seed
    norms = compute_column_norms(design)
    basis = np.linalg.qr(design / np.where(norms > 0, norms, 1.0))[0]
    residual = outcome - basis @ (outcome @ basis)
    subsets = np.array([rng.choice(row_count, p, replace=False) for _ in range(subset_count)])
    # Directions that a subset does not determine, as when it misses a level, keep least squares.
    steps = (np.linalg.pinv(basis[subsets], 1e-12) @ residual[subsets, None])[..., 0]
    scored_rows = rng.permutation(row_count)[:MAX_SCORED_ROWS]
    errors = np.sort(np.abs(residual[scored_rows] - steps @ basis[scored_rows].T), axis=1)
    ranks = [p + int(quantile * (len(scored_rows) - p)) for quantile in (0.5, 0.75)]
    for best_subset in np.unique(errors[:, ranks].argmin(axis=0)):
        yield residual - basis @ steps[best_subset]
