"""The covariance of one grouping factor's effects: its coordinates, and the scores of its prior.

Row j of the correlations' Cholesky factor C is (yⱼ, 1)/|(yⱼ, 1)|. The coordinates are the log SDs
and t = asinh(y). For two effects, t is the atanh of their correlation. In a block of q correlated
effects, LKJ(1) gives y the density ∏ⱼ Cⱼⱼ^(q + 1).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stanreg.design.groups import GroupingFactor
from stanreg.distributions.draws import Draws
from stanreg.distributions.resolved_priors import CENTERED_PREFIX
from stanreg.models.mixed.structure import EffectStructure
from stanreg.utils.arrays import FloatArray


@dataclass(frozen=True)
class GroupCovariance:
    """The covariance of `grouping` in each of `draws`, in the basis of its priors."""

    structure: EffectStructure
    grouping: GroupingFactor
    draws: Draws

    @cached_property
    def factor(self) -> FloatArray:
        """The Cholesky factor L, as (draw, term, term)."""
        uncentering = self.structure.compute_uncentering(self.grouping)
        factor = self.draws.compute_covariance_factor(self.grouping, self.structure.prefix)
        upper = np.linalg.qr((np.linalg.inv(uncentering) @ factor).mT, mode="r")
        return upper.mT * np.sign(np.einsum("skk->sk", upper))[:, None, :]

    @cached_property
    def precision(self) -> FloatArray:
        """(LLᵀ)⁻¹, as (draw, term, term)."""
        inverse = np.linalg.inv(self.factor)
        return inverse.mT @ inverse

    @cached_property
    def sds(self) -> FloatArray:
        """The SDs, as (draw, term)."""
        return np.asarray(np.linalg.norm(self.factor, axis=-1))

    @property
    def sd_names(self) -> list[str]:
        """The key of each SD's prior."""
        names = self.grouping.format_sd_names(self.structure.prefix)
        return [x if x in self.structure.sd_priors else CENTERED_PREFIX + x for x in names]

    def compute_coordinates(self) -> dict[str, FloatArray]:
        """Compute the log SDs and t, each of shape (draw,)."""
        return self._label(np.log(self.sds), np.arcsinh(self._ratios))

    def compute_scores(self, outer_sum: FloatArray, level_count: int) -> dict[str, FloatArray]:
        """Differentiate the effects' normal density and the LKJ prior, but not the SDs' priors.

        `outer_sum` is the sum of uuᵀ over the levels, as (draw, term, term).
        """
        factor, precision, ratios = self.factor, self.precision, self._ratios
        gradient = (precision @ outer_sum @ precision - level_count * precision) @ factor
        log_sd_scores = (gradient * factor).sum(axis=-1)
        diagonal = np.einsum("skk->sk", factor)[..., None]
        squared_cosine = np.square(diagonal / self.sds[..., None])
        starts = self.grouping.first_correlated_indices
        exponents = np.array([starts.count(start) + 1 for start in starts])
        ratio_scores = diagonal * gradient
        ratio_scores -= ratios * squared_cosine * (log_sd_scores + exponents)[..., None]
        cosh = np.hypot(1, ratios)
        return self._label(log_sd_scores, ratio_scores * cosh + ratios / cosh)

    @cached_property
    def _ratios(self) -> FloatArray:
        return self.factor / np.einsum("skk->sk", self.factor)[..., None]

    def _label(self, by_term: FloatArray, by_pair: FloatArray) -> dict[str, FloatArray]:
        is_centered = any(name.startswith(CENTERED_PREFIX) for name in self.sd_names)
        prefix = CENTERED_PREFIX if is_centered else ""
        names = self.grouping.format_correlation_names(self.structure.prefix)
        pairs = zip(names, self.grouping.correlated_pairs, strict=True)
        labeled = dict(zip(self.sd_names, by_term.T, strict=True))
        return labeled | {prefix + name: by_pair[:, j, k] for name, (j, k) in pairs}
