"""The likelihood class of each error distribution."""

from typing import Any

from stanreg.distributions.error_distribution import ErrorDistribution
from stanreg.models.mixed.likelihoods.base import Likelihood
from stanreg.models.mixed.likelihoods.normal import NormalLikelihood
from stanreg.models.mixed.likelihoods.student import StudentLikelihood

# Keyed by `ErrorDistribution.kind`.
LIKELIHOOD_CLASSES: dict[str, type[Likelihood[Any]]] = {
    "normal": NormalLikelihood,
    "student": StudentLikelihood,
}


def create_likelihood(errors: ErrorDistribution) -> Likelihood[Any]:
    """Create the likelihood that samples a mixed model under `errors`."""
    return LIKELIHOOD_CLASSES[errors.kind](errors)
