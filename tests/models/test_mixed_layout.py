"""The order, transforms and priors of the unconstrained hyperparameter vector."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import stanreg as sr
from stanreg.distributions.scale_priors import FixedValue
from stanreg.models.mixed.effect_blocks import EffectBlock
from stanreg.models.mixed.likelihoods.registry import create_likelihood
from stanreg.models.mixed.parameter_layout import build_parameter_layout

EFFECTS = (
    EffectBlock("a", sr.HalfT(np.inf, 2), 0, 0),
    EffectBlock("b", sr.HalfT(1, 3), 0, 0),
    EffectBlock("c", FixedValue(0.7), 4, 2),
)


def build_layout(df):
    error_parameters = create_likelihood(sr.Student(df)).parameters
    return build_parameter_layout(FixedValue(1.3), EFFECTS, None, error_parameters)


def test_unpack_transforms_free_entries_and_inserts_fixed_ones():
    x = np.random.default_rng(0).normal(size=(2, 5, 4))
    values = build_layout(None).unpack(x)
    assert_allclose(values.sigma, np.full((2, 5), 1.3))
    assert_allclose(values.sds, np.dstack([np.exp(x[..., :2]), np.full((2, 5), 0.7)]))
    assert_allclose(values.partial_correlations, np.tanh(x[..., 2:3]))
    assert_allclose(values.error_parameters["nu"], 1 + np.exp(x[..., 3]))
    assert_allclose(values.g, np.ones((2, 5)))
    assert build_layout(0.5).unpack(x[..., :3]).error_parameters == {}


def test_the_log_prior_includes_each_jacobian():
    differences = []
    for x in np.random.default_rng(0).normal(size=(3, 4)):
        expected = stats.halfnorm.logpdf(np.exp(x[0]), scale=2) + x[0]
        expected += stats.halfcauchy.logpdf(np.exp(x[1]), scale=3) + x[1]
        expected += -2 * np.log(np.cosh(x[2]))  # one correlation is uniform under LKJ(1)
        expected += stats.gamma.logpdf(1 + np.exp(x[3]), 2, scale=10) + x[3]
        differences.append(build_layout(None).compute_log_prior(x) - expected)
    assert np.ptp(differences) == pytest.approx(0, abs=1e-12)
