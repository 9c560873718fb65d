from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import stanreg as sr
from tests.support import fit_exact


@pytest.mark.parametrize(
    "convert",
    [
        lambda d: d.convert_dtypes(),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        lambda d: d.astype(object),
        lambda d: d.astype({"x": "string", "g": "category"}),
        lambda d: d.assign(y=[Decimal(str(y)) for y in d.y], g=d.g + " "),
        pl.from_pandas,
        lambda d: pl.from_pandas(d).lazy(),
        pa.Table.from_pandas,
        pa.RecordBatch.from_pandas,
        lambda d: pa.table(d).append_column("u", [d.y]).append_column("u", [d.y]),
        lambda d: d.to_dict("list"),
    ],
)
def test_fit_is_independent_of_frame_library_and_dtypes(small, convert):
    small.loc[2, "x"] = np.nan
    assert_frame_equal(
        fit_exact("y ~ x + g", convert(small)).summary(), fit_exact("y ~ x + g", small).summary()
    )


def test_incomplete_rows_are_dropped_once_and_reported(small):
    data = small.assign(w=np.arange(1.0, 9), unused=np.nan)
    complete = data[1:7].copy()
    data.loc[0, "y"] = data.loc[7, "x"] = np.nan
    for terms in ("x", "scale(x)", "bs(x, df=4)"):
        fit = fit_exact(f"y ~ {terms}", data, weights="w")
        assert_frame_equal(
            fit.summary(), fit_exact(f"y ~ {terms}", complete, weights="w").summary()
        )
        assert "6 used, 2 dropped" in str(fit)


def test_mutating_the_input_frame_does_not_change_the_fit(small):
    y = small.y.to_numpy().copy()
    fit = fit_exact("y ~ x", pd.DataFrame({"x": small.x, "y": y}, copy=False))
    before = fit.residuals()
    y[:] = 0
    assert_frame_equal(fit.residuals(), before)


def test_boolean_outcome_is_converted_to_zero_and_one(small):
    expected = fit_exact("y ~ x", small.assign(y=(small.y > 4) * 1.0)).summary()
    for formula, data in (("y ~ x", small.assign(y=small.y > 4)), ("y > 4 ~ x", small)):
        assert_frame_equal(fit_exact(formula, data).summary(), expected)


@pytest.mark.parametrize("token", ["n/a", ".", "NA", "", " "])
def test_missing_value_tokens_are_parsed_as_missing(small, token):
    fit = fit_exact("y ~ x", small.assign(x=[*map(str, range(1, 8)), token]))
    assert_frame_equal(fit.summary(), fit_exact("y ~ x", small[:7]).summary())


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([*"1234567", "<0.1"], "row 7 holds '<0.1'"),
        ([*"1234567", "1,5"], "row 7 holds '1,5'"),
        ([f"{k},5" for k in range(8)], "row 0 holds '0,5'"),
        ([f"{k}.5 kg" for k in range(8)], "row 0 holds '0.5 kg'"),
        ([f"{k}%" for k in range(8)], "row 0 holds '0%'"),
        ([1, 2, 3, 4, 5, 6, 7, np.inf], "infinite in row 7"),
        (["Male", "male", "Male ", "Female"] * 2, "'Male', 'male', which look alike"),
        (pd.date_range("2024-01-01", periods=8), "dates or times.*days since"),
        (pd.date_range("2024-01-01", periods=8).strftime("%d/%m/%Y"), "dates or times"),
        (pd.to_timedelta(range(8), "D"), "dates or times"),
        (["01", "02", "10", "11"] * 2, "leading zeros"),
        (["Oslo", "Oslo.", "Bergen", "Bergen"] * 2, "look alike"),
        (["a"] * 8, "single level 'a'"),
        ([None] * 8, "'x' is empty"),
        ([[1, 2]] * 8, "one number or label a row"),
        (np.arange(8) * 1e200, "too large or too small"),
    ],
)
def test_invalid_column_raises_error_with_cause(small, x, message):
    with pytest.raises(sr.StanregError, match=message):
        fit_exact("y ~ x", small.assign(x=x))


def test_genotypes_remain_distinct_and_unused_levels_are_dropped(small):
    alleles = pd.Categorical(["Aa", "AA", "aa", "AA"] * 2, ["aa", "unused", "Aa", "AA"])
    assert fit_exact("y ~ g", small.assign(g=alleles)).terms == ("Intercept", "g[T.Aa]", "g[T.AA]")
    assert len(fit_exact("y ~ g", small.assign(g=list(alleles))).terms) == 3
    with pytest.warns(sr.StanregWarning, match="look alike"):
        fit_exact("y ~ C(g)", small.assign(g=["Male", "male"] * 4))


def test_zero_weight_drops_row_and_negative_weight_raises(small):
    assert fit_exact("y ~ x", small.assign(w=[0, *[1] * 7]), weights="w").n == 7
    with pytest.raises(sr.StanregError, match="cannot be negative; row 0"):
        fit_exact("y ~ x", small.assign(w=small.x - 2), weights="w")


def test_large_integer_ids_remain_distinct(small):
    data = small.assign(id=2**60 + np.arange(8) // 2)
    assert len(fit_exact("y ~ x + (1 | id)", data).group_effects()) == 4


def test_id_predictor_is_rejected_before_large_allocation():
    data = pd.DataFrame({"y": np.arange(100_000.0), "id": [f"m{k}" for k in range(100_000)]})
    with pytest.raises(sr.StanregError, match=r"Too many levels in 'id'.*\(1 \| id\)"):
        sr.fit("y ~ id", data)


@pytest.mark.slow
@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ 0 + x", "I(-y) ~ x"])
@pytest.mark.parametrize("prior", [sr.Flat(), sr.GPrior("n"), sr.Normal(sd=5)])
def test_minimal_models_pass_check(small, formula, prior):
    assert sr.fit(formula, small, prior=prior, seed=1).check().passed


def test_printing_keeps_significant_digits(small):
    description = fit_exact("y ~ x", small.assign(x=small.x * 1e7)).describe(0.995)
    assert "99.5% interval" in description
    assert_allclose(
        float(description.split("\nx ")[1].split()[0]),
        sr.ols("y ~ x", small).estimate[1] / 1e7,
        1e-3,
    )


def test_censored_values_never_become_a_factor(small):
    with pytest.raises(sr.StanregError, match="holds '<0.1'"):
        sr.ols("y ~ d", small.assign(d=["1", "<0.1", "<0.2", "<0.3"] * 2))
    assert len(sr.ols("y ~ d", small.assign(d=["<18", "18-65", ">65", ">65"] * 2)).terms) == 3


def test_categorical_level_na_is_not_missing(small):
    fit = sr.ols("y ~ region", small.assign(region=pd.Categorical(["NA", "EU"] * 4)))
    assert (fit.n, fit.terms[1]) == (8, "region[T.NA]")


def test_group_labels_differing_only_in_case_warn(small):
    with pytest.warns(sr.StanregWarning, match="look alike"):
        sr.fit("y ~ (1 | g)", small.assign(g=["Male", "male", "f", "f"] * 2), method="exact")
