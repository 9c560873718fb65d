"""Student-t posteriors with several modes, against integration on a grid."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import gammaln, logsumexp

import stanreg as sr
from tests.support import compute_scale_log_prior

SIGMA_PRIOR = sr.HalfT(3, 10)
SLOPES = np.concatenate(
    [np.arange(-60, -1), np.sinh(np.linspace(-4, 4, 161)) / 30, np.arange(1, 180)]
)


def simulate_heights(seed, row_count=100, slope=80, error_count=1):
    """Heights in meters, of which the first `error_count` were entered in centimeters."""
    rng = np.random.default_rng(seed)
    height = rng.normal(1.7, 0.1, row_count)
    weight = 70 + slope * (height - 1.7) + rng.normal(0, 4, row_count)
    height[:error_count] *= 100
    return pd.DataFrame({"height": height, "weight": weight})


def integrate_slope_cdf(data, df=None):
    """The posterior CDF of the slope at `SLOPES`, under a flat prior and `SIGMA_PRIOR`."""
    x, y = (data.height - data.height.median()).to_numpy(), data.weight.to_numpy()
    intercepts = np.median(y) + np.linspace(-40, 40, 27) / np.sqrt(len(y))
    squares = np.square(y - intercepts[:, None, None] - SLOPES[:, None] * x)
    log_density = np.full(len(SLOPES), -np.inf)
    for nu in [df] if df else 1 + np.geomspace(0.02, 100, 13):
        log_prior = 0 if df else stats.gamma.logpdf(nu, 2, scale=10) + np.log(nu - 1)
        for sigma in np.geomspace(1, 16, 27):
            constant = gammaln((nu + 1) / 2) - gammaln(nu / 2) - np.log(np.sqrt(nu) * sigma)
            log_joint = len(y) * constant - (nu + 1) / 2 * np.log1p(squares / nu / sigma**2).sum(-1)
            log_joint += log_prior + compute_scale_log_prior(SIGMA_PRIOR, sigma) + np.log(sigma)
            log_density = np.logaddexp(log_density, logsumexp(log_joint, axis=0))
    mass = np.exp(log_density - log_density.max()) * np.gradient(SLOPES)
    return (np.cumsum(mass) - mass / 2) / mass.sum()


def fit_student(data, formula="weight ~ height", df=None, **options):
    return sr.fit(formula, data, errors=sr.Student(df), sigma=SIGMA_PRIOR, seed=1, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "slope", "error_count", "df"),
    [(3, 80, 1, None), (0, 80, 1, 4), (1, 120, 3, None), (1, 120, 8, None), (2, 0, 1, None)],
)
def test_the_dominant_mode_is_sampled(seed, slope, error_count, df):
    data = simulate_heights(seed, slope=slope, error_count=error_count)
    fit = fit_student(data, df=df)
    quantiles = fit.summary().loc["height", ["lower", "median", "upper"]].to_numpy(float)
    probabilities = np.array([0.025, 0.5, 0.975])
    mcse = np.sqrt(probabilities * (1 - probabilities) / fit.summary().ess_tail["height"])
    errors = np.interp(quantiles, SLOPES, integrate_slope_cdf(data, df)) - probabilities
    assert fit.check().passed
    assert (np.abs(errors) < 4 * mcse).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "group_sd", "options"),
    [
        ("weight ~ height + (1 | g)", 2, {}),
        ("weight ~ height + (1 | g)", 50, {}),
        ("weight ~ height + (1 | g) + (1 | h)", 50, {}),
        ("weight ~ height", 0, {"variance": "~ h"}),
        ("weight ~ height + (1 | g)", 20, {"variance": "~ h"}),
    ],
)
def test_the_dominant_mode_beside_groups_and_a_variance_formula(formula, group_sd, options):
    data = simulate_heights(3).assign(g=np.arange(100) % 10, h=list("abcd") * 25)
    data["h"] = data.h.sort_values().to_numpy()
    data["weight"] += np.random.default_rng(0).normal(0, group_sd, 10)[data.g]
    fit = fit_student(data, formula, **options)
    # The same residual without the leverage. Dropping the row instead would change nu from 2 to 20.
    data.loc[0, "weight"] -= 80 * 0.99 * data.height[0]
    data.loc[0, "height"] /= 100
    expected = fit_student(data, formula, **options).summary().loc["height"]
    assert fit.check().passed
    assert abs(fit.summary().loc["height", "median"] - expected["median"]) < expected.sd / 2


def test_two_modes_that_both_have_mass_are_named():
    data = simulate_heights(2, row_count=30)
    expected_share = np.interp(1, SLOPES, integrate_slope_cdf(data, 3))
    assert 0.1 < expected_share < 0.9
    with pytest.warns(
        sr.CheckWarning, match="separate modes.*'height' is near.*rows '0'"
    ) as caught:
        fit_student(data, df=3)
    matches = re.findall(r"near (\S+) in \w+ \(about ([\d.]+)%", str(caught[0].message))
    (low, low_percent), (high, _) = sorted((float(a), float(b)) for a, b in matches)
    assert abs(low) < 1 < 20 < high
    assert low_percent / 100 == pytest.approx(expected_share, abs=0.05)


def test_a_level_with_two_discordant_rows_fails():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"f": ["a"] * 60 + ["b"] * 2, "y": [*rng.normal(size=60), -200, 200]})
    with pytest.warns(sr.CheckWarning, match=r"separate modes.*'f\[T.b\]' is near"):
        fit_student(data, "y ~ f", df=4)
