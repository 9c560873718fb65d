"""`build_stan_data`, the data of a user's Stan program without a run of the sampler."""

from collections.abc import Mapping
from typing import Any

from stanreg.design.model_data import build_model_data
from stanreg.distributions.coefficient_priors import Flat
from stanreg.distributions.gaussian_prior import CoefficientPrior
from stanreg.distributions.resolved_priors import resolve_priors, validate_priors
from stanreg.distributions.scale_priors import HalfT, InverseGamma
from stanreg.models.program_interface import build_program_data


def build_stan_data(
    formula: str,
    data: Any,
    *,
    prior: CoefficientPrior = Flat(),
    sigma: float | InverseGamma | HalfT | None = None,
    weights: str | None = None,
    scales: HalfT | Mapping[str, HalfT] | None = None,
) -> dict[str, Any]:
    """Build the data that `fit(..., program=path)` passes to Stan. CmdStan is not needed.

    Parameters
    ----------
    formula : str
        Fixed effects, and optionally the group terms of one factor.
    data : table or path
        As for `fit`, but not partitioned. Rows with a missing value in a used column are dropped.
    prior : Flat, GPrior or Normal, default Flat()
        The prior on the coefficients.
    sigma : float, InverseGamma or HalfT, optional
        A known σ, or its prior, with the default of `fit`.
    weights : str, optional
        The column of precision weights. Each row is multiplied by the square root of its weight.
    scales : HalfT or mapping of str to HalfT, optional
        The priors on the SDs of the group effects.

    Returns
    -------
    dict
        Numbers and arrays, for the `data` argument of CmdStanPy. docs/testing.md lists the keys.

    Raises
    ------
    StanregError
        If an argument or the data is invalid, the posterior is improper, or the model has a
        learned g, a smooth or several grouping factors.

    Examples
    --------
    >>> import stanreg as sr
    >>> stan_data = sr.build_stan_data("weight ~ age", sr.datasets.fto(), prior=sr.GPrior(20))
    >>> stan_data["X"].shape, stan_data["g"]
    ((20, 2), 20.0)
    """
    validate_priors(prior, sigma)
    model_data = build_model_data(formula, data, "build_stan_data", weights=weights)
    return build_program_data(model_data, resolve_priors(model_data, prior, sigma, scales=scales))
