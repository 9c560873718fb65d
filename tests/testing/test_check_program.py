"""`check_program` passes correct programs and fails incorrect ones, also under weak priors."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import stanreg as sr
from stanreg.cli.main import main
from stanreg.cmdstan import chains
from stanreg.cmdstan.compiler import PROGRAM_DIRECTORY
from stanreg.testing import check_program
from stanreg.testing.designs import choose_terms
from tests.support import run_python
from tests.testing.variants import VARIANTS, select_variant

WEAK_G, WEAK_GAMMA = sr.GPrior(1e4), sr.InverseGamma(0.002, 1)
CORRECT = {
    "precision": select_variant(sr.GPrior("n"), sr.InverseGamma(1), sigma_form="log precision"),
    "non-centered": select_variant(WEAK_G, WEAK_GAMMA, "non-centered", "softplus"),
    "QR": select_variant(sr.GPrior(1e6, mean=1, shrink_intercept=True), 0.5, "QR"),
    "constant-g": select_variant(sr.GPrior(20), None, constant_g=20),
    "normal": select_variant(sr.Normal(sd=1000), WEAK_GAMMA),
    "normal-by-term": select_variant(sr.Normal({"age": 2}, {"age": 0.5}), sr.HalfT(3, 2)),
    "flat": select_variant(sr.Flat(), sr.InverseGamma(-1, 0), "badly conditioned"),
}
INCORRECT = {
    "Jacobian": select_variant(sr.Flat(), None, bug="Jacobian"),
    "Jacobian-strong-prior": select_variant(WEAK_G, sr.InverseGamma(500, 1), bug="Jacobian"),
    "likelihood-variance": select_variant(sr.Flat(), None, bug="likelihood variance"),
    "prior-variance": select_variant(sr.Normal(sd=1000), None, bug="prior variance"),
    "g-plus-1": select_variant(WEAK_G, WEAK_GAMMA, bug="g + 1"),
    "constant-g-plus-1": select_variant(sr.GPrior(100), None, bug="g + 1", constant_g=100),
    "n-for-g": select_variant(sr.GPrior(20), 2.0, bug="n for g", constant_g=20),
    "half-rate": select_variant(sr.Flat(), WEAK_GAMMA, bug="half rate"),
    "half-rate-estimated": select_variant(WEAK_G, sr.InverseGamma(0.002), bug="half rate"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CORRECT)
def test_correct_program_passes(name):
    check = check_program(VARIANTS, seed=1, **CORRECT[name])
    assert check.passed, check.verdict
    assert check.verdict.startswith("Check passed for variants.stan")
    # One Bonferroni correction covers both z columns of every design's rows.
    assert 4 * len(check.table) * stats.norm.sf(check.z_limit) == pytest.approx(0.0015)
    assert ("informative priors" in check.table.index.unique("design")) == (
        name in ("precision", "non-centered", "QR", "normal")
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", INCORRECT)
def test_incorrect_program_fails_by_a_wide_margin(name):
    check = check_program(VARIANTS, seed=1, **INCORRECT[name])
    assert not check.passed
    assert check.statistics["max_z"] > check.z_limit + 4, check.verdict
    assert re.search(r"(sigma|beta\[\d\]) is too (high|low|wide|narrow)", check.verdict)
    if name in ("Jacobian", "half-rate"):
        assert "sigma is too low by" in check.verdict
        assert not check.table.loc[("sigma", "small residuals"), "passed"]


@pytest.mark.slow
def test_slow_mixing_extends_the_run(monkeypatch):
    run_chains, thins = chains.run_chains, []

    def run_with_short_trajectories(program, data, options, *arguments):
        thins.append(options.get("thin", 1))
        return run_chains(program, data, options | {"max_treedepth": 1}, *arguments)

    monkeypatch.setattr(chains, "run_chains", run_with_short_trajectories)
    check = check_program(VARIANTS, seed=1, term_count=2, **select_variant(sr.Flat(), None))
    assert check.passed, check.verdict
    assert max(thins) > 1


@pytest.mark.slow
def test_command_exit_codes(capsys):
    command = ["check", str(PROGRAM_DIRECTORY / "textbook/known_sigma.stan"), "--seed", "1"]
    assert main([*command, "--sigma", "2", "--prior", "GPrior(20)", "--table"]) == 0
    assert "z_location" in capsys.readouterr().out
    assert main([*command, "--sigma", "2", "--prior", "Normal(sd=1)"]) == 3
    assert "Check FAILED for known_sigma.stan" in capsys.readouterr().out
    assert main(command) == 2
    assert "known_sigma.stan" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("prior", "term_count", "expected"),
    [
        (sr.GPrior(20), None, None),
        (sr.Flat(), 1, ("Intercept",)),
        (sr.Normal(sd=[1, 2, 3]), None, ("Intercept", "x1", "x2")),
        (sr.Normal(cov=np.eye(2)), None, ("Intercept", "x1")),
        (sr.Normal({"x1": 1}, {"x1": 1, "Intercept": 1}), 3, ("Intercept", "x1", "x2")),
        (sr.Normal(cov=pd.DataFrame(np.eye(2), [*"ab"], [*"ab"])), None, ("a", "b")),
    ],
)
def test_terms_follow_the_prior(prior, term_count, expected):
    assert choose_terms(prior, term_count) == expected


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("missing.stan", {}, "no Stan file .*missing.stan"),
        (None, {}, "path must be"),
        (VARIANTS, {"prior": sr.HyperG()}, "take a fixed g"),
        (VARIANTS, {"prior": sr.Flat}, "instance of a prior class"),
        (VARIANTS, {"stan_data": {"n": 3}}, "stan_data sets 'n'"),
        (VARIANTS, {"prior": sr.Normal(sd=[1, 2]), "term_count": 3}, "there are 3 terms"),
    ],
)
def test_invalid_arguments(path, options, message):
    with pytest.raises(sr.StanregError, match=message):
        check_program(path, **{"prior": sr.Flat(), "sigma": None} | options)


@pytest.mark.slow
@pytest.mark.parametrize("module", ["stanreg", "stanreg.testing"])
def test_import_needs_no_pytest(module):
    source = f"import sys; sys.modules['pytest'] = None; import {module}\n"
    result = run_python(source + "print(stanreg.testing.check_program.__name__)")
    assert result.stdout == "check_program\n", result.stderr


@pytest.mark.slow
def test_pytest_file_of_the_manual(tmp_path):
    page = (Path(__file__).parents[2] / "docs/testing.md").read_text(encoding="utf-8")
    for language, name in {"stan": "regression.stan", "py": "test_regression.py"}.items():
        source = re.search(rf"^```{language}\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)[1]
        (tmp_path / name).write_text(source, encoding="utf-8")
    command = [sys.executable, "-m", "pytest", "-q"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "3 passed" in result.stdout, result.stdout + result.stderr
