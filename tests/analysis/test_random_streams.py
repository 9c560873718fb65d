import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import stats

import stanreg as sr
from tests.support import FTO, fit_exact, run_python, simulate_grouped_data

PROPER_PRIORS = {"prior": sr.GPrior(20, shrink_intercept=True), "sigma": 1.0}
MIXED_FORMULA = "y ~ x + (1 | g)"
NEW_ROW = {"x": [1.0], "g": ["unseen"]}


def assert_independent(*samples):
    """Spearman's correlation has standard error 1 / sqrt(n - 1) under independence."""
    for first, second in combinations(map(np.ravel, samples), 2):
        assert abs(stats.spearmanr(first, second).statistic) < 5 / np.sqrt(first.size)


def draw_errors(fit, new):
    return (fit.draws.predict(new, "observation") - fit.draws.predict(new)).values


def draw_new_effects(fit, new):
    population_mean = fit.draws.predict(new, groups="population")
    return (fit.draws.predict(new, groups="new") - population_mean).values


def draw_predictive_errors(fit):
    return (fit.posterior_predictive().posterior_predictive.y - fit.draws.predict()).values[..., 0]


def draw_trend_deviations(fit):
    return (fit.draws.trend("~ 1") - fit.draws.trend("~ 1", "fixed")).values


DRAW_FUNCTIONS = {
    "errors": lambda fit: draw_errors(fit, {"x": [1.0], "g": ["g0"]}),
    "new effects": lambda fit: draw_new_effects(fit, NEW_ROW),
    "population": lambda fit: (
        fit.draws.predict(NEW_ROW, "observation", "population")
        - fit.draws.predict(NEW_ROW, "mean", "population")
    ),
    "posterior predictive": draw_predictive_errors,
    "prior": lambda fit: fit.prior_predictive(4000).prior.beta[..., 0],
    "prior predictive": lambda fit: fit.prior_predictive(4000).prior_predictive.y[..., 0],
}


@pytest.mark.parametrize("draw", DRAW_FUNCTIONS.values(), ids=DRAW_FUNCTIONS)
def test_repeated_calls_are_independent_and_reproducible(draw):
    fit, refit = (
        fit_exact(MIXED_FORMULA, simulate_grouped_data(), **PROPER_PRIORS) for _ in range(2)
    )
    samples = [draw(fit) for _ in range(3)]
    assert_independent(*samples)
    assert_array_equal(samples, [draw(refit) for _ in range(3)])


@pytest.mark.parametrize(
    "draw", [*DRAW_FUNCTIONS.values(), draw_trend_deviations], ids=[*DRAW_FUNCTIONS, "trend"]
)
def test_fits_of_different_data_are_independent(draw):
    data = simulate_grouped_data()
    datasets = data, data.assign(y=data.y + 0.01 * data.t)
    assert_independent(
        *(draw(fit_exact(MIXED_FORMULA, rows, **PROPER_PRIORS)) for rows in datasets)
    )


def test_bootstraps_of_different_data_are_independent():
    data = simulate_grouped_data()
    first, repeated, shifted = (
        sr.bootstrap("y ~ x", rows, seed=1).draws.x
        for rows in (data, data, data.assign(y=data.y + 1))
    )
    assert_array_equal(first, repeated)
    assert_independent(first, shifted)


def test_probability_that_one_observation_exceeds_another(mice):
    fit = fit_exact(FTO, mice, sigma=2, draws=10_000)
    carrier, control = (
        fit.draws.predict({"genotype": [genotype], "age": [2]}, "observation")
        for genotype in ("+/-", "-/-")
    )
    difference = fit.contrast("genotype", at={"age": 2}).iloc[0]
    expected = stats.norm.cdf(difference["mean"] / np.sqrt(difference.sd**2 + 2 * 2**2))
    assert (carrier > control).mean() == pytest.approx(expected, abs=0.004)


def test_threads_are_independent_and_their_order_is_irrelevant():
    fit, refit = (fit_exact("y ~ x", simulate_grouped_data()) for _ in range(2))
    distinct_rows = [{"x": [float(value)]} for value in range(6)]
    with ThreadPoolExecutor(4) as pool:
        distinct = list(pool.map(lambda new: draw_errors(fit, new), distinct_rows))
        identical = list(pool.map(lambda new: draw_errors(fit, new), [{"x": [9.0]}] * 6))
    assert_independent(*distinct, *identical)
    assert_array_equal(distinct[::-1], [draw_errors(refit, new) for new in distinct_rows[::-1]])


def test_pickled_copies_are_independent_for_different_rows_and_of_earlier_calls():
    fit = fit_exact("y ~ x + f", simulate_grouped_data())
    row = pd.DataFrame({"x": [1.0], "f": ["a"]})
    earlier, serialized = draw_errors(fit, row), pickle.dumps(fit)
    requests = row, row.assign(x=2.0), row.assign(f="b"), row.set_axis(["other label"])
    assert_independent(earlier, *(draw_errors(pickle.loads(serialized), new) for new in requests))


def test_a_script_reproduces_in_a_new_process():
    code = (
        f"import stanreg as sr; fit = sr.fit({FTO!r}, sr.datasets.fto(), method='exact', seed=1)\n"
        "print(*(fit.draws.predict(kind='observation').sum().item() for _ in range(2)))"
    )
    first, second = (
        run_python(code, env=os.environ | {"PYTHONHASHSEED": seed}).stdout for seed in "12"
    )
    assert first == second
    assert len(set(first.split())) == 2


def test_tables_and_reports_do_not_depend_on_earlier_calls(tmp_path):
    fit = fit_exact(MIXED_FORMULA, simulate_grouped_data(), **PROPER_PRIORS)

    def compute_results():
        fit.report(tmp_path / "report.html")
        tables = pd.concat([fit.predict(NEW_ROW, "observation", "new"), fit.trend("~ x")])
        return tables, (tmp_path / "report.html").read_bytes()

    tables_before, report_before = compute_results()
    for draw in DRAW_FUNCTIONS.values():
        draw(fit)
    tables_after, report_after = compute_results()
    assert_frame_equal(tables_before, tables_after, check_exact=True)
    assert report_before == report_after


def test_prediction_tables_use_the_stream_of_the_seed_only():
    """Saved fits rely on this stream to give the same tables in every version."""
    fit, new = (
        sr.fit("y ~ x", simulate_grouped_data(), method="gibbs", sigma=1.0, seed=7),
        {"x": [1.0]},
    )
    errors = np.random.default_rng([7, *b"prediction"]).standard_normal(4000)
    expected = np.median(fit.draws.predict(new).values.ravel() + errors)
    assert fit.predict(new, "observation")["median"].item() == pytest.approx(expected, rel=1e-12)


def test_new_groups_within_one_call():
    fit = fit_exact(MIXED_FORMULA, simulate_grouped_data())
    effects = draw_new_effects(fit, {"x": [1.0] * 4, "g": ["u", "v", "u", "g0"]})
    assert_allclose(effects[..., 0], effects[..., 2])
    assert_independent(effects[..., 0], effects[..., 1], effects[..., 3])
    unlabeled = draw_new_effects(fit, {"x": [1.0] * 2})
    assert_independent(unlabeled[..., 0], unlabeled[..., 1])


@pytest.mark.filterwarnings("ignore::stanreg.CheckWarning")
def test_mean_effects_variance_effects_and_errors_are_independent_within_one_call():
    """Given the scales, the observations match a simulation from three independent normals."""
    fit = sr.fit("y ~ 1 + (1 | g)", simulate_grouped_data(200), variance="~ (1 | g)", seed=1)
    new = {"g": [f"unseen {number}" for number in range(50)]}
    actual = fit.draws.predict(new, "observation", "new").values
    draws = fit.record.draws
    normals = np.random.default_rng(0).standard_normal((3, *actual.shape))
    mean_sd, variance_sd = (
        draws.scalar_parameters[f"sd({prefix}Intercept|g)"][..., None]
        for prefix in ("", "log_sigma:")
    )
    sigma = np.exp(draws.variance.coefficients + variance_sd * normals[0])
    expected = draws.coefficients + mean_sd * normals[1] + sigma * normals[2]
    assert stats.ks_2samp(actual.ravel(), expected.ravel()).pvalue > 1e-4
