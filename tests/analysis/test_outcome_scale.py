import warnings

import arviz_stats as azs
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import stanreg as sr
from stanreg.formula.derivatives import PARTIAL_DERIVATIVES
from stanreg.formula.expressions import FUNCTIONS, OPERATORS
from tests.support import fit_exact

DIFFERENT_DATA = "Not all models have the same observed data"
PROPER_PRIORS = {"prior": sr.GPrior(20, shrink_intercept=True), "sigma": 0.5}


@pytest.fixture
def data():
    """`y` is positive and linear in x. `signed` has both signs and a zero. `count` has zeros."""
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 10, 120)
    y = 5 + 4 * x + rng.normal(0, 1, 120)
    columns = {"x": x, "y": y, "z": rng.uniform(1, 2, 120), "g": rng.choice(["a", "b"], 120)}
    return pd.DataFrame(columns | {"signed": y - y[0], "count": rng.poisson(x / 3)})


def compare_without_warnings(results):
    with warnings.catch_warnings(action="error", category=UserWarning):
        return azs.compare(results, round_to="none")


def compute_untransformed_loo(fit, data):
    """Compute LOO with the values of the left-hand side as an untransformed column."""
    return fit_exact("value ~ x", data.assign(value=fit.idata.observed_data.y.values)).loo()


def test_linear_data_rank_the_linear_model_first(data):
    fits = {outcome: fit_exact(f"{outcome} ~ x", data) for outcome in ("log(y)", "sqrt(y)", "y")}
    results = {outcome: fit.loo() for outcome, fit in fits.items()}
    assert list(compare_without_warnings(results).index) == ["y", "sqrt(y)", "log(y)"]
    trees = {outcome: fit.log_likelihood() for outcome, fit in fits.items()}
    assert list(compare_without_warnings(trees).index) == ["y", "sqrt(y)", "log(y)"]


@pytest.mark.parametrize(
    "outcome",
    ["scale(y)", "center(y)", "I(y / 1000)", "I(3 - 2 * y)", "scale(y, center=False)", "abs(-y)"],
)
def test_affine_transforms_do_not_change_loo(data, outcome):
    actual, expected = (fit_exact(f"{left} ~ x", data).loo() for left in (outcome, "y"))
    assert_allclose(actual.elpd_i, expected.elpd_i, rtol=1e-9)
    assert_allclose([actual.se, actual.p], [expected.se, expected.p], rtol=1e-9)


@pytest.mark.parametrize(
    ("outcome", "column"),
    [
        *[(f"{name}(y)", "y") for name in ("log", "log2", "log10", "log1p", "sqrt", "square")],
        *[(f"{name}(y / 40)", "y") for name in ("exp", "exp2", "expm1", "sin", "cos", "tan")],
        *[(f"I({text})", "y") for text in ("1 / y", "y**0.3", "1.1**y", "+y % 100", "y**(y / 50)")],
        ("tanh(y / 40)", "y"),
        ("np.log(y + 1)", "y"),
        ("power(y, -2)", "y"),
        ("log(y / (60 - y))", "y"),
        ("minimum(y, 2 * y - 20)", "y"),
        ("maximum(y, 2 * y - 20)", "y"),
        ("I(1 / (signed + 0.01))", "signed"),
        ("log(signed + sqrt(signed**2 + 1))", "signed"),
        ("I(sign(signed) * log1p(abs(signed)))", "signed"),
        ("log(count + 1)", "count"),
        ("I(y / z)", "y"),
        ("I(y / (z - 1.5))", "y"),
        ("log(y / x)", "y"),
        ("log(y - 4 * x)", "y"),
        ("I(y - z)", "y"),
        ("log(x / y)", "y"),
        ("I((z - y) / z)", "y"),
        ("I((1 + (g == 'a')) * y)", "y"),
        ("I(y + sqrt(count))", "y"),
    ],
)
def test_the_jacobian_matches_finite_differences(data, outcome, column):
    fit = fit_exact(f"{outcome} ~ x", data)
    above, below = (
        fit_exact(
            f"{outcome} ~ x", data.assign(**{column: data[column] + step})
        ).idata.observed_data.y
        for step in (1e-6, -1e-6)
    )
    result = fit.loo()
    log_jacobian = result.elpd_i - compute_untransformed_loo(fit, data).elpd_i
    assert_allclose(log_jacobian, np.log(abs(above - below) / 2e-6), atol=2e-6)
    assert result.observed.name == column
    assert_array_equal(result.observed, data[column])


def test_every_allowed_function_has_a_derivative_rule():
    assert set(PARTIAL_DERIVATIVES) == {*FUNCTIONS.values(), *OPERATORS.values()}


def test_values_that_differ_by_rounding_error_are_not_a_reversal(data):
    data["y"] = np.repeat(data.y[:6], 20).to_numpy() * (1 + np.arange(120) % 20 * 2e-16)
    assert fit_exact("I(y / (1 + y)) ~ x", data).loo().observed.name == "y"


@pytest.mark.parametrize(
    ("outcome", "cause"),
    [
        ("sqrt(count)", r"derivative inf in row \d+ \(count = 0\)"),
        ("I(signed**3)", r"derivative 0 in row 0 \(signed = 0\)"),
        ("floor(y)", "derivative 0"),
        ("I(y > 20)", "derivative 0"),
        ("minimum(y, 30)", "derivative 0"),
        ("abs(signed)", "not one-to-one"),
        ("I((y - 20)**2)", "not one-to-one"),
        ("I(y % 20)", "not one-to-one"),
        ("tan(y)", "not one-to-one"),
        ("I(count + (count == 0))", "not one-to-one"),
        ("abs(y - 15 * z)", "not one-to-one"),
    ],
)
def test_a_transform_without_a_jacobian_keeps_its_scale_and_warns(data, outcome, cause):
    fit = fit_exact(f"{outcome} ~ x", data)
    with pytest.warns(sr.StanregWarning, match=cause):
        result, null_result = fit.loo(), fit_exact(f"{outcome} ~ 1", data).loo()
    with pytest.warns(sr.StanregWarning, match=cause):
        assert_array_equal(fit.log_likelihood().observed_data.y, result.observed)
    assert_allclose(result.elpd_i, compute_untransformed_loo(fit, data).elpd_i)
    compare_without_warnings({"x": result, "null": null_result})
    for column in ("y", "signed", "count"):
        with pytest.warns(UserWarning, match=DIFFERENT_DATA):
            azs.compare({"transformed": result, "original": fit_exact(f"{column} ~ x", data).loo()})


@pytest.mark.parametrize("outcome", ["floor(count)", "I(g == 'a')"])
def test_an_outcome_with_no_other_scale_does_not_warn(data, outcome):
    fit = fit_exact(f"{outcome} ~ x", data)
    assert_allclose(fit.loo().elpd_i, compute_untransformed_loo(fit, data).elpd_i)


def test_compare_warns_about_different_rows_or_outcomes(data):
    reference = fit_exact("log(y) ~ x", data[1:]).loo()
    for formula, rows in [
        ("log(y) ~ x", data[:-1]),
        ("log(y) ~ x", data[:0:-1]),
        ("z ~ x", data[1:]),
        ("log_y ~ x", data[1:].assign(log_y=np.log(data.y))),
    ]:
        with pytest.warns(UserWarning, match=DIFFERENT_DATA):
            azs.compare({"reference": reference, "other": fit_exact(formula, rows).loo()})


def test_log_likelihood_is_the_density_of_the_original_column(data):
    fit = fit_exact("log(y) ~ x", data)
    tree = fit.log_likelihood()
    sigma, median = tree.posterior.sigma.values[..., None], np.exp(fit.draws.predict().values)
    assert_allclose(tree.log_likelihood.y, stats.lognorm.logpdf(data.y, sigma, scale=median))
    actual, expected = fit.loo("psis"), azs.loo(tree, pointwise=True, reff=1.0)
    assert_allclose(actual.elpd_i, expected.elpd_i)
    assert_allclose([actual.se, actual.p], [expected.se, expected.p])
    assert_array_equal(actual.observed, expected.observed)
    assert_allclose(tree.observed_data.y_transformed, np.log(data.y))


def test_loo_pit_never_mixes_the_two_scales(data):
    fit = fit_exact("I(y / 1000) ~ x", data)
    predictive, likelihood = fit.posterior_predictive(), fit.log_likelihood()
    predictive["log_likelihood"] = likelihood["log_likelihood"]
    assert stats.kstest(azs.loo_pit(predictive).y, "uniform").pvalue > 0.001
    likelihood["posterior_predictive"] = predictive["posterior_predictive"]
    with pytest.raises((KeyError, TypeError), match="y_transformed"):
        azs.loo_pit(likelihood)


def test_group_terms_and_saved_fits_use_the_jacobian(data, tmp_path):
    data["subject"] = np.arange(120) % 8
    fit = fit_exact("scale(log(y)) ~ x + (1 | subject)", data)
    fit.save(tmp_path / "fit.nc")
    values = fit.idata.observed_data.y.values
    untransformed = fit_exact("value ~ x + (1 | subject)", data.assign(value=values)).loo()
    expected = untransformed.elpd_i.values - np.log(data.y * np.log(data.y).std())
    assert_allclose(sr.load(tmp_path / "fit.nc").loo().elpd_i, expected)


def test_the_marginal_likelihood_is_on_the_original_scale(data, tmp_path):
    fit = fit_exact("log(y) ~ x", data, **PROPER_PRIORS)
    untransformed = fit_exact("value ~ x", data.assign(value=np.log(data.y)), **PROPER_PRIORS)
    log_density = untransformed.exact.log_marginal_likelihood
    assert fit.exact.log_marginal_likelihood == pytest.approx(log_density - np.log(data.y).sum())
    with pytest.raises(sr.StanregError, match="different outcomes"):
        sr.log_bayes_factor(fit, fit_exact("y ~ x", data, **PROPER_PRIORS))
    fit.save(tmp_path / "fit.nc", include_data=False)
    with pytest.warns(sr.StanregWarning, match="needs the rows"):
        assert sr.load(tmp_path / "fit.nc").exact.log_marginal_likelihood == log_density


INDEXES = {
    "integers": pd.Index(np.arange(120)[::-1] * 10),
    "strings": pd.Index([f"mouse {number}" for number in range(120)]),
    "duplicates": pd.Index(np.arange(120) % 7),
    "dates": pd.date_range("2020-01-01", periods=120),
    "time zone": pd.date_range("2020-01-01", periods=120, tz="Europe/Oslo"),
    "periods": pd.period_range("2020-01", periods=120, freq="M"),
    "categories": pd.CategoricalIndex(["a", "b"] * 60),
    "mixed types": pd.Index([1, "a", None, (1, 2), *range(2, 118)]),
    "levels": pd.MultiIndex.from_product([["a", "b"], range(60)], names=["mg/l", None]),
    "equal level names": pd.MultiIndex.from_product([["a", "b"], range(60)], names=["id", "id"]),
}


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_rows_are_reported_by_the_users_index(data, index, tmp_path):
    data.loc[0, "x"], data.loc[5, "y"] = np.nan, 500
    fit = fit_exact("y ~ x", data.set_axis(index))
    with pytest.warns(sr.StanregWarning, match="unreliable for 1 of") as caught:
        result = fit.loo("psis")
    assert repr(str(index[5])) in str(caught[0].message)
    for array in (result.elpd_i, result.pareto_k, result.observed):
        for level, labels in enumerate(array.coords.values()):
            assert pd.Index(labels.values).equals(
                pd.Index(index.get_level_values(level)[1:].to_numpy())
            )
        assert len(array.coords) == index.nlevels
    table = compare_without_warnings(
        {"labels": fit.loo(), "numbers": fit_exact("y ~ x", data).loo()}
    )
    assert_array_equal(table.dse, 0)

    tree = fit.posterior_predictive()
    tree["log_likelihood"] = fit.log_likelihood()["log_likelihood"]
    assert_array_equal(tree.observed_data.y - result.observed, np.zeros(119))
    with warnings.catch_warnings(action="ignore"):  # ArviZ reports the outlier too
        assert_allclose(azs.loo(tree, pointwise=True, reff=1.0).elpd_i, result.elpd_i)
        assert azs.loo_pit(tree).y.shape == (119,)
    tree.to_netcdf(tmp_path / "tree.nc", engine="h5netcdf")
    xr.testing.assert_equal(
        xr.load_datatree(tmp_path / "tree.nc").observed_data, tree.observed_data
    )
