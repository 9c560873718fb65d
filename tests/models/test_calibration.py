"""Simulation-based calibration of the models that have no exact posterior.

Parameters are drawn from the prior and data from them. If the sampler is right, each true value's
rank among its posterior draws is uniform. STANREG_SBC_RUNS sets the number of data sets.
"""

import os

import numpy as np
import pytest
from scipy import stats

import stanreg as sr
from tests.support import simulate_grouped_data, simulate_kinship

RUN_COUNT = int(os.environ.get("STANREG_SBC_RUNS", "40"))
SD_PRIORS = {"scales": sr.HalfT(10, 1)}
MODELS = {
    "slopes": ("y ~ x + (x | g)", SD_PRIORS),
    "crossed": ("y ~ x + (1 | g) + (1 | h)", SD_PRIORS),
    "student": ("y ~ x", {"errors": "student"}),
    "student-groups": ("y ~ x + (1 | g)", {"errors": sr.Student(4), **SD_PRIORS}),
    "learned-g": ("y ~ 0 + x + t + (1 | g)", {"prior": sr.HyperG(4), **SD_PRIORS}),
    "variance": ("y ~ x", {"variance": "~ f + t"}),
    "smooths": ("y ~ s(t, k=5)", {"variance": "~ (1 | h)", **SD_PRIORS}),
    "related": (
        "y ~ x + (1 | h)",
        {"relatedness": {"g": simulate_kinship([f"g{k}" for k in range(6)])}, **SD_PRIORS},
    ),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::stanreg.CheckWarning")  # the chains are short on purpose
@pytest.mark.parametrize("name", MODELS)
def test_ranks_are_uniform(name):
    formula, options = MODELS[name]
    options = {"prior": sr.Normal(sd=[1, 1]), "sigma": sr.InverseGamma(10, 1), **options}
    options |= {
        "chains": 1,
        "draws": 99,
        "sampler": {"thin": 3, "iter_warmup": 200, "adapt_delta": 0.9},
    }
    data = simulate_grouped_data(30)
    simulated = sr.fit(formula, data, seed=0, **options).prior_predictive(RUN_COUNT)
    ranks = []
    for run in range(RUN_COUNT):
        y = simulated.prior_predictive.y.values[0, run]
        posterior = sr.fit(formula, data.assign(y=y), seed=run, **options).idata.posterior
        rank_arrays = [
            (posterior[variable].values[0] < truth.values[0, run]).sum(axis=0)
            for variable, truth in simulated.prior.items()
        ]
        ranks.append(np.concatenate([np.ravel(rank) for rank in rank_arrays]))
    scores = stats.norm.ppf((np.array(ranks) + 0.5) / 100)
    location_p_values = 2 * stats.norm.sf(np.abs(scores.mean(axis=0)) * np.sqrt(RUN_COUNT))
    scale_cdf = stats.chi2.cdf(np.square(scores).sum(axis=0), RUN_COUNT)
    p_values = np.concatenate([location_p_values, 2 * np.minimum(scale_cdf, 1 - scale_cdf)])
    assert p_values.min() > 0.001 / len(p_values)
