"""The derivative of a predictor's columns with respect to a variable, and its discontinuities."""

import numpy as np

from stanreg.data.table import Table
from stanreg.design.predictor import LinearPredictor
from stanreg.formula.derivatives import differentiate, differentiate_columns
from stanreg.formula.smoothness import Smoothness
from stanreg.utils.arrays import FloatArray
from stanreg.utils.exceptions import StanregError

_BISECTION_COUNT = 60


def classify_smoothness(predictor: LinearPredictor, variable: str) -> Smoothness:
    """Return how the terms, smooths and offsets of `predictor` depend on the numeric `variable`."""
    smoothness = Smoothness()
    for source in predictor.sources:
        smoothness.add_source(source, variable)
    return smoothness


def build_slope_columns(
    predictor: LinearPredictor, variable: str, smoothness: Smoothness, table: Table
) -> FloatArray:
    """Return the derivative of [design matrix, offset] with respect to `variable` at `table`."""
    # The values are evaluated first, so that a row outside a function's domain is reported as such.
    slopes = np.zeros_like(predictor.build_dependent_columns(variable, table))
    encoder, sloped_sources = predictor.encoder, smoothness.sloped_sources
    with np.errstate(invalid="ignore"):
        for index, factor in enumerate(encoder.factors):
            if factor.source in sloped_sources:
                derivatives = differentiate_columns(factor.source, variable, table, factor.state)
                term_mask = np.array([factor.source in term for term in encoder.terms])
                column_mask = np.repeat(term_mask, list(map(len, encoder.names_by_term)))
                slopes[:, np.flatnonzero(column_mask)] += encoder.select_terms(
                    term_mask
                ).build_matrix(table, {index: derivatives})
        start = len(encoder.names)
        for smooth in predictor.smooths:
            stop = start + len(smooth.names)
            if smooth.source in sloped_sources:
                [derivative] = differentiate_columns(smooth.source, variable, table, smooth.state)
                slopes[:, start:stop] = smooth.build_matrix(table, True) * derivative[:, None]
            start = stop
        for source in predictor.offsets:
            if source in sloped_sources:
                [derivative] = differentiate_columns(
                    source, variable, table, predictor.offset_state
                )
                slopes[:, -1] += derivative
    if (is_undefined := ~np.isfinite(slopes).all(axis=1)).any():
        value = table.columns[variable][is_undefined.argmax()]
        raise StanregError(
            f"The slope of the mean is not finite at {variable} = {value:g}. Choose other values "
            f"of {variable!r} with at=, or compare predictions."
        )
    return slopes


def find_discontinuity(
    predictor: LinearPredictor,
    variable: str,
    smoothness: Smoothness,
    table: Table,
    endpoints: FloatArray,
) -> float | None:
    """Return a value of `variable` at which a column of `predictor` is discontinuous, if any.

    Each row of `table` is searched between its own value and its element of `endpoints`. A step
    that leaves the columns continuous, as in (x > 3) * (x - 3), is not a discontinuity.
    """
    state = predictor.collect_transform_state()
    for source in sorted(smoothness.step_sources):
        start = np.asarray(table.columns[variable])
        start_value, end_value = (
            differentiate(source, variable, x, table, state)[0] for x in (start, endpoints)
        )
        has_step = np.abs(end_value - start_value) > 0  # false outside the domain
        if not has_step.any():
            continue
        rows, start, end = table.take(has_step), start[has_step], endpoints[has_step]
        near, far = start, end
        for _ in range(_BISECTION_COUNT):
            middle = near + (far - near) / 2
            is_near = (
                differentiate(source, variable, middle, rows, state)[0] == start_value[has_step]
            )
            near, far = np.where(is_near, middle, near), np.where(is_near, far, middle)
        columns = np.array(
            [
                predictor.build_dependent_columns(variable, rows.with_columns({variable: x}))
                for x in (near, far, start, end)
            ]
        )
        # The change of a continuous column shrinks with the interval.
        tolerance = np.clip(1e3 * (far - near) / (end - start), 1e-8, 0.5)[:, None]
        is_jump = np.abs(columns[1] - columns[0]) > tolerance * np.abs(columns).max(axis=0)
        if len(row_indices := np.flatnonzero(is_jump.any(axis=1))):
            return float(min(near[row_indices[0]], far[row_indices[0]], key=abs))
    return None
