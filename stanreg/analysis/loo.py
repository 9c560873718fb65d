"""Leave-one-out cross-validation, in closed form if one exists, and otherwise by PSIS."""

import math
import warnings

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDDataLOO

from stanreg.analysis.psis import compute_log_mean_exp, compute_psis_loo
from stanreg.data.table import Table
from stanreg.design.outcome_scale import OutcomeScale, compute_outcome_scale
from stanreg.distributions.error_distribution import compute_error_log_density
from stanreg.exact.posterior import ExactPosterior
from stanreg.inference.fit_state import FitState
from stanreg.inference.inference_data import create_row_coordinates
from stanreg.utils import progress, validation
from stanreg.utils.arrays import FloatArray, iterate_chunks
from stanreg.utils.exceptions import StanregError, StanregWarning
from stanreg.utils.formatting import format_items


def compute_loo(state: FitState, method: str) -> ELPDDataLOO:
    """Compute the LOO expected log predictive density. `method` is "auto" or "psis"."""
    validation.validate_choice("method", method, ("auto", "psis"))
    rows, exact = state.model_data.require_rows("LOO"), state.exact
    draw_count = math.prod(state.draws.shape)
    pointwise = np.zeros((3, len(rows)))  # LOO log density, in-sample log density, Pareto k
    if method == "auto" and exact and exact.component_count == 1:
        for chunk in iterate_chunks(len(rows), exact.coefficient_count):
            pointwise[:2, chunk] = _compute_closed_form(state, exact, rows.take(chunk))
    else:
        with progress.create_progress_bar("Cross-validating", len(rows)) as progress_bar:
            chunks = state.create_model().iterate_log_likelihoods(state.draws)
            for row_indices, log_likelihood, in_sample_log_likelihood in chunks:
                pointwise[:, row_indices] = _compute_psis(log_likelihood, in_sample_log_likelihood)
                progress_bar.update(len(log_likelihood))
    return _create_result(
        pointwise, draw_count, rows.index, compute_outcome_scale(state.design, rows)
    )


def _compute_closed_form(state: FitState, exact: ExactPosterior, rows: Table) -> FloatArray:
    """Compute the LOO and in-sample log predictive densities, as shape (2, row).

    Removing a row is a rank-one update. The priors stay as they were resolved on all rows.
    """
    design, df = state.design, exact.df
    mean = exact.compute_linear_marginals(
        design.mean.build_matrix(rows), design.mean.evaluate_offset(rows)
    )
    variance = exact.nodes[0].sigma[0] ** 2 / design.get_weights(rows)
    error = design.evaluate_outcome(rows) - mean.location[0]
    leverage = mean.scale[0] ** 2 / variance
    has_unit_leverage = leverage > 1 - 1e-10
    if has_unit_leverage.any() or df <= 1:
        raise StanregError(
            f"Without row {rows.index[has_unit_leverage.argmax()]} the posterior is improper, as "
            "happens to the only row of a level, so LOO is undefined. Use proper priors, or merge "
            "the level."
        )
    in_sample_log_density = compute_error_log_density(error, variance * (1 + leverage), df)
    if math.isfinite(df):
        sum_squares = df * variance - error**2 / (1 - leverage)
        variance = np.maximum(sum_squares, 1e-16 * variance) / (df - 1)
    loo_log_density = compute_error_log_density(
        error / (1 - leverage), variance / (1 - leverage), df - 1
    )
    return np.array([loo_log_density, in_sample_log_density])


def _compute_psis(log_likelihood: FloatArray, in_sample_log_likelihood: FloatArray) -> FloatArray:
    """Estimate the LOO and in-sample log densities and Pareto k, as shape (3, row).

    Both arguments have shape (row, draw); see `LogLikelihoodChunk`.
    """
    loo_log_density, pareto_k = compute_psis_loo(log_likelihood)
    return np.array([loo_log_density, compute_log_mean_exp(in_sample_log_likelihood), pareto_k])


def _create_result(
    pointwise: FloatArray, draw_count: int, index: pd.Index, scale: OutcomeScale
) -> ELPDDataLOO:
    loo_log_density, in_sample_log_density, pareto_k = pointwise
    good_k = min(1 - 1 / math.log10(draw_count), 0.7)
    unreliable_rows = index[pareto_k > good_k]
    if len(unreliable_rows):
        warnings.warn(
            f"LOO is unreliable for {len(unreliable_rows)} of the rows (Pareto k above "
            f"{good_k:.2f}): {format_items(unreliable_rows)}. See .pareto_k. If they are outliers, "
            'errors="student" helps.',
            StanregWarning,
            stacklevel=4,
        )
    if scale.warning:
        warnings.warn(scale.warning, StanregWarning, stacklevel=4)
    elpd_i, coordinates = loo_log_density + scale.log_jacobian, create_row_coordinates(index)
    # The field log_jacobian stays empty: ArviZ would add it to `Fit.log_likelihood` a second time.
    return ELPDDataLOO(
        elpd=float(elpd_i.sum()),
        se=math.sqrt(len(elpd_i) * elpd_i.var(ddof=1)) if len(elpd_i) > 1 else math.nan,
        p=float((in_sample_log_density - loo_log_density).sum()),
        n_samples=draw_count,
        n_data_points=len(elpd_i),
        scale="log",
        warning=len(unreliable_rows) > 0,
        good_k=good_k,
        elpd_i=xr.DataArray(elpd_i, coordinates, "row"),
        pareto_k=xr.DataArray(pareto_k, coordinates, "row"),
        observed=xr.DataArray(scale.observed, coordinates, "row", name=scale.name),
    )
