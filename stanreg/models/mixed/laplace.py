"""A normal approximation at one posterior mode, by which Stan's parameters are standardized."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from stanreg.distributions.scale_priors import FixedValue, HalfT
from stanreg.linalg.qr import compute_r_factor
from stanreg.models.mixed.marginal_gradient import compute_log_posterior_and_gradient
from stanreg.models.mixed.marginalized_model import MarginalizedLinearModel
from stanreg.models.mixed.optimization import MAX_DISTANCE, estimate_covariance, maximize_density
from stanreg.models.mixed.parameter_layout import Hyperparameters, ParameterKind
from stanreg.models.mixed.rows import WeightedRows
from stanreg.utils.arrays import FloatArray
from stanreg.utils.exceptions import StanregError

MAX_ITERATIONS = 40
_TOLERANCE = 0.02
_UNSHRUNK_LOG_G = 40.0


@dataclass(frozen=True)
class ErrorFit:
    """An estimate of the parameters of a non-normal error distribution.

    Attributes
    ----------
    parameters : dict
        The value of each parameter by name, whether learned or fixed.
    efficiency : float
        The Fisher information about the mean in one error, relative to a normal error.
    center, covariance : array, optional
        The mode and covariance of log σ and then the unconstrained learned parameters, if any.
    """

    parameters: dict[str, float]
    efficiency: float
    center: FloatArray | None = None
    covariance: FloatArray | None = None


class RobustErrors(Protocol):
    """A non-normal error distribution, as iteratively reweighted least squares uses it.

    `squares` holds each row's expected squared error, in units of the row's scale.
    """

    @property
    def initial_fit(self) -> ErrorFit:
        """The parameters with which to weight the residuals of a high-breakdown fit."""

    def fit_errors(self, squares: FloatArray) -> ErrorFit:
        """Estimate the distribution's parameters."""

    def compute_weights(self, squares: FloatArray, fit: ErrorFit) -> FloatArray:
        """Compute each row's weight."""

    def compute_log_density(self, z: FloatArray, fit: ErrorFit) -> FloatArray:
        """Compute the log density of the standardized errors `z`."""

    def compute_log_mass(self, fit: ErrorFit) -> float:
        """Compute the learned parameters' term in Laplace's approximation to a mode's log mass."""


@dataclass(frozen=True)
class HyperparameterMode:
    """A model, and the mode and covariance of its unconstrained hyperparameters."""

    model: MarginalizedLinearModel
    center: FloatArray
    covariance: FloatArray

    @property
    def hyperparameters(self) -> Hyperparameters:
        """The hyperparameters' values at the mode."""
        return self.model.layout.unpack(self.center)


@dataclass(frozen=True)
class LaplaceApproximation:
    """The approximation for the mean, the variance formula and the error distribution.

    `row_weight` is each row's weight in the normal model that approximates non-normal errors.
    """

    mean: HyperparameterMode
    variance: HyperparameterMode | None
    error_fit: ErrorFit | None
    row_weight: FloatArray


@dataclass(frozen=True)
class ReweightingState:
    """The state of iteratively reweighted least squares.

    Attributes
    ----------
    x, x_variance : array
        The unconstrained hyperparameters of the mean model and of the variance model.
    variance : MarginalizedLinearModel, optional
        The variance model, linearized at `gamma`.
    robust_weight : (row,)
        Each row's weight under `error_fit`, or 1 without one.
    """

    x: FloatArray
    x_variance: FloatArray
    variance: MarginalizedLinearModel | None
    gamma: FloatArray
    robust_weight: FloatArray
    error_fit: ErrorFit | None = None

    def reweight_model(
        self, mean: MarginalizedLinearModel, factor: float = 1.0
    ) -> MarginalizedLinearModel:
        """Apply this state's row weights, each multiplied by `factor`, to `mean`."""
        if not self.variance and not self.error_fit:
            return mean
        log_sd = mean.rows.variance @ self.gamma
        return mean.reweight_rows(np.sqrt(factor * self.robust_weight) * np.exp(-log_sd))

    @property
    def efficiency(self) -> float:
        """The Fisher information in one error, relative to a normal error."""
        return self.error_fit.efficiency if self.error_fit else 1.0


def create_initial_state(
    mean: MarginalizedLinearModel, variance: MarginalizedLinearModel | None, sigma: float
) -> ReweightingState:
    """Create the state of unweighted least squares, with the error scale `sigma`."""
    x_variance = choose_start(variance, 1.0) if variance else np.zeros(0)
    gamma, weight = np.zeros(mean.rows.variance.shape[1]), np.ones(len(mean.rows.data))
    return ReweightingState(choose_start(mean, sigma), x_variance, variance, gamma, weight)


def iterate_reweighting(
    mean: MarginalizedLinearModel, errors: RobustErrors | None, state: ReweightingState
) -> Iterator[ReweightingState]:
    """Alternately fit the hyperparameters and reweight the rows, yielding each new state."""
    if not state.variance and not errors:
        return
    rows = mean.rows
    for _ in range(MAX_ITERATIONS):
        model = state.reweight_model(mean)
        x = _maximize_posterior(_compress_model(model), state.x, 4)
        hyperparameters = model.layout.unpack(x)
        _, residual, leverage = model.compute_residuals(hyperparameters)
        squares = np.square(residual / hyperparameters.sigma) + leverage
        change = np.abs(x - state.x)[:1].sum()
        state = replace(state, x=x)
        if state.variance:
            variance = _linearize_variance(state.variance, rows, state.gamma, squares)
            x_variance = _maximize_posterior(variance, state.x_variance, 4)
            conditional = variance.compute_conditional(variance.layout.unpack(x_variance))
            step = conditional.diagonal.center - state.gamma
            max_step = np.abs(rows.variance @ step).max()
            gamma = state.gamma + step / max(max_step, 1.0)
            state = replace(state, variance=variance, x_variance=x_variance, gamma=gamma)
            change += max_step
        if errors:
            squares /= state.robust_weight
            error_fit = errors.fit_errors(squares)
            weight = errors.compute_weights(squares, error_fit)
            change += np.abs(np.log(weight / state.robust_weight)).mean()
            state = replace(state, robust_weight=weight, error_fit=error_fit)
        yield state
        if change < _TOLERANCE:
            break


def build_approximation(
    mean: MarginalizedLinearModel, state: ReweightingState
) -> LaplaceApproximation:
    """Build the normal approximation to the posterior at a converged `state`."""
    mean_mode = _find_hyperparameter_mode(state.reweight_model(mean), state.x)
    return LaplaceApproximation(
        replace(mean_mode, model=state.reweight_model(mean, state.efficiency)),
        _find_hyperparameter_mode(state.variance, state.x_variance) if state.variance else None,
        state.error_fit,
        state.robust_weight * state.efficiency,
    )


def require_residual_variation(approximation: LaplaceApproximation, sigma: float) -> None:
    """Reject a fit whose σ has collapsed to zero from its least-squares estimate `sigma`."""
    mode = approximation.mean
    has_collapsed = mode.hyperparameters.sigma < sigma * math.exp(1 - MAX_DISTANCE)
    if has_collapsed and not isinstance(mode.model.sigma_prior, FixedValue):
        raise StanregError(
            "The fit is exact: the terms and group effects leave no residual or, with Student-t "
            "errors, none in most rows, so σ cannot be estimated. Remove repeated rows, or give "
            "sigma as a number."
        )


def choose_start(model: MarginalizedLinearModel, sigma: float) -> FloatArray:
    """Choose the unconstrained hyperparameters from which to search for the mode."""
    layout = model.layout
    x = np.zeros(len(layout.free_parameters))
    x[layout.find_free_indices(ParameterKind.SIGMA)] = math.log(sigma)
    x[layout.find_free_indices(ParameterKind.SD)] = [
        math.log(effect.prior.scale / 2)
        for effect in model.effects
        if isinstance(effect.prior, HalfT)
    ]
    if g_hyperprior := model.prior.g_hyperprior:
        # The posterior of g is near the F statistic of the unshrunk estimate.
        g_index = layout.find_free_indices(ParameterKind.G)
        x[g_index] = _UNSHRUNK_LOG_G
        estimate = model.compute_conditional(layout.unpack(x)).diagonal.center[: model.p]
        f_statistic = np.mean(np.square(model.prior.precision_factor @ estimate / sigma))
        x[g_index] = math.log1p(f_statistic + g_hyperprior.rate / model.prior.rank)
    return x


def _compress_model(model: MarginalizedLinearModel) -> MarginalizedLinearModel:
    """Replace ungrouped rows by their R factor, which does not depend on the hyperparameters."""
    if model.q:
        return model
    data = compute_r_factor(model.rows.data.copy(order="F"))
    return replace(model, rows=replace(model.rows, data=data))


def _find_hyperparameter_mode(
    model: MarginalizedLinearModel, start: FloatArray
) -> HyperparameterMode:
    compressed = _compress_model(model)
    center = _maximize_posterior(compressed, start, 60 + len(start))
    gradient = partial(compute_log_posterior_and_gradient, compressed)
    covariance = estimate_covariance(compressed.compute_log_posterior, center, gradient)
    return HyperparameterMode(model, center, covariance)


def _maximize_posterior(
    model: MarginalizedLinearModel, start: FloatArray, max_iterations: int
) -> FloatArray:
    gradient = partial(compute_log_posterior_and_gradient, model)
    return maximize_density(model.compute_log_posterior, start, max_iterations, gradient)


def _linearize_variance(
    variance: MarginalizedLinearModel, rows: WeightedRows, gamma: FloatArray, squares: FloatArray
) -> MarginalizedLinearModel:
    """Express one step of Fisher scoring for log σ as least squares with unit variance."""
    design, count = rows.variance, rows.observation_count
    r_factor = compute_r_factor(design * np.sqrt(2 * count)[:, None])
    score = np.linalg.lstsq(r_factor.T, design.T @ (squares - count), rcond=1e-9)[0]
    data = np.column_stack([r_factor, r_factor @ gamma + score])
    linearized_rows = replace(variance.rows, data=data, observation_count=np.ones(len(data)))
    return replace(variance, rows=linearized_rows)
