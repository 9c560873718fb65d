import arviz_stats as azs
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import stanreg as sr
from tests.support import FTO, LECTURE, fit_exact


@pytest.mark.parametrize(
    "options",
    [{}, {"sigma": sr.InverseGamma(3, 2)}, {"sigma": 2}, {"prior": sr.Normal(sd=1), "sigma": 2}],
)
def test_closed_form_equals_refitting(mice, options):
    data = mice.assign(w=np.linspace(0.5, 2, 20), o=np.sin(np.arange(20)))
    formula, expected = FTO + " + offset(o)", []
    for k in range(20):
        refit = fit_exact(formula, data.drop(k), weights="w", **options)
        row = refit.predict(data[k : k + 1], "observation").iloc[0]
        df = min(refit.exact.df, 1e12)
        expected.append(
            stats.t.logpdf(data.weight[k], df, row["mean"], row.sd * np.sqrt(1 - 2 / df))
        )
    assert_allclose(
        fit_exact(formula, data, weights="w", **options).loo().elpd_i, expected, rtol=1e-8
    )


def test_loo_under_a_g_prior_is_a_ratio_of_marginal_likelihoods(mice):
    fit = fit_exact(FTO, mice, **LECTURE)
    X, y = fit.record.design.mean.build_matrix(fit.record.model_data.rows), mice.weight.to_numpy()
    shape = fit.record.priors.sigma.variance * (np.eye(20) + 20 * X @ np.linalg.pinv(X))

    def compute_log_marginal_likelihood(rows):
        return stats.multivariate_t.logpdf(y[rows], shape=shape[rows][:, rows], df=1)

    expected = [
        compute_log_marginal_likelihood(np.arange(20))
        - compute_log_marginal_likelihood(np.arange(20) != k)
        for k in range(20)
    ]
    assert_allclose(fit.loo().elpd_i, expected)


def test_psis_agrees_with_the_closed_form_and_with_arviz(mice):
    fit = sr.fit(FTO, mice, draws=4000, seed=1, **LECTURE)
    assert_allclose(fit.loo("psis").elpd_i, fit.loo().elpd_i, atol=0.02)
    expected = azs.loo(fit.log_likelihood(), pointwise=True, reff=1.0)
    assert_allclose(fit.loo("psis").elpd_i, expected.elpd_i)
    assert fit.loo("psis").p == pytest.approx(expected.p)


def test_arviz_compares_the_results(mice):
    results = {
        terms: fit_exact(f"weight ~ {terms}", mice).loo() for terms in ("1", "genotype * age")
    }
    results["psis"] = fit_exact("weight ~ age", mice, prior=sr.Normal(sd=5)).loo()
    assert list(azs.compare(results).index) == ["genotype * age", "psis", "1"]


def test_a_row_with_unit_leverage_raises(small):
    with pytest.raises(sr.StanregError, match="Without row 7"):
        fit_exact("y ~ g", small.assign(g=list("aaabbbbc"))).loo()
