import numpy as np
import pandas as pd
import pytest

import stanreg as sr
from stanreg.analysis import order_statistics
from stanreg.analysis.summaries import LinearSummarizer, summarize_draws
from tests.support import simulate_grouped_data

DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.normal(0.5, 2, shape),
    "far from zero": lambda rng, shape: rng.normal(1e9, 1, shape),
    "student": lambda rng, shape: rng.standard_t(5, shape),
    "cauchy": lambda rng, shape: rng.standard_cauchy(shape),
    "skewed": lambda rng, shape: rng.lognormal(size=shape) * 1e-100,
    "ties": lambda rng, shape: rng.normal(size=shape).round(2),
    "atom": lambda rng, shape: rng.normal(size=shape) * rng.integers(2, size=shape),
    "constant row": lambda rng, shape: rng.normal(size=shape) * np.arange(shape[0])[:, None],
}
TAILS = [(0.025, 0.5, 0.975), (1e-9, 0.5, 1.0), (0.4999, 0.5, 0.5001)]


def compute_expected_summary(values, tails):
    quantiles = np.quantile(values, tails, axis=1).T
    return np.column_stack([values.mean(1), values.std(1, ddof=1), quantiles, (values > 0).mean(1)])


@pytest.mark.parametrize("draw_count", [1024, 4000])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_summaries_equal_those_of_numpy(name, draw_count):
    values = DISTRIBUTIONS[name](np.random.default_rng(0), (200, draw_count))
    for tails in TAILS:
        expected = compute_expected_summary(values, tails)
        np.testing.assert_allclose(summarize_draws(values.copy(), tails), expected, rtol=1e-11)


@pytest.mark.parametrize("draw_count", [1024, 4000])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_selection_equals_sorting(name, draw_count):
    values = DISTRIBUTIONS[name](np.random.default_rng(0), (200, draw_count))
    values -= values.mean(axis=1, keepdims=True)
    values *= order_statistics.MAX_CODE / np.abs(values).max()
    for tails in TAILS:
        ranks = (np.array(tails) * (draw_count - 1)).astype(int)
        expected = np.sort(values)[:, np.minimum([ranks, ranks + 1], draw_count - 1)]
        actual = order_statistics.select_order_statistics(values, values.std(axis=1), ranks)
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("name", ["normal", "cauchy", "atom", "constant row"])
def test_linear_summaries_equal_those_of_the_draws(name):
    rng = np.random.default_rng(0)
    basis = DISTRIBUTIONS[name](rng, (4, 2000))
    weights, shift = rng.normal(size=(700, 4)), rng.normal(size=700) * np.linspace(0, 9, 700) ** 3
    weights[0] = 0.0
    for tails in TAILS:
        expected = compute_expected_summary(weights @ basis + shift[:, None], tails)
        actual = LinearSummarizer(basis).summarize(weights, shift, tails)
        np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-10)


def test_few_rows_of_normal_draws_are_sorted_in_full(monkeypatch):
    row_counts, sort = [], order_statistics.sort_order_statistics
    monkeypatch.setattr(
        order_statistics,
        "sort_order_statistics",
        lambda values, ranks: row_counts.append(len(values)) or sort(values, ranks),
    )
    rng = np.random.default_rng(0)
    summarizer = LinearSummarizer(rng.normal(size=(10, 4000)))
    summarizer.summarize(rng.normal(size=(500, 10)), np.zeros(500), TAILS[0])
    assert sum(row_counts) < 10


def test_a_row_has_the_same_summary_in_a_large_and_a_small_request():
    data = simulate_grouped_data(600)
    fit = sr.fit("y ~ x * f + offset(t)", data, weights="w", method="gibbs", seed=1)
    new = data.assign(x=data.x.mask(data.index == 3))
    for kind in ("mean", "observation"):
        pd.testing.assert_frame_equal(
            fit.predict(new, kind)[:20], fit.predict(new[:20], kind), rtol=1e-10
        )
    means = fit.draws.predict(data, "mean").stack(sample=("chain", "draw")).values
    expected = compute_expected_summary(data.y.to_numpy()[:, None] - means, TAILS[0])
    np.testing.assert_allclose(fit.residuals(), expected, atol=1e-10)
