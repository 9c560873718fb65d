"""A row that summarizes other rows raises an error, and an observation does not."""

import numpy as np
import pandas as pd
import pytest

import stanreg as sr

Y = [9.1, 7.8, 7.2, 5.9, 5.1, 4.2, 2.8, 2.1]
ROWS = [f"p{x},{x},{y}" for x, y in enumerate(Y, 1)]


def write_rows(directory, rows, header="plot,x,y"):
    (directory / "data.csv").write_text("\n".join([header, *rows, ""]))
    return directory / "data.csv"


@pytest.mark.parametrize(
    "footer",
    [
        ["Total,36,44.2"],
        [",36,44.2"],
        ["p9,36,44.2"],
        ["Yhteensä,36,44.2"],
        ["Keskiarvo,4.5,5.53"],
        [",4.5,5.525"],
        ["Mean,4.5,5.5", "SD,2.45,2.44"],
        ["Median,4.5,5.5"],
        ["Min,1,2.1", "Max,8,9.1"],
        ["Total,36,44.2", "", "Mean,4.5,5.525"],
        ["All,4.5,44.2"],
    ],
)
def test_footer_raises_and_skip_footer_omits_it(tmp_path, footer):
    path = write_rows(tmp_path, [*ROWS, "", *footer, ",,"])
    for read in (sr.read_table, lambda path: sr.ols("y ~ x", path)):
        with pytest.raises(sr.StanregError, match=rf"Row 8 .*skip_footer={len(footer)} "):
            read(path)
    frame = sr.read_table(path, skip_footer=len(footer))
    assert sr.ols("y ~ x", frame).estimate[1] == pytest.approx(-0.998, abs=5e-4)


@pytest.mark.parametrize(
    ("rows", "index"),
    [
        (["Total,36,44.2", *ROWS], 0),
        ([*ROWS[:4], "Subtotal,10,30", *ROWS[4:], "Subtotal,26,14.2"], 4),
        ([*ROWS[:4], ",10,30.0", *ROWS[4:], ",26,14.2"], 4),
        ([*ROWS[:2], "A Summe,3,16.9", *ROWS[2:]], 2),
    ],
)
def test_summary_above_or_among_the_rows_raises(tmp_path, rows, index):
    with pytest.raises(sr.StanregError, match=f"Row {index} "):
        sr.ols("y ~ x", write_rows(tmp_path, rows))


@pytest.mark.parametrize("statistic", ["sum", "mean"])
def test_unlabeled_summary_of_a_long_file_raises(tmp_path, statistic):
    data = pd.DataFrame(np.random.default_rng(0).normal(5, 2, (6000, 2)), columns=["x", "y"])
    data.loc[6000] = data.round(2).agg(statistic)
    data.round({"sum": 2, "mean": 4}[statistic]).to_csv(tmp_path / "data.csv", index=False)
    with pytest.raises(sr.StanregError, match="Row 6000 "):
        sr.read_table(tmp_path / "data.csv")


@pytest.mark.parametrize(
    "rows",
    [
        [*ROWS, "Total,9,1.2"],
        [f"p{k},{k},{y}" for k, y in enumerate([1, 2, 3, 11, 12, 13], 1)],
        [f"p{k},{x},{2 * x}" for k, x in enumerate([1, 2, 3, 6])],
        ["a,150,10", "b,200,10", "c,150,30", "d,200,30", "center,175,20"],
    ],
)
def test_observations_are_kept(tmp_path, rows):
    assert len(sr.read_table(write_rows(tmp_path, rows))) == len(rows)


def test_note_below_the_table_names_skip_footer(tmp_path):
    path = write_rows(tmp_path, [*ROWS, "", "Source: field book", "Checked", "May"])
    with pytest.raises(sr.StanregError, match="'Source: field book'.*skip_footer="):
        sr.read_table(path)
    assert sr.read_table(path, skip_footer=3)["y"].tolist() == Y
