"""Headers, sheets and binary formats give every row and column, or an error with the cause."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

import stanreg as sr
from tests.support import fit_exact

DATA = pd.DataFrame({"y": [1.5, -2.25, 3.0, 11.0], "x": [1.0, 2, 4, 3]})
BODY = DATA.to_csv(index=False, header=False)


@pytest.mark.parametrize(
    "content",
    [
        "y,x,,,\n" + BODY.replace("\n", ",7,8,9\n"),
        "Title\ny,x,,,\n" + BODY.replace("\n", ",a,b,c\n"),
        "y,x,,,\n" + BODY,
        "y,x\n" + BODY.replace("\n", ",\n"),
        'y,x,"note\n(free text)"\n' + BODY.replace("\n", ",a\n"),
        "y,x\n" + BODY.replace("-", "−").replace("11", "１１"),
        "Values,,Notes,\ny,x,a,b\n" + BODY.replace("\n", ",a,b\n"),
    ],
)
def test_irregular_text_gives_all_rows(tmp_path, content):
    (tmp_path / "data.csv").write_text(content)
    assert sr.read_table(tmp_path / "data.csv")[["y", "x"]].equals(DATA)


def test_file_without_header(tmp_path):
    (path := tmp_path / "data.csv").write_text(BODY)
    with pytest.raises(sr.StanregError, match="'1.5', '1.0'.*header=False"):
        sr.read_table(path)
    assert sr.read_table(path, names=["y", "x"]).equals(DATA)
    assert sr.read_table(path, header=False).equals(DATA.set_axis(["V1", "V2"], axis=1))
    assert list(sr.read_table(path, header=True)) == ["1.5", "1.0"]
    path.write_text("a,b\n" + BODY)
    assert sr.read_table(path, names=["y", "x"]).equals(DATA)
    with pytest.raises(sr.StanregError, match="header must be True, False or None"):
        sr.read_table(path, header=0)


def test_bim_file_keeps_its_first_row(tmp_path):
    (tmp_path / "a.bim").write_text("X\trs1\t0\t-9\tA\tG\n1\trs2\t0\t500\tC\tT\n")
    assert sr.read_table(tmp_path / "a.bim")["ID"].tolist() == ["rs1", "rs2"]


@pytest.mark.parametrize("sep", [";", "\t"])
def test_points_that_may_group_thousands_raise(tmp_path, sep):
    (path := tmp_path / "data.csv").write_text("x;y\n1;1.200\n2;950\n4;12.100\n".replace(";", sep))
    with pytest.raises(sr.StanregError, match="'1.200'.*decimal="):
        sr.read_table(path)
    assert sr.read_table(path, decimal=",")["y"].tolist() == [1200, 950, 12100]
    assert sr.read_table(path, decimal=".")["y"].tolist() == [1.2, 950, 12.1]


def test_workbook_with_merged_cells_and_a_notes_sheet(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Doses are in mg."])
    sheet = workbook.create_sheet("May")
    for row in [["Trial"], ["dose", "y"], [5, 1.5], [None, 2.5], [None, 4.5], [10, 3]]:
        sheet.append(row)
    sheet.merge_cells("A1:B1")
    sheet.merge_cells("A3:A5")
    workbook.save(tmp_path / "data.xlsx")
    assert sr.read_table(tmp_path / "data.xlsx")["dose"].tolist() == [5, 5, 5, 10]
    assert len(sr.read_table(tmp_path / "data.xlsx", skip_footer=1)) == 3


@pytest.mark.parametrize("suffix", ["csv.xz", "zip", "CSV.GZ", "feather", "dta"])
def test_other_formats_are_read_and_truncation_raises(tmp_path, suffix):
    path = tmp_path / f"data.{suffix}"
    writers = {"feather": DATA.to_feather, "dta": lambda p: DATA.to_stata(p, write_index=False)}
    writers.get(suffix, lambda p: DATA.to_csv(p, index=False))(path)
    assert sr.read_table(path).equals(DATA)
    assert sr.ols("y ~ x", path).n == 4
    path.write_bytes(path.read_bytes()[:30])
    with pytest.raises(sr.StanregError, match="cannot be read"):
        sr.read_table(path)


def test_unsupported_format_and_nul_in_path_raise(tmp_path):
    (tmp_path / "data.sav").write_bytes(b"$FL2\xff\0")
    with pytest.raises(sr.StanregError, match=".sav files are not supported"):
        sr.read_table(tmp_path / "data.sav")
    with pytest.raises(sr.StanregError, match="NUL"):
        sr.ols("y ~ x", "data\0*.csv")


@pytest.mark.parametrize("index", [pd.RangeIndex(3, 11, 2), pd.Index([5, 3, 9, 7])])
def test_named_parquet_index_is_a_column(tmp_path, index):
    DATA.set_axis(index.rename("id")).to_parquet(tmp_path / "data.parquet", row_group_size=2)
    expected = sr.ols("y ~ id", DATA.assign(id=index)).estimate
    for source in (tmp_path / "data.parquet", tmp_path, sr.read_table(tmp_path / "data.parquet")):
        np.testing.assert_allclose(sr.ols("y ~ id", source).estimate, expected)


def test_binary_parquet_column_is_text_or_raises(tmp_path):
    DATA.assign(g=[b"a", b"b"] * 2, blob=b"\xff").to_parquet(path := tmp_path / "data.parquet")
    assert fit_exact("y ~ g", path).terms == ("Intercept", "g[T.b]")
    with pytest.raises(sr.StanregError, match="'blob' is binary"):
        fit_exact("y ~ blob", path)
