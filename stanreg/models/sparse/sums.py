"""The sums of products through which the likelihood depends on the sparse columns S."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from stanreg.models.mixed.rows import WeightedRows, compress_rows, iterate_cell_directions
from stanreg.utils.arrays import FloatArray


@dataclass(frozen=True)
class SparseFactor:
    """One factor's slice of the effect blocks, and of the columns of S, by term and then level."""

    effects: slice
    columns: slice

    @property
    def term_count(self) -> int:
        """The number of effects of one level."""
        return int(self.effects.stop - self.effects.start)

    @property
    def level_count(self) -> int:
        """The number of levels."""
        return int(self.columns.stop - self.columns.start) // self.term_count

    @property
    def term_columns(self) -> list[slice]:
        """Each term's columns of S."""
        starts = range(self.columns.start, self.columns.stop, self.level_count)
        return [slice(start, start + self.level_count) for start in starts]


@dataclass(frozen=True)
class SparseSums:
    """The dense columns and the outcome are Q·`triangular`, with Q orthonormal.

    Attributes
    ----------
    rows : WeightedRows
        The compressed rows of Q, of which each group of the largest factor has q.
    triangular : (dense column + 1, dense column + 1)
    cross : (sparse column, dense column + 1)
        SᵀQ.
    gram : (sparse column, sparse column)
        SᵀS.
    grouped : (grouped row, sparse column)
        S, rotated as the grouped rows of `rows` are.
    """

    rows: WeightedRows
    triangular: FloatArray
    cross: FloatArray
    gram: sparse.csr_array
    grouped: sparse.csr_array
    factors: tuple[SparseFactor, ...]


def compute_sparse_sums(
    rows: WeightedRows, columns: sparse.csr_array, factors: tuple[SparseFactor, ...]
) -> SparseSums:
    """Reduce the observations' `rows` and their sparse `columns`."""
    orthonormal, triangular = np.linalg.qr(rows.data)
    projectors = [projector for _, projector, _ in iterate_cell_directions(rows.z, rows.group)]
    by_term = np.arange(len(projectors) * len(rows.group_multiplicity)).reshape(len(projectors), -1)
    projector = sparse.vstack(projectors, format="csr")[by_term.T.ravel()]
    return SparseSums(
        compress_rows(replace(rows, data=orthonormal)),
        triangular,
        columns.T @ orthonormal,
        sparse.csr_array(columns.T @ columns),
        projector @ columns,
        factors,
    )
