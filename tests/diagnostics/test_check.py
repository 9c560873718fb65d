from dataclasses import replace

import arviz_stats as azs
import numpy as np
import pytest
from arviz_base import from_dict
from numpy.testing import assert_allclose

import stanreg as sr
from stanreg.cmdstan.compiler import PROGRAM_DIRECTORY
from stanreg.diagnostics.check import check_draws
from tests.support import FTO, LECTURE


@pytest.fixture(scope="module")
def fits():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("warnings.warn", lambda *_, **__: None)
        return [sr.fit(FTO, sr.datasets.fto(), seed=seed, **LECTURE) for seed in range(400)]


def shift_mean(draws, table, rng):
    return replace(draws, coefficients=draws.coefficients + np.eye(4)[2] * 0.15 * table.sd["age"])


def create_spread_corruption(factor):
    def corrupt(draws, table, rng):
        mean = table["mean"].to_numpy()[:4]
        return replace(draws, coefficients=mean + (draws.coefficients - mean) * [1, 1, factor, 1])

    return corrupt


def shuffle_coefficients(draws, table, rng):
    return replace(draws, coefficients=rng.permuted(draws.coefficients, axis=1))


def shrink_sigma(draws, table, rng):
    return replace(
        draws, scalar_parameters={"sigma": draws.scalar_parameters["sigma"] * 3.50 / 3.62}
    )


@pytest.mark.slow
def test_false_alarms_and_power(fits):
    assert sum(not fit.check().passed for fit in fits) <= len(fits) / 200
    rng, exact = np.random.default_rng(0), fits[0].exact
    for corrupt in (
        shift_mean,
        create_spread_corruption(1.1),
        create_spread_corruption(0.9),
        shuffle_coefficients,
        shrink_sigma,
    ):
        wrong = (corrupt(fit.record.draws, exact.summary(), rng) for fit in fits[:100])
        assert sum(not check_draws(draws, exact.terms, exact).passed for draws in wrong) >= 95


@pytest.mark.slow
def test_a_wrong_stan_program_fails(mice, tmp_path):
    source = (PROGRAM_DIRECTORY / "textbook/inverse_gamma.stan").read_text()
    (tmp_path / "wrong.stan").write_text(source.replace("sqrt(g) * sigma", "g * sigma"))
    with pytest.warns(
        sr.CheckWarning, match="do not match the exact posterior.*fault in the sampler"
    ):
        fit = sr.fit(FTO, mice, program=tmp_path / "wrong.stan", seed=1, **LECTURE)
    assert not fit.check().table.passed["sigma"]
    assert fit.check().table.r_hat.max() < 1.01, (
        "convergence diagnostics alone would have passed it"
    )
    assert "Check FAILED" in str(fit)


def test_diagnostics_are_equal_to_arviz(mice):
    fit = sr.fit(FTO, mice, seed=1, draws=501)
    table, beta = fit.summary()[:4], fit.idata.posterior.beta
    assert_allclose(table.ess_bulk, azs.ess(beta))
    assert_allclose(table.ess_tail, azs.ess(beta, method="tail", prob=(0.05, 0.95)))
    assert_allclose(table.r_hat, azs.rhat(beta))
    assert_allclose(table.mcse, azs.mcse(beta))
    assert len(azs.summary(fit.idata)) == 5
    assert fit.idata.sample_stats.diverging.dtype == bool


def test_external_draws(mice):
    fit = sr.fit(FTO, mice, method="exact", seed=1)
    beta, sigma = fit.idata.posterior.beta.values, fit.idata.posterior.sigma.values

    def get_verdict(beta=beta, **groups):
        idata = from_dict({"posterior": {"beta": beta, "sigma": sigma}, **groups})
        return sr.check(idata, fit.exact).verdict

    assert "passed" in get_verdict()
    assert sr.check(fit.idata.isel(term=[3, 1, 0, 2]), fit.exact).passed
    assert "1 transitions diverged" in get_verdict(sample_stats={"diverging": sigma == sigma[0, 0]})
    assert "chains disagree" in get_verdict(beta + np.arange(4)[:, None, None])
    assert "not finite" in get_verdict(np.where(beta == beta[0, 0, 0], np.nan, beta))
    assert "FAILED" in get_verdict(np.ones_like(beta))
    with pytest.raises(sr.StanregError, match="has 4 terms"):
        get_verdict(beta[..., :3])


def test_too_few_draws_warn(mice):
    with pytest.warns(sr.CheckWarning, match="Too few effective draws.*more draws"):
        sr.fit(FTO, mice, draws=50, seed=1)
