"""A model's priors and errors as the user wrote them, before they are resolved on any rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from stanreg.design.model_data import ModelData
from stanreg.distributions.error_distribution import ErrorDistribution, NormalErrors
from stanreg.distributions.gaussian_prior import CoefficientPrior
from stanreg.distributions.resolved_priors import resolve_priors, validate_priors
from stanreg.distributions.scale_priors import HalfT, InverseGamma
from stanreg.inference.fit_state import FitState, SamplingOptions
from stanreg.inference.sampling import fit_model


@dataclass(frozen=True)
class ModelSpecification:
    """The arguments of `fit` of the same names. They are validated before any row is read."""

    prior: CoefficientPrior
    sigma: float | InverseGamma | HalfT | None
    errors: ErrorDistribution = field(default_factory=NormalErrors)
    scales: HalfT | Mapping[str, HalfT] | None = None

    def __post_init__(self) -> None:
        validate_priors(self.prior, self.sigma)

    def fit_data(
        self, model_data: ModelData, options: SamplingOptions, show_progress: bool | None
    ) -> FitState:
        """Resolve the priors on `model_data`, and sample the posterior."""
        priors = resolve_priors(model_data, self.prior, self.sigma, self.errors, self.scales)
        return fit_model(model_data, priors, options, show_progress)
