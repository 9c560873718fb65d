"""New fits reproduce the outputs in outputs.json."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.regression.record_outputs import EXACT_MODELS, MCMC_MODELS, OUTPUT_PATH, compute_outputs

# About 700 comparisons, so this limit gives a false failure in fewer than 1 run in 1,000.
Z_LIMIT = 5
# Standard errors times sqrt(ESS), in posterior SDs. Those of the SD and the 2.5% quantiles are for
# a Student-t with 5 degrees of freedom, because few groups give heavy tails.
STANDARD_ERRORS = {"mean": 1.0, "median": 1.26, "sd": 1.42, "lower": 4.0, "upper": 4.0}


def create_frames(outputs):
    return {name: pd.DataFrame(table["columns"], table["index"]) for name, table in outputs.items()}


def load_actual_and_expected(name):
    expected = json.loads(OUTPUT_PATH.read_text())[name]
    return create_frames(compute_outputs(name)), create_frames(expected)


@pytest.mark.parametrize("name", EXACT_MODELS)
def test_exact_outputs_are_unchanged(name):
    actual, expected = load_actual_and_expected(name)
    for table_name, table in expected.items():
        pd.testing.assert_frame_equal(
            actual[table_name], table, rtol=1e-9, atol=1e-9, obj=table_name
        )


@pytest.mark.parametrize("name", MCMC_MODELS)
def test_mcmc_outputs_are_within_monte_carlo_error(name):
    actual, expected = load_actual_and_expected(name)
    summaries = [outputs["summary"] for outputs in (actual, expected)]
    ess = [summary[["ess_bulk", "ess_tail"]].min(axis=None) for summary in summaries]
    tolerance = Z_LIMIT * np.sqrt(1 / ess[0] + 1 / ess[1])
    for table_name in ("summary", "predict_mean", "predict_observation", "contrast"):
        new, old = actual[table_name], expected[table_name]
        assert new.index.equals(old.index)
        if "g" in old.index:
            # A learned g has no moments. Its logarithm is close to normal.
            log_sd = np.log(old.loc["g", "upper"] / old.loc["g", "lower"]) / 3.92
            log_ratio = np.log(new.loc["g", "median"] / old.loc["g", "median"])
            assert abs(log_ratio) <= tolerance * STANDARD_ERRORS["median"] * log_sd
            new, old = new.drop("g"), old.drop("g")
        for column, standard_error in STANDARD_ERRORS.items():
            errors = (new[column] - old[column]).abs() / old["sd"]
            assert (errors <= tolerance * standard_error).all(), (table_name, column, errors)
    errors = (actual["loo_pointwise"] - expected["loo_pointwise"])["elpd_i"].abs()
    mcse = np.hypot(actual["loo_error"]["mcse"], expected["loo_error"]["mcse"])
    assert (errors <= Z_LIMIT * mcse).all(), errors / mcse
