"""The default priors and sampling of correlated effects do not depend on a covariate's origin."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import stanreg as sr


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(0)
    g, year = np.arange(200) // 10, np.arange(200) % 10
    h = rng.integers(0, 8, 200)
    y = rng.normal(0, 2, 20)[g] + rng.normal(0.5, 0.3, 20)[g] * (year - 4.5) + rng.normal(size=200)
    y += rng.normal(size=8)[h] + rng.normal(0, 0.2, 8)[h] * (year - 4.5)
    return pd.DataFrame({"y": y, "year": year, "g": g, "h": h})


def assert_same_distribution(first, second):
    """Compare two summary tables' medians, to five Monte Carlo errors at an ESS of 1,000."""
    assert (np.abs(first["median"] - second["median"]) < 5 * 1.25 * first.sd / np.sqrt(500)).all()
    assert_allclose(first.upper - first.lower, second.upper - second.lower, rtol=0.2)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:LOO is unreliable")
@pytest.mark.parametrize(
    ("formula", "origin", "options"),
    [
        ("y ~ year + (year | g)", 2005, {}),
        ("y ~ year + (year | g)", 2_400_000, {}),
        ("y ~ year + (year | g)", 2005, {"errors": sr.Student(5)}),
        ("y ~ year + (year | g)", 2005, {"scales": {"sd(year|g)": sr.HalfT(3, 1)}}),
        ("y ~ year + (year | g) + (year | h)", 2005, {}),
        ("y ~ year + I(year**2) + (year + I(year**2) | g)", 2005, {}),
        ("y ~ year + (year | g)", 2005, {"variance": "~ (year | h)"}),
    ],
)
def test_the_origin_changes_no_prediction(panel, formula, origin, options):
    frames = [panel, panel.assign(year=panel.year + origin)]
    fits = [sr.fit(formula, data, seed=1, **options) for data in frames]
    for groups in ("known", "population"):
        tables = [
            fit.predict(data[:10], "observation", groups)
            for fit, data in zip(fits, frames, strict=True)
        ]
        assert_same_distribution(*tables)
    assert_same_distribution(*(fit.variance_shares() for fit in fits))
    assert fits[0].loo().elpd == pytest.approx(fits[1].loo().elpd, abs=2)
    step_counts = [fit.idata.sample_stats.n_steps.mean().item() for fit in fits]
    assert step_counts[1] < 2 * step_counts[0]


def test_the_reported_covariance_is_that_of_the_reported_effects(panel):
    options = {"prior": sr.Normal(sd=[1, 1]), "sigma": 1.0, "method": "nuts", "seed": 1}
    fit = sr.fit("y ~ year + (year | g)", panel.assign(year=panel.year + 50), **options)
    prior = fit.prior_predictive(2000).prior
    intercept, slope = np.moveaxis(prior.effects_g.values[0] / prior.sd.values[0, :, None], -1, 0)
    cor = prior.cor.values[0]
    innovation = (slope - cor * intercept) / np.sqrt(1 - cor**2)
    assert_allclose(np.cov(intercept.ravel(), innovation.ravel()), np.eye(2), atol=0.03)


def test_a_user_prior_applies_to_the_sd_that_it_names(panel):
    data, narrow_prior = panel.assign(year=panel.year + 5), sr.HalfT(np.inf, 0.01)
    medians = {
        name: sr.fit("y ~ year + (year | g)", data, scales={name: narrow_prior}, seed=1)
        .summary()
        .loc["sd(Intercept|g)", "median"]
        for name in ("sd(Intercept|g)", "centered sd(Intercept|g)")
    }
    assert medians["sd(Intercept|g)"] < 0.03
    assert medians["centered sd(Intercept|g)"] > 1


def test_an_origin_that_float64_cannot_represent_is_rejected(panel):
    with pytest.raises(sr.StanregError, match=r"'year' varies by less.*center\(x\)"):
        sr.fit("y ~ year + (year | g)", panel.assign(year=panel.year + 1e10))
