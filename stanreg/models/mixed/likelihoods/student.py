"""Student-t errors: every row and effect is sampled, and the posterior may have several modes."""

import math
from typing import TYPE_CHECKING, Any, override

import numpy as np

from stanreg.distributions.marginals import compute_student_log_density
from stanreg.distributions.scale_priors import FixedValue
from stanreg.distributions.student_errors import NuPrior, Student
from stanreg.models.mixed.laplace import ErrorFit, LaplaceApproximation
from stanreg.models.mixed.likelihoods.base import Likelihood
from stanreg.models.mixed.marginalized_model import MarginalizedLinearModel
from stanreg.models.mixed.mode_search import PosteriorMode, find_robust_modes
from stanreg.models.mixed.optimization import estimate_covariance, maximize_density
from stanreg.models.mixed.parameter_layout import ParameterKind, PositiveParameter
from stanreg.utils.arrays import FloatArray

if TYPE_CHECKING:
    from stanreg.cmdstan.output import StanOutput

INITIAL_NU = 3.0
_STEP = 1e-5
_LEARNED_NU = PositiveParameter("nu", ParameterKind.ERROR, NuPrior(), lower_bound=1.0)


class StudentLikelihood(Likelihood[Student]):
    """The likelihood of `student_t.stan`. It also implements `RobustErrors`."""

    program = "student_t.stan"

    @property
    @override
    def parameters(self) -> tuple[PositiveParameter, ...]:
        if self.errors.df is None:
            return (_LEARNED_NU,)
        return (PositiveParameter("nu", ParameterKind.ERROR, FixedValue(self.errors.df)),)

    @override
    def find_modes(
        self, mean: MarginalizedLinearModel, variance: MarginalizedLinearModel | None, sigma: float
    ) -> list[PosteriorMode]:
        return find_robust_modes(mean, variance, sigma, self)

    @override
    def build_stan_data(self, approximation: LaplaceApproximation) -> dict[str, Any]:
        return {
            "nu_lower_bound": self.parameters[0].lower_bound,
            "row_weight": approximation.row_weight[: len(approximation.mean.model.rows.z)],
        }

    @override
    def read_group_effects(self, output: StanOutput, q: int) -> FloatArray | None:
        return output.get_variable("u").reshape(*output.values.shape[:2], -1, q) if q else None

    @property
    def initial_fit(self) -> ErrorFit:
        """A small ν, which gives outliers little weight."""
        return _build_fit(INITIAL_NU)

    def fit_errors(self, squares: FloatArray) -> ErrorFit:
        """Estimate ν, unless it is fixed, jointly with a factor on σ."""
        if self.errors.df is not None:
            return _build_fit(self.errors.df)
        z = np.sqrt(squares)

        def compute_log_posterior(x: FloatArray) -> float:
            log_factor, x_nu = x
            nu = _LEARNED_NU.constrain(x_nu)
            log_likelihood = compute_student_log_density(z * np.exp(-log_factor), nu).sum()
            return float(log_likelihood - len(z) * log_factor + _LEARNED_NU.compute_log_prior(x_nu))

        def differentiate(x: FloatArray) -> tuple[float, FloatArray]:
            scaled, nu = z[:, None] * np.exp(-x[0]), _LEARNED_NU.constrain(x[1:])
            z_score, scores = self.errors.compute_scores(scaled, {"nu": nu})
            lower, upper = _LEARNED_NU.compute_log_prior(x[1] + np.array([-_STEP, _STEP]))
            nu_score = scores["nu"][0] * np.exp(x[1]) + (upper - lower) / (2 * _STEP)
            factor_score = -len(z) - np.vdot(scaled, z_score)
            return compute_log_posterior(x), np.array([factor_score, nu_score])

        center = maximize_density(compute_log_posterior, np.array([0.0, 1.5]), 20, differentiate)
        covariance = estimate_covariance(compute_log_posterior, center, differentiate)
        return _build_fit(float(_LEARNED_NU.constrain(center[1])), center, covariance)

    def compute_weights(self, squares: FloatArray, fit: ErrorFit) -> FloatArray:
        """Compute each row's expected precision, under the t as a scale mixture of normals."""
        nu = fit.parameters["nu"]
        return (nu + 1) / (nu + squares)

    def compute_log_density(self, z: FloatArray, fit: ErrorFit) -> FloatArray:
        """Compute the log density of the standardized errors `z`."""
        return compute_student_log_density(z, fit.parameters["nu"])

    def compute_log_mass(self, fit: ErrorFit) -> float:
        """Compute the log prior and log posterior SD of log(ν − 1), if ν is learned.

        The variance of log σ is also (ν + 3)/ν times that under normal errors.
        """
        if fit.center is None or fit.covariance is None:
            return 0.0
        nu = fit.parameters["nu"]
        log_prior = float(_LEARNED_NU.compute_log_prior(fit.center[1]))
        return log_prior + math.log(fit.covariance[1, 1] * (nu + 3) / nu) / 2


def _build_fit(
    nu: float, center: FloatArray | None = None, covariance: FloatArray | None = None
) -> ErrorFit:
    return ErrorFit({"nu": nu}, 1 - 2 / (nu + 3), center, covariance)
