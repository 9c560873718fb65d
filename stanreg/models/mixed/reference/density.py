"""The coordinates of a mixed model, and the gradient of its log posterior in them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np
from scipy import sparse

from stanreg.design.groups import GroupingFactor
from stanreg.design.model_data import ModelData
from stanreg.distributions.draws import Draws
from stanreg.distributions.resolved_priors import LOG_SIGMA_SD, ResolvedPriors
from stanreg.distributions.scale_priors import FixedValue
from stanreg.models.mixed.parameter_layout import ParameterKind, PositiveParameter
from stanreg.models.mixed.reference.columns import Matrix, PredictorColumns, multiply_blocks
from stanreg.models.mixed.reference.covariance import GroupCovariance
from stanreg.models.mixed.reference.likelihood import (
    GramLikelihood,
    LikelihoodScores,
    Observations,
    ReferenceLikelihood,
    RowLikelihood,
)
from stanreg.models.mixed.structure import EffectStructure
from stanreg.models.observation_model import ObservationModel
from stanreg.models.reference_density import LatentScores, ReferenceDensity, Scores
from stanreg.utils.arrays import FloatArray, IntArray, iterate_chunks
from stanreg.utils.threads import get_cpu_count, limit_blas_threads

MAX_GRAM_CELLS = 64
# With normal errors the sampler may have compressed the rows, so the check limits its own work.
MAX_ELEMENT_COUNT = 200_000_000
MIN_THINNED_DRAW_COUNT = 1000
_CHUNK_CELLS = 2**17
_DIFFERENCE_STEP = 1e-4


@dataclass(frozen=True)
class MixedReferenceDensity(ReferenceDensity):
    """The joint density, with the largest unrelated factor integrated out if errors are normal.

    It uses `mean` and `variance` only for the basis of the effects' priors.
    """

    model_data: ModelData
    priors: ResolvedPriors
    mean: EffectStructure
    variance: EffectStructure | None
    error_parameters: tuple[PositiveParameter, ...]

    @property
    @override
    def integrated(self) -> GroupingFactor | None:
        candidates = [x for x in self.mean.predictor.groups if x.relatedness_factor is None]
        if not self.priors.errors.is_normal:
            return None
        return max(candidates, key=lambda grouping: grouping.effect_count, default=None)

    @property
    @override
    def max_draw_count(self) -> int | None:
        if not self.priors.errors.is_normal or self._cells is None:
            return None
        level_count = self.integrated.effect_count if self.integrated else 1
        cost = level_count * (self._cells.max() + 1)
        return max(MIN_THINNED_DRAW_COUNT, int(MAX_ELEMENT_COUNT // cost))

    @override
    def compute_coordinates(self, draws: Draws) -> dict[str, FloatArray]:
        terms = self.model_data.design.terms
        coordinates = {term: draws.coefficients[..., k] for k, term in enumerate(terms)}
        for name, parameter in self._scalar_parameters.items():
            if name in draws.scalar_parameters:
                coordinates[name] = np.log(draws.scalar_parameters[name] - parameter.lower_bound)
        for structure in filter(None, [self.mean, self.variance]):
            for grouping in structure.predictor.groups:
                coordinates |= GroupCovariance(structure, grouping, draws).compute_coordinates()
        if draws.variance:
            for k, name in enumerate(self._variance_slope_names, 1):
                coordinates[name] = draws.variance.coefficients[..., k]
        return {name: values.reshape(draws.shape) for name, values in coordinates.items()}

    @override
    def compute_scores(self, draws: Draws) -> Scores:
        coordinates = {name: x.ravel() for name, x in self.compute_coordinates(draws).items()}
        scores = {name: np.zeros(draws.size) for name in [*coordinates, "sigma"]}
        sigma = ObservationModel(self.model_data.design, self.priors, draws).sigma
        coefficients = self._mean_columns.gather_coefficients(draws)
        variance_coefficients = []
        if self._variance_columns and draws.variance:
            variance_coefficients = self._variance_columns.gather_coefficients(draws.variance)
        likelihood, variance_scores = self._differentiate_likelihood(
            draws, sigma, coefficients, variance_coefficients
        )
        log_sigma_score = likelihood.log_sigma[0]
        for name, score in likelihood.error_parameters.items():
            scores[name] += score * np.exp(coordinates[name])
        log_sigma_score += self._add_beta_prior(draws, sigma, likelihood.coefficients[0], scores)
        if not isinstance(self.priors.sigma, FixedValue):
            scores["sigma"] += log_sigma_score
        if self.integrated and likelihood.outer_sum is not None:
            covariance = GroupCovariance(self.mean, self.integrated, draws)
            scores |= covariance.compute_scores(likelihood.outer_sum, len(self.integrated.levels))
        latent = _add_effect_priors(
            self._mean_columns, draws, coefficients, likelihood.coefficients, scores
        )
        if columns := self._variance_columns:
            latent += _add_effect_priors(
                columns, draws, variance_coefficients, variance_scores, scores
            )
            slopes = slice(1, len(self._variance_slope_names) + 1)
            centered = columns.blocks[0][:, slopes] - self._variance_means[0][slopes]
            precision = centered.T @ centered / len(centered) / LOG_SIGMA_SD**2
            slope_scores = variance_scores[0][slopes] - precision @ variance_coefficients[0][slopes]
            scores |= dict(zip(self._variance_slope_names, slope_scores, strict=True))
        for name, parameter in self._scalar_parameters.items():
            upper, lower = (
                parameter.compute_log_prior(coordinates[name] + step)
                for step in (_DIFFERENCE_STEP, -_DIFFERENCE_STEP)
            )
            scores[name] = scores[name] + (upper - lower) / (2 * _DIFFERENCE_STEP)
        return Scores({name: scores[name] for name in coordinates}, latent)

    @cached_property
    def _scalar_parameters(self) -> dict[str, PositiveParameter]:
        """Each learned positive parameter, by the key of its prior."""
        error_parameters = {parameter.name: parameter for parameter in self.error_parameters}
        return {
            name: error_parameters.get(name) or PositiveParameter(name, ParameterKind.SD, prior)
            for name, prior in self.priors.get_scalar_priors().items()
        }

    @property
    def _variance_slope_names(self) -> list[str]:
        terms = self.variance.predictor.encoder.names[1:] if self.variance else ()
        return [f"log_sigma[{term}]" for term in terms]

    @cached_property
    def _mean_columns(self) -> PredictorColumns:
        rows = self.model_data.require_rows("The check by score identities")
        return PredictorColumns(self.mean, rows, self.integrated)

    @cached_property
    def _variance_columns(self) -> PredictorColumns | None:
        return PredictorColumns(self.variance, self._mean_columns.table) if self.variance else None

    @cached_property
    def _variance_means(self) -> list[FloatArray]:
        """The column means, which are removed so that σ is the geometric mean over the rows."""
        assert self._variance_columns is not None
        return [block.mean(axis=0) for block in self._variance_columns.blocks]

    @cached_property
    def _cells(self) -> IntArray | None:
        """Each row's cell of equal σ, or None unless the errors are normal and the cells few."""
        table = self._mean_columns.table
        if not self.priors.errors.is_normal:
            return None
        if self._variance_columns is None:
            return np.zeros(len(table), dtype=int)
        # Rows with different columns differ in a random projection of them.
        rng, blocks = np.random.default_rng(0), self._variance_columns.blocks
        weights = [
            rng.uniform(1, 2, (block.shape[1], 1))
            / np.maximum(abs(block).mean(axis=0), 1e-300)[:, None]
            for block in blocks
        ]
        keys, cells = np.unique(multiply_blocks(blocks, weights).round(12), return_inverse=True)
        return cells.ravel() if len(keys) <= MAX_GRAM_CELLS else None

    def _build_likelihood(
        self, coefficients: list[FloatArray]
    ) -> tuple[ReferenceLikelihood, list[Matrix]]:
        """Return the likelihood, and the variance formula's columns in each of its cells."""
        design, columns = self.model_data.design, self._mean_columns
        outcome = design.evaluate_outcome(columns.table) - design.mean.evaluate_offset(
            columns.table
        )
        blocks, groups = columns.blocks, None
        if self.integrated:
            groups = columns.build_group_columns(self.integrated)
        if design.weights:
            scaling = sparse.diags_array(np.sqrt(design.get_weights(columns.table)), format="csr")
            outcome, blocks = scaling @ outcome, [scaling @ block for block in blocks]
            groups = None if groups is None else scaling @ groups
        q = len(self.integrated.terms) if self.integrated else 0
        rows = Observations(outcome, blocks, groups, q)
        variance_blocks = self._variance_columns.blocks if self._variance_columns else []
        if self._cells is None:
            return RowLikelihood(rows, self.priors.errors), variance_blocks
        members = [np.flatnonzero(self._cells == k) for k in range(self._cells.max() + 1)]
        cells = [rows.take(indices) for indices in members] if variance_blocks else [rows]
        origin = [values.mean(axis=1) for values in coefficients]
        first_rows = [indices[0] for indices in members]
        return GramLikelihood(cells, origin), [block[first_rows] for block in variance_blocks]

    def _differentiate_likelihood(
        self,
        draws: Draws,
        sigma: FloatArray,
        coefficients: list[FloatArray],
        variance_coefficients: list[FloatArray],
    ) -> tuple[LikelihoodScores, list[FloatArray]]:
        """Return the scores, with one cell for σ itself, and those of the variance's coefficients.

        A chunk of draws is evaluated at a time, so no array has the size of draws × rows.
        """
        likelihood, variance_blocks = self._build_likelihood(coefficients)
        precision, intercept = None, np.log(sigma)[None]
        if self.integrated:
            precision = GroupCovariance(self.mean, self.integrated, draws).precision
        if variance_blocks:
            means = [mean[None] for mean in self._variance_means]
            intercept = intercept - multiply_blocks(means, variance_coefficients)
        names = self.priors.errors.parameter_priors
        parameters = {name: draws.scalar_parameters[name].ravel() for name in names}
        total = LikelihoodScores(
            [np.empty(values.shape) for values in coefficients],
            np.empty((1, draws.size)),
            None if precision is None else np.empty(precision.shape),
            {name: np.empty(draws.size) for name in names},
        )
        variance_scores = [np.empty(values.shape) for values in variance_coefficients]

        def differentiate_chunk(chunk: slice) -> None:
            log_sigma = intercept[:, chunk]
            if variance_blocks:
                parts = [values[:, chunk] for values in variance_coefficients]
                log_sigma = log_sigma + multiply_blocks(variance_blocks, parts)
            scores = likelihood.compute_scores(
                [values[:, chunk] for values in coefficients],
                log_sigma,
                None if precision is None else precision[chunk],
                {name: values[chunk] for name, values in parameters.items()},
            )
            total.log_sigma[0, chunk] = scores.log_sigma.sum(axis=0)
            for target, values in zip(total.coefficients, scores.coefficients, strict=True):
                target[:, chunk] = values
            for name, values in scores.error_parameters.items():
                total.error_parameters[name][chunk] = values
            if total.outer_sum is not None:
                total.outer_sum[chunk] = scores.outer_sum
            for index, block in enumerate(variance_blocks):
                centering = self._variance_means[index][:, None] * total.log_sigma[:, chunk]
                variance_scores[index][:, chunk] = block.T @ scores.log_sigma - centering

        chunks = iterate_chunks(draws.size, likelihood.cost, max(_CHUNK_CELLS, 8 * likelihood.cost))
        with limit_blas_threads(), ThreadPoolExecutor(get_cpu_count()) as pool:
            list(pool.map(differentiate_chunk, chunks))
        return total, variance_scores

    def _add_beta_prior(
        self,
        draws: Draws,
        sigma: FloatArray,
        likelihood_scores: FloatArray,
        scores: dict[str, FloatArray],
    ) -> FloatArray | float:
        """Set the scores of β and add to that of log g. Return the prior's score of log σ."""
        prior, terms = self.priors.beta, self.model_data.design.terms
        beta = draws.coefficients.reshape(draws.size, -1)[:, : len(terms)]
        scale = sigma if prior.scales_with_sigma else np.ones(draws.size)
        if prior.g_hyperprior:
            scale = scale * np.sqrt(draws.scalar_parameters[prior.g_hyperprior.name].ravel())
        z = prior.precision_factor @ (beta - prior.mean).T / scale
        beta_scores = likelihood_scores[: len(terms)] - prior.precision_factor.T @ z / scale
        scores |= dict(zip(terms, beta_scores, strict=True))
        log_scale_score = np.square(z).sum(axis=0) - prior.rank
        if prior.g_hyperprior:
            scores[prior.g_hyperprior.name] += log_scale_score / 2
        return log_scale_score if prior.scales_with_sigma else 0.0


def _add_effect_priors(
    columns: PredictorColumns,
    draws: Draws,
    coefficients: list[FloatArray],
    likelihood_scores: list[FloatArray],
    scores: dict[str, FloatArray],
) -> list[LatentScores]:
    """Return the scores of the smooths and effects, and set those of their SDs and correlations."""
    structure, latent = columns.structure, []
    start = len(structure.predictor.encoder.names)
    for smooth in structure.predictor.smooths:
        for curve in smooth.curves:
            name, part = (
                f"sd({structure.prefix}{curve})",
                slice(start, start + smooth.values.shape[1]),
            )
            values, sd = coefficients[0][part], draws.scalar_parameters[name].ravel()
            latent.append(LatentScores(values, likelihood_scores[0][part] - values / sd**2, sd))
            scores[name], start = np.square(values / sd).sum(axis=0) - len(values), part.stop
    parts = zip(columns.groupings, coefficients[1:], likelihood_scores[1:], strict=True)
    for grouping, values, effect_scores in parts:
        covariance = GroupCovariance(structure, grouping, draws)
        effects = values.reshape(len(grouping.terms), -1, draws.size)
        outer_sum = np.einsum("ajs,bjs->sab", effects, effects)
        scores |= covariance.compute_scores(outer_sum, effects.shape[1])
        totals = effect_scores.reshape(effects.shape)
        totals -= np.einsum("sab,bjs->ajs", covariance.precision, effects)
        conditional_sds = np.einsum("skk->ks", covariance.precision) ** -0.5
        latent += map(LatentScores, effects, totals, conditional_sds, strict=True)
    return latent
