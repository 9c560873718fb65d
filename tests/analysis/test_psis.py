import warnings

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.special import logsumexp

from stanreg.analysis.psis import compute_psis_loo


@pytest.mark.parametrize("draw_count", [4, 8, 30, 225, 226, 4000])
def test_results_equal_those_of_arviz(draw_count):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(60, draw_count)) * np.geomspace(1e-6, 80, 60)[:, None]
    log_likelihood = -np.square(z + rng.normal(size=(60, 1))) / 2 - 1000
    log_likelihood[0] = -3.0
    log_likelihood[1] = -np.minimum(rng.random(draw_count), 0.5)  # a constant tail
    log_likelihood[2] = rng.normal(size=draw_count).round()
    log_likelihood[3] = np.log(rng.random(draw_count) + 1)  # a bounded tail
    with warnings.catch_warnings(action="ignore"):
        log_weights, expected_k = array_stats.psislw(log_likelihood, axis=-1)
    log_density, pareto_k = compute_psis_loo(log_likelihood)
    np.testing.assert_allclose(pareto_k, expected_k, rtol=1e-8, atol=1e-9)
    expected = logsumexp(log_weights + log_likelihood, axis=1)
    np.testing.assert_allclose(log_density, expected, rtol=0, atol=1e-9)
