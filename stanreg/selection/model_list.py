"""Enumeration of a space that `max_terms` or heredity restricts, by one QR for each allowed model.

A model costs more here than in the binary tree of `enumeration`, but the tree also visits every
forbidden subset of the terms.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from stanreg.selection.enumeration import prepend_required_coefficients
from stanreg.selection.marginal_likelihood import MarginalLikelihood, SubmodelPosteriors
from stanreg.selection.model_posterior import (
    MAX_LISTED_MODELS,
    MODEL_SAMPLE_SIZE,
    ModelPosterior,
    compute_sampling_keys,
)
from stanreg.selection.model_space import MIN_PIVOT, ModelSpace
from stanreg.utils import limits, progress
from stanreg.utils.arrays import FloatArray, IntArray, iterate_chunks

# The cost of one model, in the units of `estimate_enumeration_cost`: a constant, and a multiple
# of rows × columns of its QR.
_COST_PER_MODEL = 400.0
_COST_PER_CELL = 1.5
_MAX_LOG_WEIGHT_GAP = 60.0  # a model this far below the best is not averaged


@dataclass(frozen=True)
class _Batch:
    """Fittable models with equal counts of terms and of columns.

    `terms` has the shape (models, terms), and `posteriors` and `log_weight` one entry per model.
    """

    terms: IntArray
    posteriors: SubmodelPosteriors
    log_weight: FloatArray


def list_allowed_models(space: ModelSpace, max_cost: float) -> list[IntArray] | None:
    """List the free-term indices of the allowed models, in one (models, terms) array per size.

    Returns None if they exceed `max_cost` or `limits.MAX_ENUMERATED_MODELS`.
    """
    # In this order a term follows its prerequisites, so each prefix of a model is allowed too.
    order = np.argsort(space.prerequisites.sum(axis=1), kind="stable")
    row_count = min(len(space.centered_r_factor), int(space.column_counts.sum()) + 1)
    models: list[IntArray] = [np.zeros((1, 0), dtype=np.int16)]
    parent_counts = np.ones(len(order), dtype=int)  # the models that end before each term
    model_count, cost = 1, 0.0
    for _ in range(min(space.max_terms, len(order))):
        children = []
        for term, parent_count in zip(order, parent_counts, strict=True):
            parents = models[-1][:parent_count]
            if prerequisite_count := space.prerequisites[term].sum():
                parents = parents[space.prerequisites[term][parents].sum(1) == prerequisite_count]
            children.append(np.insert(parents, parents.shape[1], term, axis=1))
            cell_count = row_count * (space.column_counts[children[-1]].sum() + len(parents))
            cost += _COST_PER_MODEL * len(parents) + _COST_PER_CELL * cell_count
            model_count += len(parents)
            if cost > max_cost or model_count > limits.MAX_ENUMERATED_MODELS:
                return None
        models.append(np.concatenate(children))
        parent_counts = np.cumsum([0, *map(len, children[:-1])])
    return models


def enumerate_listed_models(
    likelihood: MarginalLikelihood, models: list[IntArray], show_progress: bool | None
) -> ModelPosterior:
    """Compute the exact posterior over `models`, the result of `list_allowed_models`."""
    space, allowed_count = likelihood.space, sum(map(len, models))
    columns = np.argsort(space.term_by_column, kind="stable")
    r_factor = space.factorize_columns(columns)
    required_count = int(np.sum(space.term_by_column < 0))
    free_rows = r_factor[required_count : len(space.centered_r_factor), required_count:]
    solver = _Solver(likelihood, np.ascontiguousarray(free_rows.T), required_count)
    batches = []
    with progress.create_progress_bar("Enumerating models", allowed_count, show_progress) as bar:
        for terms in solver.split_models(models):
            if batch := solver.evaluate_models(terms):
                batches.append(batch)
            bar.update(len(terms))
    log_weight = np.concatenate([batch.log_weight for batch in batches])
    log_total = log_weight.max() + np.log(np.exp(log_weight - log_weight.max()).sum())
    with progress.create_progress_bar("Averaging models", len(batches), show_progress) as bar:
        average = _Average.center_on_best_model(solver, batches)
        for batch in batches:
            average.add_models(batch, log_total)
            bar.update()
    mean, covariance = prepend_required_coefficients(
        *average.compute_moments(), average.sigma_squared[0], r_factor[:required_count]
    )
    inverse_order = np.argsort(np.append(columns, len(columns)))
    packed = np.concatenate([_pack_models(batch.terms, space) for batch in batches])
    listed = _find_largest(log_weight, MAX_LISTED_MODELS)[0]
    keys = compute_sampling_keys(log_weight, np.arange(len(log_weight)))
    sampled, threshold = _find_largest(keys, MODEL_SAMPLE_SIZE)
    weights = np.exp(np.maximum(log_weight[sampled], threshold) - log_total)
    term_count = len(space.free_terms)
    return ModelPosterior(
        packed[listed],
        np.concatenate([batch.posteriors.log_bayes_factor for batch in batches])[listed],
        log_weight[listed] - log_total,
        average.inclusion,
        np.unpackbits(packed[sampled], axis=1, count=term_count, bitorder="little").astype(bool),
        weights / weights.sum(),
        (
            mean[inverse_order],
            covariance[np.ix_(inverse_order, inverse_order)],
            float(average.sigma_squared[1]),
        ),
        None,
        len(log_weight),
        allowed_count - len(log_weight),
    )


@dataclass(frozen=True)
class _Solver:
    """Least squares on subsets of the free columns.

    `data` has a row for each free column, sorted by term, and then for the outcome. The
    `required_count` columns that every model has are projected out of it.
    """

    likelihood: MarginalLikelihood
    data: FloatArray
    required_count: int

    def split_models(self, models: list[IntArray]) -> Iterator[IntArray]:
        """Split `models` into chunks of bounded size, each with one column count."""
        for terms in models:
            column_counts = self.likelihood.space.column_counts[terms].sum(axis=1)
            for column_count in np.unique(column_counts):
                group = terms[column_counts == column_count]
                for chunk in iterate_chunks(len(group), (column_count + 1) * self.data.shape[1]):
                    yield group[chunk]

    def factorize_models(self, terms: IntArray) -> tuple[IntArray, FloatArray]:
        """Return each model's indices into `data`, with the outcome last, and their R factor."""
        column_counts = self.likelihood.space.column_counts
        counts, stops = column_counts[terms].ravel(), np.cumsum(column_counts)[terms].ravel()
        indices = np.repeat(stops - np.cumsum(counts), counts) + np.arange(counts.sum())
        outcome_indices = np.full(len(terms), len(self.data) - 1)
        columns = np.column_stack([indices.reshape(len(terms), -1), outcome_indices])
        return columns, np.linalg.qr(self.data[columns].mT, mode="r")

    def evaluate_models(self, terms: IntArray) -> _Batch | None:
        """Evaluate a chunk from `split_models`. Returns None if no model in it can be fitted."""
        space = self.likelihood.space
        column_count = self.required_count + space.column_counts[terms[0]].sum()
        if not space.can_fit(column_count):
            return None
        pivots = np.abs(np.diagonal(self.factorize_models(terms)[1], axis1=1, axis2=2))
        is_fittable = (pivots[:, :-1] >= MIN_PIVOT).all(axis=1)
        if not is_fittable.any():
            return None
        rss = np.square(pivots[is_fittable, -1])
        posteriors = self.likelihood.compute_posteriors(np.full(len(rss), column_count), rss)
        log_weight = posteriors.log_bayes_factor + space.log_prior[terms.shape[1]]
        return _Batch(terms[is_fittable], posteriors, log_weight)

    def invert_factors(self, terms: IntArray) -> tuple[IntArray, FloatArray]:
        """Return the columns and the inverse R factors, whose last column is (−estimate, 1)."""
        columns, r_factor = self.factorize_models(terms)
        r_factor[:, -1, -1] = 1.0
        return columns, np.linalg.inv(r_factor)


@dataclass
class _Average:
    """Weighted sums over models, for the moments of (free coefficients, v − 1).

    The moments are about `center`, the mean in the best model, which avoids cancellation.
    `sigma_squared` holds the means of σ²(1 − v) and σ².
    """

    solver: _Solver
    min_log_weight: float
    center: FloatArray
    first_moment: FloatArray
    second_moment: FloatArray
    sigma_squared: FloatArray
    inclusion: FloatArray

    @classmethod
    def center_on_best_model(cls, solver: _Solver, batches: list[_Batch]) -> _Average:
        batch = max(batches, key=lambda batch: batch.log_weight.max())
        index, size = batch.log_weight.argmax(), len(solver.data)
        columns, inverse = solver.invert_factors(batch.terms[index, None])
        center = np.zeros(size)
        center[columns[0]] = (batch.posteriors.mean_v[index] - 1) * inverse[0, :, -1]
        term_count = len(solver.likelihood.space.free_terms)
        shapes: list[tuple[int, ...]] = [(size,), (size, size), (2,), (term_count,)]
        threshold = batch.log_weight[index] - _MAX_LOG_WEIGHT_GAP
        return cls(solver, threshold, center, *(np.zeros(shape) for shape in shapes))

    def add_models(self, batch: _Batch, log_total: float) -> None:
        indices = np.flatnonzero(batch.log_weight > self.min_log_weight)
        if not len(indices):
            return
        terms, weights = batch.terms[indices], np.exp(batch.log_weight[indices] - log_total)
        models = SubmodelPosteriors(*(array[indices] for array in vars(batch.posteriors).values()))
        compute_mean = self.solver.likelihood.compute_mean_sigma_squared
        sigma_squared = np.array([compute_mean(models, shrunk) for shrunk in (True, False)])
        self.sigma_squared += sigma_squared @ weights
        np.add.at(self.inclusion, terms.ravel(), np.repeat(weights, terms.shape[1]))

        columns, inverse = self.solver.invert_factors(terms)
        variances = np.repeat(sigma_squared[0, :, None], columns.shape[1], axis=1)
        variances[:, -1] = models.variance_v
        covariance = (inverse * (weights[:, None] * variances)[:, None]) @ inverse.mT
        cells = columns[:, :, None] * len(self.center) + columns[:, None]
        np.add.at(self.second_moment.reshape(-1), cells.ravel(), covariance.ravel())

        means = (models.mean_v[:, None] - 1) * inverse[..., -1]
        row_starts = np.arange(0, columns.size + 1, columns.shape[1])
        deviations = sparse.csr_array(
            (means.ravel(), columns.ravel(), row_starts), shape=(len(terms), len(self.center))
        ) - sparse.csr_array(np.ones((len(terms), 1))) @ sparse.csr_array(self.center[None])
        self.first_moment += weights @ deviations
        products = (deviations.T @ (deviations * weights[:, None])).tocoo()
        np.add.at(self.second_moment, products.coords, products.data)

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        """Compute the mean and the covariance."""
        offset = self.first_moment
        return self.center + offset, self.second_moment - np.outer(offset, offset)


def _pack_models(terms: IntArray, space: ModelSpace) -> NDArray[np.uint8]:
    packed = np.zeros((len(terms), -(-len(space.free_terms) // 8)), dtype=np.uint8)
    for term in terms.T:
        packed[np.arange(len(terms)), term >> 3] |= (1 << (term & 7)).astype(np.uint8)
    return packed


def _find_largest(keys: FloatArray, count: int) -> tuple[IntArray, float]:
    """Return the sorted indices of the `count` largest `keys`, and the next largest key."""
    if len(keys) <= count:
        return np.arange(len(keys)), -np.inf
    order = np.argpartition(-keys, count)
    return np.sort(order[:count]), float(keys[order[count]])
