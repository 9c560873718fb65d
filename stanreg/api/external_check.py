"""The check of draws from an external sampler."""

from typing import Any

from stanreg.api.fit import Fit
from stanreg.diagnostics.check import check_draws
from stanreg.diagnostics.result import Check
from stanreg.exact.posterior import ExactPosterior
from stanreg.inference.external_draws import (
    convert_to_external_draws,
    read_all_parameters,
    read_exact_parameters,
)
from stanreg.utils.exceptions import StanregError


def check(draws: Any, reference: Fit | ExactPosterior) -> Check:
    """Check draws from any sampler against the posterior of a fit's model.

    The draws are compared with the exact posterior if the model has one, and otherwise with the
    score identities of its log density. The fit's own draws are not used.

    Parameters
    ----------
    draws : xarray.DataTree, cmdstanpy.CmdStanMCMC or dict of array_like
        The variables of `fit.idata.posterior`, each of shape (chain, draw, ...): `beta`, `sigma`
        unless it is known, and the model's other parameters. An axis is matched by label if it has
        text labels, and otherwise by position. In a dict, a `beta` of shape (draw, term) means
        that every array is one chain.
    reference : Fit or ExactPosterior
        A fit of the same model, priors and data, or its `exact`.

    Returns
    -------
    Check
        The verdict and the table of diagnostics.

    Raises
    ------
    StanregError
        If `draws` lacks a parameter of the model, or `reference` is a fit with neither an exact
        posterior nor its rows.

    Examples
    --------
    >>> import stanreg as sr
    >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
    >>> beta, sigma = (fit.idata.posterior[name].values for name in ("beta", "sigma"))
    >>> sr.check({"beta": beta, "sigma": sigma}, fit).passed
    True
    >>> sr.check({"beta": beta, "sigma": 0.95 * sigma}, fit).passed
    False
    """
    if isinstance(reference, Fit) and reference.record.exact is not None:
        reference = reference.record.exact
    if not isinstance(reference, Fit | ExactPosterior):
        raise StanregError(
            "reference must be a Fit, or the .exact of a fit whose model has one; got "
            f"{type(reference).__name__}."
        )
    external = convert_to_external_draws(draws, len(reference.terms))
    if isinstance(reference, ExactPosterior):
        return check_draws(read_exact_parameters(external, reference), reference.terms, reference)
    reference.record.model_data.require_rows("A check without an exact posterior")
    model = reference.record.create_model()
    density = model.reference_density
    parameters = read_all_parameters(external, reference.record, density.integrated)
    parameters, model_diagnostics = model.complete_external_draws(parameters)
    return check_draws(parameters, reference.terms, density, model_diagnostics)
