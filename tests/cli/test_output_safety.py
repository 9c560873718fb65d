"""Output that would destroy or pollute data, and output streams that fail."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import stanreg as sr
from stanreg.cli.main import main
from tests.support import FTO, fit_exact

FIT = ["fit", "mice.csv", FTO, "--method", "exact", "--draws", "100"]
SELECT = ["select", "mice.csv", FTO]
PREDICT = ["predict", "fit.nc", "mice.csv"]
WRITERS = [
    ([*FIT, "--save"], "out.nc"),
    pytest.param([*FIT, "--report"], "out.html", marks=pytest.mark.slow),
    ([*FIT, "--json"], "out.json"),
    ([*SELECT, "--json"], "out.json"),
    *(([*SELECT, "--plot"], f"out.{suffix}") for suffix in ("png", "pdf", "svg", "jpg")),
    ([*PREDICT, "-o"], "out.csv"),
]


@pytest.fixture(autouse=True)
def create_inputs(mice, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("parts/chr=1").mkdir(parents=True)
    Path("link").symlink_to("parts")
    for name in ("mice.csv", "parts/chr=1/a.csv"):
        mice.to_csv(name, index=False)
    fit_exact(FTO, mice).save("fit.nc")


@pytest.mark.parametrize(("command", "name"), WRITERS)
def test_only_output_of_the_same_kind_is_replaced(command, name, capsys):
    path, data = Path(name), Path("mice.csv").read_bytes()
    path.write_bytes(data)
    assert main([*command, name]) == 2
    stdout, stderr = capsys.readouterr()
    assert (path.read_bytes(), stdout) == (data, "")
    assert f"{name} exists and is not" in stderr
    path.write_bytes(b"")
    assert [main([*command, name]), main([*command, name])] == [0, 0]
    assert path.stat().st_size > 0


@pytest.mark.parametrize(
    ("data", "output", "exit_code"),
    [
        ("parts", "parts/out.csv", 2),
        ("parts", "parts/chr=1/out.csv", 2),
        ("parts", "link/out.csv", 2),
        ("link", "parts/out.csv", 2),
        ("m*.csv", "more.csv", 2),
        ("parts/*/*.csv", "link/chr=1/out.csv", 2),
        ("m*.csv", "out.csv", 0),
        ("parts", "parts/_out.csv", 0),
        ("parts", "parts.csv", 0),
    ],
)
def test_output_never_becomes_a_partition_of_the_input(data, output, exit_code):
    assert main(["predict", "fit.nc", data, "-o", output]) == exit_code
    assert Path(output).exists() == (exit_code == 0)
    assert len(sr.read_table(data)) == 20


def test_a_fit_may_be_saved_beside_its_partitions():
    assert main(["fit", "parts", *FIT[2:], "--save", "parts/fit.nc"]) == 0
    assert len(sr.read_table("parts")) == 20


@pytest.mark.parametrize("method", ["save", "report"])
@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("mice.csv", "exists and is not"),
        ("other.nc", "exists and is not"),
        ("a\0b", "NUL"),
        ("parts", "not an ordinary file"),
        ("results/", "path of a file"),
        ("", "path of a file"),
        ("~nobody-here/fit", "no directory"),
        ("x" * 300, "name too long"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_python_rejects_unsafe_paths(method, path, message):
    fit = sr.load("fit.nc")
    fit.idata.to_netcdf("other.nc")
    before = {file: file.read_bytes() for file in Path().iterdir() if file.is_file()}
    with pytest.raises(sr.StanregError, match=message):
        getattr(fit, method)(path)
    assert {file: file.read_bytes() for file in Path().iterdir() if file.is_file()} == before


def test_a_label_with_nul_is_named(mice):
    fit = fit_exact(FTO, mice.assign(genotype=["a", "b\0c"] * 10))
    with pytest.raises(sr.StanregError, match=r"b\\x00c.*NUL"):
        fit.save("fit.nc")
    assert "genotype[T.+/-]" in sr.load("fit.nc").terms


def run_command(arguments, stdout):
    command = [sys.executable, "-m", "stanreg", *arguments]
    result = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True)
    return result.returncode, result.stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("arguments", [FIT, PREDICT, ["--help"]], ids=lambda value: value[0])
def test_a_full_standard_output_gives_one_message(arguments):
    message = "Error: Standard output cannot be written: No space left on device.\n"
    with Path("/dev/full").open("wb") as device:
        assert run_command(arguments, device) == (2, message)


@pytest.mark.slow
def test_a_closed_pipe_keeps_the_exit_code_of_a_failed_check():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "wb") as pipe:
        assert run_command(["fit", "mice.csv", FTO, "--draws", "20", "--seed", "1"], pipe) == (
            3,
            "",
        )


def test_standard_output_is_not_appended_to_an_input():
    with Path("mice.csv").open("ab") as file:
        exit_code, stderr = run_command(PREDICT, file)
    assert (exit_code, len(sr.read_table("mice.csv"))) == (2, 20)
    assert "redirected to the input" in stderr
