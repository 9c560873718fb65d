"""Integrals over g for a model with k shrunk columns, whose signal is k times its F statistic.

With v = 1/(1 + g), the model's marginal likelihood has the factor

    v^(k/2) · (1 + signal·v/df)^(−df/2),

and its estimates are multiplied by 1 − v. A known σ is the limit of infinite `df`.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from stanreg.distributions.scale_priors import GHyperprior
from stanreg.utils.arrays import FloatArray, IntArray

_CELLS_PER_UNIT = 32
_CHEBYSHEV_NODES = (1 - np.cos(np.pi * (np.arange(4) + 0.5) / 4)) / 2
_INVERSE_VANDERMONDE = np.linalg.inv(np.vander(_CHEBYSHEV_NODES))


def _compute_log_factor(
    k: IntArray | int, signal: FloatArray, v: FloatArray | float, df: float
) -> FloatArray:
    deviance = signal * v if math.isinf(df) else df * np.log1p(signal * (v / df))
    return np.asarray((k * np.log(v) - deviance) / 2)


@dataclass(frozen=True)
class FixedG:
    """The integrals for a fixed `g`."""

    g: float
    df: float

    def compute_integrals(
        self, k: IntArray, signal: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Compute the log factor, and the posterior mean and variance of v, as (models,)."""
        v = 1 / (1 + self.g)
        return _compute_log_factor(k, signal, v, self.df), np.full(len(k), v), np.zeros(len(k))

    def compute_quantiles(
        self, k: IntArray, signal: FloatArray, model_indices: IntArray, probs: FloatArray
    ) -> FloatArray:
        """Compute the quantile of v at `probs[i]` in the model `model_indices[i]`."""
        return np.full(len(probs), 1 / (1 + self.g))


@dataclass
class LearnedG:
    """The integrals for a g with a hyperprior, in models with k ≤ `max_column_count`.

    They depend only on k and the signal, and are smooth in log(1 + signal). Each is therefore
    approximated by a piecewise cubic, whose cells are fitted on first use and cached.
    """

    prior: GHyperprior
    df: float
    max_column_count: int
    _slots: IntArray = field(default_factory=lambda: np.zeros(0, dtype=np.int32))
    _cubics: FloatArray = field(default_factory=lambda: np.zeros((4, 3, 1)))

    def compute_integrals(
        self, k: IntArray, signal: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Compute the log factor, and the posterior mean and variance of v, as (models,)."""
        cell_offset = _CELLS_PER_UNIT * np.log1p(signal)
        cell = cell_offset.astype(np.intp)
        cell_offset -= cell
        slots = self._resolve_slots(cell * (self.max_column_count + 1) + k)
        values = self._cubics[0].take(slots, axis=1)
        for coefficient in self._cubics[1:]:
            values *= cell_offset
            values += coefficient.take(slots, axis=1)
        return values[0], np.exp(values[1]), np.exp(values[2])

    def compute_quantiles(
        self, k: IntArray, signal: FloatArray, model_indices: IntArray, probs: FloatArray
    ) -> FloatArray:
        """Compute the quantile of v at `probs[i]` in the model `model_indices[i]`."""
        log_g = np.zeros(len(probs))
        for column_count in np.unique(k[model_indices]).tolist():
            points = np.flatnonzero(k[model_indices] == column_count)
            models, row = np.unique(model_indices[points], return_inverse=True)
            nodes, weights, _ = self._integrate_log_g(column_count, signal[models])
            # Each model's CDF is offset by its row index, so one search covers all models.
            node_indices = np.searchsorted(np.cumsum(weights), row + probs[points])
            log_g[points] = nodes[node_indices % len(nodes)]
        return 1 / (1 + np.exp(log_g))

    def _resolve_slots(self, keys: IntArray) -> IntArray:
        """Return each cell's index in `_cubics`, fitting new cells. Index 0 means not fitted."""
        if (missing_count := keys.max() + 1 - len(self._slots)) > 0:
            self._slots = np.pad(self._slots, (0, missing_count))
        slots = self._slots.take(keys)
        if slots.all():
            return slots
        new_keys = np.unique(keys[slots == 0])
        cells, column_counts = np.divmod(new_keys, self.max_column_count + 1)
        cubics = np.empty((4, 3, len(new_keys)))
        for column_count in np.unique(column_counts).tolist():
            signal = np.expm1(
                (cells[column_counts == column_count] + _CHEBYSHEV_NODES[:, None]) / _CELLS_PER_UNIT
            )
            values = self._compute_log_integrals(column_count, signal.ravel()).reshape(3, 4, -1)
            cubics[..., column_counts == column_count] = np.einsum(
                "ij,fjc->ifc", _INVERSE_VANDERMONDE, values
            )
        self._slots[new_keys] = self._cubics.shape[-1] + np.arange(len(new_keys))
        self._cubics = np.concatenate([self._cubics, cubics], axis=-1)
        return self._slots.take(keys)

    def _compute_log_integrals(self, k: int, signal: FloatArray) -> FloatArray:
        """Compute the logs of the three integrals, as (3, signals). If k is 0, they are 0."""
        if k == 0:
            return np.zeros((3, len(signal)))
        log_g, weights, log_total = self._integrate_log_g(k, signal)
        v = 1 / (1 + np.exp(log_g))
        mean = weights @ v
        variance = np.einsum("ij,ij->i", weights, np.square(v - mean[:, None]))
        return np.array([log_total, np.log(mean), np.log(variance)])

    def _integrate_log_g(
        self, k: int, signal: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Apply the trapezoid rule in log g.

        Returns the nodes, the weights (signals, nodes) and the log integrals (signals,). The
        posterior of log g has an SD of at least about √(2/k), and its density decays as g^(−k/2)
        above the signal.
        """
        prior = self.prior
        curvature = k + 2 * (prior.power + prior.shifted_power)
        step = 1 / math.sqrt(9 + curvature)
        low = math.log(prior.rate / (curvature + 60)) if prior.rate else -24 - math.log(curvature)
        high = math.log1p(signal.max() + prior.rate) + 3 + 50 / max(k, 1)
        log_g = np.arange(low, high, step)
        weights = _compute_log_factor(k, signal[:, None], 1 / (1 + np.exp(log_g)), self.df)
        weights += prior.compute_log_density(log_g)
        max_log_weight = weights.max(axis=1)
        weights = np.exp(weights - max_log_weight[:, None])
        total = weights.sum(axis=1)
        return log_g, weights / total[:, None], max_log_weight + np.log(step * total)
