"""The log density that NUTS and Gibbs sample for a fixed-effects model.

Its statistics are computed here from the R factor and from the prior. The exact solver supplies
only a change of variables, so an error in the solver cannot change the target.
"""

from dataclasses import dataclass

import numpy as np

from stanreg.linalg.qr import compute_column_norms
from stanreg.utils.arrays import FloatArray
from stanreg.utils.exceptions import StanregError

_OFF_DIAGONAL_TOLERANCE = 1e-8


@dataclass(frozen=True)
class QuadraticForm:
    """A sum of squares in θ: sum_squares − 2·cross·θ + Σ precision·θ²."""

    precision: FloatArray
    cross: FloatArray
    sum_squares: float

    def evaluate(self, theta: FloatArray) -> FloatArray:
        """Evaluate the form for each vector along the last axis of `theta`."""
        value = self.sum_squares - 2 * theta @ self.cross + np.square(theta) @ self.precision
        return np.maximum(value, 0.0)


@dataclass(frozen=True)
class DiagonalTarget:
    """The sums of squares of the likelihood and the prior, with β = origin + basis·θ."""

    origin: FloatArray
    basis: FloatArray
    likelihood: QuadraticForm
    prior: QuadraticForm

    def compute_coefficients(self, theta: FloatArray) -> FloatArray:
        """Compute β for each vector along the last axis of `theta`."""
        return self.origin + theta @ self.basis.T

    def compute_conditional(
        self, error_variance: FloatArray | float, prior_variance: FloatArray | float
    ) -> tuple[FloatArray, FloatArray]:
        """Compute the mean and precision of θ, given the divisor of each sum of squares.

        Both results have the shape of the divisors, with θ along a further last axis.
        """
        data_weight = 1 / np.asarray(error_variance)[..., None]
        prior_weight = 1 / np.asarray(prior_variance)[..., None]
        precision = data_weight * self.likelihood.precision + prior_weight * self.prior.precision
        cross = data_weight * self.likelihood.cross + prior_weight * self.prior.cross
        return cross / precision, precision

    def compute_min_sum_squares(self, prior_variance: FloatArray | float) -> FloatArray:
        """Compute the minimum over θ of likelihood + prior / `prior_variance`."""
        theta, _ = self.compute_conditional(1.0, prior_variance)
        return self.likelihood.evaluate(theta) + self.prior.evaluate(theta) / prior_variance


def build_diagonal_target(
    data_rows: FloatArray,
    prior_rows: FloatArray,
    origin: FloatArray,
    basis: FloatArray,
    prior_variance: float,
) -> DiagonalTarget:
    """Express two least-squares problems, each [design, target], in the given coordinates.

    Only the diagonals of their Gram matrices are kept, so this raises a `StanregError` unless the
    other entries vanish to within rounding error, when the prior's is divided by a typical
    `prior_variance`.
    """
    forms, off_diagonals = [], np.zeros_like(basis)
    for rows, variance in ((data_rows, 1.0), (prior_rows, prior_variance)):
        design, residual = rows[:, :-1] @ basis, rows[:, -1] - rows[:, :-1] @ origin
        gram = design.T @ design
        precision = np.diag(gram).copy()
        forms.append(QuadraticForm(precision, residual @ design, float(residual @ residual)))
        off_diagonals += np.abs(gram - np.diag(precision)) / variance
    likelihood, prior = forms
    basis_norms = np.sqrt(likelihood.precision + prior.precision / prior_variance)
    column_norms = np.hypot(
        compute_column_norms(data_rows), compute_column_norms(prior_rows) / np.sqrt(prior_variance)
    )
    error_amplification = column_norms[:-1] @ np.abs(basis) / basis_norms
    rounding_error = (
        16 * np.finfo(float).eps * np.add.outer(error_amplification, error_amplification)
    )
    correlations = off_diagonals / np.outer(basis_norms, basis_norms)
    if not (correlations <= _OFF_DIAGONAL_TOLERANCE + rounding_error).all():
        raise StanregError(
            "The exact solver's basis does not diagonalize the likelihood and the prior (relative "
            f"off-diagonal {correlations.max():.2g}), so nothing was sampled. This is a bug in "
            "stanreg."
        )
    return DiagonalTarget(origin, basis, likelihood, prior)
