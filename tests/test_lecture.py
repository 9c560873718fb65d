"""The published results for the FTO mice."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import stanreg as sr
from tests.support import FTO, LECTURE, fit_exact

EXPECTED_MEANS = [-0.064968, 2.804624, 2.708769, 1.647120, 3.618822]


def test_least_squares(mice):
    fit = sr.ols(FTO, mice)
    table = fit.summary()
    assert list(table.index) == ["Intercept", "genotype[T.+/-]", "age", "genotype[T.+/-]:age"]
    assert_allclose(table.estimate, [-0.06821632, 2.94485495, 2.84420729, 1.72947648], atol=5e-9)
    assert_allclose(table.se, [1.4222970, 2.0114316, 0.4288387, 0.6064695], atol=5e-8)
    assert_allclose(table.p_value, [9.623401e-01, 1.625482e-01, 5.760923e-06, 1.154001e-02], 1e-6)
    assert fit.sigma**2 == pytest.approx(3.678052, abs=5e-7)


def test_known_sigma(mice):
    table = fit_exact(FTO, mice, prior=LECTURE["prior"], sigma=sr.ols(FTO, mice).sigma).summary()
    assert_allclose(table["mean"], EXPECTED_MEANS[:4], atol=5e-7)
    assert_allclose(table.sd, [1.388020, 1.962956, 0.418504, 0.591854], atol=5e-7)


def test_inverse_gamma(mice):
    fit = fit_exact(FTO, mice, **LECTURE)
    table = fit.summary()
    assert_allclose(table["mean"], EXPECTED_MEANS, atol=5e-7)
    assert_allclose(table.sd, [2.653785, 3.753019, 0.800146, 1.131578, 0.590796], atol=5e-7)
    assert fit.exact.compute_marginal("sigma").sum_squares - 3.678052 == pytest.approx(
        251.7753, abs=5e-5
    )
    assert "77% of the sum of squares" in str(fit)


@pytest.mark.parametrize(
    ("terms", "expected"),
    {
        "1": -71.818,
        "genotype": -70.037,
        "age": -67.037,
        "genotype + age": -61.188,
        "genotype * age": -61.719,
    }.items(),
)
def test_log_marginal_likelihoods(mice, terms, expected):
    fit = fit_exact(f"weight ~ {terms}", mice, **LECTURE)
    assert fit.exact.log_marginal_likelihood == pytest.approx(expected, abs=5e-4)


def test_nuts_agrees_within_its_monte_carlo_error(mice):
    fit = sr.fit(FTO, mice, seed=1, **LECTURE)
    table = fit.summary()
    assert (np.abs(table["mean"] - EXPECTED_MEANS) < 4 * table.mcse).all()
    for text in ("20 used", "g = 20", "variance = 3.678", "NUTS", "exact", "Check passed"):
        assert text in str(fit)
        assert text in fit._repr_html_()
