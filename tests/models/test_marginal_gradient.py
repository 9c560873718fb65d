"""The analytic gradient of the hyperparameters' posterior, and the mode search that uses it."""

import numpy as np
import pandas as pd
import pytest

import stanreg as sr
from stanreg.design.model_data import build_model_data
from stanreg.distributions.resolved_priors import resolve_priors
from stanreg.models.mixed.marginal_gradient import compute_log_posterior_and_gradient
from stanreg.models.mixed.marginalized_model import MarginalizedLinearModel
from stanreg.models.mixed.model import MixedModel
from stanreg.models.mixed.optimization import estimate_covariance, maximize_density
from stanreg.utils.limits import MAX_EFFECTS_PER_GROUP
from tests.support import simulate_grouped_data

DATA = simulate_grouped_data(80)
BALANCED_DATA = pd.DataFrame(
    {"g": np.arange(90) // 3, "x": np.arange(90) % 3, "y": np.random.default_rng(1).normal(size=90)}
)


def build_model(formula, data, **options):
    model_data = build_model_data(formula, data)
    options = {"prior": sr.Flat(), "sigma": None, "scales": None} | options
    return MixedModel(model_data, resolve_priors(model_data, **options))


@pytest.mark.parametrize(
    ("formula", "data", "options"),
    [
        ("y ~ x + (x + t | g)", DATA, {}),
        ("y ~ x + (x | g) + (x | h)", DATA, {"prior": sr.Normal(0.5, sd=0.3)}),
        ("y ~ x + s(t, k=5) + (x || g)", DATA, {"prior": sr.HyperG()}),
        ("y ~ s(t, k=5) + s(x, k=5)", DATA, {"sigma": 1.3}),
        ("y ~ x", DATA, {"errors": "student", "prior": sr.Normal(0.5, sd=0.3)}),
        ("y ~ x + (x | g)", BALANCED_DATA, {}),
    ],
    ids=["correlated", "crossed", "learned-g", "smooths", "no-effects", "pooled"],
)
def test_the_gradient_matches_finite_differences(formula, data, options):
    model = build_model(formula, data, **options).mean
    x = np.random.default_rng(0).normal(0, 0.5, len(model.layout.free_parameters))
    expected = [
        (model.compute_log_posterior(x + step) - model.compute_log_posterior(x - step)) / 2e-5
        for step in 1e-5 * np.eye(len(x))
    ]
    value, gradient = compute_log_posterior_and_gradient(model, x)
    assert value == pytest.approx(model.compute_log_posterior(x))
    np.testing.assert_allclose(gradient, expected, rtol=1e-6, atol=1e-6)


def test_the_mode_and_covariance_match_those_from_values_alone():
    model = build_model("y ~ x + (x + t | g)", DATA)
    mode, log_density = model.modes[0].approximation.mean, model.mean.compute_log_posterior
    center = maximize_density(log_density, np.zeros(len(mode.center)), 100)
    np.testing.assert_allclose(mode.center, center, atol=0.05)
    np.testing.assert_allclose(
        mode.covariance, estimate_covariance(log_density, mode.center), atol=0.01
    )


@pytest.mark.slow
def test_evaluations_are_linear_in_the_hyperparameters_at_the_limit_on_effects(monkeypatch):
    rng, group = np.random.default_rng(0), np.arange(900) % 30
    data = pd.DataFrame(rng.normal(size=(900, MAX_EFFECTS_PER_GROUP - 1))).add_prefix("x")
    terms = " + ".join(data)
    outcome = (data * rng.normal(size=(30, data.shape[1]))[group]).sum(axis=1)
    data = data.assign(y=outcome + rng.normal(size=900), g=group)
    model = build_model(f"y ~ ({terms} | g)", data)
    compute_conditional, calls = MarginalizedLinearModel.compute_conditional, []

    def count_call(*arguments):
        calls.append(None)
        return compute_conditional(*arguments)

    monkeypatch.setattr(MarginalizedLinearModel, "compute_conditional", count_call)
    center = model.modes[0].approximation.mean.center
    assert len(calls) < 3 * len(center)
    assert np.abs(compute_log_posterior_and_gradient(model.mean, center)[1]).max() < 0.05
