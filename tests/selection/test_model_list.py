import itertools
import math
import warnings

import numpy as np
import pandas as pd
import pytest

import stanreg as sr
from stanreg.api import model_selection
from stanreg.selection.model_list import enumerate_listed_models, list_allowed_models
from tests.support import simulate_grouped_data


def simulate_columns(row_count, column_count):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(row_count, column_count))).add_prefix("x")
    return data.assign(y=data.x1 + 0.3 * data.iloc[:, -1] + rng.normal(size=row_count))


def enumerate_from_list(likelihood, method, seed, show_progress):
    models = list_allowed_models(likelihood.space, math.inf)
    return enumerate_listed_models(likelihood, models, show_progress)


GROUPED = simulate_grouped_data()
COLLINEAR = simulate_columns(6, 7).assign(x3=lambda data: 3 * data.x0, x2=0.0)
PRECISE = simulate_columns(40, 6).assign(y=lambda data: 1e8 * data.x0 + data.y)


@pytest.mark.parametrize(
    ("formula", "data", "options"),
    [
        ("y ~ h + x * f * t", GROUPED, {}),
        ("y ~ x:f + h + x + f + t", GROUPED, {"max_terms": 3, "weights": "w"}),
        ("y ~ h + x * f * t", GROUPED, {"max_terms": 2, "always": "x:f", "prior": sr.HyperG()}),
        ("y ~ h + x * f + t", GROUPED, {"max_terms": 2, "heredity": False, "sigma": 1.7}),
        ("y ~ h + x + t", GROUPED, {"prior": sr.GPrior(5, shrink_intercept=True), "always": "h"}),
        ("y ~ .", COLLINEAR, {"max_terms": 5}),
        ("y ~ .", PRECISE, {"max_terms": 3}),
    ],
)
def test_the_list_and_the_tree_give_the_same_posterior(monkeypatch, formula, data, options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        expected = sr.select(formula, data, **options)
        monkeypatch.setattr(model_selection, "_compute_posterior", enumerate_from_list)
        actual = sr.select(formula, data, **options)
    messages = [str(warning.message) for warning in caught]
    assert messages[: len(messages) // 2] == messages[len(messages) // 2 :]
    pd.testing.assert_frame_equal(
        *(s.models.set_index("formula").sort_index() for s in (actual, expected)), atol=1e-7
    )
    assert actual.inclusion.values == pytest.approx(expected.inclusion.values, abs=1e-7)
    first, second = (
        pd.concat([s.summary().drop("sigma", errors="ignore"), s.predict()])
        for s in (actual, expected)
    )
    assert first[["mean", "sd"]].values == pytest.approx(second[["mean", "sd"]].values, 1e-5, 1e-9)
    assert (abs(first["upper"] - second["upper"]) <= 0.3 * second["sd"] + 1e-9).all()


def test_more_than_64_terms_agree_with_least_squares_on_each_subset():
    data, n = simulate_columns(100, 70), 100
    selection = sr.select("y ~ .", data, max_terms=2, prior=sr.GPrior("n"), model_prior="uniform")
    centered = (data - data.mean()).to_numpy()
    y, subsets = (
        centered[:, -1],
        [c for k in range(3) for c in itertools.combinations(range(70), k)],
    )
    weights, means = np.zeros(len(subsets)), np.zeros((len(subsets), 70))
    for index, subset in enumerate(map(list, subsets)):
        means[index, subset] = np.linalg.lstsq(centered[:, subset], y)[0]
        unexplained = np.square(y - centered[:, :-1] @ means[index]).sum() / (y @ y)
        weights[index] = (1 + n) ** (-len(subset) / 2) * (1 + n * unexplained) ** ((1 - n) / 2)
    weights /= weights.sum()
    assert selection.seed is None
    assert selection.models["probability"].values == pytest.approx(np.sort(weights)[::-1])
    assert selection.models["formula"][0] == "y ~ " + " + ".join(
        f"x{k}" for k in subsets[weights.argmax()]
    )
    assert selection.inclusion.values == pytest.approx(weights @ (means != 0))
    assert selection.summary()["mean"].values[1:-1] == pytest.approx(weights @ means * n / (1 + n))


def test_too_many_allowed_models_are_rejected():
    with pytest.raises(sr.StanregError, match="max_terms that allows at most 5,000,000 models"):
        sr.select("y ~ .", simulate_columns(100, 70), max_terms=10, method="enumerate")
