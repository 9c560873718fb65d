"""Invariances, over data sets and models that Hypothesis generates."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import stanreg as sr
from tests.support import fit_exact, simulate_grouped_data

deterministic_settings = settings(max_examples=20, deadline=None, derandomize=True, database=None)
tables = st.builds(simulate_grouped_data, st.integers(30, 80), st.integers(0, 10**6))
formulas = st.sampled_from(
    [
        "y ~ x * f",
        "y ~ poly(x, 2) + h",
        "y ~ scale(x) + bs(t, df=4)",
        "y ~ x + (1 | g)",
        "y ~ s(t) + x",
    ]
)
options = st.fixed_dictionaries(
    {
        "prior": st.sampled_from([sr.Flat(), sr.GPrior("n")]),
        "sigma": st.sampled_from([None, sr.InverseGamma(2)]),
        "weights": st.sampled_from([None, "w"]),
    }
)


def assert_close(actual, expected):
    assert list(actual.index) == list(expected.index)
    assert_allclose(
        actual.div(expected.sd, axis=0), expected.div(expected.sd, axis=0), rtol=1e-6, atol=1e-6
    )


@pytest.mark.slow
@deterministic_settings
@given(tables, formulas, options, st.randoms(), st.sampled_from(["numpy_nullable", "pyarrow"]))
def test_invariant_to_row_order_index_and_dtype_backend(data, formula, options, random, backend):
    shuffled = data.iloc[random.sample(range(len(data)), len(data))]
    shuffled = shuffled.set_axis(random.choices("abc", k=len(data))).convert_dtypes(
        dtype_backend=backend
    )
    assert_close(
        fit_exact(formula, shuffled, **options).summary(),
        fit_exact(formula, data, **options).summary(),
    )


STORAGE_CONVERSIONS = [
    lambda data: data.astype({"dose": "float32"}),
    lambda data: data.astype({"dose": "Float32", "g": "category", "id": "UInt64"}),
    lambda data: data.assign(dose=[Decimal(f"{dose:.3f}") for dose in data.dose]),
    lambda data: pl.from_pandas(data).cast({"dose": pl.Float32, "g": pl.Categorical}),
    lambda data: pa.table(data).replace_schema_metadata(),
    lambda data: pl.from_pandas(data).to_dict(as_series=False),
]


@pytest.mark.slow
@settings(deterministic_settings, max_examples=40)
@given(
    tables,
    st.sampled_from(["y ~ C(dose) + g", "y ~ I(dose > 0.1) + C(id)", "y ~ C(dose) + (1 | id)"]),
    st.sampled_from(STORAGE_CONVERSIONS),
    st.randoms(),
)
def test_labels_and_comparisons_are_invariant_to_storage(
    tmp_path_factory, data, formula, convert, random
):
    data["dose"] = np.resize([0, 0.1, 0.7], len(data))
    data["id"] = pd.array([None, *(2**60 + k % 4 for k in range(1, len(data)))])
    shuffled = convert(data.iloc[random.sample(range(len(data)), len(data))])
    fit, expected = fit_exact(formula, shuffled), fit_exact(formula, data)
    assert_close(fit.summary(), expected.summary())
    fit.save(path := tmp_path_factory.mktemp("fit") / "fit.nc")
    row = data[1:2].reset_index(drop=True)
    assert_close(sr.load(path).predict(convert(row)), fit.predict(row))


@pytest.mark.slow
@deterministic_settings
@given(tables, formulas, options, st.integers(0, 29), st.sampled_from(["mean", "observation"]))
def test_prediction_is_invariant_to_batching_and_saving(
    tmp_path_factory, data, formula, options, row, kind
):
    fit, path = fit_exact(formula, data, **options), tmp_path_factory.mktemp("fit") / "fit.nc"
    fit.save(path)
    single_prediction = fit.predict(data[row : row + 1], kind)
    assert_close(single_prediction, fit.predict(data[:30], kind)[row : row + 1])
    assert_frame_equal(single_prediction, sr.load(path).predict(data[row : row + 1], kind))


@pytest.mark.slow
@deterministic_settings
@given(
    tables,
    formulas,
    options,
    st.lists(st.tuples(st.integers(0, 29), st.sampled_from("yxtwfgh")), max_size=6),
)
def test_invariant_to_dropping_incomplete_rows(data, formula, options, missing_cells):
    for row, column in missing_cells:
        data.loc[row, column] = None
    fit = fit_exact(formula, data, **options)
    complete = data.dropna(subset=list(fit.record.design.roles))
    assert_frame_equal(fit.summary(), fit_exact(formula, complete, **options).summary())


@pytest.mark.slow
@deterministic_settings
@given(tables, formulas, options, st.integers(-9, 9), st.integers(-9, 9))
def test_units_rescale_the_posterior(data, formula, options, y_power, x_power):
    y_unit, x_unit = 1.7 * 10.0**y_power, 0.3 * 10.0**x_power
    unscaled = fit_exact(formula, data, **options).summary().drop(columns="p_positive")
    scaled = fit_exact(formula, data.assign(y=data.y * y_unit, x=data.x * x_unit), **options)
    x_exponent = pd.Series(
        [1 if name.split(":")[0] == "x" else 0 for name in unscaled.index], unscaled.index
    )
    assert_close(
        scaled.summary()[unscaled.columns],
        unscaled.mul(y_unit / np.power(x_unit, x_exponent), axis=0),
    )
