import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest

import stanreg as sr
from stanreg.cmdstan.compiler import compile_program, get_program_name, list_shipped_programs
from stanreg.cmdstan.output import DrawCounter
from stanreg.cmdstan.toolchain import ensure_toolchain, find_toolchain
from tests.support import FTO, run_python


@pytest.fixture
def no_cmdstan(monkeypatch, tmp_path):
    monkeypatch.delenv("CMDSTAN", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("STANREG_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("STANREG_NO_DOWNLOAD", "1")
    monkeypatch.setattr(sys, "prefix", str(tmp_path))


def test_missing_cmdstan_error_lists_the_alternatives(no_cmdstan, mice):
    with pytest.raises(sr.StanregError, match='stanreg setup.*CMDSTAN.*method="exact"'):
        sr.fit(FTO, mice)
    for method in ("exact", "gibbs"):
        assert sr.fit(FTO, mice, method=method, seed=1).check().passed


def test_cmdstan_variable_takes_precedence(request, monkeypatch):
    installed = ensure_toolchain()
    request.getfixturevalue("no_cmdstan")
    monkeypatch.setenv("CMDSTAN", str(installed.cmdstan))
    assert (find_toolchain().cmdstan, find_toolchain().origin) == (installed.cmdstan, "CMDSTAN")
    monkeypatch.setenv("CMDSTAN", str(installed.cmdstan / "src"))
    with pytest.raises(sr.StanregError, match="not a built CmdStan"):
        find_toolchain()


@pytest.mark.slow
def test_short_fit_writes_no_output_and_no_files(mice, tmp_path):
    sr.fit(FTO, mice, seed=1)
    directory = tmp_path / "My Data, (é)"
    directory.mkdir()
    code = f"import stanreg as sr; sr.fit({FTO!r}, sr.datasets.fto(), seed=1)"
    result = run_python(code, cwd=directory, env=os.environ | {"TMPDIR": str(directory)})
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert not list(directory.iterdir())


def test_progress_on_request(mice, capsys):
    sr.fit(FTO, mice, seed=1, progress=True)
    assert "Sampling: 100%" in capsys.readouterr().err


def test_a_program_that_does_not_compile(mice, tmp_path):
    (tmp_path / "old.stan").write_text("data { int n; real y[n]; }")
    with pytest.raises(sr.StanregError, match=r"(?s)old.stan does not compile.*line 1"):
        sr.fit(FTO, mice, program=tmp_path / "old.stan")


def test_the_draw_counter_skips_comments_and_incomplete_lines(tmp_path):
    counter = DrawCounter(tmp_path)
    assert counter.count_draws() == 0
    with (tmp_path / "model.csv").open("w") as file:
        for text, expected in [("# a\nlp__,z\n# b\n", 0), ("1,2\n3,", 1), ("4\n# c\n", 2)]:
            print(text, end="", file=file, flush=True)
            assert counter.count_draws() == expected


@pytest.mark.parametrize("program", list_shipped_programs(), ids=get_program_name)
@pytest.mark.slow
def test_executables_run_in_an_empty_environment(program):
    toolchain = ensure_toolchain()
    command = [compile_program(program, toolchain), "info"]
    assert b"stan_version_major" in subprocess.check_output(command, env={})
    # A system-wide TBB must not be the reason that it runs.
    libraries = subprocess.check_output(command, env={"LD_TRACE_LOADED_OBJECTS": "1"}, text=True)
    tbb = Path(re.search(r"libtbb\S* => (.*) \(", libraries)[1])
    assert tbb.parent.resolve() == toolchain.library_directory.resolve()


@pytest.mark.parametrize(
    ("system", "machine", "libc", "expected"),
    [
        ("Windows", "AMD64", "", "on Windows. Run it under WSL"),
        ("FreeBSD", "amd64", "libc", "on FreeBSD amd64"),
        ("Linux", "riscv64", "glibc", "on Linux riscv64"),
        ("Linux", "x86_64", "musl", "on Linux x86_64 without glibc"),
    ],
)
def test_an_unsupported_platform_is_refused_before_the_download(
    no_cmdstan, monkeypatch, tmp_path, system, machine, libc, expected
):
    monkeypatch.delenv("STANREG_NO_DOWNLOAD")
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(platform, "libc_ver", lambda: (libc, ""))
    with pytest.raises(sr.StanregError, match=f'{expected}.*method="exact"'):
        ensure_toolchain()
    assert not (tmp_path / "cache").exists()
