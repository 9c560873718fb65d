import os
import signal
import sys

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import stanreg as sr
from stanreg.cli.main import main
from tests.support import fit_exact, simulate_grouped_data

FORMULA = "y ~ x * h + C(t > 2.9) + poly(t, 2, raw=True) + offset(w)"
DATA = simulate_grouped_data(400).sort_values(
    "h", ignore_index=True
)  # the last level occurs only in late partitions
DATA.loc[::17, "x"], DATA.loc[5::41, "h"] = np.nan, None


def write_partitions(parts, directory, kind):
    for index, part in enumerate(parts):
        if kind == "parquet":
            part.to_parquet(directory / f"{index:02}.parquet", row_group_size=30)
        else:
            part.to_csv(directory / f"{index:02}.{kind}", index=False)
    return directory


def split_frame(frame, boundaries):
    return [
        frame.iloc[start:stop]
        for start, stop in zip([0, *boundaries], [*boundaries, len(frame)], strict=True)
    ]


def assert_fits_equal(actual, expected):
    pd.testing.assert_frame_equal(actual.summary(), expected.summary(), rtol=1e-9, atol=1e-12)
    assert actual.n == expected.n


@pytest.mark.parametrize("boundaries", [[], [0, 1, 1, 2, 399], list(range(7, 400, 30))], ids=len)
@pytest.mark.parametrize("kind", ["dask", "parquet", "csv", "csv.gz"])
def test_results_do_not_depend_on_partitioning(tmp_path, monkeypatch, kind, boundaries):
    monkeypatch.setattr("stanreg.data.partitions._TASK_CELLS", 500)
    monkeypatch.setattr("stanreg.data.files.BATCH_CELLS", 200)
    parts = split_frame(DATA, boundaries)
    data = (
        dd.from_map(lambda index: parts[index], range(len(parts)), meta=DATA[:0])
        if kind == "dask"
        else write_partitions(parts, tmp_path, kind)
    )
    options = {"prior": sr.GPrior("n"), "weights": "w"}
    actual, expected = fit_exact(FORMULA, data, **options), fit_exact(FORMULA, DATA, **options)
    assert_fits_equal(actual, expected)
    assert str(actual) == str(expected)
    assert sr.log_bayes_factor(actual, expected) == pytest.approx(0, abs=1e-9)
    assert_fits_equal(sr.ols(FORMULA, data), sr.ols(FORMULA, DATA))
    assert_fits_equal(sr.select(FORMULA, data), sr.select(FORMULA, DATA))


@pytest.mark.slow
def test_nuts_and_the_command_line(tmp_path, capsys):
    pattern = str(write_partitions(split_frame(DATA, [100]), tmp_path, "csv") / "*.csv")
    fit = sr.fit("y ~ x + h", pattern, sigma=sr.HalfT(3, 1), seed=1)
    assert fit.check().passed
    assert fit.predict(pattern).equals(fit.predict(sr.read_table(pattern)))
    with pytest.raises(sr.StanregError, match="needs the rows"):
        fit.loo()
    assert main(["fit", pattern, "y ~ x + h", "--sigma", "HalfT(3, 1)", "--seed", "1"]) == 0
    assert capsys.readouterr().out == f"{fit}\n"
    assert main(["select", str(tmp_path), "y ~ x + h"]) == 0


def test_dtypes_that_differ_between_files(tmp_path):
    data = simulate_grouped_data(120).assign(
        x=lambda frame: frame.x.round(), k=["1", "2"] * 20 + list("abcd") * 20
    )
    a, b, c = split_frame(data, [40, 80])
    parts = [
        a.assign(x=a.x.astype("int8"), k=a.k.astype(int)),
        a.assign(f=np.nan, x=None),
        b.assign(x=b.x.astype(str), f=b.f.astype("category"))[data.columns[::-1]],
        c.convert_dtypes().assign(extra=1),
    ]
    assert_fits_equal(
        fit_exact("y ~ x + f + k", write_partitions(parts, tmp_path, "parquet")),
        fit_exact("y ~ x + f + k", data),
    )


def test_declared_levels_and_hive_partitioning(tmp_path):
    data = simulate_grouped_data(90).assign(
        f=lambda frame: pd.Categorical(frame.f, ["b", "unused", "a"])
    )
    data.to_parquet(tmp_path, partition_cols=["h"])
    (tmp_path / "_SUCCESS").touch()
    assert_fits_equal(fit_exact("y ~ f + h", tmp_path), fit_exact("y ~ f + h", data))


def test_levels_that_differ_between_partitions_keep_the_in_memory_order(tmp_path):
    data = DATA.assign(k=np.resize([4, 8, 12], len(DATA))).dropna()
    data.to_parquet(tmp_path, partition_cols=["k"])
    assert_fits_equal(fit_exact("y ~ C(k)", tmp_path), fit_exact("y ~ C(k)", data))
    reversed_data = dd.from_pandas(data[::-1].reset_index(), 5).astype({"h": "category"})
    assert_fits_equal(fit_exact("y ~ h", reversed_data), fit_exact("y ~ h", data))


def test_leading_zeros_in_a_later_file_are_not_parsed_as_numbers(tmp_path):
    sites = [
        DATA.assign(site=np.resize(codes, len(DATA))) for codes in (["10", "11"], ["01", "02"])
    ]
    with pytest.raises(sr.StanregError, match="leading zeros"):
        fit_exact("y ~ site", write_partitions(sites, tmp_path, "csv"))


@pytest.mark.parametrize(
    ("codes", "levels"),
    [
        ([["2.50", "3"], ["2.50", "V1"]], ["2.50", "3", "V1"]),
        ([["1.1", "2.1"], ["1.10", "2.1"]], ["1.1", "1.10", "2.1"]),
        ([["1", "2"], ["1.0", "3.0"], ["1.0", "1.1", "1.10"]], ["1", "1.1", "1.10", "2", "3"]),
    ],
)
def test_labels_are_read_as_text_in_every_partition(tmp_path, codes, levels):
    files = [DATA.assign(code=np.resize(labels, len(DATA))) for labels in codes]
    fit = fit_exact("y ~ 0 + C(code)", write_partitions(files, tmp_path, "csv"))
    assert fit.terms == tuple(f"C(code)[{level}]" for level in levels)


def test_label_stored_as_both_number_and_text_raises(tmp_path):
    files = [DATA.assign(code=np.resize(codes, len(DATA))) for codes in ([2.5, 3], ["2.50", "V1"])]
    with pytest.raises(sr.StanregError, match="'2.50' in one partition"):
        fit_exact("y ~ C(code)", write_partitions(files, tmp_path, "parquet"))


def test_level_with_only_dropped_rows_is_omitted(tmp_path):
    data = DATA.assign(y=DATA.y.mask(DATA.h == "h0"))
    assert_fits_equal(
        fit_exact("y ~ h", write_partitions(split_frame(data, [50, 200]), tmp_path, "csv")),
        fit_exact("y ~ h", data),
    )


def test_partitioning_preserves_accuracy_on_ill_conditioned_data():
    """Rounding error varies by a factor of ten between designs, so medians are compared."""
    estimates = []
    for x in np.sort(np.random.default_rng(0).uniform(1, 2, (15, 60_000))):
        data = pd.DataFrame({"x": x, "y": np.polyval(np.ones(9), x)})
        q, r = np.linalg.qr(np.vander(x, 9))
        sources = data, dd.from_pandas(data, npartitions=37)
        actual = [sr.ols("y ~ poly(x, 8, raw=True)", source).estimate for source in sources]
        estimates.append([*actual, np.linalg.solve(r, q.T @ data.y)])
    in_memory_error, partitioned_error, householder_error = np.median(
        np.abs(np.array(estimates) - 1).max(axis=2), axis=0
    )
    assert partitioned_error < 3 * in_memory_error
    assert max(in_memory_error, partitioned_error) < 10 * householder_error


@pytest.mark.parametrize(
    "kind", ["shifted", "powers", "sorted", "outlier", "sparse", "collinear", "exact"]
)
def test_r_factor_is_as_accurate_as_householder_qr(kind):
    rng = np.random.default_rng(0)
    n = 400_000
    X = np.column_stack([np.ones(n), rng.integers(1, 60, (n, 5))])
    X[:, 1:] = {
        "shifted": X[:, 1:] + 1.7e9,
        "powers": (X[:, 1:2] + 100) ** np.arange(1, 6),
        "sorted": np.arange(n)[:, None] // 1000 * X[:, 1:],
        "outlier": X[:, 1:] * np.where(np.arange(n) == n // 2, 1e9, 1)[:, None],
        "sparse": X[:, 1:] * (rng.random((n, 5)) < 1e-4),
        "collinear": X[:, 1:] + 1e7 * X[:, 1:2],
        "exact": X[:, 1:],
    }[kind]
    # Each row comes twice, with opposite errors, so the least-squares estimate is exactly 1.
    errors = np.tile([1, -1], n) * (kind != "exact")
    X = X.repeat(2, axis=0)
    rows = np.column_stack([X, X.sum(axis=1) + errors])
    data = pd.DataFrame(rows[:, 1:], columns=[*"abcde", "y"])
    norms = np.linalg.norm(X, axis=0)
    error = np.linalg.norm(norms * (sr.ols("y ~ .", data).estimate - 1)) / np.linalg.norm(norms)
    assert error < 4 * np.finfo(float).eps * np.linalg.cond(X / norms)  # the Householder QR bound


def test_only_the_columns_in_use_are_read_and_in_one_pass():
    reads, data = [], simulate_grouped_data(200)

    def load_partition(index, columns=None):
        reads.append((index, sorted(columns)))
        return data[50 * index : 50 * index + 50][columns]

    fit_exact("y ~ x + h", dd.from_map(load_partition, range(4), meta=data[:0]))
    assert sorted(reads) == [(index, ["h", "x", "y"]) for index in (0, 0, 1, 2, 3)]


@pytest.mark.parametrize(
    ("function", "formula", "options", "message"),
    [
        (sr.fit, "y ~ scale(x)", {}, r"scale\(x\) estimates.*I\(\(x - 50\) / 10\)"),
        (sr.fit, "center(y) ~ x", {}, r"center\(y\) estimates"),
        (sr.ols, "y ~ I(2 * poly(x, 1))", {}, "raw=True"),
        (sr.select, "y ~ bs(x, df=4)", {}, "lower_bound"),
        (sr.fit, "y ~ (1 | g)", {}, "needs the rows.*compute"),
        (sr.fit, "y ~ s(x)", {}, "needs the rows"),
        (sr.fit, "y ~ x", {"variance": "~ f"}, "needs the rows"),
        (sr.fit, "y ~ x", {"errors": "student"}, "Student-t error needs the rows"),
        (sr.fit, "y ~ x", {"program": "textbook"}, "program= needs the rows"),
        (sr.ols, "y ~ x", {"cov": "HC1"}, "needs the rows"),
        (sr.bootstrap, "y ~ x", {}, "needs the rows"),
        (sr.fit, "y ~ x", {"sigma": -1}, "sigma"),
        (sr.fit, "y ~ z", {}, "no column 'z'"),
    ],
)
def test_validation_errors_precede_reading_partitions(function, formula, options, message):
    failing_source = dd.from_map(lambda _: 1 / 0, [0], meta=DATA[:0])
    with pytest.raises(sr.StanregError, match=message):
        function(formula, failing_source, **options)


def test_spline_with_explicit_knots():
    formula = "y ~ bs(t, knots=[1, 2], lower_bound=0, upper_bound=3)"
    data = DATA.sort_values("t")
    assert_fits_equal(sr.ols(formula, dd.from_pandas(data, 5, sort=False)), sr.ols(formula, data))


@pytest.mark.parametrize(
    ("kind", "corrupt", "message"),
    [
        ("parquet", lambda b: b[:-30], "cannot be read"),
        ("parquet", lambda b: b[:4] + b"\xff" * 900 + b[904:], "cannot be read"),
        ("csv", lambda b: b + b"1,2\n", "has 2 cells"),
        ("csv", lambda b: b + b"1,oops,1,1,g0,h0,a\n", "holds 'oops'"),
        ("csv", lambda b: b.replace(b"y,x", b"y,z"), "no column 'x'"),
    ],
)
def test_error_names_the_corrupt_file(tmp_path, kind, corrupt, message):
    path = write_partitions(split_frame(DATA, [100, 200]), tmp_path, kind) / f"01.{kind}"
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(sr.StanregError, match=f"01.{kind}.*{message}"):
        fit_exact("y ~ x", tmp_path)


def test_empty_or_mixed_directories_and_missing_dask_raise(tmp_path, monkeypatch):
    with pytest.raises(sr.StanregError, match="holds no Parquet"):
        fit_exact("y ~ x", tmp_path)
    with pytest.raises(sr.StanregError, match="matches no file"):
        fit_exact("y ~ x", tmp_path / "*.csv")
    write_partitions([DATA], write_partitions([DATA], tmp_path, "csv"), "parquet")
    with pytest.raises(sr.StanregError, match="several formats"):
        fit_exact("y ~ x", tmp_path)
    monkeypatch.setitem(sys.modules, "dask", None)
    with pytest.raises(sr.StanregError, match="pip install"):
        fit_exact("y ~ x", tmp_path / "*.csv")


def test_output_file_does_not_overwrite_a_partition(tmp_path):
    path = write_partitions(split_frame(DATA, [100]), tmp_path, "csv") / "01.csv"
    original_bytes = path.read_bytes()
    assert main(["select", str(tmp_path), "y ~ x", "--json", str(path)]) == 2
    assert path.read_bytes() == original_bytes


@pytest.mark.slow
def test_pass_recovers_from_a_killed_worker(tmp_path):
    data, marker, driver_pid = simulate_grouped_data(600), tmp_path / "killed", os.getpid()

    def load_partition(index):
        assert os.getpid() != driver_pid
        if index == 7 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return data[50 * index : 50 * index + 50]

    with (
        dask.config.set({"temporary-directory": str(tmp_path)}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            silence_logs=50,
        ) as cluster,
        Client(cluster),
    ):
        actual = fit_exact(FORMULA, dd.from_map(load_partition, range(12), meta=data[:0]))
        from_files = fit_exact(
            FORMULA,
            write_partitions(split_frame(data, [9, 300]), tmp_path, "parquet") / "*.parquet",
        )
    assert marker.exists()
    assert_fits_equal(actual, fit_exact(FORMULA, data))
    assert_fits_equal(from_files, actual)
