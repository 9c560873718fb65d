"""Enumeration of all sub-models by a binary tree that decides one term at each level.

A node holds the R factor of the undecided columns and the outcome, given its included terms.
Including a term drops the factor's first rows, and excluding it merges them into the other rows, so
no sum of squares is computed by subtraction. As the recursion returns, each node averages the
posteriors of its subtree. The nodes of a level are vectorized along the last axis of every array.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from stanreg.selection.marginal_likelihood import MarginalLikelihood
from stanreg.selection.model_posterior import (
    MAX_LISTED_MODELS,
    MODEL_SAMPLE_SIZE,
    ModelPosterior,
    compute_sampling_keys,
)
from stanreg.selection.model_space import MIN_PIVOT, ModelSpace
from stanreg.utils import progress
from stanreg.utils.arrays import BoolArray, FloatArray, IntArray

_BATCH_CELLS = 2**16  # fits in the CPU cache
_LOG_ZERO = -1e300
_MAX_LOG_MASS_GAP = 60.0  # a subtree this far below the best model is not averaged
# Bit flags. _UNFITTABLE is 1, so that a boolean mask can be combined with them directly.
_UNFITTABLE = 1
_FORBIDDEN = 2  # by heredity or max_terms


@dataclass(frozen=True)
class _Nodes:
    """A batch of nodes, with `r_factor` of shape (columns, columns, nodes).

    `term_bits` is the bit set of the included free terms. `flags` is 0 unless the node's models
    have no posterior mass.
    """

    r_factor: FloatArray
    term_bits: IntArray
    column_counts: IntArray
    flags: IntArray

    def __getitem__(self, part: slice) -> _Nodes:
        return _Nodes(*(array[..., part] for array in vars(self).values()))


@dataclass(frozen=True)
class _SubtreeAverage:
    """The moments of (undecided coefficients, v − 1) over the subtree of each node.

    `means` holds the means of σ²(1 − v) and σ², and then the inclusion probability of each
    undecided term, in reverse order.
    """

    log_mass: FloatArray
    mean: FloatArray
    covariance: FloatArray
    means: FloatArray

    def __getitem__(self, part: slice) -> _SubtreeAverage:
        return _SubtreeAverage(*(array[..., part] for array in vars(self).values()))


@dataclass
class _TopModels:
    """The `size` models with the highest key, from a stream of (key, model, value)."""

    size: int
    threshold: float = _LOG_ZERO / 2
    parts: list[tuple[FloatArray, IntArray, FloatArray]] = field(default_factory=list)

    def add(self, keys: FloatArray, models: IntArray, values: FloatArray) -> None:
        indices = np.flatnonzero(keys > self.threshold)
        self.parts.append((keys.take(indices), models.take(indices), values.take(indices)))
        if sum(len(part[0]) for part in self.parts) > 2 * self.size:
            self.parts = [self.select_top()]

    def select_top(self) -> tuple[FloatArray, IntArray, FloatArray]:
        """Return the keys, models and values of the top `size` models, and raise `threshold`."""
        keys, models, values = map(np.concatenate, zip(*self.parts, strict=True))
        if len(keys) <= self.size:
            return keys, models, values
        order = np.argpartition(-keys, self.size)
        self.threshold = keys[order[self.size]]
        indices = order[: self.size]
        return keys[indices], models[indices], values[indices]


def estimate_enumeration_cost(space: ModelSpace) -> float:
    """Estimate the operation count, which is 22 per model if each term has one column."""
    column_counts = np.sort(space.column_counts)[::-1].astype(float)
    remaining = 1 + column_counts.sum() - np.cumsum(column_counts) + column_counts
    return float(
        np.sum(
            2.0 ** np.minimum(np.arange(len(column_counts)), 99)
            * remaining**2
            * (1 + column_counts)
        )
    )


def enumerate_models(likelihood: MarginalLikelihood, show_progress: bool | None) -> ModelPosterior:
    """Compute the exact posterior over all sub-models of `likelihood.space`."""
    space = likelihood.space
    order = np.argsort(-space.column_counts, kind="stable")  # the top levels have the fewest nodes
    columns = np.concatenate(
        [np.flatnonzero(space.term_by_column == term) for term in (-1, *order)]
    )
    r_factor = space.factorize_columns(columns)[..., None]
    required_count = int(np.sum(space.term_by_column < 0))
    root_node = _Nodes(
        r_factor[required_count:, required_count:], *np.array([[0], [required_count], [0]])
    )
    with progress.create_progress_bar("Enumerating models", 2 ** len(order), show_progress) as bar:
        tree = _Tree(likelihood, order.tolist(), bar.update)
        average = _prepend_coefficients(
            tree.average_subtrees(root_node, 0), r_factor[:required_count]
        )
    log_total = average.log_mass[0]
    log_weight, listed, log_bayes_factor = tree.listed.select_top()
    _, sampled, sampled_log_weight = tree.sampled.select_top()
    weights = np.exp(np.maximum(sampled_log_weight, tree.sampled.threshold) - log_total)
    inverse_order = np.argsort(np.append(columns, len(columns)))
    covariance = average.covariance[..., 0][np.ix_(inverse_order, inverse_order)]
    sample_order = np.argsort(sampled)
    return ModelPosterior(
        listed.astype("<u8").view(np.uint8).reshape(-1, 8),
        log_bayes_factor,
        log_weight - log_total,
        average.means[:1:-1, 0][np.argsort(order)],
        (sampled[sample_order, None] >> np.arange(len(order)) & 1).astype(bool),
        weights[sample_order] / weights.sum(),
        (average.mean[inverse_order, 0], covariance, float(average.means[1, 0])),
        None,
        int(tree.flag_counts[0]),
        int(tree.flag_counts[_UNFITTABLE]),
    )


@dataclass
class _Tree:
    likelihood: MarginalLikelihood
    order: list[int]
    on_progress: Callable[[int], object]
    listed: _TopModels = field(default_factory=lambda: _TopModels(MAX_LISTED_MODELS))
    sampled: _TopModels = field(default_factory=lambda: _TopModels(MODEL_SAMPLE_SIZE))
    flag_counts: IntArray = field(default_factory=lambda: np.zeros(4, dtype=int))
    max_log_weight: float = _LOG_ZERO

    def average_subtrees(self, nodes: _Nodes, level: int) -> _SubtreeAverage:
        node_count = len(nodes.term_bits)
        if level == len(self.order):
            return self._evaluate_leaves(nodes)
        if nodes.r_factor.size > _BATCH_CELLS and node_count > 512:
            halves = (
                self.average_subtrees(nodes[half], level)
                for half in np.s_[: node_count // 2, node_count // 2 :]
            )
            return _SubtreeAverage(
                *(
                    np.concatenate(arrays, -1)
                    for arrays in zip(*(vars(half).values() for half in halves), strict=True)
                )
            )
        column_count = self.likelihood.space.column_counts[self.order[level]]
        subtree = self.average_subtrees(self._build_children(nodes, level, column_count), level + 1)
        if subtree.log_mass.max() < self.max_log_weight - _MAX_LOG_MASS_GAP:
            shapes = [
                nodes.r_factor.shape[1:],
                nodes.r_factor.shape,
                (len(subtree.means) + 1, node_count),
            ]
            return _SubtreeAverage(np.full(node_count, _LOG_ZERO), *map(np.zeros, shapes))
        return _merge_subtrees(
            subtree[:node_count],
            _prepend_coefficients(subtree[node_count:], nodes.r_factor[:column_count]),
        )

    def _build_children(self, nodes: _Nodes, level: int, column_count: int) -> _Nodes:
        """Build the child nodes: first all that exclude the level's term, then the others."""
        term = self.order[level]
        prerequisites = self.likelihood.space.prerequisites
        node_count = len(nodes.term_bits)
        r_factor = np.concatenate([nodes.r_factor[column_count:, column_count:]] * 2, axis=-1)
        _update_r_factors(
            r_factor[..., :node_count], nodes.r_factor[:column_count, column_count:].copy()
        )
        pivots = np.diagonal(nodes.r_factor[:column_count, :column_count]).min(axis=1)
        flags = np.concatenate([nodes.flags, nodes.flags | (pivots < MIN_PIVOT)])
        decided = self.order[:level]
        dependent_bits = sum(1 << other for other in decided if prerequisites[other, term])
        prerequisite_bits = sum(1 << other for other in decided if prerequisites[term, other])
        if dependent_bits:
            flags[:node_count] |= np.where(nodes.term_bits & dependent_bits != 0, _FORBIDDEN, 0)
        if prerequisite_bits:
            flags[node_count:] |= np.where(
                nodes.term_bits & prerequisite_bits != prerequisite_bits, _FORBIDDEN, 0
            )
        term_bits = np.concatenate([nodes.term_bits, nodes.term_bits | 1 << term])
        return _Nodes(
            r_factor,
            term_bits,
            np.concatenate([nodes.column_counts, nodes.column_counts + column_count]),
            flags,
        )

    def _evaluate_leaves(self, nodes: _Nodes) -> _SubtreeAverage:
        likelihood, space = self.likelihood, self.likelihood.space
        term_counts = np.bitwise_count(nodes.term_bits)
        flags = nodes.flags | ~space.can_fit(nodes.column_counts)
        flags[term_counts > min(space.max_terms, 64)] = _FORBIDDEN
        self.flag_counts += np.bincount(flags, minlength=4)
        is_fittable: BoolArray = flags == 0
        rss = np.where(is_fittable, np.square(nodes.r_factor[0, 0]), 1.0)
        models = likelihood.compute_posteriors(np.where(is_fittable, nodes.column_counts, 0), rss)
        log_weight = models.log_bayes_factor + space.log_prior.take(term_counts)
        log_weight[~is_fittable] = _LOG_ZERO
        self.max_log_weight = max(self.max_log_weight, log_weight.max())
        self.listed.add(log_weight, nodes.term_bits, models.log_bayes_factor)
        keys = compute_sampling_keys(log_weight, nodes.term_bits)
        self.sampled.add(keys, nodes.term_bits, log_weight)
        self.on_progress(len(rss))
        means = np.array(
            [likelihood.compute_mean_sigma_squared(models, shrunk) for shrunk in (True, False)]
        )
        return _SubtreeAverage(
            log_weight, models.mean_v[None] - 1, models.variance_v[None, None], means
        )


def _update_r_factors(r_factor: FloatArray, rows: FloatArray) -> None:
    """Update each `r_factor` with `rows`, in place, by Householder reflections."""
    for k in range(len(r_factor)):
        pivot, column = r_factor[k, k], rows[:, k]
        norm = np.sqrt(pivot * pivot + np.einsum("ib,ib->b", column, column))
        if k + 1 < len(r_factor):
            pivot, safe_norm = pivot + 1e-150, norm + 1e-150  # a zero column is then a no-op
            old_row, trailing_columns = r_factor[k, k + 1 :], rows[:, k + 1 :]
            new_row = (
                pivot * old_row + np.einsum("ib,ijb->jb", column, trailing_columns)
            ) / safe_norm
            trailing_columns -= column[:, None] * ((old_row + new_row) / (pivot + safe_norm))
            old_row[:] = new_row
        r_factor[k, k] = norm


def prepend_required_coefficients(
    mean: FloatArray, covariance: FloatArray, shrunk_sigma_squared: float, rows: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Extend the moments of (free coefficients, v − 1) by the coefficients that every model has.

    `rows` are their rows of the R factor, and `shrunk_sigma_squared` is the mean of σ²(1 − v).
    """
    means = np.array([[shrunk_sigma_squared]])
    average = _SubtreeAverage(np.zeros(1), mean[:, None], covariance[..., None], means)
    average = _prepend_coefficients(average, rows[..., None])
    return average.mean[:, 0], average.covariance[..., 0]


def _prepend_coefficients(subtree: _SubtreeAverage, rows: FloatArray) -> _SubtreeAverage:
    """Prepend the coefficients that `rows` of the R factor determine, by back-substitution."""
    added_count, size = len(rows), rows.shape[1]
    mean, covariance = np.empty(rows.shape[1:]), np.empty((size, *rows.shape[1:]))
    mean[added_count:], covariance[added_count:, added_count:] = subtree.mean, subtree.covariance
    for k in reversed(range(added_count)):
        inverse = np.where(rows[k, k] < MIN_PIVOT, 0.0, -1 / np.maximum(rows[k, k], MIN_PIVOT))
        slope, trailing = rows[k, k + 1 :] * inverse, slice(k + 1, None)
        mean[k] = np.einsum("ib,ib->b", slope, mean[trailing])
        cross_covariance = np.einsum("ib,ijb->jb", slope, covariance[trailing, trailing])
        covariance[k, trailing] = covariance[trailing, k] = cross_covariance
        covariance[k, k] = (
            np.einsum("ib,ib->b", slope, cross_covariance) + subtree.means[0] * inverse**2
        )
    return _SubtreeAverage(subtree.log_mass, mean, covariance, subtree.means)


def _merge_subtrees(excluded: _SubtreeAverage, included: _SubtreeAverage) -> _SubtreeAverage:
    """Compute the mixture of a node's two subtrees. This overwrites `included`."""
    max_log_mass = np.maximum(excluded.log_mass, included.log_mass)
    excluded_weight, included_weight = (
        np.exp(np.maximum(side.log_mass - max_log_mass, -700)) for side in (excluded, included)
    )
    total = excluded_weight + included_weight
    excluded_weight, included_weight = excluded_weight / total, included_weight / total
    added_count = len(included.mean) - len(excluded.mean)
    difference, mean, covariance = included.mean.copy(), included.mean, included.covariance
    difference[added_count:] -= excluded.mean
    mean *= included_weight
    mean[added_count:] += excluded_weight * excluded.mean
    covariance += (excluded_weight * difference)[:, None] * difference
    covariance *= included_weight
    covariance[added_count:, added_count:] += excluded_weight * excluded.covariance
    means = np.vstack(
        [excluded_weight * excluded.means + included_weight * included.means, included_weight]
    )
    return _SubtreeAverage(max_log_mass + np.log(total), mean, covariance, means)
