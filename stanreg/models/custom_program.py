"""The fixed-effects model on the raw rows, for the textbook programs and for users' own."""

from dataclasses import dataclass
from pathlib import Path
from typing import override

import numpy as np

from stanreg.cmdstan.compiler import PROGRAM_DIRECTORY
from stanreg.cmdstan.output import StanOutput
from stanreg.distributions.draws import Draws
from stanreg.distributions.scale_priors import FixedValue, HalfT
from stanreg.models import program_interface
from stanreg.models.linear import LinearModel
from stanreg.models.stan_job import StanJob
from stanreg.utils.exceptions import StanregError


@dataclass(frozen=True)
class CustomProgramModel(LinearModel):
    """A `LinearModel` that is sampled by the Stan file that `program` names."""

    @override
    def supports(self, method: str) -> bool:
        return bool(self.program) and self.uses_sufficient_statistics

    @override
    def build_stan_job(self, rng: np.random.Generator) -> StanJob:
        data = program_interface.build_program_data(self.model_data, self.priors)
        path = self._resolve_path()

        def convert_output(output: StanOutput) -> Draws:
            beta, scalars = program_interface.read_coefficients_and_sigma(output, path, self.priors)
            variables = {}
            if self.program != "textbook":
                variables = program_interface.read_other_variables(output, ("beta", "sigma"))
            return Draws(beta, scalars, output.get_sample_stats(), program_variables=variables)

        return StanJob(path, data, program_interface.PROGRAM_OPTIONS, convert_output)

    def _resolve_path(self) -> Path:
        beta, sigma = self.priors.beta, self.priors.sigma
        if self.program != "textbook":
            return program_interface.resolve_program_path(self.program or "")
        if not beta.scales_with_sigma:
            raise StanregError("The textbook programs take GPrior or Flat. Leave program unset.")
        if isinstance(sigma, HalfT):
            raise StanregError("The textbook programs do not take HalfT. Leave program unset.")
        name = "known_sigma.stan" if isinstance(sigma, FixedValue) else "inverse_gamma.stan"
        return PROGRAM_DIRECTORY / "textbook" / name
