"""Normal errors: rows compress, and the largest factor's effects integrate out."""

from typing import override

from stanreg.distributions.error_distribution import NormalErrors
from stanreg.models.mixed.likelihoods.base import Likelihood
from stanreg.models.mixed.marginalized_model import MarginalizedLinearModel
from stanreg.models.mixed.mode_search import PosteriorMode, find_normal_mode
from stanreg.models.mixed.rows import WeightedRows, compress_rows, pool_groups, rotate_related_rows
from stanreg.utils.arrays import FloatArray


class NormalLikelihood(Likelihood[NormalErrors]):
    """The likelihood of `extended.stan`."""

    program = "extended.stan"

    @override
    def compress_rows(
        self, rows: WeightedRows, relatedness_factor: FloatArray | None
    ) -> WeightedRows:
        rows = compress_rows(rows)
        if relatedness_factor is None:
            return rows
        return rotate_related_rows(rows, relatedness_factor[: len(rows.group_multiplicity)])

    @override
    def pool_groups(self, rows: WeightedRows) -> WeightedRows:
        return pool_groups(rows)

    @override
    def find_modes(
        self, mean: MarginalizedLinearModel, variance: MarginalizedLinearModel | None, sigma: float
    ) -> list[PosteriorMode]:
        return [find_normal_mode(mean, variance, sigma)]
