"""The design of a model: the fitted mapping from rows to outcome, design matrix and weights."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from stanreg.data.cells import Role
from stanreg.data.table import Table
from stanreg.design.predictor import LinearPredictor, fit_linear_predictor
from stanreg.design.relatedness import attach_relatedness
from stanreg.design.sufficient_statistics import SufficientStatistics
from stanreg.design.usable_rows import DroppedRows
from stanreg.formula import expressions
from stanreg.formula.evaluation import TransformState, evaluate_number
from stanreg.formula.parsed_formula import ParsedFormula
from stanreg.formula.transform_fitting import fit_number
from stanreg.linalg.qr import update_r_factor
from stanreg.utils.arrays import FloatArray, iterate_chunks
from stanreg.utils.exceptions import StanregError

MAX_MAGNITUDE = 1e150  # its square does not overflow float64


@dataclass(frozen=True)
class Design:
    """The fitted outcome expression and linear predictors.

    `roles` gives the type of each column, so that new rows are encoded like the fitted ones.
    """

    formula: str
    outcome: str
    outcome_state: TransformState
    mean: LinearPredictor
    variance: LinearPredictor | None
    variance_formula: str | None
    weights: str | None
    roles: dict[str, Role]

    @property
    def has_only_fixed_effects(self) -> bool:
        """Whether the model has only ordinary terms, so that it has `SufficientStatistics`."""
        return not (self.mean.smooths or self.mean.groups or self.variance)

    @property
    def parameter_count(self) -> int:
        """The number of coefficients and group effects."""
        predictors = filter(None, [self.mean, self.variance])
        return sum(
            len(predictor.names) + sum(group.effect_count for group in predictor.groups)
            for predictor in predictors
        )

    @property
    def terms(self) -> tuple[str, ...]:
        """The column names of X: those of the ordinary terms of the mean."""
        return self.mean.encoder.names

    @property
    def outcome_label(self) -> str:
        """The display name of the outcome."""
        return expressions.parse_expression(self.outcome).label

    def evaluate_outcome(self, table: Table) -> FloatArray:
        """Return the left-hand side of the formula, of shape (rows,)."""
        return evaluate_number(self.outcome, table, self.outcome_state)

    def get_weights(self, table: Table) -> FloatArray:
        """Return the weights, of shape (rows,). They are all 1 in an unweighted model."""
        return np.asarray(table.columns[self.weights]) if self.weights else np.ones(len(table))

    def build_weighted_rows(self, table: Table) -> FloatArray:
        """Return √weight × [X, y − offset, 1], of shape (rows, p + 2)."""
        rows = np.empty((len(table), len(self.terms) + 2), order="F")
        self.mean.encoder.fill_matrix(table, rows[:, :-2])
        rows[:, -2] = self.evaluate_outcome(table) - self.mean.evaluate_offset(table)
        rows[:, -1] = 1.0
        if self.weights:
            rows *= np.sqrt(self.get_weights(table))[:, None]
        return rows

    def compute_statistics(
        self, table: Table, dropped: DroppedRows | None = None
    ) -> SufficientStatistics:
        """Compute the sufficient statistics of `table`, in one pass over chunks of rows."""
        column_count = len(self.terms) + 2
        # With an intercept, the column of ones duplicates column 0, and is copied after the pass.
        has_intercept = self.mean.encoder.terms[0] == ()
        distinct_count = column_count - 1 if has_intercept else column_count
        r_factor, log_weights, outcome_hash = np.zeros((column_count, column_count)), 0.0, 0
        # A small first chunk initializes the R factor that `update_r_factor` builds on.
        initial_row_count = max(2048, 8 * column_count)
        later_slices = (
            slice(initial_row_count + rows.start, initial_row_count + rows.stop)
            for rows in iterate_chunks(
                len(table) - initial_row_count, column_count, max(2**20, 8 * column_count**2)
            )
        )
        for rows in (slice(initial_row_count), *later_slices):
            chunk = table.take(rows)
            r_factor[:distinct_count, :distinct_count] = update_r_factor(
                r_factor[:distinct_count, :distinct_count],
                self.build_weighted_rows(chunk)[:, :distinct_count],
            )
            if self.weights:
                log_weights += float(np.log(self.get_weights(chunk)).sum())
            outcome_hash += _hash_values(self.evaluate_outcome(chunk))
        r_factor[:, distinct_count:] = r_factor[:, :1]
        magnitudes = np.abs(r_factor).max(axis=0)
        too_small = (magnitudes > 0) & (magnitudes < 1 / MAX_MAGNITUDE)
        out_of_range = ~(magnitudes < MAX_MAGNITUDE) | too_small
        if out_of_range.any():
            name = [*self.terms, self.outcome_label, self.weights][out_of_range.argmax()]
            raise StanregError(f"{name!r} is too large or too small to compute with. Rescale it.")
        return SufficientStatistics(
            r_factor, len(table), dropped or DroppedRows(), log_weights, outcome_hash % 2**64
        )


def fit_design(parsed_formula: ParsedFormula, table: Table) -> Design:
    """Fit the levels, transforms, smooths and grouping factors of a formula to `table`."""
    _, outcome_state = fit_number(parsed_formula.outcome, table)
    mean = fit_linear_predictor(parsed_formula.mean, table)
    if not mean.encoder.names:
        raise StanregError('The formula has no terms. For an intercept alone, write "y ~ 1".')
    variance = (
        fit_linear_predictor(parsed_formula.variance, table) if parsed_formula.variance else None
    )
    design = Design(
        parsed_formula.formula,
        parsed_formula.outcome,
        outcome_state,
        mean,
        variance,
        parsed_formula.variance_formula,
        parsed_formula.weights,
        table.get_roles(),
    )
    groups = tuple(
        attach_relatedness(
            grouping, parsed_formula.relatedness[grouping.name], table, design.get_weights(table)
        )
        if grouping.name in parsed_formula.relatedness
        else grouping
        for grouping in mean.groups
    )
    return replace(design, mean=replace(mean, groups=groups))


def _hash_values(values: FloatArray) -> int:
    return int(pd.util.hash_array(values + 0.0).sum())  # adding 0.0 turns -0.0 into 0.0
