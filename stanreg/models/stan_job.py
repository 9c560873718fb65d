"""The specification of a Stan run, which a model passes to the sampler."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stanreg.distributions.draws import Draws
from stanreg.utils.arrays import FloatArray
from stanreg.utils.failure import Failure

if TYPE_CHECKING:
    from stanreg.cmdstan.output import StanOutput

# For a posterior that is close to standard normal, so that only the step size needs adaptation.
UNIT_METRIC_OPTIONS = {"metric": "unit_e", "iter_warmup": 150}


@dataclass(frozen=True)
class ModelDiagnostics:
    """What a model adds to the check.

    latent : (chain, draw) arrays, by name, of what was sampled but has no row in the summary
    failures : those that only the model can detect
    """

    latent: dict[str, FloatArray] = field(default_factory=dict)
    failures: tuple[Failure, ...] = ()


@dataclass(frozen=True)
class StanJob:
    """A Stan program, its data, its sampler options, and the conversion of its output to draws.

    If a transition diverges, the chains are run again with each set of `fallbacks` in turn.
    """

    program: Path
    data: dict[str, Any]
    options: dict[str, Any]
    convert_output: Callable[[StanOutput], Draws]
    fallbacks: tuple[dict[str, Any], ...] = ()
    diagnose: Callable[[StanOutput], ModelDiagnostics] = lambda _: ModelDiagnostics()
