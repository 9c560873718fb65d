"""Relatedness files, and matrices that are not quite positive semi-definite."""

import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import stanreg as sr
from stanreg.cli.main import main
from tests.support import fit_exact, simulate_kinship

IDS = ["007", "7", "1.10", "1.1", "NA5"]
K = simulate_kinship(IDS)
PAIRS = [(i, j, K.iloc[i, j].item()) for i in range(5) for j in range(i + 1)]
TRIANGLE = K.to_numpy()[np.tril_indices(5)]


def format_rows(rows, sep="\t"):
    return "".join(sep.join(map(str, row)) + "\n" for row in rows).encode()


SQUARE_TEXT = format_rows(K.to_numpy())
PROGRAM_FILES = {
    "a.grm.bin": TRIANGLE.astype("<f4").tobytes(),
    "a.grm.gz": gzip.compress(format_rows((i + 1, j + 1, 40, x) for i, j, x in PAIRS)),
    "a.grm.sp": format_rows(PAIRS),
    "a.rel": format_rows(row[: k + 1] for k, row in enumerate(K.to_numpy())),
    "square.rel.gz": gzip.compress(SQUARE_TEXT),
    "square0.rel": format_rows(np.tril(K)),
    "a.rel.bin": K.to_numpy().tobytes(),
    "triangle.rel.bin": TRIANGLE.tobytes(),
    "float32.rel.bin": K.to_numpy("<f4").tobytes(),
}
LABELED_FILES = {
    "pairs.txt": format_rows(((IDS[i], IDS[j], x) for i, j, x in PAIRS), " "),
    "both-orders.csv": K.stack().rename_axis(["a", "b"]).rename("value").to_csv().encode(),
    "table.csv": K.to_csv().encode(),
    "shuffled.tsv": K[IDS[::-1]].to_csv(sep="\t", index_label="id").encode(),
    "semicolons.csv": K.to_csv(sep=";", decimal=",").encode(),
    "r.txt": K.to_csv(sep=" ", index_label=False).encode(),
    "no-header.txt": K.to_csv(sep="\t", header=False).encode(),
    "no-row-labels.csv": K.to_csv(index=False).encode(),
}


@pytest.mark.parametrize("name", PROGRAM_FILES)
def test_program_files_take_ids_from_their_id_file(name, tmp_path):
    (tmp_path / name).write_bytes(PROGRAM_FILES[name])
    with pytest.raises(sr.StanregError, match="ids="):
        sr.read_relatedness(tmp_path / name)
    id_path = tmp_path / ".".join([*name.split(".")[:2], "id"])
    for rows in ([("f", x) for x in IDS], [("#IID", "SID"), *((x, 0) for x in IDS)]):
        id_path.write_bytes(format_rows(rows))
        assert_frame_equal(sr.read_relatedness(tmp_path / name), K, rtol=1e-7)
    with pytest.raises(sr.StanregError, match="4 IDs"):
        sr.read_relatedness(tmp_path / name, IDS[:4])


@pytest.mark.parametrize("name", LABELED_FILES)
def test_labeled_files_keep_ids_as_text(name, tmp_path):
    (tmp_path / name).write_bytes(LABELED_FILES[name])
    assert_frame_equal(sr.read_relatedness(tmp_path / name), K)
    assert_frame_equal(sr.read_relatedness(tmp_path / name, IDS[:0:-1]), K.iloc[:0:-1, :0:-1])


@pytest.mark.parametrize("options", [{}, {"index_label": "id"}, {"index": False}])
def test_table_with_integer_ids(options, tmp_path):
    ids = ["3", "1", "2", "10", "0"]
    expected = K.set_axis(ids).set_axis(ids, axis=1)
    expected.to_csv(tmp_path / "K.csv", **options)
    assert_frame_equal(sr.read_relatedness(tmp_path / "K.csv"), expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "two lines"),
        (SQUARE_TEXT, "no IDs"),
        (b"a b 0.5\nb c 0.5\na c 0.2\nc d 0.1\n", "not paired with themselves"),
        (b"a a 1\nb b 1\na b 0.5\nb a 0.2\n", "repeated with another value"),
        (K[:3].to_csv().encode(), "square matrix"),
    ],
)
def test_malformed_file_error_names_cause(content, message, tmp_path):
    (tmp_path / "K.txt").write_bytes(content)
    with pytest.raises(sr.StanregError, match=f"K.txt.*{message}"):
        sr.read_relatedness(tmp_path / "K.txt")


def test_command_line_reads_gemma_matrix_with_fam_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data = pd.DataFrame({"id": IDS * 3, "y": np.random.default_rng(0).normal(size=15)})
    data.to_csv("data.csv", index=False)
    (tmp_path / "a.cXX.txt").write_bytes(SQUARE_TEXT)
    (tmp_path / "a.fam").write_bytes(format_rows(("f", x, 0, 0, 1, -9) for x in IDS))
    options = "--relatedness id a.cXX.txt --relatedness-ids id a.fam --method exact --seed 0"
    assert main(["fit", "data.csv", "y ~ 1", *options.split()]) == 0
    assert str(fit_exact("y ~ 1", data, relatedness={"id": K})) in capsys.readouterr().out


@pytest.mark.parametrize(("missing_rate", "row_count"), [(0.01, 150), (0.1, 150), (0.05, 100)])
def test_per_pair_counts_are_fitted_on_the_nearest_valid_matrix(missing_rate, row_count, tmp_path):
    rng = np.random.default_rng(0)
    is_called = rng.random((150, 120)) > missing_rate
    Z = rng.normal(size=is_called.shape) * is_called
    matrix = pd.DataFrame(Z @ Z.T / (is_called @ is_called.T.astype(float)))
    y = Z @ rng.normal(size=120) / 11 + rng.normal(size=150)
    data = {"id": np.arange(row_count), "y": y[:row_count]}
    with pytest.warns(sr.StanregWarning, match="nearest valid matrix differs by up to 0.0"):
        fit = fit_exact("y ~ 1", data, relatedness={"id": matrix})
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    nearest = pd.DataFrame(eigenvectors * eigenvalues.clip(0) @ eigenvectors.T)
    expected = fit_exact("y ~ 1", data, relatedness={"id": nearest})
    assert_allclose(fit.summary(), expected.summary(), rtol=1e-6, atol=1e-9)
    fit.save(tmp_path / "fit.nc")
    assert "nearest valid matrix" in str(sr.load(tmp_path / "fit.nc"))


def test_one_impossible_entry_in_a_large_matrix_is_rejected():
    matrix = pd.DataFrame(np.eye(200))
    matrix.iloc[0, 1] = matrix.iloc[1, 0] = 1.5
    with pytest.raises(sr.StanregError, match="not positive semi-definite.*exceeds the limit"):
        fit_exact("y ~ 1", {"id": np.arange(200), "y": np.arange(200)}, relatedness={"id": matrix})
