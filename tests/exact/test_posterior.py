"""The exact posterior against dense formulas and brute-force integration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import cumulative_simpson

import stanreg as sr
from tests.support import (
    FTO,
    build_fto_matrix,
    compute_scale_log_prior,
    fit_exact,
    simulate_regression,
)


def integrate_dense_posterior(X, y, mean, cov, prior):
    """Integrate the posterior with dense n × n algebra on a fine grid of log σ."""
    log_sigma = np.linspace(-20, 7, 10801)
    values, vectors = np.linalg.eigh(X @ cov @ X.T)
    total_variance = np.maximum(values, 0) + np.exp(2 * log_sigma)[:, None]
    residual, gain = vectors.T @ (y - X @ mean), cov @ X.T @ vectors
    log_p = stats.norm.logpdf(residual, 0, np.sqrt(total_variance)).sum(axis=1)
    density = np.exp(log_p + compute_scale_log_prior(prior, np.exp(log_sigma)) + log_sigma)
    weights = density / density.sum()
    has_mass = weights > 0
    means = mean + (residual / total_variance[has_mass]) @ gain.T
    variances = np.diag(cov) - (1 / total_variance[has_mass]) @ (gain**2).T
    cdf = cumulative_simpson(density, x=log_sigma, initial=0)
    return weights[has_mass], means, variances, np.log(cdf[-1]), log_sigma, cdf / cdf[-1]


@pytest.mark.parametrize(
    ("n", "p", "sd", "sigma"),
    [
        (20, 4, 3.0, sr.InverseGamma(2, 1)),
        (20, 4, 3.0, sr.HalfT(3, 1)),
        (5, 6, 1.0, sr.HalfT(float("inf"), 2)),
        (5, 6, 1.0, sr.InverseGamma(3, 2)),
        (12, 2, 0.05, sr.InverseGamma(1, 0.1)),
    ],
)
def test_normal_prior_by_quadrature(n, p, sd, sigma):
    X, y = simulate_regression(n, p)
    mean, cov = np.linspace(-1, 1, p), sd**2 * (np.eye(p) + 0.3)
    fit = sr.fit_xy(X, y, prior=sr.Normal(mean, cov=cov), sigma=sigma, method="exact")
    weights, means, variances, log_evidence, log_sigma, cdf = integrate_dense_posterior(
        X, y, mean, cov, sigma
    )
    table = fit.summary()
    assert_allclose(table["mean"][:p], weights @ means, rtol=1e-6)
    assert_allclose(
        table.sd[:p] ** 2, weights @ (variances + means**2) - (weights @ means) ** 2, 1e-6
    )
    upper_cdf = weights @ stats.norm.cdf(table.upper.to_numpy()[:p], means, np.sqrt(variances))
    assert_allclose(upper_cdf, 0.975, atol=1e-7)
    log_quantiles = np.log(table.loc["sigma", ["lower", "median", "upper"]].to_numpy(float))
    assert_allclose(np.interp(log_quantiles, log_sigma, cdf), [0.025, 0.5, 0.975], atol=5e-5)
    assert fit.exact.log_marginal_likelihood == pytest.approx(log_evidence, abs=1e-6)


def test_two_modes_are_both_found():
    y = 6.15 + np.random.default_rng(0).normal(size=6) * 0.3
    X, prior = np.ones((6, 1)), sr.InverseGamma(1, 0.1)
    fit = sr.fit_xy(X, y, prior=sr.Normal([0], sd=[1]), sigma=prior, method="exact")
    weights, means, *_ = integrate_dense_posterior(X, y, np.zeros(1), np.eye(1), prior)
    assert 0.05 < weights[means[:, 0] > 4].sum() < 0.95
    assert fit.summary()["mean"].iloc[0] == pytest.approx((weights @ means)[0], rel=1e-6)


def test_known_sigma_with_weights_has_the_dense_marginal_likelihood(mice):
    X, y = build_fto_matrix()
    w = np.linspace(0.5, 3, 20)
    prior = sr.GPrior(7, mean=[1, 0, 2, 0], shrink_intercept=True)
    fit = fit_exact(FTO, mice.assign(w=w), prior=prior, sigma=2, weights="w")
    cov = 4 * (np.diag(1 / w) + 7 * X @ np.linalg.inv(X.T * w @ X) @ X.T)
    expected = stats.multivariate_normal.logpdf(y, X @ [1, 0, 2, 0], cov)
    assert fit.exact.log_marginal_likelihood == pytest.approx(expected)


def test_flat_prior_intervals_equal_ols_intervals(mice):
    fit, columns = fit_exact(FTO, mice), ["lower", "upper"]
    assert_allclose(fit.summary(0.9)[columns][:4], sr.ols(FTO, mice).summary(0.9)[columns])
    assert fit.exact.log_marginal_likelihood is None


def test_g_prior_does_not_depend_on_the_coding(mice):
    treatment_fit = fit_exact("weight ~ genotype * C(age)", mice, prior=sr.GPrior("n"))
    cell_means_fit = fit_exact("weight ~ 0 + genotype:C(age)", mice, prior=sr.GPrior("n"))
    assert_allclose(treatment_fit.summary().loc["sigma"], cell_means_fit.summary().loc["sigma"])
    assert_allclose(treatment_fit.summary().iloc[0], cell_means_fit.summary().iloc[0])
    assert treatment_fit.exact.log_evidence == pytest.approx(cell_means_fit.exact.log_evidence)


@pytest.mark.parametrize("method", ["exact", "nuts"])
@pytest.mark.parametrize("prior", [sr.Flat(), sr.Normal(sd={"x": 1e3})])
def test_undefined_moments_are_nan(small, method, prior):
    row_count = 3 if isinstance(prior, sr.Flat) else 2
    sigma = None if row_count == 3 else sr.InverseGamma(1e-9, 1e9)
    table = sr.fit(
        "y ~ x", small[:row_count], prior=prior, sigma=sigma, method=method, seed=1
    ).summary()
    assert table.loc[["Intercept", "sigma"], ["mean", "sd"]].isna().all(axis=None)
    assert np.isfinite(table[["lower", "median", "upper"]]).all(axis=None)
    assert np.isfinite(table.sd["x"]) == (row_count == 2)


def test_an_exact_fit_under_a_proper_prior_on_sigma(small):
    options = {"prior": sr.ZellnerSiow(), "sigma": sr.InverseGamma(2, 1)}
    exact_fit = fit_exact("y ~ x", small.assign(y=small.x), **options)
    perturbed_fit = fit_exact("y ~ x", small.assign(y=small.x + 1e-6 * small.y), **options)
    assert exact_fit.summary()["median"].values == pytest.approx(
        perturbed_fit.summary()["median"].values, rel=1e-4, abs=1e-4
    )


@pytest.mark.parametrize("sigma", [1e-8, 1e-9, 1e-100])
def test_sigma_in_the_wrong_units_is_rejected(small, sigma):
    with pytest.raises(sr.StanregError, match="units"):
        fit_exact("y ~ x", small, prior=sr.ZellnerSiow(), sigma=sigma)


@pytest.mark.parametrize("value", [2.0, 0.1])
def test_constant_outcome_with_no_residual_df_is_rejected(small, value):
    with pytest.raises(sr.StanregError, match="fit is exact"):
        fit_exact("y ~ x", small[:2].assign(y=value), prior=sr.GPrior(3))
