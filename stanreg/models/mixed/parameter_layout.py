"""The hyperparameters' order, transforms and priors in the unconstrained vector."""

from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

import numpy as np

from stanreg.distributions.scale_priors import FixedValue, GHyperprior, ScalarPrior, SigmaPrior
from stanreg.models.mixed.effect_blocks import (
    EffectBlock,
    compute_lkj_shapes,
    list_correlated_pairs,
)
from stanreg.utils.arrays import FloatArray


class ParameterKind(Enum):
    """The parts of the vector, in the order in which the Stan programs index them."""

    SIGMA = auto()
    SD = auto()
    PARTIAL_CORRELATION = auto()
    ERROR = auto()
    G = auto()


@dataclass(frozen=True)
class PositiveParameter:
    """A parameter whose unconstrained value is x = log(value − `lower_bound`)."""

    name: str
    kind: ParameterKind
    prior: ScalarPrior | FixedValue
    lower_bound: float = 0.0

    def constrain(self, x: FloatArray) -> FloatArray:
        """Map `x` to the parameter's value."""
        return self.lower_bound + np.exp(x)

    def compute_log_prior(self, x: FloatArray) -> FloatArray:
        """Compute the log prior density of `x`. The parameter must not be fixed."""
        assert not isinstance(self.prior, FixedValue)
        if not self.lower_bound:
            return self.prior.compute_log_density(x)
        log_value = np.log(self.constrain(x))
        return self.prior.compute_log_density(log_value) - log_value + x


@dataclass(frozen=True)
class PartialCorrelation:
    """A parameter with (value + 1)/2 ~ Beta(shape, shape), whose unconstrained value is atanh."""

    name: str
    shape: float
    kind = ParameterKind.PARTIAL_CORRELATION

    def constrain(self, x: FloatArray) -> FloatArray:
        """Map `x` to the parameter's value."""
        return np.tanh(x)

    def compute_log_prior(self, x: FloatArray) -> FloatArray:
        """Compute the log prior density of `x`, up to a constant."""
        return self.shape * np.log1p(-(np.tanh(x) ** 2))


type Parameter = PositiveParameter | PartialCorrelation


@dataclass(frozen=True)
class Hyperparameters:
    """Values of the hyperparameters, which share any leading axes.

    `sds` is (..., effect), and `partial_correlations` is (..., pair). `error_parameters` holds the
    learned parameters of the error distribution, by name.
    """

    sigma: FloatArray
    sds: FloatArray
    partial_correlations: FloatArray
    g: FloatArray
    error_parameters: dict[str, FloatArray] = field(default_factory=dict)


@dataclass(frozen=True)
class ParameterLayout:
    """All hyperparameters of a model. An unconstrained vector `x` holds those that are free."""

    parameters: tuple[Parameter, ...]

    @cached_property
    def fixed_values(self) -> dict[int, float]:
        """The value of each fixed parameter, by its index in `parameters`."""
        return {
            index: parameter.prior.value
            for index, parameter in enumerate(self.parameters)
            if isinstance(parameter, PositiveParameter) and isinstance(parameter.prior, FixedValue)
        }

    @cached_property
    def free_indices(self) -> list[int]:
        """The index in `parameters` of each element of `x`."""
        return [index for index in range(len(self.parameters)) if index not in self.fixed_values]

    @cached_property
    def free_parameters(self) -> list[Parameter]:
        """The parameter of each element of `x`."""
        return [self.parameters[index] for index in self.free_indices]

    @cached_property
    def _indices_by_kind(self) -> dict[ParameterKind, list[int]]:
        indices: dict[ParameterKind, list[int]] = {kind: [] for kind in ParameterKind}
        for index, parameter in enumerate(self.parameters):
            indices[parameter.kind].append(index)
        return indices

    def find_free_indices(self, kind: ParameterKind) -> list[int]:
        """Find the elements of `x` that are of this `kind`."""
        return [k for k, parameter in enumerate(self.free_parameters) if parameter.kind is kind]

    def unpack(self, x: FloatArray) -> Hyperparameters:
        """Convert `x`, of shape (..., free parameter), to the values of all hyperparameters."""
        values = np.empty((*x.shape[:-1], len(self.parameters)))
        for index, value in self.fixed_values.items():
            values[..., index] = value
        for k, index in enumerate(self.free_indices):
            values[..., index] = self.parameters[index].constrain(x[..., k])
        indices = self._indices_by_kind
        return Hyperparameters(
            values[..., indices[ParameterKind.SIGMA][0]].copy(),
            values[..., indices[ParameterKind.SD]],
            values[..., indices[ParameterKind.PARTIAL_CORRELATION]],
            values[..., indices[ParameterKind.G][0]].copy(),
            {
                self.parameters[index].name: values[..., index].copy()
                for index in indices[ParameterKind.ERROR]
                if index not in self.fixed_values
            },
        )

    def compute_log_prior(self, x: FloatArray) -> float:
        """Compute the log prior density of one vector `x`."""
        pairs = zip(self.free_parameters, x, strict=True)
        return float(sum(parameter.compute_log_prior(value) for parameter, value in pairs))


def build_parameter_layout(
    sigma_prior: SigmaPrior,
    effects: tuple[EffectBlock, ...],
    g_hyperprior: GHyperprior | None,
    error_parameters: tuple[PositiveParameter, ...] = (),
) -> ParameterLayout:
    """Lay out σ, the SDs, the partial correlations, the error parameters and g, in that order.

    Without a `g_hyperprior`, g is 1: the prior on β already includes any fixed g.
    """
    pairs = zip(list_correlated_pairs(effects), compute_lkj_shapes(effects), strict=True)
    return ParameterLayout(
        (
            PositiveParameter("sigma", ParameterKind.SIGMA, sigma_prior),
            *(PositiveParameter(block.name, ParameterKind.SD, block.prior) for block in effects),
            *(
                PartialCorrelation(f"partial({effects[j].name}, {effects[k].name})", shape)
                for (j, k), shape in pairs
            ),
            *error_parameters,
            PositiveParameter("g", ParameterKind.G, g_hyperprior or FixedValue(1.0)),
        )
    )
