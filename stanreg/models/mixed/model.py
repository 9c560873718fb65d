"""The mixed model: from data and priors to its exact posterior, its Stan job and its draws."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, override

import numpy as np

from stanreg.cmdstan.compiler import PROGRAM_DIRECTORY
from stanreg.distributions.draws import VARIANCE_PREFIX, Draws
from stanreg.distributions.resolved_priors import estimate_sigma
from stanreg.exact.posterior import ExactPosterior
from stanreg.models.base import LogLikelihoodChunk, Model
from stanreg.models.linear import LinearModel
from stanreg.models.mixed.effect_blocks import EffectBlock
from stanreg.models.mixed.exact_posterior import solve_exact_posterior
from stanreg.models.mixed.labeling import DrawLabeler
from stanreg.models.mixed.laplace import require_residual_variation
from stanreg.models.mixed.likelihoods.base import Likelihood
from stanreg.models.mixed.likelihoods.registry import create_likelihood
from stanreg.models.mixed.marginalized_model import MarginalizedLinearModel
from stanreg.models.mixed.mode_coverage import create_missed_mode_failure, find_missed_modes
from stanreg.models.mixed.mode_search import PosteriorMode
from stanreg.models.mixed.pointwise_likelihood import iterate_integrated_log_likelihoods
from stanreg.models.mixed.prior_draws import draw_prior_parameters
from stanreg.models.mixed.reference.density import MixedReferenceDensity
from stanreg.models.mixed.row_builder import build_observation_rows, build_sufficient_rows
from stanreg.models.mixed.rows import WeightedRows
from stanreg.models.mixed.stan_adapter import SampledParameters, StanAdapter
from stanreg.models.mixed.structure import EffectStructure
from stanreg.models.mixed.variance import VarianceModel
from stanreg.models.observation_model import ObservationModel
from stanreg.models.stan_job import UNIT_METRIC_OPTIONS, ModelDiagnostics, StanJob
from stanreg.utils.arrays import FloatArray, IntArray
from stanreg.utils.failure import Failure

if TYPE_CHECKING:
    from stanreg.cmdstan.output import StanOutput

# For when some hyperparameter is so uncertain that its posterior may be far from normal.
DIAGONAL_METRIC_OPTIONS = {"metric": "diag_e", "iter_warmup": 400, "adapt_delta": 0.95}
DIVERGENCE_FALLBACKS = tuple(
    DIAGONAL_METRIC_OPTIONS | {"adapt_delta": delta, "max_treedepth": 10} for delta in (0.99, 0.998)
)
MAX_UNIT_METRIC_SD = 0.16


def choose_sampler_options(data: dict[str, Any]) -> dict[str, Any]:
    """Choose the metric and the warm-up from the hyperparameters' SDs in the Stan `data`."""
    max_sd = np.abs(data["theta_scale"]).max(initial=0)
    is_near_normal = max_sd < MAX_UNIT_METRIC_SD and data["n"] > 100
    return (UNIT_METRIC_OPTIONS if is_near_normal else DIAGONAL_METRIC_OPTIONS) | {"inits": 1.0}


@dataclass(frozen=True)
class MixedModel(Model):
    """Any combination of group terms, smooths, a variance formula and non-normal errors.

    It also samples the fixed-effects models whose priors `LinearModel`'s Stan programs lack.
    """

    @override
    def supports(self, method: str) -> bool:
        return method != "gibbs" and not self.program

    @cached_property
    def likelihood(self) -> Likelihood[Any]:
        """All that depends on the error distribution."""
        return create_likelihood(self.priors.errors)

    @cached_property
    def structure(self) -> EffectStructure:
        """The mean's effects. A related factor is `largest` only with i.i.d. normal errors."""
        design = self.model_data.design
        has_iid_normal_errors = self.priors.errors.is_normal and not design.variance
        candidates = [
            grouping
            for grouping in design.mean.groups
            if has_iid_normal_errors or grouping.relatedness_factor is None
        ]
        largest = max(candidates, key=lambda grouping: grouping.effect_count, default=None)
        return EffectStructure(design.mean, largest, self.priors.sds)

    @cached_property
    def variance(self) -> VarianceModel | None:
        """The model for log σ, if there is a variance formula."""
        predictor = self.model_data.design.variance
        if predictor is None:
            return None
        structure = EffectStructure(predictor, None, self.priors.sds, VARIANCE_PREFIX)
        return VarianceModel(structure, self.model_data.require_rows("A variance formula"))

    @cached_property
    def effects(self) -> tuple[EffectBlock, ...]:
        """The effect blocks of the mean, and then those of the variance."""
        offset = len(self.structure.effects)
        return self.structure.effects + tuple(
            replace(effect, first_correlated_index=effect.first_correlated_index + offset)
            for effect in (self.variance.effects if self.variance else ())
        )

    @cached_property
    def row_order(self) -> IntArray:
        """The permutation that sorts the data's rows by level of the largest factor."""
        table, largest = self.model_data.require_rows("This model"), self.structure.largest
        if largest is None:
            return np.arange(len(table))
        return np.argsort(largest.encode_levels(table), kind="stable")

    @cached_property
    def rows(self) -> WeightedRows:
        """The compressed rows, in which each group is still separate."""
        if self.uses_sufficient_statistics:
            return build_sufficient_rows(self.model_data)
        largest = self.structure.largest
        return self.likelihood.compress_rows(
            build_observation_rows(self.model_data, self.structure, self.variance, self.row_order),
            largest.relatedness_factor if largest else None,
        )

    @cached_property
    def mean(self) -> MarginalizedLinearModel:
        """The model for the mean, on the fewest rows that give its marginal likelihood."""
        return MarginalizedLinearModel(
            self.likelihood.pool_groups(self.rows),
            self.priors.beta,
            self.priors.sigma,
            self.structure.effects,
            self.model_data.statistics.log_weights,
        )

    @cached_property
    def sigma_estimate(self) -> float:
        """The least-squares estimate of σ, from the fixed effects alone."""
        return estimate_sigma(self.model_data.statistics, self.priors.sigma)

    @cached_property
    def exact(self) -> ExactPosterior | None:
        """The posterior by quadrature, for normal errors and at most one other hyperparameter."""
        if self.uses_sufficient_statistics:
            return LinearModel(self.model_data, self.priors).exact
        terms = self.model_data.design.terms
        return solve_exact_posterior(
            self.mean, self.variance, self.priors, terms, self.sigma_estimate
        )

    @cached_property
    def reference_density(self) -> MixedReferenceDensity:
        """The log density on the raw rows."""
        variance = self.variance.structure if self.variance else None
        return MixedReferenceDensity(
            self.model_data, self.priors, self.structure, variance, self.likelihood.parameters
        )

    @override
    def complete_external_draws(self, draws: Draws) -> tuple[Draws, ModelDiagnostics]:
        if self.variance is None or draws.variance is None:
            return draws, ModelDiagnostics()
        sigma = ObservationModel(self.model_data.design, self.priors, draws).sigma
        slopes, inconsistent_names = self.variance.recover_slopes(sigma, draws.scalar_parameters)
        coefficients = draws.variance.coefficients.copy()
        coefficients[..., 1 : 1 + len(slopes)] = slopes.T.reshape(*draws.shape, len(slopes))
        failures: tuple[Failure, ...] = ()
        if inconsistent_names:
            failures = (Failure("inconsistent_draws", {"parameters": inconsistent_names}),)
        variance = replace(draws.variance, coefficients=coefficients)
        return replace(draws, variance=variance), ModelDiagnostics(failures=failures)

    @cached_property
    def modes(self) -> list[PosteriorMode]:
        """The posterior's modes, in order of decreasing mass."""
        variance = self.variance.build_prior_model() if self.variance else None
        return self.likelihood.find_modes(self.mean, variance, self.sigma_estimate)

    @property
    def _labeler(self) -> DrawLabeler:
        return DrawLabeler(
            self.priors, self.structure, self.variance, self.effects, lambda: self.rows
        )

    @override
    def draw_prior(self, rng: np.random.Generator, shape: tuple[int, int]) -> Draws:
        parameters = draw_prior_parameters(self.priors, self.structure, self.effects, rng, shape)
        return self._labeler.label_draws(parameters, {}, rng)

    @override
    def iterate_log_likelihoods(self, draws: Draws) -> Iterator[LogLikelihoodChunk]:
        largest = self.structure.largest
        if largest is None or not self.priors.errors.is_normal:
            return super().iterate_log_likelihoods(draws)
        observations = ObservationModel(self.model_data.design, self.priors, draws)
        rows = self.model_data.require_rows("LOO")
        return iterate_integrated_log_likelihoods(observations, largest, rows)

    @override
    def draw_exact(self, rng: np.random.Generator, shape: tuple[int, int]) -> Draws:
        draws = super().draw_exact(rng, shape)
        assert self.exact is not None
        phi, sigma = self.exact.recover_phi_and_sigma(draws)
        gamma = phi.reshape(*shape, 1)[..., : self.rows.variance.shape[1]]
        return self._labeler.attach_effects(draws, sigma.reshape(shape), gamma, None, rng)

    @override
    def build_stan_job(self, rng: np.random.Generator) -> StanJob:
        approximation = self.modes[0].approximation
        require_residual_variation(approximation, self.sigma_estimate)
        adapter = StanAdapter(self.mean, self.effects, self.likelihood, approximation)
        data = adapter.build_data()

        def convert_output(output: StanOutput) -> Draws:
            sampled = adapter.convert_output(output)
            return self._labeler.label_draws(sampled, output.get_sample_stats(), rng)

        def diagnose_output(output: StanOutput) -> ModelDiagnostics:
            sampled = adapter.convert_output(output)
            return ModelDiagnostics(
                self._labeler.label_latent(sampled), self._check_mode_coverage(sampled)
            )

        return StanJob(
            PROGRAM_DIRECTORY / self.likelihood.program,
            data,
            choose_sampler_options(data),
            convert_output,
            DIVERGENCE_FALLBACKS,
            diagnose_output,
        )

    def _check_mode_coverage(self, sampled: SampledParameters) -> tuple[Failure, ...]:
        rows = self.rows

        def evaluate_predictor(index: int) -> FloatArray:
            if index >= len(rows.data):
                return sampled.gamma @ rows.variance[index - len(rows.data)]
            mean = sampled.columns @ rows.data[index, :-1]
            if sampled.groups is None:
                return mean
            return mean + sampled.groups[:, :, rows.group[index]] @ rows.z[index]

        return tuple(
            create_missed_mode_failure(
                missed,
                self.modes[0],
                self.model_data.design.terms,
                self.model_data.require_rows("This model").index[self.row_order],
            )
            for missed in islice(find_missed_modes(self.modes, evaluate_predictor), 3)
        )
