"""A linear model with normal effects, whose coefficients integrate out given its hyperparameters.

The mean is one such model. A linearized variance formula is another.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from stanreg.distributions.gaussian_prior import GaussianPrior
from stanreg.distributions.scale_priors import SigmaPrior
from stanreg.exact.conditional import ConditionalPosterior, compute_conditional_posterior
from stanreg.linalg.cholesky import BatchedCholesky
from stanreg.models.mixed.effect_blocks import EffectBlock, build_correlation_factor
from stanreg.models.mixed.parameter_layout import (
    Hyperparameters,
    ParameterLayout,
    build_parameter_layout,
)
from stanreg.models.mixed.rows import WeightedRows
from stanreg.utils.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class MarginalizedLinearModel:
    """The columns of `rows.data` are those of `prior`, and then each effect block's in turn.

    `log_weights` is the sum of the logs of the observations' weights.
    """

    rows: WeightedRows
    prior: GaussianPrior
    sigma_prior: SigmaPrior
    effects: tuple[EffectBlock, ...]
    log_weights: float = 0.0

    @property
    def p(self) -> int:
        """The number of fixed effects."""
        return len(self.prior.mean)

    @property
    def q(self) -> int:
        """The number of effects per group of the largest factor."""
        return self.rows.z.shape[1]

    @cached_property
    def layout(self) -> ParameterLayout:
        """The layout of this model's hyperparameters."""
        return build_parameter_layout(self.sigma_prior, self.effects, self.prior.g_hyperprior)

    @cached_property
    def effect_columns(self) -> list[slice]:
        """Each effect block's columns."""
        ends = self.p + np.cumsum([0, *(effect.size for effect in self.effects)])
        return [slice(int(ends[k]), int(ends[k + 1])) for k in range(len(self.effects))]

    def reweight_rows(self, weight: FloatArray) -> MarginalizedLinearModel:
        """Return the model with each row multiplied by its `weight`."""
        rows = self.rows
        z = rows.z * weight[: len(rows.z), None]
        return replace(self, rows=replace(rows, data=rows.data * weight[:, None], z=z))

    def compute_log_posterior(self, x: FloatArray) -> float:
        """Compute the marginal log posterior density of the unconstrained vector of `layout`."""
        hyperparameters = self.layout.unpack(x)
        conditional = self.compute_conditional(hyperparameters)
        log_likelihood = conditional.compute_log_likelihood(np.log([hyperparameters.sigma]))[0]
        return float(log_likelihood + self.layout.compute_log_prior(x))

    def build_relative_factor(self, hyperparameters: Hyperparameters) -> FloatArray:
        """Build the Cholesky factor of the effects' covariance, in units of σ."""
        factor = build_correlation_factor(self.effects, hyperparameters.partial_correlations)
        return (hyperparameters.sds / hyperparameters.sigma)[:, None] * factor

    def partial_out_groups(
        self, relative_factor: FloatArray
    ) -> tuple[FloatArray, IntArray, BatchedCholesky | None]:
        """Regress every column on the largest factor's effects, under their prior.

        Returns the residuals, with the pseudo-rows of the effects' prior after the data's rows;
        each row's effect index, or -1 for the data; and the factor of the groups' precisions.
        """
        rows, q = self.rows, self.q
        effect_indices = np.full(len(rows.data), -1)
        if not q:
            return rows.data, effect_indices, None
        inverse = solve_triangular(
            relative_factor[:q, :q], np.eye(q), lower=True, check_finite=False
        )
        z, grouped_count, indicators = rows.z.T, len(rows.z), rows.group_indicator_matrix
        products = np.array([[indicators @ (a * b) for a in z] for b in z])
        factor = BatchedCholesky.factorize(
            products[..., None] + (inverse.T @ inverse)[..., None, None]
        )
        scores = np.array([indicators @ (a[:, None] * rows.data[:grouped_count]) for a in z])
        effects = factor.solve_upper(factor.solve_lower(scores))
        penalties = -np.tensordot(inverse, effects, 1).reshape(-1, rows.data.shape[1])
        stacked = np.vstack([rows.data, penalties])
        for loading, effect in zip(z, effects, strict=True):
            stacked[:grouped_count] -= loading[:, None] * effect[rows.group]
        penalty_indices = np.arange(q).repeat(len(rows.group_multiplicity))
        return stacked, np.concatenate([effect_indices, penalty_indices]), factor

    def compute_conditional(self, hyperparameters: Hyperparameters) -> ConditionalPosterior:
        """Compute the coefficients' posterior. It depends on the SDs through their ratios to σ."""
        factor, q = self.build_relative_factor(hyperparameters), self.q
        stacked, _, group_factor = self.partial_out_groups(factor)
        multiplicity = self.rows.group_multiplicity
        sizes = np.array([multiplicity.sum()] * q + [effect.size for effect in self.effects[q:]])
        log_constant = self.log_weights / 2 - sizes @ np.log(np.diag(factor))
        if group_factor:
            log_constant -= multiplicity @ group_factor.log_determinant[:, 0]
        column_count, columns = stacked.shape[1] - 1, self.effect_columns
        penalties = np.zeros((column_count, column_count + 1))
        inverse = factor
        if len(factor):
            inverse = solve_triangular(factor, np.eye(len(factor)), lower=True)
        for j in range(q, len(self.effects)):
            for k in range(self.effects[j].first_correlated_index, j + 1):
                np.fill_diagonal(penalties[columns[j], columns[k]], inverse[j, k])
        row_count = round(self.rows.observation_count.sum()) + column_count - self.p
        stacked = np.vstack([stacked, penalties[self.p :]])
        g, sigma = float(hyperparameters.g), float(hyperparameters.sigma)
        prior = self.prior.fix_g(g) if self.prior.g_hyperprior else self.prior
        return compute_conditional_posterior(stacked, row_count, log_constant, prior, sigma)

    def compute_residuals(
        self, hyperparameters: Hyperparameters
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Compute the coefficients' conditional mean, and each row's residual and leverage."""
        diagonal = self.compute_conditional(hyperparameters).diagonal
        stacked, _, factor = self.partial_out_groups(self.build_relative_factor(hyperparameters))
        data, rows = stacked[: len(self.rows.data)], self.rows
        leverage = np.square(data[:, :-1] @ diagonal.basis / diagonal.unit).sum(axis=1)
        if factor:
            row_factor = BatchedCholesky(
                [[entry[rows.group, 0] for entry in row] for row in factor.lower]
            )
            leverage[: len(rows.z)] += np.square(row_factor.solve_lower(rows.z.T)).sum(axis=0)
        return diagonal.center, data[:, -1] - data[:, :-1] @ diagonal.center, leverage
