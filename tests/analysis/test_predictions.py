import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info

import stanreg as sr
from tests.support import (
    FTO,
    LECTURE,
    build_fto_matrix,
    fit_exact,
    simulate_grouped_data,
    simulate_regression,
)


@pytest.mark.parametrize(("kind", "prefix"), [("mean", "mean_ci"), ("observation", "obs_ci")])
def test_weighted_predictions_equal_statsmodels(kind, prefix):
    data = pd.DataFrame({"x": [0, 1, 2, 3], "y": [10, 11, 13, 12], "w": [1, 1, 1, 100]})
    new = pd.DataFrame({"x": [0.5, 7, 2], "w": [4, 0.1, 1]}, index=["b", "a", "c"])
    fit = fit_exact("y ~ x", data, weights="w")
    model = sm.WLS(data.y, sm.add_constant(data.x), weights=data.w).fit()
    oracle = model.get_prediction(sm.add_constant(new.x.to_numpy()), weights=new.w.to_numpy())
    expected = oracle.summary_frame()[["mean", f"{prefix}_lower", f"{prefix}_upper"]]
    assert fit.summary()["mean"]["x"] == pytest.approx(0.5043, abs=5e-5)
    assert_allclose(fit.predict(new, kind)[["mean", "lower", "upper"]], expected)
    assert list(fit.predict(new, kind).index) == ["b", "a", "c"]


@pytest.mark.parametrize("method", ["nuts", "gibbs"])
@pytest.mark.parametrize("kind", ["mean", "observation"])
@pytest.mark.parametrize("options", [LECTURE, {"sigma": 2}, {"prior": sr.Normal(sd=2)}])
def test_mcmc_predictions_agree_with_exact_ones(mice, options, kind, method):
    sampled = sr.fit(FTO, mice, method=method, seed=1, **options).predict(mice, kind)
    expected = fit_exact(FTO, mice, **options).predict(mice, kind)
    standardized_difference = (sampled - expected).div(expected.sd, axis=0)
    assert standardized_difference[["mean", "sd"]].abs().max(axis=None) < 4 / np.sqrt(2000)


def test_prediction_matches_levels_by_label(small):
    fit, expected = fit_exact("y ~ g", small), small.y[1::2].mean()
    for g in (["b"], pd.Categorical(["b"], ["z", "b", "a"])):
        assert fit.predict(pd.DataFrame({"g": g}))["mean"].item() == pytest.approx(expected)
    for g, level_text in (("c", "'c'"), (1.0, "'1'")):
        with pytest.raises(sr.StanregError, match=f"'g' has the level {level_text}.*are 'a', 'b'"):
            fit.predict({"g": [g]})


def test_offsets_shift_predictions(small):
    data = small.assign(o=np.arange(8.0) ** 2)
    fit = fit_exact("y ~ x + offset(o)", data)
    assert_allclose(fit.summary(), fit_exact("I(y - o) ~ x", data).summary())
    assert np.diff(fit.predict({"x": [1, 1], "o": [0, 50]})["mean"]) == pytest.approx(50)
    with pytest.raises(sr.StanregError, match="no column 'o'"):
        fit.predict({"x": [1]})


def test_missing_values_keep_their_rows(small):
    data = small.set_axis([0, 1, 2, 3] * 2).assign(x=[np.nan, *range(2, 9)])
    fit = fit_exact("y ~ poly(x, 2)", data)
    assert fit.n == 7
    assert list(fit.fitted().index) == list(fit.residuals().index) == [1, 2, 3, 0, 1, 2, 3]
    predicted = fit.predict(data)
    assert predicted.iloc[0].isna().all()
    assert_allclose(predicted[1:], fit.fitted())
    assert_allclose(fit.residuals()["mean"], data.y[1:] - fit.fitted()["mean"])
    assert fit.predict(data[:1]).isna().all(axis=None)
    assert fit.predict(data[:0]).shape == (0, 6)


def test_r2_matches_its_definition(mice):
    fit = fit_exact(FTO, mice)
    explained = (fit.idata.posterior.beta.values @ build_fto_matrix()[0].T).var(axis=-1, ddof=1)
    expected = explained / (explained + fit.idata.posterior.sigma.values**2)
    assert_allclose(fit.draws.r2()[..., 0], expected)
    assert fit.r2()["mean"].item() == pytest.approx(expected.mean())


def test_predictive_groups(mice):
    fit = fit_exact(FTO, mice, prior=sr.GPrior(20, shrink_intercept=True), sigma=2)
    replicates = fit.posterior_predictive().posterior_predictive.y
    assert replicates.dims == ("chain", "draw", "row")
    assert_allclose(replicates.std(("chain", "draw")), fit.predict(kind="observation").sd, 0.05)
    X = build_fto_matrix()[0]
    prior_sd = 2 * np.sqrt(1 + 20 * np.diag(X @ np.linalg.pinv(X)))
    assert_allclose(fit.prior_predictive(4000).prior_predictive.y.std("draw")[0], prior_sd, 0.05)
    assert fit.posterior_predictive(10).posterior.sizes["draw"] == 10
    with pytest.raises(sr.StanregError, match="prior on 'Intercept', 'sigma' is improper"):
        fit_exact(FTO, mice, prior=sr.GPrior(20)).prior_predictive()


def test_summaries_do_not_allocate_a_draws_by_rows_array():
    X, y = simulate_regression(20_000, 3)
    fit = sr.fit_xy(X, y, method="gibbs", seed=1)
    tracemalloc.start()
    assert len(fit.predict(X, "observation")) == fit.loo().n_data_points == 20_000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * 20_000 * 4000 * 8


def test_chunked_predictions_match_and_restore_thread_limits(mice):
    fit = sr.fit("weight ~ genotype * age", mice, method="gibbs", seed=1)
    before = threadpool_info()
    predictions = fit.predict(mice.iloc[np.arange(1000) % 20], kind="observation")
    assert_allclose(predictions, np.tile(fit.predict(kind="observation"), (50, 1)))
    assert threadpool_info() == before


def test_predictions_do_not_depend_on_the_memory_layout_of_the_effects():
    data = simulate_grouped_data(400)
    fit = sr.fit("y ~ x + (0 + t | g)", data, method="exact", seed=1)
    draws, codes = fit.record.draws, fit.record.design.mean.groups[0].encode_levels
    effects = draws.effects[0][:, :, codes(fit.record.model_data.rows), 0].mean(axis=(0, 1))
    intercept, slope = draws.coefficients.mean(axis=(0, 1))
    expected = intercept + slope * data.x + effects * data.t
    level_major = np.moveaxis(np.moveaxis(draws.effects[0], 2, 0).copy(), 0, 2)
    for layout in (level_major, np.ascontiguousarray(level_major)):
        state = replace(fit.record, draws=replace(draws, effects=(layout,)))
        np.testing.assert_allclose(sr.Fit(state).predict()["mean"], expected)
