"""The data and the output of users' Stan programs."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import stanreg as sr
from stanreg.cmdstan.output import StanOutput
from stanreg.models.program_interface import read_other_variables, read_required_variable
from stanreg.testing import assert_matches_exact
from tests.support import FTO, LECTURE, build_fto_matrix, simulate_grouped_data
from tests.testing.variants import VARIANTS, select_variant

GROUPS = Path(__file__).parent / "programs/groups.stan"
DATA = simulate_grouped_data(60)


@pytest.fixture(scope="module")
def custom_fit():
    return sr.fit(FTO, sr.datasets.fto(), program=VARIANTS, seed=1, **select_variant(**LECTURE))


def test_build_stan_data_equals_the_data_of_a_fit(mice):
    fit = sr.fit(FTO, mice, program="textbook", seed=1, **LECTURE)
    assert_equal(sr.build_stan_data(FTO, mice, **LECTURE), fit.stan_data)


def test_group_entries():
    scales = sr.HalfT(float("inf"), 2)
    data = sr.build_stan_data("y ~ x + (x | g)", DATA, weights="w", scales=scales)
    assert (data["J"], data["q"], data["sigma_df"]) == (5, 2, 3)
    assert_array_equal(data["group"], DATA.g.str[1].astype(int) + 1)
    assert_allclose(data["Z"], np.column_stack([np.sqrt(DATA.w), np.sqrt(DATA.w) * DATA.x]))
    assert_array_equal([data["sd_df"], data["sd_scale"]], [[1e15, 1e15], [2, 2]])


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"program": None, "stan_data": {"a": 1}}, "only with program="),
        ("y ~ x", {"stan_data": [1]}, "must be a dict"),
        ("y ~ x", {"stan_data": {"a b": 1}}, "not a Stan identifier"),
        ("y ~ x", {"stan_data": {"a": "text"}}, "rectangular array of numbers"),
        ("y ~ x", {"stan_data": {"a": [[1], [1, 2]]}}, "rectangular array of numbers"),
        ("y ~ x", {"stan_data": {"g": 5}}, "stan_data sets 'g'"),
        ("y ~ (1 | g) + (1 | h)", {}, "several grouping factors"),
        ("y ~ s(t)", {}, "a smooth"),
        ("y ~ x", {"errors": "student"}, "non-normal errors"),
        ("y ~ x", {"variance": "~ f"}, "a variance formula"),
        ("y ~ (1 | g)", {"program": "textbook"}, "take no group terms"),
    ],
)
def test_invalid_arguments(formula, options, message):
    with pytest.raises(sr.StanregError, match=message):
        sr.fit(formula, DATA, **{"program": VARIANTS} | options)


def test_variables_of_every_type_are_read():
    columns = [
        "lp__",
        "beta.1",
        "m.1.1",
        "m.2.1",
        "m.1.2",
        "m.2.2",
        "z.real",
        "z.imag",
        "t:1",
        "t:2.1",
        "t:2.2",
        "t_1",
    ]
    output = StanOutput(columns, np.arange(12.0).reshape(1, 1, 12), "")
    variables = {k: v[0, 0].tolist() for k, v in read_other_variables(output, ["beta"]).items()}
    assert variables == {"m": [[2, 4], [3, 5]], "z": [6, 7], "t_1_": 8, "t_2": [9, 10], "t_1": 11}
    with pytest.raises(sr.StanregError, match=r"my.stan must output vector\[3\] beta"):
        read_required_variable(output, Path("my.stan"), "beta", (3,))


@pytest.mark.slow
def test_other_variables_reach_idata(custom_fit):
    posterior, (X, y) = custom_fit.idata.posterior, build_fto_matrix()
    assert_allclose(posterior["residual"], y - posterior["beta"].values @ X.T, atol=1e-10)
    assert_array_equal(posterior["grid"][2, 5], [[11, 12, 13], [21, 22, 23]])
    assert_array_equal(posterior["term_"], posterior["beta"].sel(term="Intercept"))
    assert "variants.stan" in str(custom_fit)
    assert_matches_exact(custom_fit.idata, custom_fit)


@pytest.mark.slow
def test_other_variables_are_saved_only_with_the_data(custom_fit, tmp_path):
    custom_fit.save(tmp_path / "full.nc")
    loaded = sr.load(tmp_path / "full.nc")
    xr.testing.assert_identical(loaded.idata, custom_fit.idata)
    assert_equal(loaded.stan_data, custom_fit.stan_data)
    custom_fit.save(tmp_path / "redacted.nc", include_data=False)
    assert list(sr.load(tmp_path / "redacted.nc").idata.posterior) == ["beta", "sigma"]
    residual = custom_fit.idata.posterior["residual"].values[0, 0, 0].tobytes()
    for content in (residual, b"residual_dim", b"beta_form"):
        assert content in (tmp_path / "full.nc").read_bytes()
        assert content not in (tmp_path / "redacted.nc").read_bytes()


@pytest.mark.slow
def test_errors_and_warnings_name_the_file(mice, tmp_path):
    with pytest.raises(sr.StanregError, match=r"(?s)variants.stan: Chain.*beta_form") as error:
        sr.fit(FTO, mice, program=VARIANTS)
    assert "model.stan" not in str(error.value)
    with pytest.warns(sr.CheckWarning, match="from variants.stan"):
        sr.fit(FTO, mice, program=VARIANTS, seed=1, **select_variant(**LECTURE, bug="Jacobian"))
    (tmp_path / "typo.stan").write_text("parameters { real beta }")
    with pytest.raises(sr.StanregError, match="in 'typo.stan', line 1"):
        sr.fit(FTO, mice, program=tmp_path / "typo.stan")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("term", "reference"),
    [("1 | g", "exact"), ("x || g", "score_identities"), ("x + t | g", "score_identities")],
)
def test_program_with_a_group_term(term, reference, tmp_path):
    formula, entries = f"y ~ x + ({term})", {"is_correlated": "||" not in term, "scale_factor": 1}
    options = {"weights": "w", "program": GROUPS, "seed": 1}
    fit = sr.fit(formula, DATA, stan_data=entries, **options)
    assert_matches_exact(fit)
    assert fit.check().reference == reference
    default_fit = sr.fit(formula, DATA, weights="w", seed=1)
    assert fit.summary().index.equals(default_fit.summary().index)
    # The fitted values from the program's own effects agree with those from the redrawn effects.
    data, posterior = fit.stan_data, fit.idata.posterior.mean(["chain", "draw"])
    effects = (data["Z"] * posterior["u"].values[data["group"] - 1]).sum(axis=1)
    expected = (data["X"] @ posterior["beta"].values + effects) / np.sqrt(DATA.w)
    fitted = fit.fitted()
    assert (np.abs(fitted["mean"] - expected) < 5 * fitted["sd"] * np.sqrt(2 / 400)).all()
    fit.save(tmp_path / "fit.nc")
    xr.testing.assert_identical(sr.load(tmp_path / "fit.nc").idata, fit.idata)
    with pytest.warns(sr.CheckWarning, match=r"sd\("):
        sr.fit(formula, DATA, stan_data=entries | {"scale_factor": 0.3}, **options)
