"""Relatedness matrices: matching them to IDs, and factoring them."""

import os
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import LinAlgError, eigh

from stanreg.data import cells
from stanreg.data.frames import convert_to_frame
from stanreg.data.relatedness_files import read_relatedness
from stanreg.data.table import Table
from stanreg.design.groups import GroupingFactor
from stanreg.utils import limits
from stanreg.utils.arrays import FloatArray
from stanreg.utils.exceptions import StanregError, StanregWarning
from stanreg.utils.formatting import format_items

# A singular matrix that was rounded to a few decimals has negative eigenvalues about this large.
EIGENVALUE_TOLERANCE = 2e-3
# The largest accepted change in an entry, relative to the mean diagonal. Dividing each entry by its
# own count of called variants, as GCTA and PLINK do, needs a much smaller one.
MAX_ENTRY_CHANGE = 0.2


def attach_relatedness(
    grouping: GroupingFactor, matrix: Any, table: Table, weights: FloatArray
) -> GroupingFactor:
    """Return `grouping` with a `relatedness_factor` F, and with all IDs of `matrix` as levels.

    The IDs that have rows come first. FFᵀ is `matrix` divided by its mean diagonal over those IDs.
    The columns of F are orthogonal over the weighted rows, so that, given the scale parameters,
    the independent effects are also independent in the posterior.
    """
    description = f"The relatedness matrix for {grouping.name!r}"
    if grouping.terms != ["Intercept"]:
        raise StanregError(f"{description} applies to (1 | {grouping.name}) alone, without slopes.")
    levels, K = _align_matrix(matrix, grouping, description)
    observed_count = len(grouping.levels)
    sqrt_weights = np.sqrt(np.bincount(grouping.encode_levels(table), weights, observed_count))
    K /= np.diag(K)[:observed_count].mean()
    change = 0.0
    try:
        factor = _factor_matrix(K, sqrt_weights)
    except LinAlgError:
        K, change = _compute_nearest_valid_matrix(K, description)
        factor = _factor_matrix(K / np.diag(K)[:observed_count].mean(), sqrt_weights)
    return replace(
        grouping,
        levels=levels,
        relatedness_factor=factor,
        relatedness_change=change,
        has_row_level_effects=True,
        related=True,
    )


def _factor_matrix(K: FloatArray, sqrt_weights: FloatArray) -> FloatArray:
    """Return F with FFᵀ = `K`, or raise `LinAlgError` if `K` is indefinite beyond rounding.

    `sqrt_weights` are the roots of the total weights of the leading IDs, which have rows.
    """
    observed_count = len(sqrt_weights)
    eigenvalues, eigenvectors = _compute_positive_eigenpairs(
        K[:observed_count, :observed_count] * np.outer(sqrt_weights, sqrt_weights),
        np.mean(sqrt_weights**2),
    )
    factor = eigenvectors * np.sqrt(eigenvalues) / sqrt_weights[:, None]
    if len(K) == observed_count:
        return factor
    loadings = (K[observed_count:, :observed_count] * sqrt_weights) @ (
        eigenvectors / np.sqrt(eigenvalues)
    )
    if np.abs(loadings @ factor.T - K[observed_count:, :observed_count]).max() > 0.1:
        raise LinAlgError("The cross-covariances lie outside the range of the leading block.")
    residual_values, residual_vectors = _compute_positive_eigenpairs(
        K[observed_count:, observed_count:] - loadings @ loadings.T, 10.0
    )
    return np.block(
        [
            [factor, np.zeros((observed_count, len(residual_values)))],
            [loadings, residual_vectors * np.sqrt(residual_values)],
        ]
    )


def _compute_positive_eigenpairs(matrix: FloatArray, scale: float) -> tuple[FloatArray, FloatArray]:
    """Return the eigenvalues above rounding error, and their eigenvectors as columns."""
    eigenvalues, eigenvectors = eigh(matrix, overwrite_a=True, check_finite=False, driver="evd")
    if eigenvalues[0] < -EIGENVALUE_TOLERANCE * scale:
        raise LinAlgError("The matrix is indefinite.")
    is_positive = eigenvalues > max(1e-10 * scale, -2 * eigenvalues[0])
    return eigenvalues[is_positive], eigenvectors[:, is_positive]


def _compute_nearest_valid_matrix(K: FloatArray, description: str) -> tuple[FloatArray, float]:
    """Return `K` without its negative eigenvalues, and the largest change in an entry.

    That is the nearest positive semi-definite matrix in the Frobenius norm.
    """
    eigenvalues, eigenvectors = eigh(K, check_finite=False, driver="evd")
    is_negative = eigenvalues < 0
    root = eigenvectors[:, is_negative] * np.sqrt(-eigenvalues[is_negative])
    # The correction is positive semi-definite, so its largest entry is on its diagonal.
    change = float(np.square(root).sum(axis=1).max())
    message = (
        f"{description} is not positive semi-definite. Relative to its mean diagonal, its smallest "
        f"eigenvalue is {eigenvalues[0]:.2g}, and the nearest valid matrix differs by up to "
        f"{change:.2g} in an entry"
    )
    if change > MAX_ENTRY_CHANGE:
        raise StanregError(
            f"{message}, which exceeds the limit of {MAX_ENTRY_CHANGE}. Check how it was computed, "
            "and that it was not thresholded or coarsely rounded."
        )
    warnings.warn(
        f"{message}. The fit uses that matrix.",
        StanregWarning,
        skip_file_prefixes=(str(Path(__file__).parents[1]),),
    )
    return K + root @ root.T, change


def _align_matrix(
    matrix: Any, grouping: GroupingFactor, description: str
) -> tuple[tuple[cells.Level, ...], FloatArray]:
    """Validate `matrix`, and return its IDs and values, with the levels of `grouping` first."""
    hint = "Keep the individuals that you need."
    limits.enforce_limit(
        max(getattr(matrix, "shape", (0,))), limits.MAX_RELATED_IDS + 1, "related IDs", hint
    )
    if isinstance(matrix, np.ndarray | list):
        raise StanregError(
            f"{description} needs labels: pandas.DataFrame(K, index=ids, columns=ids)."
        )
    is_path = isinstance(matrix, str | os.PathLike)
    frame = read_relatedness(matrix) if is_path else convert_to_frame(matrix)
    if frame.shape[1] == len(frame) + 1:
        frame = frame.set_index(frame.columns[0])
    limits.enforce_limit(len(frame), limits.MAX_RELATED_IDS, "related IDs", hint)
    row_ids, column_ids = (
        cells.read_column(pd.Series(ids), description, "group") for ids in frame.axes
    )
    assert isinstance(row_ids, pd.Categorical) and isinstance(column_ids, pd.Categorical)
    ids = tuple(row_ids.tolist())
    if len(cells.get_observed_levels(row_ids)) < len(ids):
        invalid_ids = row_ids[pd.Series(row_ids).duplicated() | pd.isna(row_ids)]
        raise StanregError(f"{description} has repeated or empty IDs: {format_items(invalid_ids)}.")
    column_indices = cells.find_level_indices(column_ids, ids)
    if sorted(column_indices) != list(range(len(ids))):
        raise StanregError(
            f"{description} must be square, with the same IDs on its rows and columns."
        )
    observed_ids = pd.Categorical.from_codes(
        np.arange(len(grouping.levels)), pd.Index(grouping.levels, dtype=object)
    )
    observed_indices = cells.find_level_indices(observed_ids, ids)
    if (observed_indices < 0).any():
        raise StanregError(
            f"{description} lacks the IDs {format_items(observed_ids[observed_indices < 0])}. "
            f"It has {format_items(ids, 4)}."
        )
    order = np.concatenate([observed_indices, np.setdiff1d(np.arange(len(ids)), observed_indices)])
    try:
        K = frame.to_numpy(dtype=float)[np.ix_(order, np.argsort(column_indices)[order])]
    except (TypeError, ValueError) as error:
        raise StanregError(f"{description} must hold numbers ({error}).") from error
    if not np.isfinite(K).all() or not (np.diag(K) > 0).all():
        raise StanregError(f"{description} must be complete, with a positive diagonal.")
    if np.abs(K - K.T).max() > 1e-6 * np.diag(K).mean():
        raise StanregError(f"{description} is not symmetric.")
    return (*grouping.levels, *(ids[k] for k in order[len(observed_indices) :])), K
