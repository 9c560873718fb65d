"""The default prior over models, with few and with many rows per column."""

import numpy as np
import pandas as pd
import pytest

import stanreg as sr

pytestmark = pytest.mark.filterwarnings("ignore:.*cannot be fitted")


def simulate_data(n, p, seed, effects=()):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    y = X[:, : len(effects)] @ np.array(effects) + rng.normal(size=n)
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


@pytest.mark.parametrize(
    ("n", "p"), [(10, 14), (16, 14), pytest.param(20, 50, marks=pytest.mark.slow)]
)
def test_noise_gives_no_signal(n, p):
    sizes, sigma_ratios = [], []
    for seed in range(5):
        data = simulate_data(n, p, seed)
        selection = sr.select("y ~ .", data, seed=seed)
        sizes.append(selection.inclusion.sum())
        sigma_ratios.append(selection.summary().loc["sigma", "median"] / data.y.std())
    assert np.median(sizes) < 1
    assert np.median(sigma_ratios) == pytest.approx(1, abs=0.1)


@pytest.mark.slow
def test_a_sparse_signal_is_found_with_more_terms_than_rows():
    inclusion = sr.select("y ~ .", simulate_data(30, 60, 0, (3, -2, 2)), seed=1).inclusion
    assert inclusion.index[inclusion > 0.5].tolist() == ["x0", "x1", "x2"]


def test_two_rows_per_column_give_the_uniform_prior_over_sizes():
    data = simulate_data(17, 8, 0, (1,))
    expected = sr.select("y ~ .", data, model_prior="beta-binomial")
    pd.testing.assert_frame_equal(sr.select("y ~ .", data).models, expected.models)


def test_prior_odds_follow_the_documented_formula():
    data = simulate_data(12, 6, 0).assign(f=list("abcd") * 3)
    selection = sr.select("y ~ .", data, always="x0")
    term_count, b = 6, 1 + 6 * (2 - 10 / 8)
    models = selection.models.set_index("formula")
    prior = models.probability / np.exp(models.log_bayes_factor)
    assert prior["y ~ x0"] / prior["y ~ x0 + f"] == pytest.approx(b + term_count - 1)
    assert "beta-binomial(1, 5.5)" in str(selection)
