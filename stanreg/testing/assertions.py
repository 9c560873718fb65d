"""`assert_matches_exact`, the check of draws as an assertion."""

from typing import Any

from stanreg.api.external_check import check as check_external_draws
from stanreg.api.fit import Fit
from stanreg.exact.posterior import ExactPosterior
from stanreg.inference.external_draws import convert_to_external_draws
from stanreg.testing.multiplicity import correct_for_case_count
from stanreg.utils.validation import validate_integer


def assert_matches_exact(
    draws: Any, reference: Fit | ExactPosterior | None = None, *, case_count: int = 1
) -> None:
    """Assert that draws pass the check against a reference posterior.

    Parameters
    ----------
    draws : Fit, xarray.DataTree, cmdstanpy.CmdStanMCMC or dict of array_like
        A fit, or draws as for `stanreg.check`.
    reference : Fit or ExactPosterior, optional
        As for `stanreg.check`: a fit with no exact posterior supplies its score identities. If
        `draws` is a fit, the default is that fit's own check.
    case_count : int, default 1
        The number of such assertions in the test suite. The limits on z and R-hat are widened so
        that all of them together have the false alarm rate of one.

    Raises
    ------
    AssertionError
        If the check fails. The message holds the verdict and every row of the table.
    StanregError
        If an argument is invalid, or `draws` lacks a parameter of the model.

    Examples
    --------
    >>> import stanreg as sr
    >>> fit = sr.fit("weight ~ age", sr.datasets.fto(), method="gibbs", seed=1)
    >>> sr.testing.assert_matches_exact(fit.idata, fit.exact)
    """
    __tracebackhide__ = True  # pytest omits this frame from its report
    case_count = validate_integer("case_count", case_count, 1)
    if isinstance(draws, Fit) and reference is None:
        check, chain_count = draws.check(), draws.record.draws.shape[0]
    else:
        draws = draws.idata if isinstance(draws, Fit) else draws
        check = check_external_draws(draws, reference)  # type: ignore[arg-type]
        assert reference is not None
        external = convert_to_external_draws(draws, len(reference.terms))
        chain_count = len(external.variables["beta"])
    check = correct_for_case_count(check, chain_count, case_count)
    if not check.passed:
        raise AssertionError(f"{check}\n\n{check.table.round(3).to_string()}")
