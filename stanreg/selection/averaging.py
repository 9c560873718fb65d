"""The model-averaged posterior of any linear function of the coefficients.

Given a model and g, such a function is Student-t. Its quantiles are computed from a deterministic
low-discrepancy point set over (model, g, t). After an enumeration its mean and SD are exact.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from stanreg.analysis.summaries import summarize_draws
from stanreg.distributions.marginals import InverseChi
from stanreg.distributions.quadrature import NORMAL_SCORES
from stanreg.selection.marginal_likelihood import MarginalLikelihood
from stanreg.selection.model_posterior import ModelPosterior
from stanreg.utils.arrays import BoolArray, FloatArray, IntArray, iterate_chunks

_MAX_FACTOR_CELLS = 2**25  # total over the R factors of the sampled models


@dataclass(frozen=True)
class _ModelGroup:
    """Sampled models with k columns each.

    `columns` has the shape (models, k). `inverse` (models, k, k + 1) holds each inverse R factor,
    with the negated least-squares estimate as its last column.
    """

    columns: IntArray
    inverse: FloatArray


@dataclass(frozen=True)
class ModelAverage:
    """A model average, represented by `point_count` quadrature points.

    All private values are in the units of `ModelSpace.centered_r_factor`.
    """

    likelihood: MarginalLikelihood
    posterior: ModelPosterior
    point_count: int

    def summarize(
        self,
        rows: FloatArray,
        tails: Sequence[float],
        shift: FloatArray | float = 0.0,
        noise: FloatArray | float = 0.0,
    ) -> FloatArray:
        """Summarize `rows`·β + `shift`, plus an error of variance `noise`·σ².

        `rows` has the shape (quantities, coefficients), and `shift` and `noise` are scalars or
        (quantities,). The result has the shape (quantities, `SUMMARY_COLUMNS`).
        """
        space, statistics = self.likelihood.space, self.likelihood.space.model_data.statistics
        intercept_row, outcome_norm = statistics.rows[0], space.column_norms[-1]
        intercept_loading = rows[:, :1] / intercept_row[0]
        loadings = (rows[:, 1:] - intercept_loading * intercept_row[1:-1]) / space.column_norms[:-1]
        model_indices, shrinkage, scale, t = self._points
        # The outcome's mean is independent of the slopes. Only a fixed g can shrink it.
        intercept_shrinkage = shrinkage[0] if self.likelihood.prior.shrink_intercept else 1.0
        mean_offset = intercept_shrinkage * intercept_loading * intercept_row[-1] + np.reshape(
            shift, (-1, 1)
        )
        extra_variance = intercept_shrinkage * intercept_loading**2 + np.reshape(noise, (-1, 1))
        estimate, leverage = self._estimate_by_model(loadings)
        values = np.sqrt(leverage[:, model_indices] * shrinkage + extra_variance)
        values *= scale * t
        values += estimate[:, model_indices] * shrinkage
        values *= outcome_norm
        values += mean_offset
        table = summarize_draws(values, tails)
        table[:, :1] = mean_offset + outcome_norm * (loadings @ self._mean)[:, None]
        if self.posterior.moments:
            _, covariance, mean_sigma_squared = self.posterior.moments
            variance = (
                np.sum(loadings @ covariance[:-1, :-1] * loadings, 1)
                + extra_variance[:, 0] * mean_sigma_squared
            )
            rounding_error = 1e-16 * np.square(np.abs(loadings) @ np.sqrt(np.diag(covariance)[:-1]))
            table[:, 1] = np.where(
                rounding_error <= 1e-4 * variance,
                outcome_norm * np.sqrt(np.abs(variance)),
                table[:, 1],
            )
        return self._mask_undefined_moments(table)

    def summarize_sigma(self, tails: Sequence[float]) -> FloatArray:
        """Summarize σ, as an array of shape (1, `SUMMARY_COLUMNS`)."""
        df, scale = self.likelihood.df, self._points[2]
        values = (
            self.likelihood.space.column_norms[-1]
            * scale
            * self._interpolate_at_ranks(InverseChi(df, df).compute_quantiles(NORMAL_SCORES))
        )
        return self._mask_undefined_moments(summarize_draws(values[None], tails))

    def _mask_undefined_moments(self, table: FloatArray) -> FloatArray:
        table[:, :2][:, self.likelihood.df <= np.array([1, 2])] = np.nan
        return table

    def _interpolate_at_ranks(self, quantiles: FloatArray) -> FloatArray:
        """Interpolate `quantiles`, tabulated at `NORMAL_SCORES`, at the rank of each point."""
        return np.interp(
            ndtri((np.arange(self.point_count) + 0.5) / self.point_count), NORMAL_SCORES, quantiles
        )

    def _generate_weyl_sequence(self, step: float) -> FloatArray:
        """Generate a low-discrepancy sequence on [0, 1) from an irrational `step`."""
        return (0.5 + np.arange(self.point_count) * step) % 1

    @cached_property
    def _model_assignment(self) -> tuple[BoolArray, IntArray]:
        """The column masks of the models in use, smallest first, and each point's model index."""
        columns = self.likelihood.space.select_columns(self.posterior.sampled_models)
        max_model_count = np.clip(
            _MAX_FACTOR_CELLS // (1 + columns.sum(axis=1).max()) ** 2, 16, self.point_count // 4
        )
        cumulative_weights = np.cumsum(self.posterior.sample_weights)
        uniforms = self._generate_weyl_sequence((math.sqrt(5) - 1) / 2)
        sampled_indices = np.searchsorted(cumulative_weights, uniforms * cumulative_weights[-1])
        if len(np.unique(sampled_indices)) > max_model_count:
            sampled_indices = np.searchsorted(
                cumulative_weights,
                (np.floor(uniforms * max_model_count) + 0.5)
                / max_model_count
                * cumulative_weights[-1],
            )
        order = np.argsort(columns.sum(axis=1), kind="stable")
        used_indices, model_indices = np.unique(
            np.argsort(order)[sampled_indices], return_inverse=True
        )
        return columns[order[used_indices]], model_indices

    @cached_property
    def _fits(self) -> tuple[list[_ModelGroup], FloatArray]:
        """The models grouped by column count, and each model's residual sum of squares."""
        column_masks, data = self._model_assignment[0], self.likelihood.space.centered_r_factor.T
        groups, rss = [], []
        for column_count in np.unique(column_masks.sum(axis=1)):
            group_masks = column_masks[column_masks.sum(axis=1) == column_count]
            for chunk in iterate_chunks(
                len(group_masks), (column_count + 1) * data.shape[1], 2**22
            ):
                columns = (
                    group_masks[chunk].nonzero()[1].reshape(len(group_masks[chunk]), column_count)
                )
                stacked = data[np.column_stack([columns, np.full(len(columns), -1)])]
                r_factor = np.linalg.qr(np.swapaxes(stacked, 1, 2), mode="r")
                rss.append(r_factor[:, -1, -1] ** 2)
                r_factor[:, -1, -1] = 1.0
                groups.append(_ModelGroup(columns, np.linalg.inv(r_factor)[:, :-1]))
        return groups, np.concatenate(rss)

    @cached_property
    def _points(self) -> tuple[IntArray, FloatArray, FloatArray, FloatArray]:
        """Each point's model, g/(1 + g), scale of σ, and standard Student-t."""
        (column_masks, model_indices), df = self._model_assignment, self.likelihood.df
        models = self.likelihood.compute_posteriors(column_masks.sum(axis=1), self._fits[1])
        probs = self._generate_weyl_sequence(math.sqrt(2) - 1)
        v = self.likelihood.g.compute_quantiles(
            models.shrunk_count, models.signal, model_indices, probs
        )
        scale = np.sqrt(
            models.variance[model_indices] * (1 + models.signal[model_indices] * v / df)
        )
        t = NORMAL_SCORES if math.isinf(df) else stdtrit(df, ndtr(NORMAL_SCORES))
        return model_indices, 1 - v, scale, self._interpolate_at_ranks(t)

    @cached_property
    def _mean(self) -> FloatArray:
        if self.posterior.moments:
            return self.posterior.moments[0][:-1]
        model_indices, shrinkage, *_ = self._points
        weights = iter(np.bincount(model_indices, shrinkage) / self.point_count)
        mean = np.zeros(len(self.likelihood.space.term_by_column))
        for group in self._fits[0]:
            # Each group consumes only its own entries of the iterator `weights`.
            for columns, inverse, weight in zip(
                group.columns, group.inverse, weights, strict=False
            ):
                mean[columns] -= weight * inverse[:, -1]
        return mean

    def _estimate_by_model(self, loadings: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Compute the least-squares estimates and variances over σ², as (quantities, models)."""
        estimates, leverages = [], []
        for group in self._fits[0]:
            product = np.swapaxes(group.inverse, 1, 2) @ loadings.T[group.columns]
            estimates.append(-product[:, -1])
            leverages.append(np.einsum("mkq,mkq->mq", product[:, :-1], product[:, :-1]))
        return np.concatenate(estimates).T.copy(), np.concatenate(leverages).T.copy()
