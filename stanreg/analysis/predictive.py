"""Prior and posterior predictive draws, and pointwise log-likelihoods, as ArviZ groups."""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import xarray as xr

from stanreg.analysis.random_streams import RandomStreams
from stanreg.data.table import Table
from stanreg.design.outcome_scale import compute_outcome_scale
from stanreg.distributions.draws import Draws
from stanreg.inference.fit_state import FitState
from stanreg.inference.inference_data import (
    SAMPLE_DIMS,
    build_dataset,
    build_parameter_group,
    copy_inference_data,
    create_storable_row_coordinates,
)
from stanreg.models.observation_model import ObservationModel
from stanreg.utils import limits, progress, validation
from stanreg.utils.arrays import FloatArray, iterate_chunks
from stanreg.utils.exceptions import StanregError, StanregWarning
from stanreg.utils.formatting import format_items


def build_posterior_predictive(
    state: FitState, draws: int | None, streams: RandomStreams
) -> xr.DataTree:
    """Build the ArviZ tree with a `posterior_predictive` group.

    If `draws` is given, every group keeps that many evenly spaced draws of each chain.
    """
    if draws is not None:
        state = state.thin_draws(
            validation.validate_integer("draws", draws, 1, state.draws.shape[1])
        )
    rows = state.model_data.require_rows("The posterior predictive")
    rng = streams.create_generator("posterior predictive", rows)
    tree = copy_inference_data(state)
    simulate = partial(state.build_observation_model().simulate, rng=rng)
    tree["posterior_predictive"] = _evaluate_rows(simulate, rows, state.draws)
    return tree


def build_prior_predictive(state: FitState, draws: int, streams: RandomStreams) -> xr.DataTree:
    """Build the ArviZ tree with `prior` and `prior_predictive` groups of `draws` draws."""
    rows = state.model_data.require_rows("The prior predictive")
    rng = streams.create_generator("prior predictive", rows)
    priors, draw_count = state.priors, validation.validate_integer("draws", draws, 1)
    if not priors.proper:
        improper = list(priors.beta.flat_terms)
        if not priors.sigma.proper:
            improper.append("sigma")
        raise StanregError(
            f"The prior on {format_items(improper)} is improper, so nothing can be drawn from it. "
            "Use GPrior(g, shrink_intercept=True) or a Normal that covers every term, and a known "
            "or proper sigma."
        )
    limits.enforce_draw_limit(draw_count, state.design.parameter_count)
    prior = state.create_model().draw_prior(rng, (1, draw_count))
    tree = copy_inference_data(state)
    tree["prior"] = build_parameter_group(state, prior)
    simulate = partial(ObservationModel(state.design, priors, prior).simulate, rng=rng)
    tree["prior_predictive"] = _evaluate_rows(simulate, rows, prior)
    return tree


def build_log_likelihood(state: FitState) -> xr.DataTree:
    """Build the ArviZ tree with a `log_likelihood` group.

    The log densities and `observed_data.y` are both on the outcome's original scale.
    """
    rows = state.model_data.require_rows("The log-likelihood")
    scale = compute_outcome_scale(state.design, rows)
    if scale.warning:
        warnings.warn(scale.warning, StanregWarning, stacklevel=3)
    group = _evaluate_rows(
        state.build_observation_model().compute_log_likelihood, rows, state.draws
    )
    group["y"].data += scale.log_jacobian
    tree = copy_inference_data(state)
    tree["log_likelihood"] = group
    observed = tree["observed_data"].to_dataset()
    if not np.array_equal(observed["y"], scale.observed):
        tree["observed_data"] = observed.assign(
            y=("row", scale.observed), y_transformed=observed["y"]
        )
    return tree


def _evaluate_rows(
    function: Callable[[Table], FloatArray], rows: Table, draws: Draws
) -> xr.Dataset:
    """Apply `function`, which maps rows to a (row, draw) array, to each chunk of `rows`."""
    limits.enforce_draw_limit(draws.size, len(rows))
    values: FloatArray = np.empty((len(rows), draws.size))
    with progress.create_progress_bar("Evaluating rows", len(rows)) as progress_bar:
        for chunk in iterate_chunks(len(rows), draws.size):
            values[chunk] = function(rows.take(chunk))
            progress_bar.update(chunk.stop - chunk.start)
    variables = {"y": ((*SAMPLE_DIMS, "row"), values.T.reshape(*draws.shape, -1))}
    return build_dataset(variables, draws.shape, create_storable_row_coordinates(rows.index))
