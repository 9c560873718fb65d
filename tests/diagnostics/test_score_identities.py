"""The check of fits that have no exact posterior."""

import os
import shutil
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import stanreg as sr
from stanreg.cmdstan.compiler import PROGRAM_DIRECTORY
from stanreg.models.mixed import model
from stanreg.models.mixed.reference import density
from stanreg.models.mixed.stan_adapter import StanAdapter
from tests.diagnostics.families import FAMILIES, fit_family, inject_error, simulate_data

ERRORS = [{"shift": 0.15}, {"shift": -0.15}, {"spread": 1.1}, {"spread": 0.9}]


@pytest.fixture(scope="module")
def slopes_fit():
    return fit_family("slopes", 0)


def list_codes(check):
    return [failure.code for failure in check.failures]


def get_arrays(fit):
    return {name: variable.values for name, variable in fit.idata.posterior.data_vars.items()}


@pytest.mark.slow
def test_false_alarms_and_power_over_all_families():
    seed_count = int(os.environ.get("STANREG_BATTERY_SEEDS", 4))
    false_alarms, detections = [], []
    for name in FAMILIES:
        for seed in range(seed_count):
            fit = fit_family(name, seed)
            assert fit.check().reference == "score_identities"
            if not fit.check().passed:
                false_alarms.append((name, seed, fit.check().verdict))
            detections += [
                not sr.check(inject_error(fit, parameter, **ERRORS[(seed + k) % 4]), fit).passed
                for k, parameter in enumerate(fit.summary().index)
            ]
    print(f"{len(false_alarms)} false alarms; {sum(detections)} of {len(detections)} detected")
    assert len(false_alarms) <= len(FAMILIES) * seed_count / 200, false_alarms
    assert np.mean(detections) >= 0.95


def test_the_verdict_names_the_reference_and_the_columns_are_the_same(slopes_fit, mice):
    check, exact_check = slopes_fit.check(), sr.fit("weight ~ age", mice, seed=1).check()
    assert check.passed
    assert "satisfy the score identities" in check.verdict
    assert (check.reference, exact_check.reference) == ("score_identities", "exact")
    assert list(check.table) == list(exact_check.table)
    assert check.table.loc[slopes_fit.summary().index].notna().all(axis=None)


@pytest.mark.parametrize(
    ("error", "column", "expected"),
    [({"shift": 0.3}, "shift", 0.3), ({"spread": 1.2}, "spread", 1.2)],
)
def test_a_failure_estimates_the_error(slopes_fit, error, column, expected):
    check = sr.check(inject_error(slopes_fit, "x", **error), slopes_fit)
    assert list_codes(check) == ["score_mismatch"]
    assert check.failures[0].details["worst_parameter"] == "x"
    assert check.table.loc["x", column] == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize(
    ("key", "factor"),
    [("sd_inverse_scale", 2.0), ("partial_shape", 2.0), ("sigma_half_t_inverse_scale", 8.0)],
)
def test_a_wrong_prior_in_the_stan_data_fails(monkeypatch, key, factor):
    build_data = StanAdapter.build_data

    def build_wrong_data(adapter):
        data = build_data(adapter)
        return data | {key: np.multiply(data[key], factor)}

    monkeypatch.setattr(StanAdapter, "build_data", build_wrong_data)
    with pytest.warns(sr.CheckWarning, match="violate the score identities"):
        fit = sr.fit("y ~ x + (x | h)", simulate_data(0, 24), seed=0)
    assert list_codes(fit.check()) == ["score_mismatch"]


@pytest.mark.slow
def test_a_stan_program_without_a_jacobian_fails(monkeypatch, tmp_path):
    program_directory = shutil.copytree(PROGRAM_DIRECTORY, tmp_path / "programs")
    path = program_directory / "include/hyperparameters.stanfunctions"
    source = path.read_text()
    assert "log_x[k] + compute_half_t" in source
    # Half of the log Jacobian, since the posterior would be improper without any of it.
    path.write_text(source.replace("log_x[k] + compute_half_t", "0.5 * log_x[k] + compute_half_t"))
    monkeypatch.setattr(model, "PROGRAM_DIRECTORY", program_directory)
    with pytest.warns(sr.CheckWarning, match="violate the score identities"):
        fit = sr.fit("y ~ x + (1 | g) + (1 | h)", simulate_data(0, 45), seed=0)
    assert "score_mismatch" in list_codes(fit.check())


@pytest.mark.parametrize("name", ["crossed", "variance_cells", "variance_smooth", "student_groups"])
def test_external_draws_in_any_container_give_the_same_z_scores(name):
    fit = fit_family(name, 0)
    rows, columns = fit.summary().index, ["z_location", "z_spread"]
    expected = fit.check().table.loc[rows, columns]
    for draws in (fit.idata, get_arrays(fit)):
        table = sr.check(draws, fit).table
        pd.testing.assert_frame_equal(table.loc[rows, columns], expected, atol=1e-4)


def test_draws_of_another_model_or_out_of_range_fail(slopes_fit):
    arrays = get_arrays(slopes_fit)
    other = sr.fit("y ~ x + (x | g)", simulate_data(1), seed=0)
    assert list_codes(sr.check(arrays, other)) == ["score_mismatch"]
    for name, values in [("sigma", -arrays["sigma"]), ("cor", arrays["cor"] + 2)]:
        assert list_codes(sr.check(arrays | {name: values}, slopes_fit)) == ["non_finite_draws"]
    with pytest.raises(sr.StanregError, match="no draws of 'cor"):
        sr.check({name: x for name, x in arrays.items() if name != "cor"}, slopes_fit)


def test_wrong_effects_fail():
    fit = fit_family("crossed", 0)
    arrays = get_arrays(fit)
    assert not sr.check(arrays | {"effects_h": 1.1 * arrays["effects_h"]}, fit).passed


def test_a_saved_fit_keeps_its_check_and_is_a_reference(slopes_fit, tmp_path):
    slopes_fit.save(tmp_path / "fit.nc")
    loaded = sr.load(tmp_path / "fit.nc")
    assert loaded.check().verdict == slopes_fit.check().verdict
    assert sr.check(slopes_fit.idata, loaded).passed
    assert not sr.check(inject_error(slopes_fit, "sigma", shift=0.2), loaded).passed


def test_a_thinned_check_detects_the_error_that_it_states(slopes_fit, monkeypatch):
    monkeypatch.setattr(density, "MAX_ELEMENT_COUNT", 1)
    check = sr.check(slopes_fit.idata, slopes_fit)
    assert "The identities used 1,000 of the draws, which detect a shift of 0." in check.verdict
    shift = check.statistics["thinning"]["detectable_shift"]
    assert not sr.check(inject_error(slopes_fit, "x", shift=shift), slopes_fit).passed


def test_the_check_holds_no_array_of_draws_by_rows():
    fit = sr.fit("y ~ x", simulate_data(0, 4000), errors=sr.Student(8), seed=0)
    reference = fit.record.create_model().reference_density
    tracemalloc.start()
    reference.compute_scores(fit.record.draws)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 4000 * fit.record.draws.size * 8 / 4
