"""The reference density's scores against finite differences of dense SciPy densities."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import stanreg as sr
from stanreg.design.model_data import build_model_data
from stanreg.distributions.draws import Draws
from stanreg.distributions.resolved_priors import resolve_priors
from stanreg.models.mixed.model import MixedModel
from stanreg.models.mixed.reference import density as density_module
from tests.support import compute_scale_log_prior, simulate_grouped_data

DATA = simulate_grouped_data()
X = np.column_stack([np.ones(len(DATA)), DATA.x])
G, H = (pd.get_dummies(DATA[name]).to_numpy(float) for name in "gh")
PRIOR = sr.HalfT(4, 2)


def differentiate(function, x, step):
    steps = step * np.eye(len(x))
    return np.array([(function(x + h) - function(x - h)) / (2 * step) for h in steps]).T


def assert_same_scores(formula, point, build_draws, compute_expected, design=None, **options):
    """`compute_expected` is a density over the vector `point`, which `build_draws` also takes."""
    model_data = build_model_data(formula, DATA, **(design or {}))
    options = {"prior": sr.Flat(), "sigma": PRIOR, "scales": PRIOR, **options}
    density = MixedModel(model_data, resolve_priors(model_data, **options)).reference_density

    def compute_coordinates(x):
        return np.ravel([*density.compute_coordinates(build_draws(x)).values()])

    def compute_log_density(x):
        jacobian = differentiate(compute_coordinates, x, 1e-4)
        return compute_expected(x) - np.linalg.slogdet(jacobian)[1]

    point = np.array(point)
    scores = np.ravel([*density.compute_scores(build_draws(point)).coordinates.values()])
    gradient = scores @ differentiate(compute_coordinates, point, 1e-5)
    assert_allclose(gradient, differentiate(compute_log_density, point, 1e-4), rtol=1e-5, atol=1e-3)


def create_draw(coefficients, names, values, effects, variance=None):
    scalars = {name: np.full((1, 1), value) for name, value in zip(names, values, strict=True)}
    effects = tuple(values[None, None] for values in effects)
    return Draws(np.reshape(coefficients, (1, 1, -1)), scalars, {}, effects, variance)


def test_three_correlated_effects_with_weights():
    Z = np.column_stack([X, DATA.t])
    names = ["sigma", "sd(Intercept|g)", "sd(x|g)", "sd(t|g)"]
    names += ["cor(Intercept,x|g)", "cor(Intercept,t|g)", "cor(x,t|g)"]

    def compute_expected(x):
        correlation = np.array([[1, x[6], x[7]], [x[6], 1, x[8]], [x[7], x[8], 1]])
        covariance = G @ G.T * (Z @ (correlation * np.outer(x[3:6], x[3:6])) @ Z.T)
        covariance += np.diag(x[2] ** 2 / DATA.w)
        likelihood = stats.multivariate_normal.logpdf(DATA.y, X @ x[:2], covariance)
        return likelihood + compute_scale_log_prior(PRIOR, x[2:6]).sum()

    assert_same_scores(
        "y ~ x + (x + t | g)",
        [0.3, 1.1, 1.2, 0.8, 0.5, 0.4, 0.3, -0.2, 0.4],
        lambda x: create_draw(x[:2], names, x[2:], [np.zeros((5, 3))]),
        compute_expected,
        {"weights": "w"},
    )


@pytest.mark.parametrize("max_cell_count", [0, 64], ids=["rows", "gram_matrices"])
def test_crossed_factors_with_a_variance_formula(monkeypatch, max_cell_count):
    monkeypatch.setattr(density_module, "MAX_GRAM_CELLS", max_cell_count)
    u, v = np.array([[0.4], [-0.9], [0.2]]), (DATA.f == "b").to_numpy(float)

    def compute_expected(x):
        sds = x[2] * np.exp(x[5] * (v - v.mean()))
        mean, covariance = X @ x[:2] + H @ u[:, 0], x[3] ** 2 * G @ G.T + np.diag(sds**2)
        prior = stats.norm.logpdf(u, 0, x[4]).sum() + stats.norm.logpdf(x[5] * v.std(), 0, 2)
        prior += compute_scale_log_prior(PRIOR, x[2:5]).sum() + stats.norm.logpdf(x[1], 0.5, 0.3)
        return stats.multivariate_normal.logpdf(DATA.y, mean, covariance) + prior

    def build_draws(x):
        names = ["sigma", "sd(Intercept|g)", "sd(Intercept|h)"]
        variance = create_draw([0.0, x[5]], [], [], [])
        return create_draw(x[:2], names, x[2:5], [np.zeros((5, 1)), u], variance)

    assert_same_scores(
        "y ~ x + (1 | g) + (1 | h)",
        [0.3, 1.1, 1.2, 0.8, 0.5, 0.4],
        build_draws,
        compute_expected,
        {"variance": "~ f"},
        prior=sr.Normal(0.5, sd=0.3),
    )


def test_student_errors_with_a_g_prior():
    u = np.array([[0.4], [-0.9], [0.2]])

    def compute_expected(x):
        likelihood = stats.t.logpdf(DATA.y, x[4], X @ x[:2] + H @ u[:, 0], x[2]).sum()
        covariance = 9 * x[2] ** 2 * np.linalg.inv(X.T @ X)
        prior = stats.multivariate_normal.logpdf(x[:2], cov=covariance)
        prior += stats.norm.logpdf(u, 0, x[3]).sum() + stats.gamma.logpdf(x[4], 2, scale=10)
        return likelihood + prior + compute_scale_log_prior(PRIOR, x[2:4]).sum()

    assert_same_scores(
        "y ~ x + (1 | h)",
        [0.3, 1.1, 1.2, 0.8, 5.0],
        lambda x: create_draw(x[:2], ["sigma", "sd(Intercept|h)", "nu"], x[2:], [u]),
        compute_expected,
        errors="student",
        prior=sr.GPrior(9, shrink_intercept=True),
    )
