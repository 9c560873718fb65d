"""No conversion changes a value, a comparison's result, a mask or a label."""

import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import stanreg as sr
from stanreg.design import column_reader
from tests.support import fit_exact

Y = np.random.default_rng(0).normal(size=24) + np.tile([0, 5, 10], 8)
DOSES = [0, 0.1, 0.5] * 8
GENOTYPES = ["wt", "het", "null"] * 8


def write_parquet(table, path):
    path.parent.mkdir(exist_ok=True)
    pyarrow.parquet.write_table(table, path)
    return path


def save_and_load(fit, directory):
    fit.save(directory / "fit.nc")
    return sr.load(directory / "fit.nc")


ARROW_CONVERSIONS = {
    "arrow": lambda table, _: table,
    "batch": lambda table, _: table.to_batches()[0],
    "polars": lambda table, _: pl.from_arrow(table),
    "arrow dtypes": lambda table, _: table.to_pandas(types_mapper=pd.ArrowDtype),
    "arrow columns": lambda table, _: {name: table[name] for name in table.column_names},
    "polars columns": lambda table, _: pl.from_arrow(table).to_dict(),
    "lists": lambda table, _: table.to_pydict(),
    "parquet": lambda table, directory: write_parquet(table, directory / "a.parquet"),
    "partitions": lambda table, directory: write_parquet(table, directory / "d/a.parquet").parent,
}


@pytest.mark.parametrize("conversion", ARROW_CONVERSIONS)
@pytest.mark.parametrize(("start", "dtype"), [(-(2**60), pa.int64()), (2**63, pa.uint64())])
def test_large_integers_with_a_null_remain_distinct(conversion, start, dtype, tmp_path):
    ids = [None, *(start + k // 2 for k in range(1, 24))]
    data = ARROW_CONVERSIONS[conversion](pa.table({"y": Y, "id": pa.array(ids, dtype)}), tmp_path)
    result = sr.ols("y ~ 0 + C(id)", data)
    assert set(result.terms) == {f"C(id)[{start + k}]" for k in range(12)}
    assert result.dropped_by_column == {"id": 1}


def test_large_group_ids_predict_after_save_and_load(tmp_path):
    ids = [None, *(2**70 + k % 3 for k in range(1, 24))]
    data = pl.DataFrame({"y": Y, "id": pl.Series(ids, dtype=pl.Int128)})
    fit = save_and_load(fit_exact("y ~ (1 | id)", data), tmp_path)
    assert_allclose(fit.predict({"id": [2**70 + 2, None]})["mean"], [10, np.nan], atol=1)


def test_integers_that_float64_rounds_are_rejected_where_it_matters():
    data = pd.DataFrame({"y": Y, "id": 2**60 + np.arange(24) % 3, "other": 2**60})
    for term in (f"I(id == {2**60 + 2})", "I(id > other)", "I(id % 2)"):
        with pytest.raises(sr.StanregError, match="last digits of 'id'"):
            sr.ols(f"y ~ {term}", data)
    assert_allclose(sr.ols(f'y ~ I(id == "{2**60 + 2}")', data).estimate[1], 7.5, atol=1)
    with pytest.raises(sr.StanregError, match="IDs as floats"):
        fit_exact("y ~ (1 | id)", data.assign(id=2.0**60 + 256 * (np.arange(24) % 3)))


@pytest.mark.parametrize("conversion", ARROW_CONVERSIONS)
def test_only_a_declared_dictionary_order_counts(conversion, tmp_path):
    for is_ordered in (False, True):
        labels = pa.DictionaryArray.from_arrays([0, 1, 2] * 8, ["c", "a", "b"], ordered=is_ordered)
        table = pa.table({"y": Y, "g": labels})
        if is_ordered and "polars" in conversion:
            table = pl.from_arrow(table).cast({"g": pl.Enum(["c", "a", "b"])}).to_arrow()
        terms = sr.ols("y ~ g", ARROW_CONVERSIONS[conversion](table, tmp_path)).terms
        expected = "ab" if is_ordered and conversion != "lists" else "bc"
        assert terms[1:] == tuple(f"g[T.{level}]" for level in expected)


def test_pandas_category_order_survives_parquet(tmp_path):
    pd.DataFrame({"y": Y, "g": pd.Categorical([*"abc"] * 8, [*"cab"])}).to_parquet(
        tmp_path / "a.pq"
    )
    for data in (tmp_path / "a.pq", tmp_path):
        assert sr.ols("y ~ g", data).terms[1:] == ("g[T.a]", "g[T.b]")


@pytest.mark.parametrize(
    "doses",
    [
        np.array(DOSES, np.float32),
        np.array(DOSES, np.float16),
        pd.array(DOSES, "Float32"),
        pd.array(DOSES, "float32[pyarrow]"),
        pd.Series([np.float32(dose) for dose in DOSES], dtype=object),
        [Decimal(f"{dose:.2f}") for dose in DOSES],
        pd.array([Decimal(f"{dose:.2f}") for dose in DOSES], pd.ArrowDtype(pa.decimal128(9, 2))),
    ],
)
@pytest.mark.parametrize(
    "term", ["C(d)", "I(d > 0.1)", "I(d == 0.1)", "C(d, levels=[0.5, 0.1, 0])"]
)
def test_narrow_floats_and_decimals_keep_their_written_values(doses, term):
    narrow, wide = (pd.DataFrame({"y": Y, "d": values}) for values in (doses, DOSES))
    actual, expected = (fit_exact(f"y ~ {term}", data) for data in (narrow, wide))
    assert_frame_equal(actual.summary(), expected.summary())
    assert_frame_equal(actual.predict(wide), expected.predict(narrow))


def test_float32_categories_match_after_save_and_load(tmp_path):
    data = pd.DataFrame({"y": Y, "d": pd.Categorical(np.array(DOSES, np.float32))})
    fit = save_and_load(fit_exact("y ~ d", data), tmp_path)
    assert fit.terms[1] == "d[T.0.1]"
    assert_allclose(fit.predict({"d": 0.1})["mean"], Y[1::3].mean())
    assert_allclose(fit.predict({"d": np.float32(0.1)})["mean"], Y[1::3].mean())


def test_stored_widened_levels_still_match(monkeypatch):
    data = pd.DataFrame({"y": Y, "d": np.array(DOSES, np.float32)})
    with monkeypatch.context() as patch:
        patch.setattr(column_reader, "_convert_to_decimal_values", lambda series, _: series)
        fit = fit_exact("y ~ C(d)", data)
    assert fit.terms[1].startswith("C(d)[T.0.1000000")
    assert_allclose(fit.predict(data[1:2])["mean"], Y[1::3].mean())


def test_masked_values_are_missing():
    mask = np.arange(24) == 0
    X, y = np.column_stack([np.ones(24), DOSES]), np.ma.array(np.where(mask, 1e6, Y), mask=mask)
    masked_matrix = np.ma.array(X, mask=np.outer(mask, [False, True]))
    expected = sr.fit_xy(X[1:], Y[1:], method="exact")
    for arguments in ((X, y), (masked_matrix, Y), (list(masked_matrix), Y)):
        assert_frame_equal(sr.fit_xy(*arguments, method="exact").summary(), expected.summary())
    assert sr.fit_xy(X, Y, weights=np.ma.array(np.ones(24), mask=mask), method="exact").n == 23
    assert expected.predict(masked_matrix)["mean"].isna().tolist() == mask.tolist()
    for values in (2**60 + np.arange(24) % 3, [*"abc"] * 8):
        masked = np.ma.array(values, mask=mask)
        for column in (masked, list(masked)):
            result = sr.ols("y ~ C(g)", {"y": y, "g": column})
            assert (len(result.terms), result.dropped_by_column) == (3, {"y": 1, "g": 1})


def test_labels_with_a_decimal_zero_look_alike():
    data = {"y": Y, "g": ["1", "2", "1.0", "2.0"] * 6}
    with pytest.warns(sr.StanregWarning, match="look alike"):
        fit_exact("y ~ (1 | g)", data)
    with pytest.warns(sr.StanregWarning, match="look alike"):
        sr.ols("y ~ 1", data, cluster="g")


@pytest.mark.parametrize("labels", [GENOTYPES, ["EU", "APAC", "NA"] * 8, ["a", "b", "?"] * 8])
@pytest.mark.parametrize("kind", ["frame", "file", "read_table", "partitions"])
def test_ambiguous_word_is_an_error_unless_declared(labels, kind, tmp_path):
    data = frame = pd.DataFrame({"y": Y, "g": labels})
    if kind == "partitions":
        for index in range(3):
            frame[2 - index :: 3].to_csv(tmp_path / f"{index}.csv", index=False)
        data = tmp_path
    elif kind != "frame":
        frame.to_csv(path := tmp_path / "a.csv", index=False)
        data = path if kind == "file" else sr.read_table(path)
    with pytest.raises(sr.StanregError, match="could be a missing value or a level"):
        sr.ols("y ~ g", data)
    assert sr.ols(f"y ~ C(g, levels={labels[:3]})", data).n == 24
    assert sr.ols(f"y ~ C(g, levels={labels[:2]})", data).dropped_by_column == {"g": 8}


@pytest.mark.parametrize("term", ["g", "(1 | g)", "(1 | g:h)", "I(g == 'wt')"])
def test_fitted_word_is_a_level_in_new_rows(term, tmp_path):
    data = pd.DataFrame({"y": Y, "g": pd.Categorical(GENOTYPES), "h": [*"ab"] * 12})
    fit = save_and_load(fit_exact(f"y ~ {term}", data), tmp_path)
    data[2:3].to_csv(tmp_path / "new.csv", index=False)
    for new in ({"g": "null", "h": "a"}, tmp_path / "new.csv"):
        assert_allclose(fit.predict(new)["mean"], fit.predict()["mean"].iloc[2])


@pytest.mark.parametrize("code", ["#NULL!", "#DIV/0!", ".a", ".Z", "./.", ".|.", "N/a", "NA"])
@pytest.mark.parametrize("labels", [["male", "female"], ["M", "F"], ["AA", "AG"]])
def test_missing_codes_among_labels_are_missing(code, labels):
    data = pd.DataFrame({"y": Y, "g": [*labels, code] * 8})
    result = sr.ols("y ~ g", data)
    assert (len(result.terms), result.dropped_by_column) == (2, {"g": 8})


@pytest.mark.parametrize("forms", [("NFC", "NFD"), ("NFD", "NFC"), ("NFD", "NFD")])
@pytest.mark.parametrize("kind", ["frame", "a.csv", "a.parquet", "partitions"])
def test_unicode_normal_forms_match(forms, kind, tmp_path):
    name, outcome, level = unicodedata.normalize(forms[0], "région durée Zürich").split()
    data = pd.DataFrame({outcome: Y, name: ["Bern", "Chur", level] * 8})
    if kind != "frame":
        path = tmp_path / kind.replace("partitions", "a.csv")
        (data.to_parquet if kind == "a.parquet" else data.to_csv)(path, index=False)
        data = tmp_path if kind == "partitions" else path
    for formula in (
        "durée ~ C(région, contr.treatment('Zürich'))",
        "`durée` ~ I(`région` == 'Zürich')",
        "durée ~ .",
    ):
        fit = fit_exact(unicodedata.normalize(forms[1], formula), data)
        assert_allclose(fit.predict(data)["mean"].iloc[2], Y[2::3].mean())


def test_dropped_rows_are_counted_for_each_column(tmp_path):
    data = pd.DataFrame({"y": Y, "x": DOSES, "w": 1.0, "unused": np.nan})
    data.loc[[0, 1, 20], "y"] = data.loc[[1, 21], "x"] = np.nan
    data.loc[5, "w"] = 0
    (tmp_path / "parts").mkdir()
    data[:12].to_parquet(tmp_path / "parts/a.parquet")
    data[12:].to_parquet(tmp_path / "parts/b.parquet")
    results = [
        save_and_load(fit_exact("y ~ x", data), tmp_path),
        fit_exact("y ~ x", data[:12]).update(data[12:]),
        fit_exact("y ~ x", tmp_path / "parts"),
        sr.ols("y ~ x", data),
        sr.select("y ~ x", data),
        sr.bootstrap("y ~ x", data, draws=10),
    ]
    for result in results:
        assert "20 used, 4 dropped" in str(result)
        assert "(y: 3, x: 2)" in str(result)
    assert "(y: 3, x: 2, w: 1)" in str(fit_exact("y ~ x", data, weights="w"))
