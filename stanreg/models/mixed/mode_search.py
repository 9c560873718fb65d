"""The search for the posterior's modes, and their masses.

With heavy-tailed errors, rows of high leverage can be either fitted or treated as outliers. Each
choice is a mode. Chains that start in one mode agree with one another, so R-hat cannot detect this.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from stanreg.models.mixed.laplace import (
    LaplaceApproximation,
    ReweightingState,
    RobustErrors,
    build_approximation,
    create_initial_state,
    iterate_reweighting,
)
from stanreg.models.mixed.marginalized_model import MarginalizedLinearModel
from stanreg.models.mixed.robust_starts import TRIMMED_WEIGHT, generate_robust_residuals
from stanreg.utils.arrays import FloatArray

MIN_SEPARATION = 3.0  # in posterior SDs, between two modes that count as distinct
MAX_TOGGLED_ROWS = 4
MAX_TOGGLE_PASSES = 4
_SD_PER_MAD = 1.4826
_HERMITE_NODES, _HERMITE_WEIGHTS = np.polynomial.hermite_e.hermegauss(12)


@dataclass(frozen=True)
class ModeLocation:
    """The approximate posterior mean and SD of the linear predictors that distinguish modes.

    These are each row's mean, and then each row's log σ if the model has a variance formula.
    """

    mean: FloatArray
    sd: FloatArray

    def compute_separation(self, other: ModeLocation) -> FloatArray:
        """Compute the distance in each linear predictor, in units of the smaller SD."""
        return np.abs(self.mean - other.mean) / np.maximum(np.minimum(self.sd, other.sd), 1e-300)


@dataclass(frozen=True)
class PosteriorMode:
    """`log_mass` is approximate, and omits a constant that all modes of a model share."""

    state: ReweightingState
    approximation: LaplaceApproximation
    location: ModeLocation
    log_mass: float


def find_normal_mode(
    mean: MarginalizedLinearModel, variance: MarginalizedLinearModel | None, sigma: float
) -> PosteriorMode:
    """Find the mode under normal errors. `sigma` is the least-squares estimate."""
    initial_state = create_initial_state(mean, variance, sigma)
    last_states = deque(iterate_reweighting(mean, None, initial_state), maxlen=1)
    state = last_states.pop() if last_states else initial_state
    location = ModeLocation(np.zeros(0), np.zeros(0))
    return PosteriorMode(state, build_approximation(mean, state), location, 0.0)


def find_robust_modes(
    mean: MarginalizedLinearModel,
    variance: MarginalizedLinearModel | None,
    sigma: float,
    errors: RobustErrors,
) -> list[PosteriorMode]:
    """Find distinct modes, in order of decreasing mass. `sigma` is the least-squares estimate."""
    modes: list[PosteriorMode] = []

    def search_from_state(initial_state: ReweightingState) -> None:
        for state in iterate_reweighting(mean, errors, initial_state):
            if modes and _is_near_any(_locate_mode(mean, state), modes, 1.0):
                return
        location = _locate_mode(mean, state)
        if _is_near_any(location, modes, MIN_SEPARATION):
            return
        approximation = build_approximation(mean, state)
        log_mass = _estimate_log_mass(mean, errors, state, approximation)
        modes.append(PosteriorMode(state, approximation, location, log_mass))
        modes.sort(key=lambda mode: -mode.log_mass)

    def search_from_residuals(residual: FloatArray) -> None:
        scale = max(_SD_PER_MAD * float(np.median(np.abs(residual))), 1e-6 * sigma)
        weight = errors.compute_weights(np.square(residual / scale), errors.initial_fit)
        state = create_initial_state(mean, variance, scale)
        search_from_state(replace(state, robust_weight=weight, error_fit=errors.initial_fit))

    search_from_state(create_initial_state(mean, variance, sigma))
    for residual in generate_robust_residuals(mean, mean.layout.unpack(modes[0].state.x)):
        search_from_residuals(residual)
    for _ in range(MAX_TOGGLE_PASSES):
        dominant = modes[0]
        for residual in _generate_toggled_residuals(mean, dominant.state):
            search_from_residuals(residual)
        if modes[0] is dominant:
            break
    return modes


def _is_near_any(location: ModeLocation, modes: list[PosteriorMode], distance: float) -> bool:
    return any(location.compute_separation(mode.location).max() < distance for mode in modes)


def _locate_mode(mean: MarginalizedLinearModel, state: ReweightingState) -> ModeLocation:
    rows, hyperparameters = mean.rows, mean.layout.unpack(state.x)
    log_sd = rows.variance @ state.gamma
    _, residual, leverage = state.reweight_model(mean).compute_residuals(hyperparameters)
    row_scale = np.exp(log_sd) / np.sqrt(state.robust_weight)
    means = [rows.data[:, -1] - residual * row_scale]
    sds = [hyperparameters.sigma * row_scale * np.sqrt(leverage / state.efficiency)]
    if variance := state.variance:
        conditional = variance.compute_conditional(variance.layout.unpack(state.x_variance))
        means.append(log_sd)
        sds.append(np.linalg.norm(rows.variance @ conditional.diagonal.basis, axis=1))
    return ModeLocation(np.concatenate(means), np.concatenate(sds))


def _generate_toggled_residuals(
    mean: MarginalizedLinearModel, state: ReweightingState
) -> Iterator[FloatArray]:
    """Yield the residuals of fits in which one row changes between inlier and outlier.

    The candidates disagree with the other rows, at a point where those give little information.
    """
    hyperparameters = mean.layout.unpack(state.x)
    row_scale = np.exp(mean.rows.variance @ state.gamma)
    _, residual, leverage = state.reweight_model(mean).compute_residuals(hyperparameters)
    information = state.robust_weight * np.maximum(1 - leverage, 1e-12)
    deleted_variance = leverage / information  # of the row's mean given the other rows, over σ²
    deleted_z = np.abs(residual) / hyperparameters.sigma * np.sqrt(state.robust_weight)
    deleted_z = deleted_z / information / np.sqrt(1 + deleted_variance)
    candidates = np.flatnonzero((deleted_z > 2.5) & (deleted_variance > 0.25))
    for row in candidates[np.argsort(-deleted_variance[candidates])[:MAX_TOGGLED_ROWS]]:
        weight = state.robust_weight.copy()
        weight[row] = TRIMMED_WEIGHT if leverage[row] > 0.5 else 1e6
        multiplier = np.sqrt(weight) / row_scale
        yield mean.reweight_rows(multiplier).compute_residuals(hyperparameters)[1] / multiplier


def _estimate_log_mass(
    mean: MarginalizedLinearModel,
    errors: RobustErrors,
    state: ReweightingState,
    approximation: LaplaceApproximation,
) -> float:
    """Bound the integral over the coefficients, and apply Laplace's method to the hyperparameters.

    Let q be the posterior of the normal model with this mode's row weights. The variational bound
    is that model's log marginal likelihood plus E_q[log p(yᵢ) − log normal(yᵢ)] for each row, by
    Gauss-Hermite quadrature.
    """
    assert state.error_fit is not None
    mode = approximation.mean
    _, residual, leverage = mode.model.compute_residuals(mode.hyperparameters)
    residual = residual / mode.hyperparameters.sigma
    log_mass = mode.model.compute_log_posterior(mode.center)
    log_mass += (residual @ residual + leverage.sum()) / 2
    weights = _HERMITE_WEIGHTS / _HERMITE_WEIGHTS.sum()
    for node, weight in zip(_HERMITE_NODES, weights, strict=True):
        z = (residual + node * np.sqrt(leverage)) / np.sqrt(approximation.row_weight)
        log_mass += weight * errors.compute_log_density(z, state.error_fit).sum()
    log_mass += np.linalg.slogdet(mode.covariance)[1] / 2 + errors.compute_log_mass(state.error_fit)
    if variance := approximation.variance:
        # The linearized model's marginal likelihood over its likelihood at γ is γ's prior mass.
        pseudo_residual = variance.model.rows.data @ np.append(state.gamma, -1.0)
        log_mass += variance.model.compute_log_posterior(variance.center)
        log_mass += (
            pseudo_residual @ pseudo_residual + np.linalg.slogdet(variance.covariance)[1]
        ) / 2
        log_mass -= (mean.rows.variance @ state.gamma).sum()
    return float(log_mass)
