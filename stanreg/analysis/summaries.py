"""Summary tables from draws."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from stanreg.analysis import order_statistics
from stanreg.distributions.marginals import SUMMARY_COLUMNS
from stanreg.inference.fit_state import FitState
from stanreg.utils import validation
from stanreg.utils.arrays import FloatArray, IntArray, iterate_chunks

# Below these sizes, sorting is faster than `select_order_statistics`.
_MIN_SELECTION_ROWS = 32
_MIN_SELECTION_DRAWS = 1000
_MIN_SCALE = 1e-140  # the square of a smaller deviation loses digits


def summarize_draws(values: FloatArray, tail_probabilities: Sequence[float]) -> FloatArray:
    """Compute `SUMMARY_COLUMNS` for each row of `values`, of shape (quantity, draw).

    `values` is sorted and centered in place.
    """
    draw_count = values.shape[1]
    ranks, fractions = _locate_quantiles(tail_probabilities, draw_count)
    pairs = order_statistics.sort_order_statistics(values, ranks)
    p_positive = order_statistics.count_greater(values, 0.0) / draw_count
    mean = values.mean(axis=1)
    values -= mean[:, None]
    sd = np.sqrt(np.vecdot(values, values) / (draw_count - 1))
    return np.column_stack([mean, sd, _interpolate_pairs(pairs, fractions), p_positive])


class LinearSummarizer:
    """Summarizes many linear combinations of the rows of `basis`, of shape (component, draw).

    Their means, SDs and ranges follow from one QR of `basis`, with no pass over their draws.
    """

    def __init__(self, basis: FloatArray) -> None:
        self._basis = basis
        self._mean = basis.mean(axis=1)

    @cached_property
    def _factors(self) -> tuple[FloatArray, FloatArray, float]:
        """Qᵀ and Rᵀ, whose product RᵀQᵀ is the centered basis, and the largest row norm of Q."""
        q, r = np.linalg.qr(self._basis.T - self._mean)
        return np.ascontiguousarray(q.T), r.T, float(np.linalg.norm(q, axis=1).max())

    def summarize(
        self, weights: FloatArray, shift: FloatArray, tail_probabilities: Sequence[float]
    ) -> FloatArray:
        """Return `summarize_draws` of `weights` @ basis + `shift`, which has one entry per row."""
        (orthonormal, r_transposed, max_norm), draw_count = self._factors, self._basis.shape[1]
        ranks, fractions = _locate_quantiles(tail_probabilities, draw_count)
        mean, loadings = weights @ self._mean + shift, weights @ r_transposed
        norms = np.linalg.norm(loadings, axis=1)
        table = np.empty((len(weights), len(SUMMARY_COLUMNS)))
        table[:, 0], table[:, 1], table[:, -1] = mean, norms / np.sqrt(draw_count - 1), mean > 0
        for block in iterate_chunks(len(weights), draw_count):
            if not _can_select(table[block, 1], draw_count):
                values = weights[block] @ self._basis + shift[block, None]
                table[block] = summarize_draws(values, tail_probabilities)
                continue
            scale = order_statistics.MAX_CODE / (max_norm * norms[block])
            scaled = (loadings[block] * scale[:, None]) @ orthonormal
            pairs = order_statistics.select_order_statistics(scaled, table[block, 1] * scale, ranks)
            quantiles = _interpolate_pairs(pairs, fractions) / scale[:, None]
            table[block, 2:-1] = quantiles + mean[block, None]
            scaled_zero = -mean[block] * scale
            rows = np.flatnonzero(np.abs(scaled_zero) <= order_statistics.MAX_CODE + 1)
            counted = rows if 2 * len(rows) < len(scaled) else slice(None)
            counts = order_statistics.count_greater(scaled[counted], scaled_zero[counted, None])
            table[block, -1][counted] = counts / draw_count
        return table


def _can_select(sd: FloatArray, draw_count: int) -> bool:
    is_large = len(sd) >= _MIN_SELECTION_ROWS and draw_count >= _MIN_SELECTION_DRAWS
    return is_large and bool(sd.min() > _MIN_SCALE and np.isfinite(sd).all())


def _locate_quantiles(
    probabilities: Sequence[float], draw_count: int
) -> tuple[IntArray, FloatArray]:
    """Return the rank below each quantile, and the quantile's fraction of the gap to the next."""
    ranks, fractions = np.divmod(np.array(probabilities) * (draw_count - 1), 1)
    return ranks.astype(int), fractions


def _interpolate_pairs(pairs: FloatArray, fractions: FloatArray) -> FloatArray:
    return pairs[:, 0] + fractions * (pairs[:, 1] - pairs[:, 0])


def summarize_parameters(state: FitState, prob: float) -> pd.DataFrame:
    """Summarize the parameters, with convergence diagnostics if the fit used MCMC."""
    if state.closed_form:
        return state.closed_form.summary(prob)
    from stanreg.diagnostics.convergence import compute_mean_mcse

    assert state.check is not None
    names = [*state.design.terms, *state.draws.scalar_parameters]
    values = state.draws.stack_parameters(len(state.design.terms))
    mcse = compute_mean_mcse(values)
    table = summarize_draws(
        values.reshape(len(names), -1), validation.compute_tail_probabilities(prob)
    )
    if state.exact:
        is_undefined = state.exact.summary()[["mean", "sd"]].isna().to_numpy()
        table[:, :2][is_undefined], mcse[is_undefined[:, 1]] = np.nan, np.nan
    diagnostics = {
        column: state.check.table[column].to_numpy()[: len(names)]
        for column in ("ess_bulk", "ess_tail", "r_hat")
    }
    return pd.DataFrame(table, index=names, columns=SUMMARY_COLUMNS).assign(
        mcse=mcse, **diagnostics
    )
