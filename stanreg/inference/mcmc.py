"""Running NUTS or Gibbs, checking the draws, and rerunning with other options where that helps."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stanreg.cmdstan.options import merge_sampler_options
from stanreg.diagnostics.advice import choose_thinning
from stanreg.diagnostics.check import check_draws
from stanreg.diagnostics.result import Check
from stanreg.distributions.draws import Draws
from stanreg.inference.fit_state import SamplingOptions
from stanreg.models.base import Model
from stanreg.models.program_interface import merge_user_data
from stanreg.models.stan_job import StanJob
from stanreg.utils.progress import show_elapsed_time

DEFAULT_DRAW_COUNT = 1000
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class McmcResult:
    """The final run. `job` and `cmdstan_version` are None for Gibbs."""

    draws: Draws
    check: Check
    sampler_options: dict[str, Any]
    job: StanJob | None
    cmdstan_version: str | None


def run_mcmc(
    model: Model, options: SamplingOptions, rng: np.random.Generator, show_progress: bool | None
) -> McmcResult:
    """Sample `model`, with a smaller step size after divergences and for longer after a low ESS.

    A disagreement with the reference never causes a rerun.
    """
    show_stages = None if show_progress else show_progress  # Short stages never get a bar.
    with show_elapsed_time("Preparing", show_stages):
        job = model.build_stan_job(rng) if options.method == "nuts" else None
    if job and options.stan_data:
        job = replace(job, data=merge_user_data(job.data, options.stan_data))
    user_options = {name: value for name, value in options.sampler.items() if value is not None}
    seed = int(rng.integers(2**31))
    defaults = job.options if job else {}
    is_step_fixed = "adapt_delta" in user_options or not user_options.get("adapt_engaged", True)
    fallbacks = list(job.fallbacks) if job and not is_step_fixed else []
    is_extensible = options.shape[1] == DEFAULT_DRAW_COUNT and "thin" not in user_options
    while True:
        run_options = merge_sampler_options(defaults, user_options)
        thin, model_diagnostics, version = run_options.get("thin", 1), None, None
        if job:
            from stanreg.cmdstan.chains import run_chains  # Gibbs must not import CmdStanPy.

            output = run_chains(
                job.program, job.data, run_options, options.shape, seed, show_progress
            )
            if fallbacks and (divergence_count := output.get_sample_stats()["diverging"].sum()):
                defaults = defaults | fallbacks.pop(0)
                message = "%d transitions diverged. Sampling again with adapt_delta=%g."
                logger.info(message, divergence_count, defaults["adapt_delta"])
                continue
            with show_elapsed_time("Converting the draws", show_stages):
                draws, model_diagnostics = job.convert_output(output), job.diagnose(output)
            version = output.version
        else:
            draws = model.sample_gibbs(rng, options.shape, thin)
        terms = model.model_data.design.terms
        with show_elapsed_time("Checking", show_stages):
            reference = model.exact or model.reference_density
            check = check_draws(draws, terms, reference, model_diagnostics, run_options)
        next_thin = choose_thinning(check.failures, thin) if is_extensible else None
        if next_thin is None:
            return McmcResult(draws, check, run_options, job, version)
        logger.info("Too few effective draws. Extending the run, with thin=%d.", next_thin)
        defaults = defaults | {"thin": next_thin}
