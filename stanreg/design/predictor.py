"""A linear predictor: the right-hand side of a formula, fitted to rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from stanreg.data.cells import Level
from stanreg.data.table import Table
from stanreg.design.groups import GroupingFactor, fit_grouping_factors
from stanreg.design.smooths import Smooth, fit_smooth
from stanreg.design.term_encoder import TermEncoder, fit_term_encoder
from stanreg.formula import expressions
from stanreg.formula.evaluation import TransformState, evaluate_number
from stanreg.formula.parser import PredictorTerms
from stanreg.formula.transform_fitting import fit_number
from stanreg.utils import limits
from stanreg.utils.arrays import FloatArray


@dataclass(frozen=True)
class LinearPredictor:
    """The encoders of the ordinary terms, offsets, smooths and grouping factors.

    The coefficients are those of the ordinary terms, then those of the smooths, and exclude the
    group effects. `variable_scales` holds the SD of each numeric variable, which sets the
    radius within which a discontinuity leaves a point without a slope.
    """

    encoder: TermEncoder
    offsets: tuple[str, ...]
    offset_state: TransformState
    variable_scales: dict[str, float]
    smooths: tuple[Smooth, ...]
    groups: tuple[GroupingFactor, ...]

    @property
    def names(self) -> list[str]:
        """The name of each coefficient."""
        return [*self.encoder.names, *(name for smooth in self.smooths for name in smooth.names)]

    @property
    def variables(self) -> tuple[str, ...]:
        """The data columns that the predictor reads, excluding its group terms."""
        return _collect_variables(self.sources)

    @property
    def sources(self) -> tuple[str, ...]:
        """The distinct expressions in the terms, smooths and offsets."""
        return tuple({source: None for sources in self._source_groups for source in sources})

    @property
    def boolean_variables(self) -> frozenset[str]:
        """The boolean columns that are factors of the ordinary terms."""
        return frozenset(
            factor.source_variable
            for factor in self.encoder.factors
            if factor.is_boolean and factor.source_variable
        )

    @property
    def slope_variables(self) -> tuple[str, ...]:
        """The columns whose effects vary by group."""
        encoders = [encoder for grouping in self.groups for encoder in grouping.encoders]
        return _collect_variables(
            factor.source for encoder in encoders for factor in encoder.factors
        )

    @property
    def _source_groups(self) -> list[tuple[str, ...]]:
        smooths = (smooth.sources for smooth in self.smooths)
        return [*self.encoder.terms, *smooths, *((source,) for source in self.offsets)]

    def evaluate_offset(self, table: Table) -> FloatArray:
        """Return the sum of the offsets, of shape (rows,)."""
        offsets = (evaluate_number(source, table, self.offset_state) for source in self.offsets)
        return sum(offsets, np.zeros(len(table)))

    def build_matrix(self, table: Table) -> FloatArray:
        """Return the design matrix, of shape (rows, coefficients)."""
        term_matrix = self.encoder.build_matrix(table)
        if not self.smooths:
            return term_matrix
        return np.hstack([term_matrix, *(smooth.build_matrix(table) for smooth in self.smooths)])

    def collect_transform_state(self) -> TransformState:
        """Merge the states of the factors, smooths and offsets."""
        states = [part.state for part in self.encoder.factors] + [s.state for s in self.smooths]
        return {
            key: entry for state in [*states, self.offset_state] for key, entry in state.items()
        }

    def get_levels(self, variable: str) -> tuple[Level, ...]:
        """Return the levels of `variable`, the reference first, or () for a number or boolean."""
        for factor in self.encoder.factors:
            if factor.levels and not factor.is_boolean and factor.source_variable == variable:
                reference = factor.levels[factor.reference]
                return reference, *(level for level in factor.levels if level != reference)
        for source, parameters in self.collect_transform_state().items():
            if "levels" in parameters and _collect_variables([source]) == (variable,):
                return parameters["levels"]
        return ()

    def find_interacting_variables(self, variable: str) -> set[str]:
        """Return the variables on which the effect of `variable` depends.

        They include `variable` itself if its effect is nonlinear.
        """
        interacting = set(
            _collect_variables(
                source
                for sources in self._source_groups
                if variable in _collect_variables(sources)
                for source in sources
                if source != expressions.quote_name(variable)
            )
        )
        has_smooth = any(variable in _collect_variables([smooth.source]) for smooth in self.smooths)
        return interacting | {variable} if has_smooth else interacting

    def build_dependent_columns(self, variable: str, table: Table) -> FloatArray:
        """Return [design matrix, offset], with zeros for what does not involve `variable`."""
        term_mask = np.array(
            [variable in _collect_variables(term) for term in self.encoder.terms], dtype=bool
        )
        smooth_mask = [variable in _collect_variables(smooth.sources) for smooth in self.smooths]
        column_counts = [
            *map(len, self.encoder.names_by_term),
            *(len(smooth.names) for smooth in self.smooths),
            1,
        ]
        dependent = replace(
            self,
            encoder=self.encoder.select_terms(term_mask),
            smooths=tuple(compress(self.smooths, smooth_mask)),
            offsets=tuple(
                source for source in self.offsets if variable in _collect_variables([source])
            ),
        )
        matrix = np.zeros((len(table), sum(column_counts)), order="F")
        column_mask = np.repeat([*term_mask, *smooth_mask, True], column_counts)
        matrix[:, column_mask] = np.column_stack(
            [dependent.build_matrix(table), dependent.evaluate_offset(table)]
        )
        return matrix


def _collect_variables(sources: Iterable[str]) -> tuple[str, ...]:
    return tuple(
        {name: None for source in sources for name in expressions.parse_expression(source).names}
    )


def fit_linear_predictor(predictor_terms: PredictorTerms, table: Table) -> LinearPredictor:
    """Fit the encoders of every term in `predictor_terms` to `table`."""
    leading_rows = {name: table.columns[name][:1000] for name in predictor_terms.get_roles()}
    variable_scales = {
        name: float(np.std(x / (np.abs(x).max() or 1)) * np.abs(x).max() or abs(x[0]) or 1)
        for name, x in leading_rows.items()
        if isinstance(x, np.ndarray)
    }
    smooths = tuple(fit_smooth(term, table) for term in predictor_terms.smooths)
    encoder = fit_term_encoder(predictor_terms.terms, table)
    groups = fit_grouping_factors(predictor_terms.groups, table)
    offset_state: TransformState = {}
    for source in predictor_terms.offsets:
        offset_state |= fit_number(source, table)[1]
    predictor = LinearPredictor(
        encoder, predictor_terms.offsets, offset_state, variable_scales, smooths, groups
    )
    limits.enforce_limit(
        len(predictor.names), limits.MAX_DESIGN_COLUMNS, "columns in the design", "Lower k in s()."
    )
    return predictor
