"""The formulas and column options of a model, parsed and validated before any row is read."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stanreg.data.cells import Role
from stanreg.formula import expressions, parser
from stanreg.formula.parser import GroupTerm, PredictorTerms
from stanreg.utils.exceptions import StanregError

# The names that file readers give to a column without a header, such as saved row names.
# The dot in a formula excludes these columns.
_UNNAMED_COLUMN_PATTERN = re.compile(r"|Unnamed: \d+|__index_level_\d+__")


@dataclass(frozen=True)
class ParsedFormula:
    """The outcome expression, the terms of the mean and of log σ, and the column options."""

    formula: str
    outcome: str
    mean: PredictorTerms
    weights: str | None = None
    variance: PredictorTerms | None = None
    variance_formula: str | None = None
    relatedness: Mapping[str, Any] = field(default_factory=dict)
    cluster: str | None = None

    @property
    def has_only_fixed_effects(self) -> bool:
        """Whether there are no smooths, group terms or variance formula."""
        return not (self.mean.smooths or self.mean.groups or self.variance)

    def get_roles(self) -> dict[str, Role]:
        """Return the role of each column that the model reads."""
        return expressions.merge_roles(
            expressions.infer_roles(self.outcome, "number"),
            self.mean.get_roles(),
            self.variance.get_roles() if self.variance else {},
            {self.weights: "number"} if self.weights else {},
            {self.cluster: "group"} if self.cluster else {},
        )


def parse_formula(
    formula: str,
    columns: Sequence[str],
    weights: str | None = None,
    variance: str | None = None,
    relatedness: Mapping[str, Any] | None = None,
    cluster: str | None = None,
) -> ParsedFormula:
    """Parse `formula` and the options, given the names of the `columns` in the data.

    A key of `relatedness` that has no group term in `formula` gets a group intercept.
    """
    for argument, value in {"weights": weights, "cluster": cluster}.items():
        if not isinstance(value, str | None):
            raise StanregError(f"{argument} must name a column; got {type(value).__name__}.")
    if not isinstance(relatedness, Mapping | None):
        raise StanregError('relatedness must be a dict of matrices by ID column: {"id": K}.')
    matrices = dict(relatedness or {})
    reserved_columns = (weights, cluster, *matrices)
    available_columns = [
        name
        for name in columns
        if name not in reserved_columns and not _UNNAMED_COLUMN_PATTERN.fullmatch(name)
    ]
    outcome, mean = parser.split_formula(formula, available_columns, columns)
    if outcome is None or not expressions.infer_roles(outcome):
        raise StanregError('The formula needs an outcome column to the left of ~, as in "y ~ x".')
    explicit_groups = {":".join(group.variables) for group in mean.groups}
    implied_groups = (GroupTerm((name,), ((),)) for name in matrices if name not in explicit_groups)
    mean = replace(mean, groups=(*mean.groups, *implied_groups))
    predictors = [
        name for name in available_columns if name not in expressions.infer_roles(outcome)
    ]
    variance_terms = (
        None if variance is None else _parse_variance_formula(variance, predictors, columns)
    )
    return ParsedFormula(
        formula,
        outcome,
        mean,
        weights,
        variance_terms,
        variance if variance_terms else None,
        matrices,
        cluster,
    )


def _parse_variance_formula(
    formula: str, predictors: Sequence[str], columns: Sequence[str]
) -> PredictorTerms | None:
    """Return the terms of log σ, which always include an intercept, or None for "~ 1"."""
    message = (
        f'variance must be a formula with no outcome or offset, such as "~ group"; got {formula!r}.'
    )
    if "~" not in str(formula):
        raise StanregError(message)
    outcome, predictor_terms = parser.split_formula(formula, predictors, columns)
    if outcome not in (None, "sigma") or predictor_terms.offsets:
        raise StanregError(message)
    predictor_terms = replace(
        predictor_terms, terms=((), *(term for term in predictor_terms.terms if term))
    )
    return predictor_terms if predictor_terms.get_roles() else None
