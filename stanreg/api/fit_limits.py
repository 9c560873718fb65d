"""The size limits of a fit that are known from its design, before the rows are factorized."""

from stanreg.design.design import Design
from stanreg.inference.fit_state import SamplingOptions
from stanreg.inference.specification import ModelSpecification
from stanreg.utils import limits


def enforce_fit_limits(
    specification: ModelSpecification, options: SamplingOptions, design: Design, row_count: int
) -> None:
    """Raise `StanregError` if fitting `design` to `row_count` rows must exceed a limit."""
    limits.enforce_posterior_limit(options.shape, design.parameter_count)
    mean, variance = design.mean, design.variance
    if specification.errors.is_normal and not (mean.groups or mean.smooths or variance):
        return
    for predictor in filter(None, [mean, variance]):
        column_counts = []
        for grouping in predictor.groups:
            term_count = len(grouping.first_correlated_indices)
            limits.enforce_group_effect_limit(term_count)
            column_counts.append(term_count * grouping.independent_effect_count)
        # The largest grouping factor of the mean may need no columns, and with i.i.d. normal errors
        # so may all. The model enforces the limits again on the columns that it builds.
        free_count = max(column_counts, default=0) if predictor is mean else 0
        if specification.errors.is_normal and not variance:
            free_count = sum(column_counts)
        limits.enforce_dense_limits(
            row_count, len(predictor.names) + sum(column_counts) - free_count
        )
