"""The exact posterior of a normal-error model with at most one hyperparameter beside σ."""

import math
from dataclasses import replace

import numpy as np

from stanreg.distributions.marginals import compute_student_log_density
from stanreg.distributions.resolved_priors import LOG_SIGMA_SD, ResolvedPriors
from stanreg.distributions.scale_priors import HalfT
from stanreg.exact.conditional import ConditionalPosterior
from stanreg.exact.posterior import ExactPosterior, ScaleTransform
from stanreg.exact.solve import HyperparameterIntegrand, integrate_hyperparameter, solve_posterior
from stanreg.models.mixed.marginalized_model import MarginalizedLinearModel
from stanreg.models.mixed.parameter_layout import Hyperparameters
from stanreg.models.mixed.variance import VarianceModel


def solve_exact_posterior(
    mean: MarginalizedLinearModel,
    variance: VarianceModel | None,
    priors: ResolvedPriors,
    terms: tuple[str, ...],
    sigma_estimate: float,
) -> ExactPosterior | None:
    """Integrate over σ and at most one SD, variance coefficient or g, or else return None."""
    dimension = len(mean.effects) + mean.rows.variance.shape[1]
    if priors.beta.g_hyperprior:
        dimension += 1
    if not priors.errors.is_normal or dimension > 1 or (variance and variance.structure.effects):
        return None
    reference = Hyperparameters(np.asarray(sigma_estimate), np.zeros(0), np.zeros(0), np.ones(()))
    if mean.effects:
        integrand = _build_sd_integrand(mean, reference, priors.sds[mean.effects[0].name])
    elif variance:
        integrand = _build_variance_integrand(mean, reference, variance)
    else:
        return solve_posterior(mean.compute_conditional(reference), terms, priors)
    return integrate_hyperparameter(integrand, terms, priors)


def _build_sd_integrand(
    mean: MarginalizedLinearModel, reference: Hyperparameters, prior: HalfT
) -> HyperparameterIntegrand:
    """Build the integrand over φ = log(SD/σ)."""
    sigma = reference.sigma
    return HyperparameterIntegrand(
        lambda phi: mean.compute_conditional(replace(reference, sds=sigma * np.exp([phi]))),
        lambda phi, log_sigma: prior.compute_log_density(log_sigma + phi),
        {mean.effects[0].name: ScaleTransform(1.0, 1.0)},
        math.log(prior.scale / sigma),
    )


def _build_variance_integrand(
    mean: MarginalizedLinearModel, reference: Hyperparameters, variance: VarianceModel
) -> HyperparameterIntegrand:
    """Build the integrand over φ = γ, the one coefficient of log σ."""

    def compute_conditional(phi: float) -> ConditionalPosterior:
        log_sd = np.clip(mean.rows.variance[:, 0] * phi, -100, 100)
        return mean.reweight_rows(np.exp(-log_sd)).compute_conditional(reference)

    return HyperparameterIntegrand(
        compute_conditional,
        lambda phi, _: (
            compute_student_log_density(np.array(phi / LOG_SIGMA_SD), math.inf)
            - math.log(LOG_SIGMA_SD)
        ),
        variance.build_scale_transforms(),
        step=0.25,
    )
