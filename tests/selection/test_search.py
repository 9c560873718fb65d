import numpy as np
import pandas as pd
import pytest

import stanreg as sr


def simulate_correlated_data(n, p, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    X[:, 1] = X[:, 0] + 0.05 * rng.normal(size=n)
    y = 2 * X[:, 0] + X[:, 2] + 0.3 * X[:, 3] + rng.normal(size=n)
    return pd.DataFrame(X).add_prefix("x").assign(y=y, f=rng.choice(list("abcd"), n))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        pytest.param("y ~ .", {}, marks=pytest.mark.slow),
        pytest.param("y ~ .", {"max_terms": 3}, marks=pytest.mark.slow),
        pytest.param(
            "y ~ .",
            {"prior": sr.GPrior(10), "model_prior": "uniform", "always": ["x5"]},
            marks=pytest.mark.slow,
        ),
        ("y ~ x0 + x1 + (x2 + x3 + x4 + f)**2", {"prior": sr.HyperG(), "sigma": 1.0}),
    ],
)
def test_search_agrees_with_enumeration(formula, options):
    data = simulate_correlated_data(60, 14)
    enumerated = sr.select(formula, data, **options)
    searched = sr.select(formula, data, method="search", seed=1, **options)
    assert searched.check().passed
    # A passed check bounds the standard error of an inclusion probability by 0.015.
    assert searched.inclusion.values == pytest.approx(enumerated.inclusion.values, abs=0.05)
    pd.testing.assert_frame_equal(searched.top(3), enumerated.top(3), rtol=0.1)
    assert searched.top(3).log_bayes_factor.values == pytest.approx(
        enumerated.top(3).log_bayes_factor
    )
    for actual, expected in [
        (searched.summary(), enumerated.summary()),
        (searched.predict(), enumerated.predict()),
    ]:
        assert (abs(actual["mean"] - expected["mean"]) < 0.1 * expected["sd"]).all()
    assert actual["sd"].values == pytest.approx(expected["sd"].values, rel=0.1)


@pytest.mark.slow
def test_more_terms_than_rows():
    data = simulate_correlated_data(40, 120).assign(x119=lambda d: d.x2)
    with pytest.warns(sr.StanregWarning, match="cannot be fitted"):
        selection = sr.select("y ~ .", data, seed=1)
    inclusion = selection.inclusion
    assert selection.check().passed
    assert [inclusion.x0 + inclusion.x1, inclusion.x2, inclusion.x119] == pytest.approx(
        [1, 0.5, 0.5], abs=0.08
    )
    assert inclusion["x4":"x118"].max() < 0.5
    assert "seed 1" in str(selection)
    assert selection.fit(method="exact").n == 40


@pytest.mark.slow
def test_the_same_seed_gives_the_same_search():
    data = simulate_correlated_data(30, 5)
    first = sr.select("y ~ .", data, method="search")
    assert sr.select("y ~ .", data, method="search", seed=first.seed).inclusion.equals(
        first.inclusion
    )


def test_unconverged_search_warns(monkeypatch):
    monkeypatch.setattr("stanreg.selection.search.INITIAL_STEPS", 40)
    monkeypatch.setattr("stanreg.selection.search.MAX_STEPS", 40)
    with pytest.warns(sr.CheckWarning, match="not converged"):
        assert not sr.select("y ~ .", simulate_correlated_data(100, 30), seed=1).check().passed


@pytest.mark.parametrize("formula", ["y ~ t + I(t**2) + I(t**3)", "y ~ poly(t, 3, raw=True)"])
def test_search_keeps_nearly_collinear_terms(formula):
    rng = np.random.default_rng(0)
    t = 2000 + rng.uniform(0, 10, 200)
    data = {"t": t, "y": 3 * ((t - 2005) / 5) ** 3 + 0.1 * rng.normal(size=200)}
    searched = sr.select(formula, data, method="search", seed=1)
    pd.testing.assert_frame_equal(searched.top(1), sr.select(formula, data).top(1))


@pytest.mark.parametrize("term", ["x0:x1", "x0:x1:x2"])
@pytest.mark.slow
def test_search_finds_an_interaction_whose_main_effects_are_null(term):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(5000, 30))).add_prefix("x")
    formula = f"y ~ x0 * x1 * x2 + {' + '.join(data.columns[3:])}"
    data["y"] = 0.3 * data[term.split(":")].prod(axis=1) + rng.normal(size=5000)
    searched = sr.select(formula, data, seed=1)
    assert searched.check().passed
    assert searched.inclusion[term] > 0.99
