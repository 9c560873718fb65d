"""The normal equations of the sparse effects c, with the largest factor integrated out.

Their matrix is never formed, since it fills in. It is applied through sparse products, and
preconditioned by the block of each level. Only the sampler's coordinates depend on the results.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg, lobpcg

from stanreg.linalg.cholesky import BatchedCholesky
from stanreg.models.sparse.sums import SparseFactor, SparseSums
from stanreg.utils.arrays import FloatArray

_SOLVER_TOLERANCE = 1e-8
_MAX_SOLVER_ITERATIONS = 200
_DIRECTION_COUNTS = (12, 60, 300)
# A direction whose precision is under this fraction of the preconditioner's is stretched.
_MAX_WEAK_PRECISION = 0.5


@dataclass(frozen=True)
class SparseSystem:
    """The equations at `relative_factor`, the Cholesky factor of all effects' covariance over σ."""

    sums: SparseSums
    relative_factor: FloatArray

    @cached_property
    def information(self) -> list[FloatArray]:
        """For each factor, the (term, term, level) diagonal blocks of the data's information."""
        gram, columns = self.sums.gram, self._absorbed.tocsc()
        return [
            np.array(
                [
                    [
                        gram[a, b].diagonal() - (columns[:, a] * columns[:, b]).sum(axis=0)
                        for b in terms
                    ]
                    for a in terms
                ]
            )
            for terms in (factor.term_columns for factor in self.sums.factors)
        ]

    @property
    def log_determinant(self) -> float:
        """Approximate half the log determinant of the outcome's covariance, in units of σ²."""
        log_sds, q = np.log(np.diag(self.relative_factor)), self.sums.rows.z.shape[1]
        blocks = [slice(0, q), *(factor.effects for factor in self.sums.factors)]
        choleskies = [self._group_cholesky, *self._level_choleskies]
        pairs = zip(blocks, choleskies, strict=True)
        return float(sum((x.log_determinant + log_sds[block].sum()).sum() for block, x in pairs))

    def solve(self, start: FloatArray | None) -> tuple[FloatArray, FloatArray]:
        """Regress each dense column of Q on all the large factors, under their priors.

        Returns the (sparse column, dense column) coefficients, and the residuals' Gram matrix.
        """
        rows = self.sums.rows
        absorbed = self._absorption @ rows.data[: len(rows.z)]
        cross = self.sums.cross - self._absorbed.T @ absorbed
        shape, size = cross.shape, cross.size
        solution, _ = cg(
            LinearOperator((size, size), lambda x: self._multiply(x.reshape(shape)), dtype=float),
            (self._whitening @ cross).ravel(),
            None if start is None else (self._coloring.T @ start).ravel(),
            rtol=0.0,
            atol=_SOLVER_TOLERANCE,
            maxiter=_MAX_SOLVER_ITERATIONS,
        )
        whitened = solution.reshape(shape)
        # In this form, the error is quadratic in that of the solution.
        explained = whitened.T @ (2 * self._whitening @ cross - self._multiply(whitened))
        gram = np.eye(shape[1]) - absorbed.T @ absorbed - (explained + explained.T) / 2
        return self._whitening.T @ whitened, gram

    def compute_scores(self, coefficients: FloatArray) -> FloatArray:
        """Compute the scores at which independent levels would have the means `coefficients`."""
        return np.asarray(self._coloring @ (self._coloring.T @ coefficients))

    def find_weak_directions(self) -> tuple[FloatArray, FloatArray]:
        """Find the directions that the data determine less than independent levels would imply.

        One is the mean of a factor's effects, which those of another factor can offset. Returns the
        orthonormal directions in whitened coordinates, as columns, and the SD in each.
        """
        size, rng = self.sums.gram.shape[0], np.random.default_rng(0)
        for count in _DIRECTION_COUNTS:
            start = rng.standard_normal((size, min(count, size)))
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # Not converged.
                values, vectors = lobpcg(self._multiply, start, largest=False, tol=0.01, maxiter=30)
            if values.max() > _MAX_WEAK_PRECISION or count >= size:
                break
        is_weak = values <= max(_MAX_WEAK_PRECISION, values.min())
        return vectors[:, is_weak], np.maximum(values[is_weak], 1e-12) ** -0.5

    def _multiply(self, whitened: FloatArray) -> FloatArray:
        """Apply the preconditioned matrix to (sparse column, k) `whitened`."""
        x = self._whitening.T @ whitened
        product = self._penalized_gram @ x - self._absorbed.T @ (self._absorbed @ x)
        return np.asarray(self._whitening @ product)

    def _compute_prior_precision(self, effects: slice) -> FloatArray:
        inverse = np.linalg.inv(self.relative_factor[effects, effects])
        return inverse.T @ inverse

    @cached_property
    def _penalized_gram(self) -> sparse.csr_array:
        def build_penalty(factor: SparseFactor) -> sparse.sparray:
            precision = self._compute_prior_precision(factor.effects)
            return sparse.kron(precision, sparse.eye_array(factor.level_count))

        penalty = sparse.block_diag([*map(build_penalty, self.sums.factors)], format="csr")
        return self.sums.gram + penalty

    @cached_property
    def _group_loadings(self) -> FloatArray:
        """The largest factor's columns in its grouped rows, as (term, row in group, group)."""
        q = self.sums.rows.z.shape[1]
        return self.sums.rows.z.reshape(-1, q, q).T

    @cached_property
    def _group_cholesky(self) -> BatchedCholesky:
        z = self._group_loadings
        prior = self._compute_prior_precision(slice(0, len(z)))
        return BatchedCholesky.factorize(np.einsum("aij,bij->abj", z, z) + prior[..., None])

    @cached_property
    def _absorption(self) -> sparse.sparray:
        """The matrix B for which the largest factor's effects explain |Bx|² of grouped rows x."""
        blocks = np.moveaxis(self._group_cholesky.solve_lower(self._group_loadings), -1, 0)
        indices = np.arange(len(blocks) + 1)
        return sparse.bsr_array((blocks, indices[:-1], indices)).tocsr()

    @cached_property
    def _absorbed(self) -> sparse.csr_array:
        return self._absorption @ self.sums.grouped

    @cached_property
    def _level_choleskies(self) -> list[BatchedCholesky]:
        return [
            BatchedCholesky.factorize(blocks + self._compute_prior_precision(x.effects)[..., None])
            for blocks, x in zip(self.information, self.sums.factors, strict=True)
        ]

    @cached_property
    def _coloring(self) -> sparse.csr_array:
        """L, the Cholesky factor of the preconditioner."""
        return _assemble_blocks([cholesky.lower for cholesky in self._level_choleskies])

    @cached_property
    def _whitening(self) -> sparse.csr_array:
        """The inverse of `_coloring`."""
        inverses = [x.solve_lower(np.eye(len(x.lower))[..., None]) for x in self._level_choleskies]
        return _assemble_blocks([[[*row] for row in inverse] for inverse in inverses])


def _assemble_blocks(factors: list[list[list[FloatArray]]]) -> sparse.csr_array:
    """Build a lower-triangular matrix from each factor's [term][term] vectors over its levels."""
    matrices = [
        sparse.block_array(
            [
                [sparse.diags_array(row[k]) if k <= j else None for k in range(len(rows))]
                for j, row in enumerate(rows)
            ]
        )
        for rows in factors
    ]
    return sparse.block_diag(matrices, format="csr")
