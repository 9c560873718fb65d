import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import stanreg as sr
from tests.support import FTO, build_fto_matrix, fit_exact, simulate_regression


@pytest.mark.parametrize(
    ("prior", "precision", "mean"),
    [
        (sr.Normal(1, sd=2), [0, 0.25, 0.25, 0.25], [0, 1, 1, 1]),
        (sr.Normal({"age": 3}, sd={"age": 0.5}), [0, 0, 4, 0], [0, 0, 3, 0]),
        (sr.Normal([1, 2, 3, 4], sd=[1, 1, 2, 2]), [1, 1, 0.25, 0.25], [1, 2, 3, 4]),
    ],
)
def test_normal_prior_applies_to_the_specified_terms(mice, prior, precision, mean):
    X, y = build_fto_matrix()
    cov = np.linalg.inv(X.T @ X / 4 + np.diag(precision))
    table = fit_exact(FTO, mice, prior=prior, sigma=2).summary()
    assert_allclose(table["mean"], cov @ (X.T @ y / 4 + np.multiply(precision, mean)))
    assert_allclose(table.sd, np.sqrt(np.diag(cov)))


def test_labeled_covariance_is_matched_by_name(small):
    cov = pd.DataFrame([[1, 0.5], [0.5, 4]], ["x", "Intercept"], ["x", "Intercept"])
    by_position = fit_exact("y ~ x", small, prior=sr.Normal(cov=[[4, 0.5], [0.5, 1]])).summary()
    assert_allclose(fit_exact("y ~ x", small, prior=sr.Normal(cov=cov)).summary(), by_position)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"prior": sr.GPrior(0)}, "greater than 0"),
        (lambda: {"prior": sr.Flat}, "with the parentheses"),
        (lambda: {"prior": sr.Normal()}, "either sd or cov"),
        (lambda: {"prior": sr.Normal(sd={"xx": 1})}, "Did you mean 'x'"),
        (lambda: {"prior": sr.Normal(sd=[1, 2, 3])}, "there are 2 terms"),
        (lambda: {"prior": sr.Normal(sd=-1)}, "must be positive"),
        (lambda: {"prior": sr.Normal({"Intercept": 1}, sd=1)}, "no sd for 'Intercept'"),
        (lambda: {"prior": sr.Normal(cov=[[1, 2], [2, 1]])}, "positive definite"),
        (lambda: {"sigma": 0}, "greater than 0"),
        (lambda: {"sigma": sr.InverseGamma(-1)}, "variance=0"),
        (lambda: {"sigma": sr.InverseGamma(-6, 0)}, "improper posterior"),
    ],
)
def test_invalid_priors_raise(small, options, message):
    with pytest.raises(sr.StanregError, match=message):
        fit_exact("y ~ x", small, **options())


@pytest.mark.parametrize("prior", [sr.Flat(), sr.GPrior("n")])
@pytest.mark.parametrize(
    ("formula", "expected_terms"),
    [("y ~ x + g + x2", "'x', 'x2'"), ("y ~ x + c", "'Intercept', 'c'"), ("y ~ g * h", "h")],
)
def test_collinear_terms_are_named_unless_the_prior_is_proper(
    small, prior, formula, expected_terms
):
    data = small.assign(x2=3 * small.x, c=5.0, h=list("uuuuvuvu"))
    with pytest.raises(sr.StanregError, match=f"cannot tell these terms apart: .*{expected_terms}"):
        fit_exact(formula, data, prior=prior)
    assert sr.fit(formula, data, prior=sr.Normal(sd=1), seed=1).check().passed


def test_more_terms_than_rows_requires_proper_priors():
    X, y = simulate_regression(5, 7)
    with pytest.raises(sr.StanregError, match="5 rows cannot determine 7 terms"):
        sr.fit_xy(X, y)
    with pytest.raises(sr.StanregError, match="the residual df is 0"):
        sr.fit_xy(X, y, prior=sr.Normal(sd=1))
    assert sr.fit_xy(X, y, prior=sr.Normal(sd=1), sigma=sr.InverseGamma(3, 1), seed=1).check()


@pytest.mark.parametrize("sigma", [None, sr.InverseGamma(1)])
def test_zero_residuals_require_a_proper_sigma_prior(small, sigma):
    collinear_data = small.assign(y=0.1 + 0.7 * small.x)
    with pytest.raises(sr.StanregError, match="fit is exact"):
        fit_exact("y ~ x", collinear_data, sigma=sigma)
    assert_allclose(sr.ols("y ~ x", collinear_data).summary().estimate, [0.1, 0.7])
    assert sr.fit("y ~ x", collinear_data, sigma=sr.InverseGamma(2, 1), seed=1).check().passed
