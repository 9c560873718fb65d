"""Testing draws against a log density, by Stein's identities.

Let θ be unconstrained and g = ∇ log p(θ | y). For correct draws, and any fixed vectors a and c and
smooth function φ,

    E[a·g] = 0    and    E[φ(c·θ) a·g + φ′(c·θ) a·c] = 0.

Each row of the check has a standardized x = c·θ. With a = H⁻¹c, where H is the covariance of g, the
first mean is minus the shift of x in a normal posterior, and the second measures its spread. H is
estimated on the other half of each chain, which keeps both tests unbiased.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from stanreg.diagnostics.convergence import compute_mean_ess
from stanreg.models.reference_density import LatentScores, Scores
from stanreg.utils.arrays import BoolArray, FloatArray

TESTS_PER_ROW = 3
# H is not inverted unless each half has this many draws per dimension.
_MIN_DRAWS_PER_DIMENSION = 8
# φ(x) = k·tanh(x/k), which is nearly as powerful as x and has lighter tails.
_SATURATION = 3.0


@dataclass(frozen=True)
class IdentityResults:
    """The tests of each row, and then of all parameters jointly.

    `columns` has the keys `shift`, `z_location`, `spread` and `z_spread`. The standard errors are
    the largest of `shift` and of `spread` in any single row.
    """

    columns: dict[str, FloatArray]
    shift_standard_error: float
    spread_standard_error: float


def evaluate_identities(
    rows: Mapping[str, FloatArray], coordinates: Mapping[str, FloatArray], scores: Scores
) -> IdentityResults:
    """Test each of `rows`, whose values are (chain, draw) arrays like those of `coordinates`."""
    shape = next(iter(coordinates.values())).shape
    theta, sds = standardize_rows(np.reshape([*coordinates.values()], (len(coordinates), -1)))
    gradient = np.array([scores.coordinates[name] for name in coordinates]) * sds
    directions = _find_directions(rows, list(coordinates), theta)
    x = directions @ theta
    phi = _SATURATION * np.tanh(x / _SATURATION)
    slope = 1 - np.square(phi / _SATURATION)
    latent = [_damp(block) for block in scores.latent]
    is_first_half = np.broadcast_to(np.arange(shape[1]) < shape[1] // 2, shape).ravel()
    location, variance = np.empty(x.shape), np.empty(x.shape)
    for half in (is_first_half, ~is_first_half):
        location[:, half], variance[:, half] = _whiten(gradient, theta, latent, directions, half)
    # Whitening can cancel an error in the spread of a highly collinear parameter, so the identity
    # with a = c is tested too.
    conditional = phi * (directions @ gradient) + slope * np.square(directions).sum(axis=1)[:, None]
    spread = (phi * location + slope * variance) / (1 + variance)
    dimension = len(theta) + sum(len(block.deviations) for block in latent)
    joint_location = location.sum(axis=0) + sum(block.location_statistic for block in latent)
    joint_spread = (theta * gradient + 1).sum(axis=0)
    joint_spread += sum(block.scale_statistic for block in latent)
    statistics = np.vstack(
        [
            location,
            joint_location / joint_location.std(),
            spread,
            joint_spread / (2 * dimension),
            conditional,
        ]
    )
    z, standard_errors = _test_means(-statistics.reshape(-1, *shape))
    count, means = len(x) + 1, -statistics.mean(axis=1)
    z_spread, z_conditional = z[count : 2 * count], np.append(z[2 * count :], 0.0)
    variance_ratio = -(phi * location).mean(axis=1) / (slope * variance).mean(axis=1)
    columns = {
        "shift": means[:count],
        "z_location": z[:count],
        "spread": np.sqrt(np.maximum(np.append(variance_ratio, 1 + 2 * means[2 * count - 1]), 0)),
        "z_spread": np.where(np.abs(z_conditional) > np.abs(z_spread), z_conditional, z_spread),
    }
    return IdentityResults(
        columns,
        float(standard_errors[: count - 1].max()),
        float(standard_errors[count : 2 * count - 1].max()),
    )


@dataclass(frozen=True)
class _DampedBlock:
    """A block of effects: (effect, draw) `deviations` from their means, and damped `scores`.

    Both are in units of the effects' posterior SDs. `scale_statistic` has mean zero.
    """

    deviations: FloatArray
    scores: FloatArray
    scale_statistic: FloatArray

    @property
    def location_statistic(self) -> FloatArray:
        return np.asarray(self.scores.sum(axis=0))


def _damp(block: LatentScores) -> _DampedBlock:
    """Multiply the scores by a function of the prior SD τ, which leaves the identities true.

    Undamped, a score contains u/τ², whose variance is infinite if τ can be near zero.
    """
    deviations, sds = standardize_rows(block.values)
    damping = np.minimum(1, np.square(block.prior_sd / np.median(sds)))
    mean_products = block.values.mean(axis=1) @ block.scores
    scale_statistic = np.einsum("js,js->s", block.values, block.scores) - damping * mean_products
    return _DampedBlock(deviations, block.scores * sds * damping, scale_statistic + len(sds))


def standardize_rows(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each row with mean 0 and SD 1, and the SDs as a column."""
    deviations = values - values.mean(axis=1, keepdims=True)
    sds = np.maximum(deviations.std(axis=1, keepdims=True), np.finfo(float).tiny)
    return deviations / sds, sds


def _find_directions(
    rows: Mapping[str, FloatArray], names: list[str], theta: FloatArray
) -> FloatArray:
    """Return each row's c: its own coordinate, or else the regression of its ranks on θ."""
    directions = np.zeros((len(rows), len(names)))
    indices = {name: index for index, name in enumerate(names)}
    for direction, (name, values) in zip(directions, rows.items(), strict=True):
        if name in indices:
            direction[indices[name]] = 1.0
        else:
            ranks = values.ravel().argsort().argsort()
            # The cutoff leaves out contrasts among highly collinear coordinates.
            direction[:] = np.linalg.lstsq(theta.T, ranks - ranks.mean(), rcond=0.03)[0]
            direction /= np.std(direction @ theta)
    return directions


def _whiten(
    gradient: FloatArray,
    theta: FloatArray,
    latent: list[_DampedBlock],
    directions: FloatArray,
    half: BoolArray,
) -> tuple[FloatArray, FloatArray]:
    """Return a·g in the draws of `half`, and a·c as a column, with a fitted to the other draws.

    The effects enter through a few combinations of their scores, which act as control variates.
    """
    other, max_dimension = ~half, np.count_nonzero(~half) // _MIN_DRAWS_PER_DIMENSION
    if len(gradient) > max_dimension:
        weights = directions / np.mean(np.square(gradient[:, other]), axis=1)
        return weights @ gradient[:, half], (weights * directions).sum(axis=1, keepdims=True)
    basis = [gradient]
    if latent and 2 * len(gradient) + len(latent) <= max_dimension:
        regressions = (theta[:, other] @ x.deviations[:, other].T @ x.scores for x in latent)
        basis += [np.sum([*regressions], axis=0), np.array([x.scale_statistic for x in latent])]
    statistics = np.vstack(basis)
    norms = np.maximum(np.sqrt(np.mean(np.square(statistics[:, other]), axis=1)), 1e-300)
    statistics = statistics / norms[:, None]
    r_factor = np.linalg.qr(statistics[:, other].T, mode="r") / np.sqrt(np.count_nonzero(other))
    whitening = np.linalg.pinv(r_factor, rtol=1e-10)
    loadings = directions / norms[: len(gradient)] @ whitening[: len(gradient)]
    variance = np.square(loadings).sum(axis=1, keepdims=True)
    return loadings @ (whitening.T @ statistics[:, half]), variance


def _test_means(statistics: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the z-score and standard error of the mean of each (chain, draw) statistic.

    Hall's (1992) cubic transformation removes the effect of skewness on the studentized mean.
    """
    flat = statistics.reshape(len(statistics), -1)
    standardized, sds = standardize_rows(flat)
    ess = np.minimum(compute_mean_ess(standardized.reshape(statistics.shape)), flat.shape[1])
    standard_errors = sds[:, 0] / np.sqrt(ess)
    t = flat.mean(axis=1) / standard_errors
    skewness = np.einsum("ks,ks,ks->k", *[standardized] * 3) / flat.shape[1] / np.sqrt(ess)
    return t + skewness * t**2 / 3 + skewness**2 * t**3 / 27 + skewness / 6, standard_errors
