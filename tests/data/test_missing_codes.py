"""Missing-value codes are masked if declared, and otherwise raise an error."""

import numpy as np
import pandas as pd
import pytest

import stanreg as sr

X, NOISE = np.random.default_rng(0).normal(size=(2, 60)).round(3)
DATA = pd.DataFrame({"x": X, "y": (X + NOISE).round(3)})


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize(("code", "count"), [(-9, 6), (-999, 1), (99, 2), (9999, 1), (-99.9, 3)])
def test_far_code_raises_until_na_values_is_given(tmp_path, suffix, code, count):
    path, data = tmp_path / f"data.{suffix}", DATA.assign(y=DATA.y.mask(DATA.index < count, code))
    getattr(data, f"to_{suffix.replace('xlsx', 'excel')}")(path, index=False)
    with pytest.raises(sr.StanregError, match=f"'y' has {code} in row 0.*na_values="):
        sr.ols("y ~ x", path)
    assert sr.ols("x ~ 1", path).n == 60
    for na_values in (code, [str(code)], {"y": [code]}):
        assert sr.read_table(path, na_values=na_values)["y"].isna().sum() == count
    assert sr.read_table(path, na_values=[])["y"][0] == code


@pytest.mark.parametrize(
    "values", [range(-9, 10), range(100), [0, 1, 3, 9] * 5, [-1, 0, 1] * 5, [*range(10, 70, 3), 99]]
)
def test_values_near_the_others_are_kept(tmp_path, values):
    pd.DataFrame({"x": values}).to_csv(tmp_path / "data.csv", index=False)
    assert sr.read_table(tmp_path / "data.csv")["x"].tolist() == list(values)


def test_text_code_leaves_a_numeric_column(tmp_path):
    (tmp_path / "data.csv").write_text("x,y\n1,?\n?,?\n3,2.5\n")
    frame = sr.read_table(tmp_path / "data.csv", na_values="?")
    np.testing.assert_array_equal(frame, [[1, np.nan], [np.nan, np.nan], [3, 2.5]])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.fam", "f1 i1 0 0 1 0.5\nf2 i2 0 0 2 -9\nf3 i3 0 0 0 1.5\n"),
        ("a.fam", "f1 i1 0 0 1 1\nf2 i2 0 0 2 0\nf3 i3 0 0 1 2\n"),
        ("a.txt", "FID IID PHENO1\nf1 i1 0.5\nf2 i2 -9\nf3 i3 1.5\n"),
        ("a.psam", "#IID\tPHENO1\ni1\t0.5\ni2\t-9.0\ni3\t1.5\n"),
    ],
)
def test_plink_codes_are_missing(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert sr.read_table(tmp_path / name)["PHENO1"].isna().tolist() == [False, True, False]
    assert sr.ols("PHENO1 ~ 1", tmp_path / name).n == 2
