import pytest
from scipy import stats

import stanreg as sr
from stanreg.testing import assert_matches_exact
from tests.support import FTO, fit_exact, simulate_regression


def test_failure_holds_the_verdict_and_every_row():
    fit = sr.fit_xy(*simulate_regression(200, 70), method="exact", seed=1)
    draws = {name: values.to_numpy() for name, values in fit.idata.posterior.items()}
    assert_matches_exact(draws, fit)
    draws["sigma"] = 0.95 * draws["sigma"]
    with pytest.raises(AssertionError) as error:
        assert_matches_exact(draws, fit.exact)
    check = sr.check(draws, fit)
    assert str(error.value).startswith(str(check))
    assert all(f"\n{name} " in str(error.value) for name in check.table.index)
    assert all(name in str(error.value) for name in check.table.columns)


def test_fit_is_checked_against_the_given_reference(mice):
    fit = fit_exact(FTO, mice)
    assert_matches_exact(fit)
    with pytest.raises(AssertionError, match="do not match the exact posterior"):
        assert_matches_exact(fit, fit_exact(FTO, mice, prior=sr.GPrior(5)))
    with pytest.raises(sr.StanregError, match="reference must be"):
        assert_matches_exact(fit.idata)


def test_case_count_widens_the_limit_by_bonferroni(mice):
    fit = fit_exact("weight ~ 1", mice, sigma=2.0)
    beta = fit.idata.posterior["beta"].to_numpy()
    draws = {"beta": beta + 0.12 * beta.std()}
    check = sr.check(draws, fit)
    critical_count = stats.norm.sf(check.z_limit) / stats.norm.sf(check.statistics["max_z"])
    assert_matches_exact(draws, fit, case_count=int(2 * critical_count))
    with pytest.raises(AssertionError):
        assert_matches_exact(draws, fit, case_count=int(critical_count / 2))


def test_case_count_does_not_excuse_a_low_ess(mice):
    with pytest.raises(AssertionError, match="Too few effective draws"):
        assert_matches_exact(fit_exact(FTO, mice, draws=50), case_count=10**6)
