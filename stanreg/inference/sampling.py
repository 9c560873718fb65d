"""Fitting a model to data, and updating a fit with further rows."""

import os
import platform
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from stanreg.cmdstan.compiler import get_program_name
from stanreg.design.model_data import ModelData, append_model_data
from stanreg.distributions.resolved_priors import ResolvedPriors
from stanreg.inference.fit_state import FitState, SamplingOptions, validate_sampling_options
from stanreg.models.registry import create_model
from stanreg.utils import limits
from stanreg.utils.exceptions import CheckWarning, StanregError
from stanreg.utils.version import __version__

# Warnings point at the first caller outside this directory.
_PACKAGE_DIRECTORY = f"{Path(__file__).parents[1]}{os.sep}"


def fit_model(
    model_data: ModelData,
    priors: ResolvedPriors,
    options: SamplingOptions,
    show_progress: bool | None,
) -> FitState:
    """Draw from the posterior, and check the draws if they came from MCMC."""
    limits.enforce_posterior_limit(options.shape, model_data.design.parameter_count)
    model = create_model(model_data, priors, options.method, options.program)
    rng = model_data.statistics.create_generator(options.seed)
    versions = {
        "stanreg": __version__,
        "Python": platform.python_version(),
        "NumPy": np.__version__,
    }
    if options.method == "exact":
        draws = model.draw_exact(rng, options.shape)
        return FitState(model_data.copy_rows(), priors, options, model.exact, draws, versions)
    from stanreg.inference.mcmc import run_mcmc  # Importing ArviZ takes over a second.

    result = run_mcmc(model, options, rng, show_progress)
    if not result.check.passed:
        message = result.check.verdict
        if options.user_program_name:
            message += f"\nThe draws are from {options.user_program_name}."
        warnings.warn(message, CheckWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,))
    return FitState(
        model_data.copy_rows(),
        priors,
        options,
        model.exact,
        result.draws,
        versions | ({"CmdStan": result.cmdstan_version} if result.cmdstan_version else {}),
        check=result.check,
        stan_file=get_program_name(result.job.program) if result.job else None,
        stan_data=result.job.data if result.job else None,
        effective_sampler_options=result.sampler_options,
    )


def update_fit(
    state: FitState, data: Any, method: str | None, seed: int | None, show_progress: bool | None
) -> FitState:
    """Merge the sufficient statistics of `data`, which equals using the posterior as the prior."""
    if not state.create_model().uses_sufficient_statistics:
        raise StanregError(
            "update takes fixed-effects models with normal errors only: with group terms, smooths, "
            "a variance formula or other errors the earlier posterior has no closed form. Fit all "
            "the rows together."
        )
    previous = state.options
    method, seed = method or previous.method, previous.seed if seed is None else seed
    sampler = previous.sampler if method == "nuts" else None
    options = validate_sampling_options(method, *previous.shape, seed, None, sampler)
    model_data = append_model_data(state.model_data, data, show_progress)
    return fit_model(model_data, state.priors, options, show_progress)
