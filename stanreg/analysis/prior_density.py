"""The marginal prior density of one parameter."""

import numpy as np

from stanreg.distributions.marginals import Mixture
from stanreg.inference.fit_state import FitState
from stanreg.linalg.qr import compute_column_norms
from stanreg.utils.arrays import FloatArray

_SCALE_DRAW_COUNT = 4000


def compute_prior_density(state: FitState, name: str, values: FloatArray) -> FloatArray | None:
    """Compute the density at `values`, or return None if `name` has no proper prior of its own."""
    if name in state.design.terms:
        return _compute_coefficient_density(state, state.design.terms.index(name), values)
    prior = state.priors.get_scalar_priors().get(name)
    if prior is None or not prior.proper:
        return None
    return np.exp(prior.compute_log_density(np.log(values))) / values


def _compute_coefficient_density(
    state: FitState, index: int, values: FloatArray
) -> FloatArray | None:
    beta, sigma = state.priors.beta, state.priors.sigma
    # A coefficient's prior is proper exactly if it is a combination of the precision factor's rows.
    norms = compute_column_norms(beta.precision_factor)
    norms[norms == 0] = 1.0
    unit_vector = np.eye(1, len(norms), index)[0]
    weights = np.linalg.lstsq((beta.precision_factor / norms).T, unit_vector)[0]
    is_proper = np.allclose(weights @ (beta.precision_factor / norms), unit_vector, atol=1e-6)
    if not is_proper or (beta.scales_with_sigma and not sigma.proper):
        return None
    scales = np.ones((1, 1))
    if beta.scales_with_sigma:
        rng, shape = state.create_table_generator("prior"), (_SCALE_DRAW_COUNT, 1)
        scales = sigma.draw(rng, shape) * np.sqrt(beta.draw_g(rng, shape))
    sd = scales * np.linalg.norm(weights) / norms[index]
    mixture = Mixture(np.full(len(sd), 1 / len(sd)), np.full_like(sd, beta.mean[index]), sd)
    return mixture.compute_density(values)
