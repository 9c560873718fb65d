"""A mixed model's weighted rows, and their compression into fewer with the same likelihood."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from stanreg.linalg.qr import compute_r_factor
from stanreg.utils.arrays import FloatArray, IntArray, iterate_chunks

# Rows with unequal variances stay uncompressed if more than this fraction of them would remain.
MAX_COMPRESSED_FRACTION = 0.7


@dataclass(frozen=True)
class WeightedRows:
    """Weighted rows, of which the first len(z) belong to the largest factor, sorted by group.

    Attributes
    ----------
    data : (row, column + 1)
        The design matrix, and then the outcome.
    variance : (row, variance column)
        The design matrix of log σ.
    observation_count : (row,)
        How many observations each row represents.
    z : (grouped row, effect)
        The columns that multiply a group's effects.
    group : (grouped row,)
        Each row's group index.
    group_multiplicity : (group,)
        How many groups each group represents.
    """

    data: FloatArray
    variance: FloatArray
    observation_count: FloatArray
    z: FloatArray
    group: IntArray
    group_multiplicity: FloatArray

    @cached_property
    def group_indicator_matrix(self) -> sparse.csr_array:
        """The (group, grouped row) matrix that sums rows by group."""
        return build_group_indicator_matrix(self.group, len(self.group_multiplicity))


def build_ungrouped_rows(
    data: FloatArray, variance: FloatArray, observation_count: FloatArray
) -> WeightedRows:
    """Build rows that belong to no group."""
    group = np.zeros(0, dtype=int)
    return WeightedRows(data, variance, observation_count, np.zeros((0, 0)), group, np.zeros(0))


def build_group_indicator_matrix(group: IntArray, group_count: int) -> sparse.csr_array:
    """Build the (group, row) indicator matrix of the sorted group indices `group`."""
    starts = np.searchsorted(group, np.arange(group_count + 1))
    entries = np.ones(len(group)), np.arange(len(group)), starts
    return sparse.csr_array(entries, shape=(group_count, len(group)))


def iterate_cell_directions(
    z: FloatArray, cell: IntArray
) -> Iterator[tuple[FloatArray, sparse.csr_array, FloatArray]]:
    """Orthonormalize the columns of `z` in every cell at once, by modified Gram-Schmidt.

    For each column, yield its (row,) direction, the same as a (cell, row) matrix, and each cell's
    row of the triangular factor. The direction is zero in a cell where the column is dependent.
    """
    remainder = z.copy()
    for k in range(z.shape[1]):
        norm = np.sqrt(np.bincount(cell, remainder[:, k] ** 2))
        is_independent = norm > 1e-10 * np.sqrt(np.bincount(cell, z[:, k] ** 2))
        direction = remainder[:, k] / np.where(is_independent, norm, np.inf)[cell]
        projector = sparse.csr_array((direction, (cell, np.arange(len(z)))))
        loading = np.zeros((len(norm), z.shape[1]))
        loading[:, k:] = projector @ remainder[:, k:]
        remainder -= direction[:, None] * loading[cell]
        yield direction, projector, loading


def compress_rows(rows: WeightedRows) -> WeightedRows:
    """Rotate the rows of each cell so that only q of them involve the group's q effects.

    A cell is the rows that share a group and a variance. The remaining rows of all cells with one
    variance are replaced by their R factor.
    """
    (row_count, column_count), q = rows.data.shape, rows.z.shape[1]
    patterns, pattern = _find_unique_rows(rows.variance)
    cells, first_rows, cell = np.unique(
        rows.group * len(patterns) + pattern[: len(rows.group)],
        return_index=True,
        return_inverse=True,
    )
    compressed_count = len(cells) * q + len(patterns) * column_count
    if len(patterns) > 1 and compressed_count > MAX_COMPRESSED_FRACTION * row_count:
        return rows
    residuals = rows.data.copy()
    projections, loadings = np.zeros((len(cells), q, column_count)), np.zeros((len(cells), q, q))
    for k, (direction, projector, loading) in enumerate(iterate_cell_directions(rows.z, cell)):
        loadings[:, k], projections[:, k] = loading, projector @ residuals
        for chunk in iterate_chunks(row_count, column_count):
            residuals[chunk] -= direction[chunk, None] * projections[cell[chunk], k]
    order = np.argsort(pattern, kind="stable")
    rows_by_pattern = np.split(order, np.cumsum(np.bincount(pattern))[:-1])
    r_factors = [compute_r_factor(residuals[part])[: len(part)] for part in rows_by_pattern]
    sizes = np.array([len(r_factor) for r_factor in r_factors])
    row_patterns = np.concatenate(
        [pattern[first_rows].repeat(q), np.arange(len(sizes)).repeat(sizes)]
    )
    observation_count = np.zeros(len(row_patterns))
    observation_count[len(cells) * q :] = (np.bincount(pattern) / sizes).repeat(sizes)
    return WeightedRows(
        np.vstack([projections.reshape(-1, column_count), *r_factors]),
        patterns[row_patterns],
        observation_count,
        loadings.reshape(len(cells) * q, q),
        rows.group[first_rows].repeat(q),
        rows.group_multiplicity,
    )


def rotate_related_rows(rows: WeightedRows, relatedness_factor: FloatArray) -> WeightedRows:
    """Rotate the compressed rows of related levels into rows of the independent effects.

    `relatedness_factor` is (level in the data, independent effect). The columns of its product
    with `rows.z` are orthogonal.
    """
    grouped_data, ungrouped_data = np.split(rows.data, [len(rows.z)])
    columns = rows.z * relatedness_factor
    norms = np.linalg.norm(columns, axis=0)
    norms = norms[: np.count_nonzero(norms)]
    directions = columns[:, : len(norms)] / norms
    projections = directions.T @ grouped_data
    residuals = np.vstack([grouped_data - directions @ projections, ungrouped_data])
    data = np.vstack([projections, compute_r_factor(residuals)])
    return _build_homoskedastic_rows(rows, data, norms[:, None], np.ones(len(norms)))


def pool_groups(rows: WeightedRows) -> WeightedRows:
    """Replace compressed groups that share a design, and so a covariance, by their R factor."""
    (grouped_count, q), column_count = rows.z.shape, rows.data.shape[1]
    if not q or rows.variance.shape[1]:
        return rows
    designs = rows.z.reshape(-1, q * q)
    normalized = (rows.z / np.abs(rows.z).max(axis=0)).reshape(designs.shape)
    _, design_index = _find_unique_rows(np.round(normalized, 12) + 0.0)  # + 0.0 removes −0.0
    group_counts, pooled_count = np.bincount(design_index), q * column_count
    is_pooled = group_counts > pooled_count
    projections = rows.data[:grouped_count].reshape(-1, pooled_count)
    is_kept = ~is_pooled[design_index]
    parts = [(projections[is_kept], designs[is_kept], np.ones(is_kept.sum()))]
    for k in np.flatnonzero(is_pooled):
        design = np.tile(designs[(design_index == k).argmax()], (pooled_count, 1))
        r_factor = compute_r_factor(projections[design_index == k])
        parts.append((r_factor, design, np.full(pooled_count, group_counts[k] / pooled_count)))
    data, z, multiplicity = map(np.concatenate, zip(*parts, strict=True))
    data = np.vstack([data.reshape(-1, column_count), rows.data[grouped_count:]])
    return _build_homoskedastic_rows(rows, data, z.reshape(-1, q), multiplicity)


def _build_homoskedastic_rows(
    rows: WeightedRows, data: FloatArray, z: FloatArray, group_multiplicity: FloatArray
) -> WeightedRows:
    return replace(
        rows,
        data=data,
        variance=np.zeros((len(data), 0)),
        observation_count=np.full(len(data), rows.observation_count.sum() / len(data)),
        z=z,
        group=np.arange(len(group_multiplicity)).repeat(z.shape[1]),
        group_multiplicity=group_multiplicity,
    )


def _find_unique_rows(matrix: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return the unique rows of `matrix`, and each row's index among them."""
    if not matrix.shape[1]:
        return matrix[:1], np.zeros(len(matrix), dtype=int)
    packed = np.ascontiguousarray(matrix).view(f"V{matrix.shape[1] * matrix.itemsize}").ravel()
    _, first_indices, inverse = np.unique(packed, return_index=True, return_inverse=True)
    return matrix[first_indices], inverse
