"""The gradient of a marginalized model's log posterior, at about the cost of two evaluations.

By Fisher's identity, the gradient in the effects' SDs and correlations is that of the effects'
log prior density, averaged over their posterior. That average needs only their second moments.
"""

from dataclasses import replace

import numpy as np

from stanreg.exact.conditional import ConditionalPosterior
from stanreg.models.mixed.effect_blocks import build_correlation_factor
from stanreg.models.mixed.marginalized_model import MarginalizedLinearModel
from stanreg.models.mixed.parameter_layout import Hyperparameters, ParameterKind
from stanreg.utils.arrays import FloatArray

_STEPS = np.array([-1e-5, 1e-5])


def compute_log_posterior_and_gradient(
    model: MarginalizedLinearModel, x: FloatArray
) -> tuple[float, FloatArray]:
    """Compute `model.compute_log_posterior(x)` and its gradient."""
    layout = model.layout
    hyperparameters = layout.unpack(x)
    log_sigma = np.log([hyperparameters.sigma])
    conditional = model.compute_conditional(hyperparameters)

    factor = _build_covariance_factor(model, hyperparameters)
    inverse = np.linalg.inv(factor)
    group_count = model.rows.group_multiplicity.sum()
    sizes = [group_count] * model.q + [effect.size for effect in model.effects[model.q :]]
    moments = _sum_second_moments(model, hyperparameters, conditional)
    excess = inverse @ moments @ inverse.T - np.diag(sizes)
    shifted_x = x + _STEPS[:, None, None] * np.eye(len(x))
    jacobian = _differentiate(_build_covariance_factor(model, layout.unpack(shifted_x)))
    gradient = np.tensordot(jacobian, inverse.T @ excess)

    # `conditional` holds the SDs' ratios to σ fixed, so its derivative includes those of the SDs.
    total = _differentiate(conditional.compute_log_likelihood(log_sigma + _STEPS))
    gradient[layout.find_free_indices(ParameterKind.SIGMA)] = total - np.trace(excess)
    for index in layout.find_free_indices(ParameterKind.G):
        shifted = (replace(hyperparameters, g=g) for g in hyperparameters.g * np.exp(_STEPS))
        values = [model.compute_conditional(h).compute_log_likelihood(log_sigma) for h in shifted]
        gradient[index] = _differentiate(np.concatenate(values))
    for index, parameter in enumerate(layout.free_parameters):
        gradient[index] += _differentiate(parameter.compute_log_prior(x[index] + _STEPS))
    log_posterior = conditional.compute_log_likelihood(log_sigma)[0] + layout.compute_log_prior(x)
    return float(log_posterior), gradient


def _differentiate(values: FloatArray) -> FloatArray:
    """Compute the central difference of `values`, whose first axis is that of `_STEPS`."""
    return np.asarray((values[1] - values[0]) / (_STEPS[1] - _STEPS[0]))


def _build_covariance_factor(
    model: MarginalizedLinearModel, hyperparameters: Hyperparameters
) -> FloatArray:
    factor = build_correlation_factor(model.effects, hyperparameters.partial_correlations)
    return hyperparameters.sds[..., None] * factor


def _sum_second_moments(
    model: MarginalizedLinearModel,
    hyperparameters: Hyperparameters,
    conditional: ConditionalPosterior,
) -> FloatArray:
    """Sum the posterior mean of uuᵀ over the levels, for each set of correlated effects u."""
    q, columns, diagonal = model.q, model.effect_columns, conditional.diagonal
    root = np.column_stack([diagonal.center, diagonal.basis])  # of the coefficients' second moment
    moments = np.zeros((len(model.effects),) * 2)
    for j in range(q, len(moments)):
        for k in range(model.effects[j].first_correlated_index, j + 1):
            moments[j, k] = moments[k, j] = np.vdot(root[columns[j]], root[columns[k]])
    relative_factor = model.build_relative_factor(hyperparameters)
    stacked, _, precision_factor = model.partial_out_groups(relative_factor)
    if precision_factor:
        penalty_rows = stacked[len(model.rows.data) :]
        whitened = penalty_rows[:, :-1] @ root
        whitened[:, 0] -= penalty_rows[:, -1]
        means = relative_factor[:q, :q] @ whitened.reshape(q, -1)
        spread = precision_factor.solve_lower(np.eye(q)[..., None, None])[..., 0]
        spread = spread * hyperparameters.sigma * np.sqrt(model.rows.group_multiplicity)
        moments[:q, :q] = means @ means.T + np.tensordot(spread, spread, ([0, 2], [0, 2]))
    return moments
