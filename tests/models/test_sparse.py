"""Large crossed and nested factors, against dense algebra and the dense model."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import stanreg as sr
from stanreg.design.model_data import build_model_data
from stanreg.distributions.resolved_priors import resolve_priors
from stanreg.models.mixed.model import MixedModel
from stanreg.models.registry import create_model
from stanreg.models.sparse import model as sparse_model
from stanreg.models.sparse.system import SparseSystem

CROSSED = "y ~ x + (1 | g) + (1 | h)"


def simulate_crossed_data(row_count, level_counts, seed=0):
    rng = np.random.default_rng(seed)
    g, h, k = (rng.integers(0, count, row_count) for count in level_counts)
    x, w = rng.normal(2, 1, row_count), rng.uniform(0.5, 2, row_count)
    y = x + rng.normal(size=row_count) / np.sqrt(w)
    for codes, count in zip((g, h, k), level_counts, strict=True):
        y += rng.normal(size=count)[codes] + 0.5 * (x - 2) * rng.normal(size=count)[codes]
    return pd.DataFrame({"y": y, "x": x, "w": w, "g": g, "h": h, "k": k, "block": h // 3})


def build_model(formula, data, **design):
    model_data = build_model_data(formula, data, **design)
    return create_model(model_data, resolve_priors(model_data, sr.Flat(), None), "nuts", None)


@pytest.fixture
def always_sparse(monkeypatch):
    monkeypatch.setattr(sparse_model, "MIN_SPARSE_CELL_COUNT", 1)


@pytest.mark.usefixtures("always_sparse")
def test_the_sparse_system_integrates_the_large_factors_out():
    data = simulate_crossed_data(300, (60, 35, 30))
    model = build_model("y ~ x + (x | g) + (x | h) + (1 | k)", data, weights="w")
    factor = np.diag([0.9, 0.5, 1.2, 0.7, 0.4])
    factor[1, 0], factor[4, 3] = 0.3, -0.2
    sums, table, structure = model._sums, model.model_data.rows, model.structure
    covariance, start = np.diag(1 / data.w), 0
    for grouping in structure.groupings:
        block = slice(start, start := start + len(grouping.terms))
        z = structure.build_group_matrix(grouping, table) @ factor[block, block]
        codes = grouping.encode_levels(table)
        covariance += np.equal.outer(codes, codes) * (z @ z.T)
    rows = np.column_stack([np.ones(300), data.x, data.y])
    _, gram = SparseSystem(sums, factor).solve(None)
    expected = rows.T @ np.linalg.solve(covariance, rows)
    assert_allclose(sums.triangular.T @ gram @ sums.triangular, expected, rtol=1e-8)


@pytest.mark.slow
@pytest.mark.usefixtures("always_sparse")
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (CROSSED, {"prior": sr.Normal(sd=1), "sigma": 1.5}),
        ("y ~ x + (x | g) + (x | h) + (1 | k)", {"weights": "w"}),
        ("y ~ x + s(w, k=5) + (1 | g) + (x || h) + (1 | block)", {"prior": sr.ZellnerSiow()}),
    ],
)
def test_the_sparse_and_dense_programs_have_the_same_posterior(monkeypatch, formula, options):
    data = simulate_crossed_data(600, (70, 36, 30))
    fit = sr.fit(formula, data, seed=0, **options)
    monkeypatch.setattr(sparse_model, "MIN_SPARSE_CELL_COUNT", np.inf)
    dense = sr.fit(formula, data, seed=0, **options)
    assert (fit.stan_file.name, dense.stan_file.name) == ("crossed.stan", "extended.stan")
    assert fit.check().passed
    for compute_table in (sr.Fit.summary, lambda x: x.predict(data.head(40))):
        actual, expected = compute_table(fit), compute_table(dense)
        assert (np.abs(actual["median"] - expected["median"]) < 0.2 * expected.sd).all()
    assert_allclose(fit.predict(data.head(40)).sd, dense.predict(data.head(40)).sd, rtol=0.1)


def test_small_or_unsupported_models_stay_dense():
    large = simulate_crossed_data(3000, (600, 50, 2))
    assert type(build_model(CROSSED, large)) is sparse_model.SparseMixedModel
    assert type(build_model(CROSSED, large, variance="~ x")) is MixedModel
    assert type(build_model(CROSSED, simulate_crossed_data(300, (40, 30, 2)))) is MixedModel


@pytest.mark.slow
def test_levels_beyond_the_column_limit_need_no_dense_matrix():
    model = build_model(CROSSED, simulate_crossed_data(40_000, (7000, 6000, 2)))
    tracemalloc.start()
    data = model.build_stan_job(np.random.default_rng(0)).data
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert data["C"] > 5000
    assert peak_bytes < 8 * data["C"] ** 2 / 4
