"""Derived quantities, such as contrasts and predictions, as tables or as draws.

They are computed a chunk at a time, so a summary never allocates a full (quantity, draw) array.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from stanreg.analysis.summaries import LinearSummarizer, summarize_draws
from stanreg.distributions.marginals import SUMMARY_COLUMNS, Mixture
from stanreg.inference.fit_state import FitState
from stanreg.utils import limits, progress, validation
from stanreg.utils.arrays import CHUNK_CELLS, BoolArray, FloatArray, iterate_chunks
from stanreg.utils.threads import get_cpu_count, limit_blas_threads

# The linear summary needs this many quantities, plus 4 per component, to pay for its QR.
_MIN_LINEAR_COUNT = 256
_MAX_LINEAR_CHUNK_ROWS = 4096


@dataclass(frozen=True)
class LinearForm:
    """Quantities whose draws are weights @ `basis` + shift, with `basis` (component, draw).

    `compute_weights` maps a slice of the quantities to their weights and shifts.
    """

    basis: FloatArray
    compute_weights: Callable[[slice], tuple[FloatArray, FloatArray]]


@dataclass(frozen=True)
class DerivedQuantities:
    """One quantity for each entry of `index`.

    Attributes
    ----------
    compute_draws : callable
        Maps `(chunk, joint)` to the (quantity, draw) array of a slice of the defined quantities.
        If `joint` is False they may share their random numbers, so that each summary is
        independent of which other quantities are requested.
    compute_marginals : callable or None
        Maps `chunk` to the exact marginal distributions, if they exist.
    is_defined : ndarray of shape (len(index),) or None
        Which entries have a value, by default all. The others are reported as NaN.
    linear_form : LinearForm or None
        The same draws as `compute_draws` with `joint` False, if they are linear in a few rows.
    """

    state: FitState
    index: pd.Index
    compute_draws: Callable[[slice, bool], FloatArray]
    compute_marginals: Callable[[slice], Mixture] | None = None
    is_defined: BoolArray | None = None
    linear_form: LinearForm | None = None

    @property
    def defined_count(self) -> int:
        """The number of defined quantities."""
        return len(self.index) if self.is_defined is None else int(self.is_defined.sum())

    def summarize(self, prob: float = 0.95) -> pd.DataFrame:
        """Summarize each quantity, with a central interval of probability `prob`."""
        tail_probabilities, exact = validation.compute_tail_probabilities(prob), self.state.exact
        table = np.empty((self.defined_count, len(SUMMARY_COLUMNS)), order="F")
        use_exact = self.compute_marginals is not None and self.state.closed_form is not None
        cells_per_quantity = (
            exact.component_count if exact and use_exact else np.prod(self.state.draws.shape)
        )
        cells_per_quantity += self.state.draws.coefficients.shape[-1]
        form, summarizer = self.linear_form, None
        if form and not use_exact and self.defined_count > _MIN_LINEAR_COUNT + 4 * len(form.basis):
            summarizer = LinearSummarizer(form.basis)
            cells_per_quantity = max(len(form.basis), CHUNK_CELLS // _MAX_LINEAR_CHUNK_ROWS)

        def summarize_chunk(chunk: slice) -> int:
            if self.compute_marginals and use_exact:
                table[chunk] = self.compute_marginals(chunk).summarize(tail_probabilities)
                return chunk.stop - chunk.start
            if form and summarizer:
                table[chunk] = summarizer.summarize(
                    *form.compute_weights(chunk), tail_probabilities
                )
            else:
                table[chunk] = summarize_draws(self.compute_draws(chunk, False), tail_probabilities)
            if self.compute_marginals and not self.state.moments_exist:
                moments = self.compute_marginals(chunk).compute_moments()
                table[chunk, :2][np.isnan(moments).T] = np.nan
            return chunk.stop - chunk.start

        chunks = list(iterate_chunks(self.defined_count, int(cells_per_quantity)))
        if len(chunks) == 1:
            summarize_chunk(chunks[0])
        else:
            with (
                progress.create_progress_bar("Summarizing", self.defined_count) as progress_bar,
                limit_blas_threads(),
                ThreadPoolExecutor(get_cpu_count()) as pool,
            ):
                for completed_count in pool.map(summarize_chunk, chunks):
                    progress_bar.update(completed_count)
        index = self.index.copy(deep=True)
        return pd.DataFrame(
            self._insert_undefined_rows(table), index=index, columns=SUMMARY_COLUMNS, copy=False
        )

    def build_draws(self) -> Any:
        """Build a DataArray of shape (chain, draw, row), with the rows of `summarize`."""
        import xarray as xr

        from stanreg.inference.inference_data import create_row_coordinates

        shape = self.state.draws.shape
        limits.enforce_draw_limit(shape[0] * shape[1], len(self.index))
        values = self._insert_undefined_rows(self.compute_draws(slice(0, self.defined_count), True))
        labels = create_row_coordinates(self.index)
        coords = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1]), **labels}
        return xr.DataArray(values.T.reshape(*shape, -1), coords, ("chain", "draw", "row"))

    def _insert_undefined_rows(self, values: FloatArray) -> FloatArray:
        """Insert a row of NaN for each undefined quantity."""
        if self.is_defined is None or self.is_defined.all():
            return values
        expanded = np.full((len(self.index), values.shape[1]), np.nan)
        expanded[self.is_defined] = values
        return expanded


def build_linear_quantities(
    state: FitState, index: pd.Index, weights: FloatArray, shift: FloatArray
) -> DerivedQuantities:
    """Build the quantities weights·β + shift.

    `weights` has shape (quantity, coefficient), and `shift` has shape (quantity,).
    """
    coefficients = state.draws.coefficients.reshape(-1, weights.shape[1])
    exact = state.exact
    return DerivedQuantities(
        state,
        index,
        lambda chunk, joint: weights[chunk] @ coefficients.T + shift[chunk, None],
        (lambda chunk: exact.compute_linear_marginals(weights[chunk], shift[chunk]))
        if exact
        else None,
    )


def wrap_draws(state: FitState, index: pd.Index, values: FloatArray) -> DerivedQuantities:
    """Wrap an existing (quantity, draw) array as derived quantities."""
    return DerivedQuantities(state, index, lambda chunk, joint: values[chunk].copy())
