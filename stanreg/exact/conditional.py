"""The normal posterior of the coefficients given σ, for every σ at once."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular, svd

from stanreg.distributions.gaussian_prior import GaussianPrior
from stanreg.linalg.qr import COLLINEARITY_TOLERANCE, compute_column_norms, compute_r_factor
from stanreg.utils.arrays import FloatArray


@dataclass(frozen=True)
class SimultaneousDiagonalization:
    """Two least-squares problems, data and prior, in coordinates where both are diagonal.

    With a = rotationᵀ·factor·(β − center), and the data divided by `unit`:

        data sum of squares  = rss + Σ (effects − data_root·a)²
        prior sum of squares = prior_ss + 2·slope·a + Σ (prior_root·a)²

    where data_root² + prior_root² = 1. `center` minimizes their sum.
    """

    center: FloatArray
    factor: FloatArray
    rotation: FloatArray | None
    data_root: FloatArray
    prior_root: FloatArray
    effects: FloatArray
    rss: float
    prior_ss: float
    unit: float

    @property
    def slope(self) -> FloatArray:
        """The linear coefficient of `a` in the prior sum of squares, divided by 2."""
        return self.data_root * self.effects

    @cached_property
    def basis(self) -> FloatArray:
        """The matrix (p, p) such that β = center + basis·a."""
        rotation = np.eye(len(self.center)) if self.rotation is None else self.rotation
        return solve_triangular(self.factor, rotation, check_finite=False)

    def rotate(self, vectors: FloatArray) -> FloatArray:
        """Apply `rotation` to `vectors` (..., p)."""
        return vectors if self.rotation is None else vectors @ self.rotation

    def compute_coefficients(self, a: FloatArray) -> FloatArray:
        """Convert the diagonal coordinates `a` (..., p) to coefficients (..., p)."""
        return self.center + a @ self.basis.T

    def compute_moments(self, sigma: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Compute the mean and variance of `a` for each `sigma`; only the data scale with σ.

        Both have the shape (*sigma.shape, p), or (*sigma.shape, 1) if `rotation` is None.
        """
        variance_ratio = np.square(sigma / self.unit)[..., None]
        if self.rotation is None:
            return np.zeros((*variance_ratio.shape[:-1], 1)), variance_ratio
        precision = self.data_root**2 + variance_ratio * self.prior_root**2
        return self.slope * (1 - variance_ratio) / precision, variance_ratio / precision


def diagonalize(
    rows: FloatArray, prior_rows: FloatArray, unit: float
) -> SimultaneousDiagonalization:
    """Diagonalize the data `rows` and the `prior_rows`, both [X y] with p + 1 columns.

    This is a cosine-sine decomposition after one QR decomposition of the stacked rows, so its
    accuracy does not depend on the units of the columns.
    """
    rows = rows / unit
    coefficient_count = rows.shape[1] - 1
    if not len(prior_rows):
        augmented_factor = compute_r_factor(rows)
        factor, ones = augmented_factor[:-1, :-1], np.ones(coefficient_count)
        center = solve_triangular(factor, augmented_factor[:-1, -1], check_finite=False)
        return SimultaneousDiagonalization(
            center,
            factor,
            None,
            ones,
            np.zeros(coefficient_count),
            np.zeros(coefficient_count),
            augmented_factor[-1, -1] ** 2,
            0.0,
            unit,
        )
    stacked = np.vstack([compute_r_factor(rows.copy(order="F")), prior_rows])
    q, factor = np.linalg.qr(stacked[:, :-1])
    signs = np.where(np.diag(factor) < 0, -1.0, 1.0)
    q, factor = q * signs, factor * signs[:, None]
    projected = q.T @ stacked[:, -1]
    residual = stacked[:, -1] - q @ projected
    left_vectors, data_root, right_vectors = svd(q[: coefficient_count + 1], check_finite=False)
    prior_root = compute_column_norms(q[coefficient_count + 1 :] @ right_vectors.T)
    prior_root[: max(0, coefficient_count - len(prior_rows))] = 0.0
    is_identified = data_root > COLLINEARITY_TOLERANCE * prior_root
    rotated = left_vectors.T @ residual[: coefficient_count + 1]
    rss = rotated[-1] ** 2 + np.sum(rotated[:-1][~is_identified] ** 2)
    return SimultaneousDiagonalization(
        solve_triangular(factor, projected, check_finite=False),
        factor,
        right_vectors.T,
        np.where(is_identified, data_root, 0.0),
        prior_root,
        np.where(is_identified, rotated[:-1], 0.0),
        0.0 if math.sqrt(rss) < 1e-15 * np.linalg.norm(rows[:, -1]) else float(rss),
        float(np.sum(residual[coefficient_count + 1 :] ** 2)),
        unit,
    )


@dataclass(frozen=True)
class ConditionalPosterior:
    """The coefficients given σ, and the likelihood of σ with the coefficients integrated out.

    `count` is the number of observations whose SD is σ, those of a scaled prior included.
    """

    diagonal: SimultaneousDiagonalization
    count: int
    log_constant: float

    @property
    def conjugate(self) -> bool:
        """Whether the prior is flat or scales with σ, so that it has no separate rows."""
        return self.diagonal.rotation is None

    def compute_log_likelihood(self, log_sigma: FloatArray) -> FloatArray:
        """Compute the log marginal likelihood at each `log_sigma`, elementwise."""
        diagonal = self.diagonal
        log_variance_ratio = 2 * (log_sigma - math.log(diagonal.unit))
        variance_ratio = np.exp(log_variance_ratio)
        deviance = diagonal.rss / variance_ratio - len(diagonal.center) * log_variance_ratio
        if not self.conjugate:
            variance_ratio = variance_ratio[..., None]
            precision = diagonal.data_root**2 + variance_ratio * diagonal.prior_root**2
            prior_data_conflict = (
                diagonal.effects**2 * (1 + diagonal.data_root**2 * (1 - variance_ratio)) / precision
            )
            deviance = (
                deviance
                + diagonal.prior_ss
                + (prior_data_conflict + np.log(precision)).sum(axis=-1)
            )
        return self.log_constant - self.count * log_sigma - deviance / 2

    def transform_standard_normal(self, z: FloatArray, sigma: FloatArray) -> FloatArray:
        """Map standard normal `z` (..., p) to coefficients, smoothly in the model's inputs."""
        mean, variance = self.diagonal.compute_moments(sigma)
        return self.diagonal.compute_coefficients(
            mean + np.sqrt(variance) * self.diagonal.rotate(z)
        )

    def compute_squared_mahalanobis(
        self, coefficients: FloatArray, sigma: FloatArray
    ) -> FloatArray:
        """Compute the squared Mahalanobis distance of `coefficients` (..., p) given `sigma`."""
        diagonal = self.diagonal
        mean, variance = diagonal.compute_moments(sigma)
        a = diagonal.rotate((coefficients - diagonal.center) @ diagonal.factor.T)
        return ((a - mean) ** 2 / variance).sum(axis=-1)


def compute_conditional_posterior(
    rows: FloatArray, count: int, log_constant: float, prior: GaussianPrior, unit: float
) -> ConditionalPosterior:
    """Combine `prior` with `rows` [X y], which summarize `count` observations of SD σ.

    `unit` is an approximate value of σ. It affects only rounding error.
    """
    coefficient_count = rows.shape[1] - 1
    prior_rows = prior.build_pseudo_rows(coefficient_count)
    log_constant += prior.log_volume - (count + prior.rank - coefficient_count) / 2 * math.log(
        2 * math.pi
    )
    if prior.scales_with_sigma:
        rows, count, prior_rows = np.vstack([rows, prior_rows]), count + prior.rank, prior_rows[:0]
    diagonal = diagonalize(rows, prior_rows, unit)
    return ConditionalPosterior(
        diagonal, count, log_constant - np.log(np.diag(diagonal.factor)).sum()
    )
