"""The commands accept the options of `read_table`, and `predict` copies its input."""

import csv
import io
import json
from pathlib import Path

import pandas as pd
import pytest

from stanreg.cli.main import main
from tests.support import fit_exact

DATA = pd.DataFrame({"g": ["1.1", "1.10", "2.1"] * 2, "y": [1.0, 11, 21, 2, 12, 22]})


@pytest.fixture
def predict_rows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_predict(fit, path, *options):
        fit.save("fit.nc")
        assert main(["predict", "fit.nc", path, *options]) == 0
        return list(csv.reader(io.StringIO(capsys.readouterr().out)))

    return run_predict


def test_predict_copies_every_cell_and_row(predict_rows):
    lines = ["g,id,price,", "1.10,123456789012345,1.50,NA", "", ",,,", "  ", "1.10,007,-1e-3, a "]
    Path("new.csv").write_text("\n".join(lines) + "\n")
    rows = predict_rows(fit_exact("y ~ C(g)", DATA), "new.csv")
    assert [",".join(row[:4]) for row in rows] == [*lines[:2], *[",,,"] * 3, lines[5]]
    means = [row[4] and round(float(row[4]), 6) for row in rows[1:]]
    assert means == [11.5, "", "", "", 11.5]


def test_predict_copies_parquet_columns(predict_rows):
    ids = pd.array([2**60 + 1, None], "Int64")
    pd.DataFrame({"g": "2.1", "id": ids, "blob": b"\xff"}).to_parquet("new.parquet")
    rows = predict_rows(fit_exact("y ~ C(g)", DATA), "new.parquet")
    assert [row[:3] for row in rows[1:]] == [["2.1", str(2**60 + 1), "ff"], ["2.1", "", "ff"]]


def test_numeric_level_matches_any_spelling_and_text_level_does_not(predict_rows, capsys):
    Path("new.csv").write_text("g\n1.10\n")
    rows = predict_rows(fit_exact("y ~ C(g)", DATA.assign(g=[0.5, 1.1, 2] * 2)), "new.csv")
    assert float(rows[1][1]) == pytest.approx(11.5)
    DATA.assign(g=["0.5", "1.1", "2"] * 2).to_csv("data.csv", index=False)
    fit_exact("y ~ C(g)", "data.csv").save("fit.nc")
    assert main(["predict", "fit.nc", "new.csv"]) == 2
    assert "the level '1.10'" in capsys.readouterr().err


@pytest.mark.parametrize("command", [["fit", "--method", "exact"], ["select"]])
def test_reading_options(tmp_path, capsys, command):
    (path := tmp_path / "data.txt").write_text("1 2.1\n2 -9\n3 3.9\n4 ?\n5 6.2\n6 7\n7 7.7\nEnd\n")
    options = ["--no-header", "--names", "x,y", "--na-values=-9,?", "--skip-footer", "1", "--json"]
    assert main([command[0], str(path), "y ~ x", *command[1:], *options]) == 0
    assert json.loads(capsys.readouterr().out)["rows"] == 5
