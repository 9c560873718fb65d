"""The compiler flags of each program, and the cache key that follows from them."""

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import stanreg as sr
from stanreg.cmdstan import flags
from stanreg.cmdstan.compiler import PROGRAM_DIRECTORY, compile_program, get_executable_path
from stanreg.cmdstan.toolchain import ensure_toolchain
from tests.support import FTO, simulate_grouped_data


def get_paths_by_cpu(monkeypatch, program, toolchain):
    paths = set()
    for has_avx2 in (False, True):
        monkeypatch.setattr(flags, "has_avx2", lambda value=has_avx2: value)
        paths.add(get_executable_path(program, toolchain))
    return paths


@pytest.mark.parametrize(
    ("name", "expected_count"),
    [("extended.stan", 2), ("student_t.stan", 2), ("inverse_gamma.stan", 1)],
)
def test_cpus_share_only_the_executables_that_both_can_run(monkeypatch, name, expected_count):
    paths = get_paths_by_cpu(monkeypatch, PROGRAM_DIRECTORY / name, ensure_toolchain())
    assert len(paths) == expected_count


def test_a_user_program_with_a_shipped_name_has_the_default_flags(monkeypatch, tmp_path):
    program = tmp_path / "extended.stan"
    program.write_text("parameters { real x; }")
    assert len(get_paths_by_cpu(monkeypatch, program, ensure_toolchain())) == 1


def test_an_older_stanc_does_not_optimize():
    assert "STANCFLAGS=--O1" in flags.choose_make_flags("extended.stan", (2, 39, 0))
    assert "STANCFLAGS=--O1" not in flags.choose_make_flags("extended.stan", (2, 38, 0))


@pytest.mark.parametrize(
    ("configured_flags", "expects_avx2"),
    [("", True), ("-march=nocona -mtune=haswell", True), ("-march=native", False)],
)
def test_a_configured_instruction_set_is_kept(
    monkeypatch, tmp_path, configured_flags, expects_avx2
):
    monkeypatch.setattr(flags, "has_avx2", lambda: True)
    (tmp_path / "makefile").write_text("all:\n\t@echo $(CXXFLAGS_PROGRAM)\n")
    make = shutil.which("make", path=ensure_toolchain().build_compile_environment()["PATH"])
    variables = [*flags.choose_make_flags("extended.stan", (2, 39)), f"CXXFLAGS={configured_flags}"]
    output = subprocess.check_output([make, *variables], cwd=tmp_path, text=True)
    assert ("-mavx2" in output) == expects_avx2


@pytest.mark.parametrize("name", flags.OPTIMIZED_PROGRAMS)
def test_vectors_over_rows_are_structs_of_arrays(name, tmp_path):
    command = [ensure_toolchain().cmdstan / "bin" / "stanc", "--O1", "--debug-mem-patterns"]
    command += [f"--include-paths={PROGRAM_DIRECTORY}", f"--o={tmp_path / 'model.hpp'}"]
    result = subprocess.run([*command, PROGRAM_DIRECTORY / name], capture_output=True, text=True)
    patterns = [
        line.rpartition(" ")[2]
        for line in result.stdout.splitlines()
        if any(x in line for x in ("] residual:", "] inverse_scale:", "weighted_residual"))
        if "warning" not in line
    ]
    assert set(patterns) == {"SoA"}


@pytest.mark.slow
@pytest.mark.parametrize("name", flags.OPTIMIZED_PROGRAMS)
def test_no_matrix_product_is_compiled_for_avx(name):
    """Eigen's kernel for it, which has 12 rows under AVX and FMA, would crash on large matrices."""
    executable = compile_program(PROGRAM_DIRECTORY / name, ensure_toolchain())
    row_counts = set(re.findall(rb"gebp_kernelI\w+?Li(\d+)ELi4E", executable.read_bytes()))
    assert row_counts
    assert b"12" not in row_counts


@pytest.mark.slow
@pytest.mark.parametrize("errors", ["normal", "student"])
@pytest.mark.parametrize("metric", ["unit_e", "diag_e", "dense_e"])
def test_an_optimized_program_runs_with_each_of_cmdstans_metrics(metric, errors):
    data, sampler = simulate_grouped_data(300), {"metric": metric}
    fit = sr.fit("y ~ x", data, variance="~ t", errors=errors, sampler=sampler, seed=1)
    assert fit.check().passed


@pytest.mark.parametrize("df", [3, np.inf])
def test_a_half_t_prior_on_sigma_uses_the_small_program(mice, df):
    fit = sr.fit(FTO, mice, sigma=sr.HalfT(df, 2), seed=1)
    assert fit.record.stan_file == "inverse_gamma.stan"
    assert fit.check().passed


def test_a_half_normal_prior_in_conflict_with_three_rows_does_not_diverge():
    rng = np.random.default_rng(3)
    data = pd.DataFrame(rng.normal(size=(3, 2))).add_prefix("x").assign(y=rng.normal(size=3))
    priors = {"prior": sr.Normal(sd=3), "sigma": sr.HalfT(np.inf, 0.01)}
    assert sr.fit("y ~ x0 + x1", data, **priors, seed=1).check().passed
