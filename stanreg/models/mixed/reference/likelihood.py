"""The gradient of the log-likelihood, from every row or from Gram matrices.

With normal errors one factor's effects u are integrated out. By Fisher's identity, the gradient is
then the joint gradient averaged over the normal posterior of u.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import override

import numpy as np
from scipy import sparse
from scipy.linalg import qr

from stanreg.distributions.error_distribution import ErrorDistribution, ScalarDraws
from stanreg.linalg.cholesky import BatchedCholesky
from stanreg.models.mixed.reference.columns import Matrix, multiply_blocks
from stanreg.utils.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class Observations:
    """Raw rows, each multiplied by the square root of its weight.

    `outcome` excludes any offset. `group_columns` are the (row, term × level) columns of the
    integrated factor, which has `q` terms.
    """

    outcome: FloatArray
    blocks: list[Matrix]
    group_columns: sparse.csr_array | None = None
    q: int = 0

    @cached_property
    def group_products(self) -> sparse.csr_array:
        """The (term × term × level, row) matrix that maps row precisions to each level's ZᵀWZ."""
        assert self.group_columns is not None
        level_count = self.group_columns.shape[1] // self.q
        terms = [
            self.group_columns[:, k * level_count : (k + 1) * level_count] for k in range(self.q)
        ]
        return sparse.csr_array(sparse.hstack([a * b for a in terms for b in terms]).T)

    def take(self, indices: IntArray) -> Observations:
        """Select rows."""
        groups = None if self.group_columns is None else self.group_columns[indices]
        blocks = [block[indices] for block in self.blocks]
        return Observations(self.outcome[indices], blocks, groups, self.q)


@dataclass(frozen=True)
class LikelihoodScores:
    """Gradients for a chunk of draws.

    Attributes
    ----------
    coefficients : list of ndarray of shape (column, draw)
        With respect to the coefficients of each block of columns.
    log_sigma : ndarray of shape (cell, draw)
        With respect to each cell's log σ.
    outer_sum : ndarray of shape (draw, term, term), or None
        The posterior mean of the sum of uuᵀ over the integrated factor's levels.
    error_parameters : dict of ndarray of shape (draw,)
        With respect to the learned parameters of the error distribution.
    """

    coefficients: list[FloatArray]
    log_sigma: FloatArray
    outer_sum: FloatArray | None = None
    error_parameters: dict[str, FloatArray] = field(default_factory=dict)


class ReferenceLikelihood(ABC):
    """A likelihood whose rows fall into cells, each with one σ."""

    @property
    @abstractmethod
    def cost(self) -> int:
        """The approximate number of array elements that one draw needs."""

    @abstractmethod
    def compute_scores(
        self,
        coefficients: list[FloatArray],
        log_sigma: FloatArray,
        group_precision: FloatArray | None,
        parameters: ScalarDraws,
    ) -> LikelihoodScores:
        """Differentiate at a chunk of draws.

        `log_sigma` is (cell, draw). `group_precision` is the integrated factor's prior precision,
        as (draw, term, term).
        """


@dataclass(frozen=True)
class RowLikelihood(ReferenceLikelihood):
    """Any error distribution. Each row is a cell, unless `log_sigma` has one row for all."""

    observations: Observations
    errors: ErrorDistribution

    @property
    @override
    def cost(self) -> int:
        return len(self.observations.outcome) * max(1, self.observations.q)

    @override
    def compute_scores(
        self,
        coefficients: list[FloatArray],
        log_sigma: FloatArray,
        group_precision: FloatArray | None,
        parameters: ScalarDraws,
    ) -> LikelihoodScores:
        rows, inverse_scale = self.observations, np.exp(-log_sigma)
        z = multiply_blocks(rows.blocks, coefficients)
        np.subtract(rows.outcome[:, None], z, out=z)
        leverage, outer_sum = None, None
        if group_precision is not None:
            assert rows.group_columns is not None
            precision = np.square(inverse_scale)
            mean, covariance, outer_sum = _solve_groups(
                rows.group_products @ precision,
                rows.group_columns.T @ (precision * z),
                group_precision,
            )
            z -= rows.group_columns @ mean
            leverage = precision * (rows.group_products.T @ covariance)
        z *= inverse_scale
        z_score, parameter_scores = self.errors.compute_scores(z, parameters)
        if len(log_sigma) == 1:
            log_sigma_score = -len(z) - np.einsum("is,is->s", z, z_score)[None]
        else:
            log_sigma_score = -1 - z * z_score
        if leverage is not None:
            log_sigma_score += leverage
        z_score *= -inverse_scale
        scores = [block.T @ z_score for block in rows.blocks]
        return LikelihoodScores(scores, log_sigma_score, outer_sum, parameter_scores)


@dataclass(frozen=True)
class _CellSums:
    """Sums over one cell's rows, with W = [Q, other blocks] and r the residual at the origin.

    Q·`triangular` is the dense block. Its orthonormal Q keeps the Gram matrix well conditioned.
    """

    row_count: int
    triangular: FloatArray
    gram: Matrix  # WᵀW
    cross: FloatArray  # Wᵀr
    sum_squares: float  # rᵀr
    group_gram: Matrix  # ZᵀW
    group_cross: FloatArray  # Zᵀr
    group_products: FloatArray  # each level's ZᵀZ


class GramLikelihood(ReferenceLikelihood):
    """Normal errors with few cells. `origin` holds typical coefficients, one vector per block."""

    def __init__(self, cells: list[Observations], origin: list[FloatArray]) -> None:
        self._origin = [values[:, None] for values in origin]
        self._cells = [self._sum_cell(cell) for cell in cells]

    def _sum_cell(self, rows: Observations) -> _CellSums:
        residual = rows.outcome[:, None] - multiply_blocks(rows.blocks, self._origin)
        orthonormal, triangular = qr(rows.blocks[0], mode="economic", check_finite=False)
        blocks = [orthonormal, *rows.blocks[1:]]
        has_groups = rows.group_columns is not None
        groups = rows.group_columns if has_groups else sparse.csr_array((len(residual), 0))
        assert groups is not None
        return _CellSums(
            len(residual),
            triangular,
            _join_blocks([[a.T @ b for b in blocks] for a in blocks]),
            np.vstack([block.T @ residual for block in blocks]),
            float(np.square(residual).sum()),
            _join_blocks([[groups.T @ block for block in blocks]]),
            groups.T @ residual,
            rows.group_products.sum(axis=1) if has_groups else np.zeros(0),
        )

    @property
    @override
    def cost(self) -> int:
        return sum(len(cell.cross) + len(cell.group_products) for cell in self._cells)

    @override
    def compute_scores(
        self,
        coefficients: list[FloatArray],
        log_sigma: FloatArray,
        group_precision: FloatArray | None,
        parameters: ScalarDraws,
    ) -> LikelihoodScores:
        dense, *others = (a - b for a, b in zip(coefficients, self._origin, strict=True))
        precisions = np.exp(-2 * log_sigma)
        steps = [np.vstack([cell.triangular @ dense, *others]) for cell in self._cells]
        mean, covariance, outer_sum = None, None, None
        if group_precision is not None:
            group_crosses = [
                cell.group_cross - cell.group_gram @ step
                for cell, step in zip(self._cells, steps, strict=True)
            ]
            mean, covariance, outer_sum = _solve_groups(
                np.column_stack([cell.group_products for cell in self._cells]) @ precisions,
                np.einsum("kjs,ks->js", group_crosses, precisions),
                group_precision,
            )
            by_term = mean.reshape(group_precision.shape[-1], -1, mean.shape[-1])
            second_moments = covariance + (by_term[:, None] * by_term).reshape(covariance.shape)
        scores, log_sigma_score = np.zeros_like(np.vstack(coefficients)), np.empty_like(log_sigma)
        for index, (cell, step) in enumerate(zip(self._cells, steps, strict=True)):
            cross = cell.cross - cell.gram @ step
            sum_squares = cell.sum_squares - np.einsum("js,js->s", step, cell.cross + cross)
            if mean is not None:
                cross -= cell.group_gram.T @ mean
                sum_squares += cell.group_products @ second_moments
                sum_squares -= 2 * np.einsum("js,js->s", mean, group_crosses[index])
            cross *= precisions[index]
            scores[: len(dense)] += cell.triangular.T @ cross[: len(cell.triangular)]
            scores[len(dense) :] += cross[len(cell.triangular) :]
            log_sigma_score[index] = precisions[index] * sum_squares - cell.row_count
        ends = np.cumsum([len(values) for values in coefficients])[:-1]
        return LikelihoodScores(np.split(scores, ends), log_sigma_score, outer_sum)


def _solve_groups(
    information: FloatArray, cross: FloatArray, prior_precision: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the effects' posterior means and covariances, and the mean of the sum of uuᵀ.

    `cross` and the means are (term × level, draw). `information` and the covariances are
    (term × term × level, draw).
    """
    draw_count, q = prior_precision.shape[:2]
    precision = information.reshape(q, q, -1, draw_count)
    precision = precision + np.moveaxis(prior_precision, 0, -1)[:, :, None]
    factor = BatchedCholesky.factorize(precision)
    mean = factor.solve_upper(factor.solve_lower(cross.reshape(q, -1, draw_count)))
    covariance = factor.solve_upper(factor.solve_lower(np.eye(q)[..., None, None]))
    outer_sum = np.einsum("ajs,bjs->sab", mean, mean) + np.einsum("abjs->sab", covariance)
    return mean.reshape(cross.shape), covariance.reshape(information.shape), outer_sum


def _join_blocks(blocks: list[list[Matrix]]) -> Matrix:
    """Assemble a block matrix, which is sparse unless a fifth of its entries are nonzero."""
    matrix = sparse.block_array([[*map(sparse.coo_array, row)] for row in blocks], format="csr")
    return matrix if 5 * matrix.nnz < np.prod(matrix.shape) else matrix.toarray()
