"""Batched Cholesky factorization of small matrices."""

from dataclasses import dataclass

import numpy as np

from stanreg.utils.arrays import FloatArray


@dataclass(frozen=True)
class BatchedCholesky:
    """The lower Cholesky factors L of a batch of q × q matrices.

    `lower[j][k]`, for k ≤ j, is an array of the batch's shape that holds L[j, k].
    """

    lower: list[list[FloatArray]]

    @classmethod
    def factorize(cls, matrix: FloatArray) -> BatchedCholesky:
        """Factorize `matrix`, of shape (q, q, *batch), reading only its lower triangle.

        Each pivot after the first is clipped below at 1e-15 times its diagonal entry, so that
        rounding cannot make it negative.
        """
        lower: list[list[FloatArray]] = []
        for j in range(len(matrix)):
            lower.append([])
            for k in range(j + 1):
                entry = matrix[j, k] - sum(lower[j][m] * lower[k][m] for m in range(k))
                min_pivot = 1e-15 * matrix[j, j]
                lower[j].append(
                    entry / lower[k][k]
                    if k < j
                    else np.sqrt(np.maximum(entry, min_pivot) if j else entry)
                )
        return cls(lower)

    @property
    def log_determinant(self) -> FloatArray:
        """The log determinant of L, which is half that of the matrix, of the batch's shape."""
        return np.sum([np.log(row[-1]) for row in self.lower], axis=0)

    def solve_lower(self, vectors: FloatArray) -> FloatArray:
        """Return L⁻¹·vectors, for `vectors` of shape (q, ...) that broadcast with the batch."""
        solution: list[FloatArray] = []
        for row, vector in zip(self.lower, vectors, strict=True):
            inner_product = sum(a * b for a, b in zip(row[:-1], solution, strict=True))
            solution.append((vector - inner_product) / row[-1])
        return np.array(solution)

    def solve_upper(self, vectors: FloatArray) -> FloatArray:
        """Overwrite `vectors`, of shape (q, ...), with L⁻ᵀ·vectors, and return it."""
        for k in reversed(range(len(vectors))):
            for j in range(k + 1, len(vectors)):
                vectors[k] -= self.lower[j][k] * vectors[j]
            vectors[k] /= self.lower[k][k]
        return vectors
