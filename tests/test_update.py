import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import stanreg as sr
from tests.support import fit_exact, simulate_grouped_data

DATA = simulate_grouped_data(90)


def assert_frames_close(actual, expected):
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-8)


@pytest.mark.parametrize("sigma", [None, 1.5, sr.InverseGamma(3, 2), sr.HalfT(3, 1)], ids=str)
@pytest.mark.parametrize("prior", [sr.Flat(), sr.Normal(sd=0.3)], ids=str)
def test_batches_equal_one_fit(prior, sigma):
    options = {"prior": prior, "sigma": sigma, "weights": "w"}
    initial_fit, full_fit = (
        fit_exact("y ~ x * h + offset(t)", rows, **options) for rows in (DATA[:30], DATA)
    )
    updated = initial_fit.update(DATA[30:31]).update(DATA[31:])
    assert_frames_close(updated.summary(), full_fit.summary())
    assert_frames_close(updated.residuals(), full_fit.residuals())
    assert updated.exact.log_evidence == pytest.approx(full_fit.exact.log_evidence)
    assert (initial_fit.n, updated.n) == (30, 90)


def test_update_keeps_the_initial_prior_and_encoding():
    initial_fit = fit_exact(
        "y ~ scale(x)", DATA[:30], prior=sr.GPrior("n", shrink_intercept=True), sigma=2.0
    )
    z = (DATA.x - DATA.x[:30].mean()) / DATA.x[:30].std()
    X = np.column_stack([np.ones(90), z])
    equivalent_prior = sr.Normal(cov=30 * 4 * np.linalg.inv(X[:30].T @ X[:30]))
    updated, full_fit = (
        initial_fit.update(DATA[30:]),
        sr.fit_xy(X, DATA.y, prior=equivalent_prior, sigma=2.0, method="exact"),
    )
    assert updated.summary().values == pytest.approx(full_fit.summary().values)
    assert "first 30 rows" in str(updated)


@pytest.mark.parametrize("prior", [sr.Flat(), sr.GPrior(9), sr.ZellnerSiow()], ids=str)
@pytest.mark.parametrize("method", ["nuts", "gibbs"])
def test_cohorts_pool_without_sharing_rows(tmp_path, prior, method):
    initial_fit = sr.fit("y ~ x + f", DATA[:40], prior=prior, method=method, seed=1)
    initial_fit.save(tmp_path / "cohort.nc", include_data=False)
    pooled = sr.load(tmp_path / "cohort.nc").update(dd.from_pandas(DATA[40:], 3))
    assert pooled.check().passed
    assert_frames_close(
        pooled.exact.summary(), initial_fit.update(DATA[40:], method="exact").summary()
    )
    with pytest.raises(sr.StanregError, match="needs the rows"):
        pooled.residuals()


def test_selected_model_needs_only_its_own_columns():
    best = sr.select("y ~ x + w", DATA[:60], always="x").fit(method="exact")
    assert best.update(DATA.loc[60:, ["y", "x"]]).n == 90


def test_invalid_updates_raise():
    with pytest.raises(sr.StanregError, match="'h' has the level 'new'"):
        fit_exact("y ~ h", DATA).update(DATA.assign(h="new"))
    with pytest.raises(sr.StanregError, match="no column 'y'"):
        fit_exact("y ~ h", DATA).update(DATA[["h"]])
    with pytest.raises(sr.StanregError, match="fixed-effects models with normal errors only"):
        fit_exact("y ~ (1 | g)", DATA).update(DATA)


def test_update_rejects_the_fitted_rows_in_any_order_and_storage(tmp_path):
    fit = fit_exact("y ~ x + f", DATA)
    fit.save(tmp_path / "fit.nc", include_data=False)
    for earlier in (fit, sr.load(tmp_path / "fit.nc")):
        for rows in (DATA, DATA[::-1].reset_index(drop=True), dd.from_pandas(DATA, 3)):
            with pytest.raises(sr.StanregError, match="90 of the 90 new rows are already"):
                earlier.update(rows)


@pytest.mark.parametrize("decimals", [1, 15])
@pytest.mark.parametrize(
    ("rows", "count"), [(slice(90), 60), (slice(10), 10), (slice(30, 60), 30), (slice(50, 90), 10)]
)
def test_update_rejects_an_overlap_with_any_earlier_batch(decimals, rows, count):
    data = DATA.round(decimals)
    fit = fit_exact("y ~ x + f", data[:30]).update(data[30:60])
    with pytest.raises(sr.StanregError, match=f"^{count} of the"):
        fit.update(data[rows])


@pytest.mark.parametrize(
    "transform",
    [np.round, np.sign, lambda y: np.maximum(y, 0), lambda y: np.log1p(np.round(np.exp(y)))],
    ids=["rounded", "binary", "censored", "log count"],
)
@pytest.mark.parametrize("replicate_count", [1, 20])
def test_update_accepts_a_replicated_design_with_equal_values(transform, replicate_count):
    rng, x = np.random.default_rng(0), np.tile(np.linspace(-2, 2, 24), replicate_count)
    first, *batches = ({"x": x, "y": transform(x + rng.normal(size=len(x)))} for _ in range(11))
    fit = fit_exact("y ~ x", first)
    assert [fit.update(batch).n for batch in batches] == [2 * len(x)] * 10


def test_update_does_not_drop_the_program():
    fit = sr.fit("y ~ x", DATA[:40], program="textbook", seed=1)
    with pytest.raises(sr.StanregError, match="program='textbook'"):
        fit.update(DATA[40:])
    assert fit.update(DATA[40:], method="exact").n == 90
