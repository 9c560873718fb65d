"""The mode of a log density and the curvature there, from its gradient or its values alone."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy.optimize import minimize

from stanreg.utils.arrays import FloatArray

MAX_DISTANCE = 18.0  # from the starting point, in each coordinate
_CURVATURE_STEP = 0.02
_GRADIENT_STEP = 1e-3
_MAX_LOSS = 1e30

type LogDensity = Callable[[FloatArray], float]
type ValueAndGradient = Callable[[FloatArray], tuple[float, FloatArray]]


def maximize_density(
    log_density: LogDensity,
    start: FloatArray,
    max_iterations: int,
    value_and_gradient: ValueAndGradient | None = None,
) -> FloatArray:
    """Return the point that L-BFGS-B reaches from `start`.

    Without `value_and_gradient`, each step evaluates `log_density` once per coordinate.
    """
    if not len(start):
        return start
    initial_value = log_density(start)

    # Given bounds, L-BFGS-B would first step by the whole gradient, and its line search could fail.
    def clip_point(x: FloatArray) -> FloatArray:
        return np.clip(x, start - MAX_DISTANCE, start + MAX_DISTANCE)

    def compute_loss(point: FloatArray) -> float | tuple[float, FloatArray]:
        x, value, gradient = clip_point(point), -np.inf, np.zeros(len(point))
        with suppress(np.linalg.LinAlgError):  # A trial step can round a correlation to ±1.
            value, gradient = (
                value_and_gradient(x) if value_and_gradient else (log_density(x), gradient)
            )
        loss = min(float(np.nan_to_num(initial_value - value, nan=np.inf)), _MAX_LOSS)
        return (loss, -_zero_non_finite(gradient) * (x == point)) if value_and_gradient else loss

    with np.errstate(all="ignore"):
        result = minimize(
            compute_loss,
            start,
            jac=value_and_gradient is not None,
            method="L-BFGS-B",
            options={"maxiter": max_iterations, "eps": 1e-5, "gtol": 0.02, "ftol": 1e-12},
        )
    return clip_point(result.x)


def estimate_covariance(
    log_density: LogDensity, mode: FloatArray, value_and_gradient: ValueAndGradient | None = None
) -> FloatArray:
    """Invert the curvature at `mode`, limiting the variance to 1 in every direction.

    Without `value_and_gradient`, the number of evaluations is quadratic in `len(mode)`.
    """
    if not len(mode):
        return np.zeros((0, 0))
    with np.errstate(all="ignore"):
        if value_and_gradient:
            curvature = _difference_gradients(value_and_gradient, mode)
        else:
            curvature = _difference_values(log_density, mode)
    values, vectors = np.linalg.eigh(_zero_non_finite(curvature))
    return np.asarray(vectors / np.maximum(values, 1.0) @ vectors.T)


def _zero_non_finite(values: FloatArray) -> FloatArray:
    return np.nan_to_num(values, posinf=0, neginf=0)


def _difference_gradients(value_and_gradient: ValueAndGradient, mode: FloatArray) -> FloatArray:
    gradients = [value_and_gradient(x)[1] for x in mode + _GRADIENT_STEP * np.eye(len(mode))]
    curvature = (value_and_gradient(mode)[1] - np.array(gradients)) / _GRADIENT_STEP
    return (curvature + curvature.T) / 2


def _difference_values(log_density: LogDensity, mode: FloatArray) -> FloatArray:
    steps, max_value = _CURVATURE_STEP * np.eye(len(mode)), log_density(mode)

    def compute_curvature(step: FloatArray) -> float:
        difference = 2 * max_value - log_density(mode + step) - log_density(mode - step)
        return difference / _CURVATURE_STEP**2

    curvature = np.zeros_like(steps)
    for j in range(len(mode)):
        curvature[j, j] = compute_curvature(steps[j])
        for k in range(j):
            joint = compute_curvature(steps[j] + steps[k])
            curvature[j, k] = curvature[k, j] = (joint - curvature[j, j] - curvature[k, k]) / 2
    return curvature
