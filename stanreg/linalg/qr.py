"""The R factor of a QR decomposition: computing it, updating it and testing its rank."""

from typing import cast

import numpy as np
from scipy.linalg import lapack

from stanreg.utils.arrays import FloatArray
from stanreg.utils.exceptions import StanregError
from stanreg.utils.formatting import format_items

# The smallest relative singular value is about 1e-15 under exact collinearity, from rounding, and
# about 1e-10 for a raw polynomial of degree 10.
COLLINEARITY_TOLERANCE = 1e-13

QR_BLOCK_ROWS = 4096

MAX_WHITENED_CONDITION = 300.0


def compute_r_factor(rows: FloatArray) -> FloatArray:
    """Compute the (p, p) upper triangular R with RᵀR = rowsᵀ·rows, by Householder QR.

    `rows` has shape (n, p) and may be overwritten. The diagonal of R is nonnegative. A tall matrix
    is factorized in blocks that fit in the CPU cache, and then the stacked factors are factorized.
    """
    row_count, column_count = rows.shape
    block_rows = max(QR_BLOCK_ROWS, 8 * column_count)
    if row_count > 2 * block_rows:
        blocks = [
            compute_r_factor(rows[start : start + block_rows])
            for start in range(0, row_count, block_rows)
        ]
        return compute_r_factor(np.vstack(blocks))
    r_factor = np.zeros((column_count, column_count))
    if row_count and column_count:
        panel_size = min(row_count, column_count, 8 if column_count < 100 else 32)
        packed = lapack.dgeqrt(panel_size, rows, overwrite_a=True)[0]
        r_factor[:row_count] = np.triu(packed[:column_count])
    return r_factor * np.where(np.diag(r_factor) < 0, -1.0, 1.0)[:, None]


def update_r_factor(r_factor: FloatArray, rows: FloatArray) -> FloatArray:
    """Return the (p, p) R factor of `r_factor` stacked on `rows`.

    `rows` has shape (n, p) and may be overwritten. If the new rows are distributed like the earlier
    ones, rows·R⁻¹ has nearly orthogonal columns, and Cholesky QR is as accurate as Householder QR
    and several times as fast. It is used only if multiplying by R⁻¹ does not amplify rounding
    errors and the resulting Gram matrix is well conditioned.
    """
    column_count = len(r_factor)
    inverse, is_singular = lapack.dtrtri(r_factor)
    with np.errstate(all="ignore"):
        column_norms = compute_column_norms(r_factor)
        if (
            not is_singular
            and (
                column_norms @ abs(inverse) @ abs(r_factor) < 4 * column_count * column_norms
            ).all()
        ):
            # Blocks this small stay in the CPU cache, and BLAS starts no threads for them.
            block_rows = 512 if column_count < 32 else len(rows) or 1
            blocked_row_count = len(rows) // block_rows * block_rows
            whitened_blocks = inverse.T @ rows[:blocked_row_count].T.reshape(
                column_count, -1, block_rows
            ).swapaxes(0, 1)
            whitened_remainder = rows[blocked_row_count:] @ inverse
            gram = (
                np.eye(column_count)
                + (whitened_blocks @ whitened_blocks.swapaxes(1, 2)).sum(axis=0)
                + whitened_remainder.T @ whitened_remainder
            )
            if np.isfinite(gram).all() and np.linalg.cond(gram) < MAX_WHITENED_CONDITION:
                return np.linalg.cholesky(gram).T @ r_factor
    new_r_factor = compute_r_factor(rows)
    return compute_r_factor(np.vstack([r_factor, new_r_factor])) if r_factor.any() else new_r_factor


def compute_column_norms(matrix: FloatArray) -> FloatArray:
    """Compute the Euclidean norm of each column of an (n, p) matrix, without overflow."""
    return cast(FloatArray, np.hypot.reduce(matrix, axis=0, initial=0.0))


def require_full_rank(r_factor: FloatArray, names: tuple[str, ...], hint: str) -> None:
    """Raise `StanregError`, naming the collinear columns, if `r_factor` is rank deficient.

    `r_factor` is upper triangular with shape (p, p), and `names` has its p column names. `hint`
    ends the error message.
    """
    if not names:
        return
    column_norms = compute_column_norms(r_factor)
    normalized = r_factor / np.where(column_norms > 0, column_norms, 1.0)
    if lapack.dtrcon(normalized)[0] > 1e3 * COLLINEARITY_TOLERANCE:
        return
    _, singular_values, right_vectors = np.linalg.svd(normalized)
    null_space = right_vectors[singular_values <= COLLINEARITY_TOLERANCE * singular_values[0]]
    if len(null_space):
        collinear_names = [
            name
            for name, loading in zip(names, compute_column_norms(null_space), strict=True)
            if loading > 1e-6
        ]
        if any(name.startswith(("cr(", "cc(")) for name in collinear_names):
            hint = 'Beside an intercept, cr() and cc() need constraints="center".'
        raise StanregError(
            f"The data cannot tell these terms apart: {format_items(collinear_names, 12)}. "
            "One is a combination of the others, or is constant, or is an empty cell of an "
            f"interaction. {hint}"
        )
