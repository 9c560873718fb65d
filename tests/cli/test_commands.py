import io
import json

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import stanreg as sr
from stanreg.cli.main import main
from stanreg.cli.values import parse_specification
from tests.support import FTO, run_python, simulate_grouped_data


@pytest.fixture
def run_cli(mice, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    mice.to_csv("mice.csv", index=False)

    def run_command(*arguments):
        return main(arguments), *capsys.readouterr()

    return run_command


def test_fit_then_predict(run_cli, mice, tmp_path):
    priors = ["--prior", "GPrior(20, shrink_intercept=True)", "--sigma", "InverseGamma(df=1)"]
    files = ["--save", "fit.nc", "--report", "fit.html", "--json"]
    exit_code, stdout, _ = run_cli("fit", "mice.csv", FTO, *priors, *files, "--seed", "1")
    result = json.loads(stdout)
    assert (exit_code, result["check"]["passed"], result["rows"]) == (0, True, 20)
    assert result["exact"]["sigma"]["mean"] == pytest.approx(3.618822, abs=1e-6)
    assert "Check passed" in (tmp_path / "fit.html").read_text()
    exit_code, stdout, _ = run_cli("predict", "fit.nc", "mice.csv", "--kind", "observation")
    expected = sr.load("fit.nc").predict(mice, "observation")
    assert_allclose(pd.read_csv(io.StringIO(stdout))[expected.columns], expected)


def test_a_failed_check_has_its_own_exit_code(run_cli):
    exit_code, stdout, _ = run_cli("fit", "mice.csv", FTO, "--draws", "20", "--seed", "1")
    assert exit_code == 3
    assert "Check FAILED" in stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "none.csv", FTO], "no file none.csv"),
        (["fit", "mice.csv", "weight ~ agee"], "Did you mean 'age'"),
        (["fit", "mice.csv", FTO, "--prior", "GPrior"], "missing 1 required"),
        (["fit", "mice.csv", FTO, "--prior", "GPrior(exit(7))"], "cannot be read"),
        (["fit", "mice.csv", FTO, "--sigma", "-1"], "greater than 0"),
        (["fit", "mice.csv", FTO, "--save", "mice.csv"], "already an input"),
        (["fit", "mice.csv", FTO, "--report", "no/fit.html"], "no directory"),
        (["predict", "mice.csv", "mice.csv"], "not a saved fit"),
    ],
)
def test_bad_input_gives_one_message(run_cli, arguments, message):
    exit_code, stdout, stderr = run_cli(*arguments)
    assert (exit_code, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("flat", sr.Flat()),
        ("sr.GPrior(n)", sr.GPrior("n")),
        ("hyper-g(4)", sr.HyperG(4)),
        ("Normal(sd=2)", sr.Normal(sd=2)),
        ("zellner_siow", sr.ZellnerSiow()),
        ("Student(df=4)", sr.Student(4)),
        ("HalfT(inf, 2)", sr.HalfT(float("inf"), 2)),
        ("InverseGamma(1)", sr.InverseGamma(1)),
        ("2.5", 2.5),
    ],
)
def test_parse_specification(text, expected):
    assert repr(parse_specification(text)) == repr(expected)


def test_specification_rejects_exports_that_are_not_distributions():
    with pytest.raises(sr.StanregError, match="no prior 'load'"):
        parse_specification("load('fit.nc')")


def test_errors_name_options_instead_of_python_keywords(run_cli):
    data = simulate_grouped_data()
    data.to_csv("groups.csv", index=False)
    data.assign(g="unseen").to_csv("new.csv", index=False)
    fit_arguments = ["fit", "groups.csv", "y ~ x + (1 | g)", "--method"]
    exit_code, _, stderr = run_cli(*fit_arguments, "gibbs")
    assert exit_code == 2
    assert "--method gibbs" in stderr
    assert run_cli(*fit_arguments, "exact", "--save", "fit.nc")[0] == 0
    exit_code, _, stderr = run_cli("predict", "fit.nc", "new.csv")
    assert exit_code == 2
    assert "--groups new or --groups population" in stderr


def test_demo_and_doctor(run_cli):
    exit_code, stdout, _ = run_cli("demo")
    assert exit_code == 0
    assert "Check passed" in stdout
    lines = [line.split() for line in run_cli("doctor")[1].splitlines()]
    assert ["inverse_gamma.stan", "compiled"] in lines


def test_help_loads_no_numerical_library():
    source = (
        "import sys, atexit; from stanreg.cli.main import main\n"
        "atexit.register(lambda: print({'numpy', 'pandas', 'scipy'} & set(sys.modules)))\n"
        "main(['fit', '--help'])"
    )
    stdout = run_python(source).stdout
    assert "--prior" in stdout
    assert stdout.endswith("set()\n")


def test_select(run_cli, mice, tmp_path):
    options = ["--prior", "HyperG(a=4)", "--always", "age", "--plot", "models.png", "--json"]
    exit_code, stdout, _ = run_cli("select", "mice.csv", FTO, *options)
    expected = sr.select(FTO, mice, prior=sr.HyperG(4), always="age")
    assert (exit_code, json.loads(stdout)["inclusion"]) == (
        0,
        pytest.approx(expected.inclusion.to_dict()),
    )
    assert (tmp_path / "models.png").read_bytes().startswith(b"\x89PNG")
    assert run_cli("select", "mice.csv", FTO)[:2] == (0, f"{sr.select(FTO, 'mice.csv')}\n")
