"""A model with one grouping factor, on the raw rows, for users' own Stan programs."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import override

import numpy as np

from stanreg.cmdstan.output import StanOutput
from stanreg.distributions.draws import Draws
from stanreg.distributions.scale_priors import FixedValue
from stanreg.models import program_interface
from stanreg.models.mixed.effect_blocks import list_correlated_pairs
from stanreg.models.mixed.model import MixedModel
from stanreg.models.mixed.parameter_layout import Hyperparameters
from stanreg.models.mixed.stan_adapter import SampledParameters
from stanreg.models.stan_job import ModelDiagnostics, StanJob
from stanreg.utils.arrays import FloatArray
from stanreg.utils.exceptions import StanregError

_OPTIONS = program_interface.PROGRAM_OPTIONS | {"adapt_delta": 0.95}
_DIVERGENCE_FALLBACKS = ({"adapt_delta": 0.99}, {"adapt_delta": 0.998})


@dataclass(frozen=True)
class GroupProgramModel(MixedModel):
    """A `MixedModel` that is sampled by the Stan file that `program` names.

    The program may sample the group effects or integrate them out. The fit's effects are drawn from
    their exact conditional distribution, so they depend only on parameters that are checked.
    """

    @override
    def supports(self, method: str) -> bool:
        return bool(self.program) and not self.uses_sufficient_statistics

    @override
    def build_stan_job(self, rng: np.random.Generator) -> StanJob:
        data = program_interface.build_program_data(self.model_data, self.priors)
        if self.program == "textbook":
            raise StanregError("The textbook programs take no group terms. Leave program unset.")
        path = program_interface.resolve_program_path(self.program or "")

        def convert_output(output: StanOutput) -> Draws:
            sampled = self._read_parameters(output, path)
            draws = self._labeler.label_draws(sampled, output.get_sample_stats(), rng)
            reported = ("beta", "sigma", "sd", "cor")
            variables = program_interface.read_other_variables(output, reported)
            return replace(draws, program_variables=variables)

        def diagnose_output(output: StanOutput) -> ModelDiagnostics:
            return ModelDiagnostics(self._labeler.label_latent(self._read_parameters(output, path)))

        return StanJob(path, data, _OPTIONS, convert_output, _DIVERGENCE_FALLBACKS, diagnose_output)

    def _read_parameters(self, output: StanOutput, path: Path) -> SampledParameters:
        beta, scalars = program_interface.read_coefficients_and_sigma(output, path, self.priors)
        shape = beta.shape[:2]
        if isinstance(self.priors.sigma, FixedValue):
            scalars = {"sigma": np.full(shape, self.priors.sigma.value)}
        sds = program_interface.read_required_variable(output, path, "sd", (len(self.effects),))
        for name, values in (scalars | {"sd": sds}).items():
            if not (np.isfinite(values) & (values > 0)).all():
                raise StanregError(f"{path} output a {name} that is not positive and finite.")
        partial_correlations = self._read_partial_correlations(output, path)
        hyperparameters = Hyperparameters(
            scalars["sigma"], sds, partial_correlations, np.ones(shape)
        )
        return SampledParameters(hyperparameters, beta, np.zeros((*shape, 0)), None)

    def _read_partial_correlations(self, output: StanOutput, path: Path) -> FloatArray:
        """Invert `build_correlation_factor` for the program's correlation matrix `cor`."""
        pairs, q = list_correlated_pairs(self.effects), len(self.effects)
        if not pairs:
            return np.zeros((*output.values.shape[:2], 0))
        correlation = program_interface.read_required_variable(output, path, "cor", (q, q))
        if not (
            np.allclose(correlation, correlation.mT)
            and np.allclose(np.linalg.diagonal(correlation), 1)
            and (np.linalg.eigvalsh(correlation) > -1e-13).all()
        ):
            raise StanregError(f"{path} output a cor that is not a correlation matrix.")
        factor = np.linalg.cholesky(correlation + 1e-12 * np.eye(q))
        return np.stack(
            [factor[..., j, k] / np.linalg.norm(factor[..., j, k:], axis=-1) for j, k in pairs],
            axis=-1,
        )
