"""Each file format and dialect gives the reference fit, or an error that names the cause."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import stanreg as sr
from stanreg.cli.main import main
from tests.support import fit_exact

REFERENCE_DATA = pd.DataFrame(
    {
        "id": ["007", "07", "7", "010", "007", "07", "7", "010"],
        "weight": [1.25, 1.9, 3.4, np.nan, 5.3, 5.9, 1207.4, 7.7],
        "genotype": ["+/-", "-/-"] * 4,
        "age": [1.0, 2, 3, 4, 5, 6, 7, 8],
    }
)
FORMULA = "weight ~ genotype + age"


def format_csv(**options):
    return REFERENCE_DATA.to_csv(index=False, **options)


FILE_CONTENTS = {
    "plain.csv": format_csv(),
    "semicolons.csv": format_csv(sep=";", decimal=",", lineterminator="\r\n"),
    "thousands.csv": format_csv(sep=";", decimal=",").replace("1207,4", "1.207,4"),
    "english-thousands.csv": format_csv().replace("1207.4", '"1,207.4"'),
    "spaced-thousands.csv": format_csv(sep=";", decimal=",").replace("1207,4", "1\u00a0207,4"),
    "tabs.tsv": format_csv(sep="\t", na_rep="NA"),
    "tab-commas.tsv": format_csv(sep="\t", decimal=","),
    "bom.csv": "\ufeff" + format_csv(na_rep="."),
    "old-mac.csv": format_csv(lineterminator="\r"),
    "title.csv": "Mouse study, spring\n\n" + format_csv(),
    "padded-title.csv": "Mouse study;;;\n;;;\n" + format_csv(sep=";") + ";;;\n;;;\n",
    "excel-hint.csv": "sep=;\n" + format_csv(sep=";"),
    "gaps.csv": "\n" + format_csv().replace("\n", "\n\n") + "  \n",
    "spaces.csv": format_csv().replace(",", " , "),
    "quoted.csv": format_csv(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "trailing.csv": format_csv().replace("\n", ",\n"),
    "pheno.txt": format_csv(sep=" ", na_rep="NA"),
    "aligned.pheno": REFERENCE_DATA.to_string(index=False, na_rep="NA"),
    "pandas-index.csv": REFERENCE_DATA.to_csv(),
}


def assert_matches_reference(data):
    assert_frame_equal(
        fit_exact(FORMULA, data).summary(), fit_exact(FORMULA, REFERENCE_DATA).summary()
    )
    assert (
        fit_exact("weight ~ C(id)", data).terms == fit_exact("weight ~ C(id)", REFERENCE_DATA).terms
    )
    assert_frame_equal(
        fit_exact(FORMULA, REFERENCE_DATA).predict(data),
        fit_exact(FORMULA, REFERENCE_DATA).predict(REFERENCE_DATA),
    )


@pytest.mark.parametrize("name", FILE_CONTENTS)
def test_text_dialects_match_reference(name, tmp_path):
    (tmp_path / name).write_bytes(FILE_CONTENTS[name].encode())
    assert_matches_reference(tmp_path / name)


def test_gzip_parquet_and_excel_match_reference(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(format_csv().encode()))
    REFERENCE_DATA.to_parquet(tmp_path / "a.parquet")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as workbook:
        REFERENCE_DATA.to_excel(workbook, index=False, startrow=3, startcol=1)
        workbook.sheets["Sheet1"]["A1"] = "Mouse study"
    for name in ("a.csv.gz", "a.parquet", "a.xlsx"):
        assert_matches_reference(str(tmp_path / name))


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        (format_csv().replace("id", "né").encode("cp1252"), "encoding=", {"encoding": "cp1252"}),
        (format_csv().encode("utf-16"), "encoding=", {"encoding": "utf-16"}),
        (b"weight\tage\n1,234\t1\n2,345\t2\n3,111\t4\n", "'1,234'.*decimal=", {"decimal": ","}),
        (b"weight;age\n1.234;1,5\n2.345;2\n3.111;4\n", "'1.234'.*decimal=", {"decimal": "."}),
        (b'weight,age\n"1,5",1\n"2,5",2\n"3,1",4\n', "holds '1,5'.*decimal=", {"decimal": ","}),
        (b"weight;age\n1.200;1\n950;2\n12.100;4\n", "'1.200'.*decimal=", {"decimal": ","}),
        (b"weight;age\n1.5;1\n1,500;2\n3;4\n", "holds '1,500'", {"decimal": "."}),
        (format_csv().encode() + b"1,2\n", "The line '1,2' has 2 cells", None),
        (b'weight,age,note\n1,2,a\n2,3,"b\n3,5,c\n4,6,d\n', "never closed", None),
        (b"", "holds no table", None),
        (b"weight,age\n", "No row", None),
        (b"weight,age,age\n1,2,3\n2,3,4\n", "2 columns are named 'age'", None),
    ],
)
def test_ambiguous_or_malformed_file_error_names_cause_and_option(
    content, message, options, tmp_path
):
    path = tmp_path / "data.csv"
    path.write_bytes(content)
    with pytest.raises(sr.StanregError, match=message):
        fit_exact("weight ~ age", path)
    if options:
        assert sr.read_table(path, **options).weight.dtype == float


def test_multiple_sheets_and_truncated_files_raise(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as workbook:
        REFERENCE_DATA[:2].to_excel(workbook, sheet_name="pilot", index=False)
        REFERENCE_DATA.to_excel(workbook, sheet_name="main", index=False)
    with pytest.raises(sr.StanregError, match="'pilot', 'main'.*sheet="):
        fit_exact(FORMULA, tmp_path / "a.xlsx")
    assert_matches_reference(sr.read_table(tmp_path / "a.xlsx", sheet="main"))
    for name in ("b.xlsx", "b.parquet", "b.csv.gz"):
        (tmp_path / name).write_bytes(gzip.compress(format_csv().encode())[:-20])
        with pytest.raises(sr.StanregError, match=name):
            fit_exact(FORMULA, tmp_path / name)


def test_a_relatedness_file_keeps_leading_zeros(tmp_path, capsys):
    ids = ["010", "7", "07", "007"]
    K = pd.DataFrame(np.eye(4) + np.diag([0.5, 0, 0.2], 1) + np.diag([0.5, 0, 0.2], -1), ids, ids)
    K.to_csv(tmp_path / "K.csv")
    (tmp_path / "a.csv").write_text(format_csv())
    options = ["--relatedness", "id", str(tmp_path / "K.csv"), "--method", "exact", "--seed", "0"]
    assert main(["fit", str(tmp_path / "a.csv"), "weight ~ age", *options]) == 0
    assert (
        str(fit_exact("weight ~ age", REFERENCE_DATA, relatedness={"id": K}))
        in capsys.readouterr().out
    )


def test_csv_output_escapes_text_and_round_trips(tmp_path, capsys):
    data = REFERENCE_DATA.assign(
        **{"=note": ["=1+1", "@x", "-2+3", "a,b"] * 2, "change": -REFERENCE_DATA.age}
    )
    data.to_csv(tmp_path / "a.csv", index=False)
    fit_exact(FORMULA, data).save(tmp_path / "fit.nc")
    assert main(["predict", str(tmp_path / "fit.nc"), str(tmp_path / "a.csv")]) == 0
    output = capsys.readouterr().out
    header, *rows = csv.reader(io.StringIO(output))
    assert header[4] == "'=note"
    assert [row[2] for row in rows[:2]] == ["'+/-", "'-/-"]
    assert [row[4] for row in rows[:4]] == ["'=1+1", "'@x", "'-2+3", "a,b"]
    assert [row[0] for row in rows[:3]] == ["007", "07", "7"]
    assert rows[0][5] == "-1.0"
    (tmp_path / "b.csv").write_text(output)
    assert_frame_equal(sr.read_table(tmp_path / "b.csv")[data.columns], data, check_dtype=False)


@pytest.mark.parametrize("columns", [["y", "x"], ["y", "x", "g"]])
@pytest.mark.parametrize("sep", [" ", "\t", ","])
def test_r_row_names_without_header_cell_are_parsed(small, tmp_path, columns, sep):
    small[columns].to_csv(tmp_path / "r.txt", sep=sep, index_label=False, quoting=2)
    frame = sr.read_table(tmp_path / "r.txt")
    assert frame[columns].to_dict() == small[columns].to_dict()


@pytest.mark.parametrize("name", ["numbered.csv", "numbered.xlsx"])
def test_dot_formula_excludes_saved_index_column(tmp_path, name):
    data, path = REFERENCE_DATA.drop(columns="id"), tmp_path / name
    data.to_csv(path) if name.endswith("csv") else data.to_excel(path)
    for source in (path, sr.read_table(path)):
        assert_frame_equal(
            fit_exact("weight ~ .", source).summary(), fit_exact(FORMULA, data).summary()
        )
    assert fit_exact("weight ~ `Unnamed: 0`", path).n == 7


def test_numerically_equal_labels_remain_distinct(tmp_path):
    data = REFERENCE_DATA.assign(id=["1.1", "1.10", "1.2", "1.1"] * 2)
    data.to_csv(path := tmp_path / "litters.csv", index=False)
    assert fit_exact("weight ~ 0 + C(id)", path).terms == (
        "C(id)[1.1]",
        "C(id)[1.10]",
        "C(id)[1.2]",
    )
    numeric = fit_exact("weight ~ id", data.astype({"id": float}))
    assert_frame_equal(fit_exact("weight ~ id", path).summary(), numeric.summary())
