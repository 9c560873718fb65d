"""Trends, the Bayesian bootstrap and sandwich errors."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import stanreg as sr
from stanreg.design.sufficient_statistics import SufficientStatistics
from tests.support import fit_exact, simulate_grouped_data


def simulate_parabola(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, 400)
    return pd.DataFrame({"x": x, "y": x**2 + rng.normal(0, 0.25, 400)})


@pytest.mark.slow
def test_trend_intervals_for_a_parabola_have_nominal_coverage():
    intervals = []
    for seed in range(150):
        data = simulate_parabola(seed)
        fit = sr.fit("y ~ s(x, k=8)", data, method="exact", draws=250, seed=seed)
        tables = [fit.trend("y ~ x"), fit.trend("y ~ x", "fixed"), sr.ols("y ~ x", data).summary()]
        intervals.append([table.loc["x", ["lower", "upper"]] for table in tables])
    lower, upper = np.array(intervals, dtype=float).T
    assert_allclose((upper - lower).mean(axis=1), [0.153, 0.085, 0.132], rtol=0.03)
    assert ((lower < 0) & (upper > 0))[0].mean() == pytest.approx(0.95, abs=2.5 * 0.018)


@pytest.mark.slow
def test_under_heteroskedasticity_the_trend_approaches_hc0():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 1500)
    data = pd.DataFrame({"x": x, "y": x + rng.normal(size=1500) * (0.1 + x**2)})
    fit = sr.fit("y ~ s(x, k=8)", data, variance="~ s(x, k=8)", seed=1)
    hc0, classical = (sr.ols("y ~ x", data, cov=cov).se[1] for cov in ("HC0", "classical"))
    assert hc0 > 1.3 * classical
    assert fit.trend("y ~ x").sd["x"] == pytest.approx(hc0, rel=0.15)
    assert sr.bootstrap("y ~ x", data, seed=1).summary().sd["x"] == pytest.approx(hc0, rel=0.05)


def test_a_linear_fit_is_its_own_trend(mice):
    fit = fit_exact("weight ~ genotype * age", mice)
    assert_allclose(fit.draws.trend("~ genotype * age"), fit.idata.posterior.beta, atol=1e-10)
    with pytest.raises(sr.StanregError, match="the fit's outcome"):
        fit.trend("age ~ genotype")


@pytest.mark.parametrize("cov", ["classical", "HC0", "HC1", "HC2", "HC3"])
def test_sandwich_errors_equal_statsmodels(cov):
    data = simulate_grouped_data(80)
    kind = "nonrobust" if cov == "classical" else cov
    oracle = smf.wls("y ~ f + x", data, weights=data.w).fit(cov_type=kind, use_t=True)
    table = sr.ols("y ~ f + x", data, weights="w", cov=cov).summary()
    assert_allclose(table[["se", "p_value"]].T, [oracle.bse, oracle.pvalues])


def test_clustered_errors_equal_statsmodels():
    data = simulate_grouped_data(80)
    groups = {"groups": data.g.factorize()[0]}
    oracle = smf.ols("y ~ x", data).fit(cov_type="cluster", cov_kwds=groups, use_t=True)
    table = sr.ols("y ~ x", data, cluster="g").summary()
    assert_allclose(table[["se", "p_value"]].T, [oracle.bse, oracle.pvalues])
    assert_allclose(
        sr.ols("y ~ x", data, cluster="g", cov="HC0").se, smf.gee("y ~ x", "g", data).fit().bse
    )


def test_cluster_bootstrap_is_invariant_to_duplicated_rows(monkeypatch):
    # A constant fingerprint gives both data sets the same bootstrap weights.
    monkeypatch.setattr(SufficientStatistics, "fingerprint", 0)
    data = simulate_parabola(0).assign(id=range(400))
    repeated = pd.concat([data] * 4)
    original, clustered, unclustered = (
        sr.bootstrap("y ~ x", rows, cluster=cluster, seed=1).summary().sd["x"]
        for rows, cluster in ((data, None), (repeated, "id"), (repeated, None))
    )
    assert clustered == pytest.approx(original)
    assert unclustered == pytest.approx(original / 2, rel=0.05)
