"""The state of a fit, and the options that it was sampled with."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from stanreg.design.design import Design
from stanreg.design.model_data import ModelData
from stanreg.diagnostics.result import Check
from stanreg.distributions.draws import Draws
from stanreg.distributions.resolved_priors import ResolvedPriors
from stanreg.exact.posterior import ExactPosterior
from stanreg.models.base import Model
from stanreg.models.observation_model import ObservationModel
from stanreg.models.program_interface import validate_user_data
from stanreg.models.registry import create_model
from stanreg.utils import limits, validation
from stanreg.utils.exceptions import StanregError


@dataclass(frozen=True)
class SamplingOptions:
    """The sampling options that the user requested. `shape` is (chains, draws per chain)."""

    method: str
    shape: tuple[int, int]
    seed: int
    program: str | None
    sampler: dict[str, Any]
    stan_data: dict[str, Any] = field(default_factory=dict)

    @property
    def user_program_name(self) -> str | None:
        """The file name of the user's Stan program, or None if there is none."""
        return Path(self.program).name if self.program and self.program != "textbook" else None


def validate_sampling_options(
    method: str,
    chains: int,
    draws: int,
    seed: Any,
    program: Any,
    sampler: Any,
    stan_data: Any = None,
) -> SamplingOptions:
    """Validate these arguments of `fit`, and choose a seed if `seed` is None."""
    validation.validate_choice("method", method, ("nuts", "exact", "gibbs"))
    if method != "nuts" and (program is not None or sampler):
        raise StanregError(f'program and sampler apply to method="nuts", not to {method!r}.')
    if not isinstance(sampler, Mapping | None):
        raise StanregError(f"sampler must be a dict of CmdStanPy options; got {sampler!r}.")
    if not isinstance(program, str | os.PathLike | None):
        raise StanregError(f'program must be "textbook" or a path; got {program!r}.')
    shape = (
        validation.validate_integer("chains", chains, 1, limits.MAX_CHAINS),
        validation.validate_integer("draws", draws, 8),
    )
    path = None if program is None else os.fspath(program)
    if (user_data := validate_user_data(stan_data)) and path in (None, "", "textbook"):
        raise StanregError("stan_data applies only with program=, the path of your own Stan file.")
    seed = validation.resolve_seed(seed)
    return SamplingOptions(method, shape, seed, path, dict(sampler or {}), user_data)


@dataclass(frozen=True)
class FitState:
    """All the data of one fit, from which every result is computed.

    `check` is None for `method="exact"`, whose draws are checked only on request.

    `effective_sampler_options` are those of the final MCMC run: the user's, the model's defaults
    and the changes of any rerun. They are None if there was no such run or they are not recorded.
    """

    model_data: ModelData
    priors: ResolvedPriors
    options: SamplingOptions
    exact: ExactPosterior | None
    draws: Draws
    versions: dict[str, str]
    check: Check | None = None
    stan_file: str | None = None
    stan_data: dict[str, Any] | None = None
    effective_sampler_options: dict[str, Any] | None = None

    @property
    def design(self) -> Design:
        """The design of the fitted model."""
        return self.model_data.design

    @property
    def closed_form(self) -> ExactPosterior | None:
        """The exact posterior, if results are to come from it and not from the draws."""
        return self.exact if self.options.method == "exact" else None

    @cached_property
    def moments_exist(self) -> bool:
        """False if the posterior is so heavy-tailed that a prediction may have no SD."""
        if self.exact is None:
            return True
        marginals = self.exact.compute_linear_marginals(
            np.eye(self.exact.coefficient_count), noise=1.0
        )
        return bool(np.isfinite(marginals.compute_moments()).all())

    def create_table_generator(self, purpose: str) -> np.random.Generator:
        """Create a generator for tables and plots, keyed by the fit's seed and `purpose` only."""
        return np.random.default_rng([self.options.seed, *purpose.encode()])

    def create_generator(self, purpose: str) -> np.random.Generator:
        """Create a generator that is also keyed by the data, for draws that users may combine."""
        return self.model_data.statistics.create_generator(self.options.seed, *purpose.encode())

    def create_model(self) -> Model:
        """Recreate the model that was fitted."""
        return create_model(self.model_data, self.priors, self.options.method, self.options.program)

    def build_observation_model(
        self, groups: str = "known", joint: bool = True, rng: np.random.Generator | None = None
    ) -> ObservationModel:
        """Build the posterior observation model. Without `rng`, it uses the tables' streams."""
        get_generator = (lambda _: rng) if rng else self.create_table_generator
        return ObservationModel(self.design, self.priors, self.draws, groups, joint, get_generator)

    def thin_draws(self, draw_count: int) -> FitState:
        """Return a copy with `draw_count` evenly spaced draws of each chain."""
        indices = np.linspace(0, self.draws.shape[1] - 1, draw_count).astype(int)
        return replace(self, draws=self.draws.take(indices))
