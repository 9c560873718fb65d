"""Penalized splines, s(x), as columns whose coefficients are i.i.d. under the prior.

The curve is a natural cubic spline, penalized by its integrated squared second derivative. Its
linear part is unpenalized, and is an ordinary term of the formula.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline

from stanreg.data import cells
from stanreg.data.cells import Level
from stanreg.data.table import Table
from stanreg.formula import expressions
from stanreg.formula.evaluation import TransformState, Value, evaluate_expression, evaluate_number
from stanreg.formula.parser import SmoothTerm
from stanreg.formula.transform_fitting import fit_expression, fit_number
from stanreg.utils.arrays import FloatArray
from stanreg.utils.exceptions import StanregError

DEFAULT_KNOT_COUNT = 20


@dataclass(frozen=True)
class Smooth:
    """A fitted spline basis.

    `values`, of shape (knots, knots - 2), holds each basis function at the `knots`. With `by`,
    there is one curve, with its own columns, for each of the `levels`.
    """

    source: str
    by: str | None
    levels: tuple[Level, ...]
    knots: FloatArray
    values: FloatArray
    state: TransformState

    @property
    def sources(self) -> tuple[str, ...]:
        """The expressions that the smooth evaluates."""
        return (self.source, self.by) if self.by else (self.source,)

    @property
    def curves(self) -> list[str]:
        """The name of each curve."""
        name = f"s({expressions.parse_expression(self.source).label})"
        by = self.by and expressions.parse_expression(self.by).label
        return [f"{name}:{by}[{level}]" for level in self.levels] or [name]

    @property
    def names(self) -> list[str]:
        """The name of each coefficient."""
        return [f"{curve}[{k + 1}]" for curve in self.curves for k in range(self.values.shape[1])]

    def build_matrix(self, table: Table, derivative: bool = False) -> FloatArray:
        """Return the basis columns or their `derivative` in `source`: (rows, coefficients)."""
        x = evaluate_number(self.source, table, self.state)
        basis = _evaluate_splines(self.knots, self.values, x, derivative)
        if not self.by:
            return basis
        labels = _require_labels(evaluate_expression(self.by, table, self.state), self.by)
        codes = cells.require_level_indices(labels, self.levels, self.by)
        return np.hstack([basis * (codes == k)[:, None] for k in range(len(self.levels))])


def fit_smooth(term: SmoothTerm, table: Table) -> Smooth:
    """Fit the knots, the basis and the levels of `term` to `table`."""
    x, state = fit_number(term.source, table)
    if term.explicit_knots:
        # Normalize over a uniform grid, so that the basis holds no information about the rows.
        x = np.linspace(term.explicit_knots[0], term.explicit_knots[-1], 1000)
    distinct_values = np.unique(x)
    knot_count = min(term.knot_count or DEFAULT_KNOT_COUNT, len(distinct_values))
    if knot_count < 3:
        raise StanregError(f"s({term.source}) needs at least 3 distinct values. Use a linear term.")
    knots = np.array(
        term.explicit_knots or np.quantile(distinct_values, np.linspace(0, 1, knot_count))
    )
    unit_knots = (knots - knots[0]) / np.ptp(knots)
    # Up to a linear function, a natural spline is determined by its second derivatives at the
    # interior knots.
    spacings = np.diff(unit_knots)
    penalty = (
        np.diag(spacings[:-1] + spacings[1:]) / 3
        + (np.diag(spacings[1:-1], 1) + np.diag(spacings[1:-1], -1)) / 6
    )
    penalty_factor = np.linalg.cholesky(penalty)
    values = np.maximum(unit_knots[:, None] - unit_knots[1:-1], 0) @ penalty_factor
    # Remove each curve's linear part over the data, and give the prior curve a mean square of 1.
    reference_points = (
        np.quantile(x, (np.arange(1000) + 0.5) / 1000) if len(x) > 1000 else np.sort(x)
    )
    linear_basis = np.column_stack([np.ones(len(knots)), unit_knots])
    values -= (
        linear_basis
        @ np.linalg.lstsq(
            _evaluate_splines(knots, linear_basis, reference_points),
            _evaluate_splines(knots, values, reference_points),
        )[0]
    )
    values /= np.linalg.norm(_evaluate_splines(knots, values, reference_points)) / np.sqrt(
        len(reference_points)
    )
    levels: tuple[Level, ...] = ()
    if term.by:
        by_value, by_state = fit_expression(term.by, table)
        levels = cells.get_observed_levels(_require_labels(by_value, term.by))
        state |= by_state
    return Smooth(term.source, term.by, levels, knots, values, state)


def _require_labels(value: Value, source: str) -> pd.Categorical:
    if not isinstance(value, pd.Categorical):
        raise StanregError(f"by= in s() takes a factor. For numeric codes, write by=C({source}).")
    return value


def _evaluate_splines(
    knots: FloatArray, values: FloatArray, x: FloatArray, derivative: bool = False
) -> FloatArray:
    """Evaluate at `x` the natural splines that interpolate the columns of `values` at `knots`.

    They are extrapolated linearly. The result, their value or `derivative`, has shape
    (len(x), columns).
    """
    span = np.ptp(knots)
    spline = CubicSpline((knots - knots[0]) / span, values, bc_type="natural")
    unit_x = (x - knots[0]) / span
    clipped = np.clip(unit_x, 0, 1)
    if derivative:
        return spline(clipped, 1) / span
    curves = spline(clipped)
    is_outside = unit_x != clipped
    curves[is_outside] += (unit_x - clipped)[is_outside, None] * spline(clipped[is_outside], 1)
    return curves
