"""The distribution of given rows' outcomes in each draw."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from stanreg.data import cells
from stanreg.data.table import Table
from stanreg.design.design import Design
from stanreg.design.groups import GroupingFactor, build_group_labels
from stanreg.design.predictor import LinearPredictor
from stanreg.distributions.draws import VARIANCE_PREFIX, Draws
from stanreg.distributions.resolved_priors import ResolvedPriors
from stanreg.distributions.scale_priors import FixedValue
from stanreg.utils.arrays import FloatArray, IntArray
from stanreg.utils.exceptions import StanregError
from stanreg.utils.formatting import format_items


class _EffectTable:
    """Looks up the draws of a factor's levels, in `effects` of shape (chain, draw, level, term).

    If a level's draws are not contiguous, each costs a cache miss, so a level is copied on its
    first use. Threads may share the table, because they would write the same values.
    """

    def __init__(self, effects: FloatArray) -> None:
        self._source = np.moveaxis(effects, (2, 3), (0, 1))
        is_contiguous = self._source.strides[-1] == effects.itemsize
        self._by_level = self._source if is_contiguous else np.empty(self._source.shape)
        self._is_ready = np.full(len(self._source), is_contiguous)

    def gather_levels(self, codes: IntArray) -> FloatArray:
        """Return a new (row, term, draw) array with the effects of the levels `codes`."""
        if len(missing := np.unique(codes[~self._is_ready[codes]])):
            self._by_level[missing] = self._source[missing]
            self._is_ready[missing] = True
        _, term_count, chain_count, draw_count = self._source.shape
        return self._by_level[codes].reshape(len(codes), term_count, chain_count * draw_count)


@dataclass(frozen=True)
class ObservationModel:
    """Evaluates the model on a table. Results have shape (row, draw), with the chains joined.

    Attributes
    ----------
    groups : {"known", "population", "new", "any"}
        Each row's group effects: those of its level; zero; those of its level if the fit has it,
        and otherwise simulated ones; or always simulated ones.
    joint : bool
        If False, all rows share their random numbers, so a row does not depend on the others.
    get_generator : callable, optional
        Maps the name of a random stream to its generator. Required to simulate group effects.
    effect_cache : dict
        The lookup table of each grouping factor. Models with the same `draws` may share it.
    """

    design: Design
    priors: ResolvedPriors
    draws: Draws
    groups: str = "known"
    joint: bool = True
    get_generator: Callable[[str], np.random.Generator] | None = None
    effect_cache: dict[str, _EffectTable] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """The number of draws."""
        return self.draws.size

    @property
    def sigma(self) -> FloatArray:
        """σ in each draw."""
        if isinstance(self.priors.sigma, FixedValue):
            return np.full(self.size, self.priors.sigma.value)
        return self.draws.scalar_parameters["sigma"].ravel()

    @property
    def error_variance(self) -> FloatArray:
        """The error variance in each draw, for a row of weight 1 and geometric-mean scale."""
        return self.sigma**2 * self.priors.errors.compute_variance(self.draws.scalar_parameters)

    def compute_mean(self, table: Table) -> FloatArray:
        """Compute each row's mean."""
        return self._evaluate_predictor(self.design.mean, self.draws, table, "")

    def compute_scale(self, table: Table) -> FloatArray:
        """Compute the scale of each row's error."""
        sigma, predictor, draws = self.sigma, self.design.variance, self.draws.variance
        if predictor and draws:
            sigma = np.exp(self._evaluate_predictor(predictor, draws, table, VARIANCE_PREFIX))
        return sigma / np.sqrt(self.design.get_weights(table))[:, None]

    def compute_precision(self, table: Table) -> FloatArray:
        """Compute 1/scale². If all rows have the same, the result has one row, which broadcasts."""
        is_shared = not (self.design.variance or self.design.weights)
        return 1 / np.square(self.sigma[None] if is_shared else self.compute_scale(table))

    def draw_standardized_errors(self, rng: np.random.Generator, row_count: int) -> FloatArray:
        """Draw errors of scale 1. Unless `joint`, the result has one row, which broadcasts."""
        shape = (row_count if self.joint else 1, self.size)
        return self.priors.errors.draw(rng, shape, self.draws.scalar_parameters)

    def simulate(self, table: Table, rng: np.random.Generator) -> FloatArray:
        """Draw an outcome for each row."""
        mean, scale = self.compute_mean(table), self.compute_scale(table)
        return mean + scale * self.draw_standardized_errors(rng, len(table))

    def compute_residuals(self, table: Table) -> FloatArray:
        """Compute each row's outcome minus its mean."""
        return self.design.evaluate_outcome(table)[:, None] - self.compute_mean(table)

    def compute_log_likelihood(self, table: Table) -> FloatArray:
        """Compute the log density of each row's outcome."""
        scale, parameters = self.compute_scale(table), self.draws.scalar_parameters
        z = self.compute_residuals(table) / scale
        return self.priors.errors.compute_log_density(z, parameters) - np.log(scale)

    def drop_grouping(self, grouping: GroupingFactor) -> ObservationModel:
        """Return a copy whose mean omits the effects of `grouping`."""
        mean = self.design.mean
        indices = [k for k, other in enumerate(mean.groups) if other is not grouping]
        mean = replace(mean, groups=tuple(mean.groups[k] for k in indices))
        draws = replace(self.draws, effects=tuple(self.draws.effects[k] for k in indices))
        return replace(self, design=replace(self.design, mean=mean), draws=draws)

    def _evaluate_predictor(
        self, predictor: LinearPredictor, draws: Draws, table: Table, prefix: str
    ) -> FloatArray:
        values = predictor.build_matrix(table) @ draws.coefficients.reshape(self.size, -1).T
        if predictor.offsets:
            values += predictor.evaluate_offset(table)[:, None]
        if self.groups != "population":
            for grouping, effects in zip(predictor.groups, draws.effects, strict=True):
                row_effects = self._gather_effects(grouping, effects, table, prefix)
                z = grouping.build_matrix(table)
                is_intercept = z.shape[1] == 1 and (z == 1).all()
                values += (
                    row_effects[:, 0] if is_intercept else np.einsum("ik,iks->is", z, row_effects)
                )
        return values

    def _gather_effects(
        self, grouping: GroupingFactor, effects: FloatArray, table: Table, prefix: str
    ) -> FloatArray:
        """Return (row, term, draw). Without the grouping column, each row is its own new group."""
        has_labels = all(name in table.columns for name in grouping.variables)
        codes = grouping.encode_levels(table) if has_labels else -1 - np.arange(len(table))
        is_new = (codes < 0) | (self.groups == "any")
        if self.groups == "known" and is_new.any():
            labels = build_group_labels(grouping.variables, table)[is_new]
            unseen = format_items(cells.get_observed_levels(labels), 4)
            known = format_items(grouping.levels) or "none: it was saved with include_data=False"
            raise StanregError(
                f"{grouping.name!r} has the level {unseen}, which the fit has not seen. Its known "
                f'levels are {known}. Pass groups="new" or groups="population".'
            )
        if (key := prefix + grouping.name) not in self.effect_cache:
            self.effect_cache.setdefault(key, _EffectTable(effects))
        known_effects = self.effect_cache[key].gather_levels(codes[~is_new])
        if not is_new.any():
            return known_effects
        shape = (len(grouping.terms), self.size)
        row_effects = np.empty((len(table), *shape))
        row_effects[~is_new] = known_effects
        assert self.get_generator is not None
        new_codes = codes[is_new] if self.joint else np.zeros(is_new.sum(), dtype=int)
        indices = np.unique(new_codes, return_inverse=True)[1]
        z = self.get_generator(f"new {key}").standard_normal((indices.max() + 1, *shape))
        factor = self.draws.compute_covariance_factor(grouping, prefix)
        row_effects[is_new] = np.einsum("sjk,gks->gjs", factor, z)[indices]
        return row_effects
