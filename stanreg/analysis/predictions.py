"""Predictions, residuals and R²."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from stanreg.analysis.derived_quantities import DerivedQuantities, LinearForm, wrap_draws
from stanreg.analysis.random_streams import RandomStreams
from stanreg.data.cells import get_label_key
from stanreg.data.frames import convert_to_frame, convert_to_source, get_source_column_names
from stanreg.data.table import Table
from stanreg.design.column_reader import create_design_reader
from stanreg.design.design import Design
from stanreg.distributions.marginals import Mixture
from stanreg.inference.fit_state import FitState
from stanreg.models.observation_model import ObservationModel
from stanreg.utils import progress, validation
from stanreg.utils.arrays import FloatArray, iterate_chunks
from stanreg.utils.exceptions import StanregError


def read_new_rows(design: Design, new: Any, variables: Iterable[str], weighted: bool) -> Table:
    """Read `variables` from `new`, with the column roles of the fitted data.

    An array must have the columns of `fit_xy`'s X. If `weighted`, the weights are read too.
    """
    weights = [design.weights] if weighted and design.weights else []
    roles = {name: design.roles[name] for name in (*weights, *variables)}
    if isinstance(new, np.ndarray):
        if (
            new.ndim != 2
            or new.shape[1] != len(design.terms)
            or design.terms != design.mean.variables
        ):
            raise StanregError(
                "Only a fit from fit_xy predicts from an array, which needs the shape "
                f"(rows, {len(design.terms)}); got {new.shape}. Pass a data frame."
            )
        new = pd.DataFrame(new, columns=design.terms, copy=False)
    reader = create_design_reader(design, rejects_ambiguous_words=False)
    table = reader.read_table(convert_to_frame(new, roles), roles)
    if weights and (design.get_weights(table) <= 0).any():
        raise StanregError(
            f"To predict an observation, its weight {weights[0]!r} must be positive."
        )
    return table


def build_prediction(
    state: FitState, new: Any, kind: str, groups: str, streams: RandomStreams | None = None
) -> DerivedQuantities:
    """Build predictions for `new`, or for the fitted rows if it is None.

    Pass `streams` to get independent draws in each call. Without it, every call gives the same
    result, as summary tables require.
    """
    include_error = (
        validation.validate_choice("kind", kind, ("mean", "observation")) == "observation"
    )
    validation.validate_choice("groups", groups, ("known", "population", "new"))
    design = state.design
    if new is None:
        return predict_table(
            state, state.model_data.require_rows("Predicting them"), include_error, groups, streams
        )
    variables: list[str] = []
    for predictor in filter(None, [design.mean, design.variance if include_error else None]):
        variables += predictor.variables
        if predictor.groups and (include_error or groups != "population"):
            variables += predictor.slope_variables
        if predictor.groups and groups != "population":
            new = convert_to_source(new)
            factors = [name for grouping in predictor.groups for name in grouping.variables]
            new_names = set(map(get_label_key, get_source_column_names(new)))
            present_factors = [name for name in factors if get_label_key(name) in new_names]
            if groups == "known" and (missing_factors := set(factors).difference(present_factors)):
                raise StanregError(
                    f"The new rows have no column {min(missing_factors)!r}. Add it, or pass "
                    'groups="population" for the average group, or groups="new" for a new one.'
                )
            variables += present_factors
    return predict_table(
        state, read_new_rows(design, new, variables, include_error), include_error, groups, streams
    )


def predict_table(
    state: FitState,
    table: Table,
    include_error: bool = False,
    groups: str = "known",
    streams: RandomStreams | None = None,
) -> DerivedQuantities:
    """Build the mean of each row of `table`, or a new observation if `include_error`.

    An observation with `groups="population"` still belongs to a group, so it includes the
    variation between groups.
    """
    design, exact = state.design, state.exact
    groups = "any" if include_error and groups == "population" else groups
    is_defined = table.find_complete_rows()
    rows = table if is_defined.all() else table.take(is_defined)
    effect_cache = state.build_observation_model().effect_cache

    def compute_draws(chunk: slice, joint: bool) -> FloatArray:
        chunk_rows, rng = rows.take(chunk), None
        if streams and (include_error or groups == "new"):
            rng = streams.create_generator(f"prediction {include_error} {groups}", chunk_rows)
        model = replace(
            state.build_observation_model(groups, joint, rng), effect_cache=effect_cache
        )
        if include_error:
            return model.simulate(chunk_rows, rng or state.create_table_generator("prediction"))
        return model.compute_mean(chunk_rows)

    def compute_marginals(chunk: slice) -> Mixture:
        assert exact is not None
        chunk_rows = rows.take(chunk)
        inverse_weights = 1 / design.get_weights(chunk_rows) if include_error else 0.0
        return exact.compute_linear_marginals(
            design.mean.build_matrix(chunk_rows),
            design.mean.evaluate_offset(chunk_rows),
            inverse_weights,
        )

    needs_draws = (design.mean.groups and groups != "population") or (
        include_error and design.variance
    )
    return DerivedQuantities(
        state,
        table.index,
        compute_draws,
        compute_marginals if exact and not needs_draws else None,
        is_defined,
        None if needs_draws or streams else _build_linear_form(state, rows, include_error),
    )


def _build_linear_form(state: FitState, rows: Table, include_error: bool) -> LinearForm:
    """Express predictions without group effects or a variance formula as a `LinearForm`."""
    design, basis = state.design, state.draws.coefficients.reshape(state.draws.size, -1).T
    if include_error:
        model = state.build_observation_model(joint=False)
        errors = model.draw_standardized_errors(state.create_table_generator("prediction"), 1)
        basis = np.vstack([basis, model.sigma * errors])

    def compute_weights(chunk: slice) -> tuple[FloatArray, FloatArray]:
        chunk_rows = rows.take(chunk)
        weights = design.mean.build_matrix(chunk_rows)
        if include_error:
            weights = np.column_stack([weights, design.get_weights(chunk_rows) ** -0.5])
        return weights, design.mean.evaluate_offset(chunk_rows)

    return LinearForm(basis, compute_weights)


def build_residuals(state: FitState) -> DerivedQuantities:
    """Build the outcome minus its mean, for each fitted row."""
    rows = state.model_data.require_rows("Computing residuals")
    y, fitted = state.design.evaluate_outcome(rows), predict_table(state, rows)

    def compute_marginals(chunk: slice) -> Mixture:
        assert fitted.compute_marginals is not None
        mean = fitted.compute_marginals(chunk)
        return Mixture(mean.weights, y[chunk] - mean.location, mean.scale, mean.df)

    def compute_draws(chunk: slice, joint: bool) -> FloatArray:
        return y[chunk, None] - fitted.compute_draws(chunk, joint)

    form = fitted.linear_form

    def compute_weights(chunk: slice) -> tuple[FloatArray, FloatArray]:
        assert form is not None
        weights, shift = form.compute_weights(chunk)
        return -weights, y[chunk] - shift

    return DerivedQuantities(
        state,
        rows.index,
        compute_draws,
        compute_marginals if fitted.compute_marginals else None,
        linear_form=form and LinearForm(form.basis, compute_weights),
    )


def build_r_squared(state: FitState) -> DerivedQuantities:
    """Build R² = var(mean) / (var(mean) + error variance) in each draw, excluding any offset."""
    statistics, model = state.model_data.statistics, state.build_observation_model()
    if state.create_model().uses_sufficient_statistics:
        unit_constant = statistics.augmented_r_factor[:, -1] / np.linalg.norm(
            statistics.augmented_r_factor[:, -1]
        )
        fitted = (
            statistics.augmented_r_factor[:, : statistics.p]
            @ state.draws.coefficients.reshape(model.size, -1).T
        )
        explained_variance = np.square(
            fitted - np.outer(unit_constant, unit_constant @ fitted)
        ).sum(axis=0)
        error_variance = model.sigma**2
    else:
        explained_variance, error_variance = _compute_variance_components(
            model, state.model_data.require_rows("R²")
        )
    explained_variance /= max(statistics.n - 1, 1)
    return wrap_draws(
        state, pd.Index(["r2"]), (explained_variance / (explained_variance + error_variance))[None]
    )


def _compute_variance_components(
    model: ObservationModel, rows: Table
) -> tuple[FloatArray, FloatArray]:
    """Compute the means' weighted sum of squares and the mean error variance, in each draw.

    A Student-t error may have infinite variance, so the mean squared residual replaces it.
    """
    design, weights = model.design, model.design.get_weights(rows)
    center = np.average(
        design.evaluate_outcome(rows) - design.mean.evaluate_offset(rows), weights=weights
    )
    weighted_sum, sum_squares, error_sum_squares = np.zeros((3, model.size))
    with progress.create_progress_bar("Computing R²", len(rows)) as progress_bar:
        for chunk in iterate_chunks(len(rows), model.size):
            chunk_rows, weight = rows.take(chunk), weights[chunk]
            mean = model.compute_mean(chunk_rows)
            error = (
                design.evaluate_outcome(chunk_rows)[:, None] - mean
                if not model.priors.errors.is_normal
                else model.compute_scale(chunk_rows)
            )
            mean -= (design.mean.evaluate_offset(chunk_rows) + center)[:, None]
            weighted_sum += weight @ mean
            sum_squares += weight @ mean**2
            error_sum_squares += weight @ error**2
            progress_bar.update(len(weight))
    return sum_squares - weighted_sum**2 / weights.sum(), error_sum_squares / len(rows)
