"""The interface through which the rest of the package uses a model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stanreg.design.model_data import ModelData
from stanreg.distributions.draws import Draws
from stanreg.distributions.resolved_priors import ResolvedPriors
from stanreg.exact.posterior import ExactPosterior
from stanreg.models.observation_model import ObservationModel
from stanreg.models.reference_density import ReferenceDensity
from stanreg.models.stan_job import ModelDiagnostics, StanJob
from stanreg.utils.arrays import FloatArray, IntArray, iterate_chunks
from stanreg.utils.exceptions import StanregError

# Row indices, then two (row, draw) log-likelihoods: the one whose reciprocal is the importance
# weight for leaving a row out, and the one given all the data.
type LogLikelihoodChunk = tuple[slice | IntArray, FloatArray, FloatArray]


@dataclass(frozen=True)
class Model(ABC):
    """A likelihood and its priors on one data set. `registry.py` lists the implementations.

    Constructing a model computes nothing, so post-estimation can recreate it from a saved fit.
    Each `shape` is (chain count, draws per chain).
    """

    model_data: ModelData
    priors: ResolvedPriors
    program: str | None = None

    @abstractmethod
    def supports(self, method: str) -> bool:
        """Test whether this class can sample these data and priors by `method` and `program`."""

    @property
    @abstractmethod
    def exact(self) -> ExactPosterior | None:
        """The exact posterior, or None if there is none."""

    @property
    def reference_density(self) -> ReferenceDensity:
        """The log density for the check. A class whose `exact` can be None overrides this."""
        raise NotImplementedError

    @property
    def uses_sufficient_statistics(self) -> bool:
        """Whether the R factor of [X y] is a sufficient statistic for the likelihood."""
        return self.model_data.design.has_only_fixed_effects and self.priors.errors.is_normal

    @abstractmethod
    def build_stan_job(self, rng: np.random.Generator) -> StanJob:
        """Build the Stan data and options. `rng` draws what the program integrates out."""

    @abstractmethod
    def draw_prior(self, rng: np.random.Generator, shape: tuple[int, int]) -> Draws:
        """Draw every parameter from the priors, which must be proper."""

    def draw_exact(self, rng: np.random.Generator, shape: tuple[int, int]) -> Draws:
        """Draw independently from the exact posterior."""
        if self.exact is None:
            raise StanregError(
                "This model has no exact posterior, which needs normal errors and at most one "
                'scale beside σ. Use method="nuts".'
            )
        return self.exact.draw(rng, shape)

    def complete_external_draws(self, draws: Draws) -> tuple[Draws, ModelDiagnostics]:
        """Derive what `reference_density` needs from draws that hold only reported quantities."""
        return draws, ModelDiagnostics()

    def sample_gibbs(self, rng: np.random.Generator, shape: tuple[int, int], thin: int) -> Draws:
        """Run a Gibbs sampler. A class that supports `method="gibbs"` overrides this."""
        raise NotImplementedError

    def iterate_log_likelihoods(self, draws: Draws) -> Iterator[LogLikelihoodChunk]:
        """Yield each row's log-likelihood in each draw, a chunk of rows at a time."""
        rows = self.model_data.require_rows("LOO")
        observations = ObservationModel(self.model_data.design, self.priors, draws)
        for chunk in iterate_chunks(len(rows), draws.size):
            values = observations.compute_log_likelihood(rows.take(chunk))
            yield chunk, values, values
