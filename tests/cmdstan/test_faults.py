"""Concurrent processes, killed processes and full disks."""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
import pytest

import stanreg as sr
from stanreg.cmdstan.toolchain import ensure_toolchain
from tests.support import FTO, fit_exact, run_python

FIT_SCRIPT = """
import sys, stanreg as sr
def fit(k):
    mice = sr.datasets.fto()
    result = sr.fit("weight ~ age", mice.assign(weight=mice.weight + k), sigma=2, seed=k)
    return result.record.draws.coefficients.sum()
"""
LONG_FIT_SCRIPT = (
    "import stanreg as sr; sr.fit('weight ~ age', sr.datasets.fto(), draws=10**7, seed=1)"
)


def create_environment(directory, **overrides):
    """Configure an empty cache and temporary directory, under a path that make rejects."""
    directory = directory / "My Data, (é)"
    (directory / "tmp").mkdir(parents=True, exist_ok=True)
    env = os.environ | {
        "STANREG_CACHE_DIR": str(directory / "cache"),
        "TMPDIR": str(directory / "tmp"),
    }
    return directory, env | overrides


@contextmanager
def start_process(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    process = psutil.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )
    try:
        yield process
    finally:
        kill_process_tree(process)


def kill_process_tree(process):
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()


def wait_until(condition):
    deadline = time.monotonic() + 200
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def find_descendants(process, name):
    with suppress(psutil.NoSuchProcess):
        return [child for child in process.children(recursive=True) if child.name() == name]


def find_chains(process):
    """Find the sampling subprocesses, excluding the `model info` call that precedes them."""
    with suppress(psutil.NoSuchProcess):
        return [
            child
            for child in find_descendants(process, "model")
            if "method=sample" in child.cmdline()
        ]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def fit_serially(count):
    namespace = {}
    exec(FIT_SCRIPT, namespace)
    return [str(namespace["fit"](k)) for k in range(count)]


@pytest.mark.slow
def test_four_processes_and_four_threads_compile_once(tmp_path):
    directory, env = create_environment(tmp_path, CMDSTAN=str(ensure_toolchain().cmdstan))
    threads = (
        "from concurrent.futures import *; print(*ThreadPoolExecutor(4).map(fit, range(4, 8)))"
    )
    codes = [*(f"print(fit({k}))" for k in range(4)), threads]
    commands = [[sys.executable, "-c", FIT_SCRIPT + code] for code in codes]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen(command, env=env, cwd=directory, **pipes) for command in commands]
    outputs, messages = zip(*(process.communicate() for process in processes), strict=True)
    assert " ".join(outputs).split() == fit_serially(8)
    assert (
        sum(
            text.count("Compiling known_sigma.stan (once on this machine): 00:00")
            for text in messages
        )
        == 1
    )
    assert len([path for path in (directory / "cache/programs").iterdir() if path.is_dir()]) == 1
    assert not list((directory / "tmp").iterdir())
    [executable] = directory.glob("cache/programs/*/model")
    assert subprocess.run([executable, "info"], env={}, capture_output=True).returncode == 0


@pytest.mark.network
@pytest.mark.slow
def test_the_next_run_repairs_a_corrupt_cache(tmp_path):
    directory, env = create_environment(tmp_path, HOME=str(tmp_path), CMDSTAN="")
    cache, code, [expected] = directory / "cache", FIT_SCRIPT + "print(fit(0))", fit_serially(1)
    with start_process(code, env=env) as process:
        wait_until(lambda: list(cache.glob("toolchain.building-*/prefix/*")))
    assert not (cache / "toolchain").exists()
    with start_process(code, env=env) as process:
        wait_until(lambda: find_descendants(process, "cc1plus"))
    assert run_python(code, env=env).stdout.strip() == expected
    assert not list(cache.glob("*.building-*")) + list(cache.glob("programs/*.building-*"))
    shutil.rmtree(cache / "toolchain/lib")
    [executable] = cache.glob("programs/*/model")
    executable.write_bytes(executable.read_bytes()[:100_000])
    repaired = run_python(code, env=env)
    assert repaired.stdout.strip() == expected
    assert "Installing CmdStan" in repaired.stderr
    assert "Compiling" in repaired.stderr
    shutil.rmtree(cache)


def test_unwritable_cache_raises(tmp_path, monkeypatch, mice):
    monkeypatch.setenv("CMDSTAN", str(ensure_toolchain().cmdstan))
    (tmp_path / "file").touch()
    monkeypatch.setenv("STANREG_CACHE_DIR", str(tmp_path / "file/cache"))
    with pytest.raises(sr.StanregError, match="file/cache cannot be written.*STANREG_CACHE_DIR"):
        sr.fit(FTO, mice)


@pytest.mark.parametrize("termination", ["interrupt", "terminate", "chain dies"])
@pytest.mark.slow
def test_no_chain_outlives_the_fit(tmp_path, termination, mice):
    sr.fit(FTO, mice, seed=1)
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
        + LONG_FIT_SCRIPT
    )
    with start_process(code, env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        chains = wait_until(lambda: find_chains(process))
        if termination == "chain dies":
            chains[0].kill()
        else:
            process.send_signal(signal.SIGINT if termination == "interrupt" else signal.SIGTERM)
        message = process.communicate(timeout=10)[1]
        psutil.wait_procs(chains, timeout=2)
        assert not any(map(is_alive, chains))
    if termination != "terminate":
        assert (
            "KeyboardInterrupt" if termination == "interrupt" else "was killed by signal 9"
        ) in message
        assert not list(tmp_path.iterdir())


def test_a_failed_fit_does_not_kill_the_chains_of_another_thread(mice):
    sr.fit(FTO, mice, seed=1)
    options = {"chains": 2, "sampler": {"parallel_chains": 1}}
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(sr.fit, FTO, mice, seed=1, draws=40_000, **options)
        [chain] = wait_until(lambda: find_chains(psutil.Process()))
        chain.suspend()
        try:
            with pytest.raises(sr.StanregError, match="Stan said"):
                sr.fit(FTO, mice, chains=16, sampler={"inits": {"z": [1.0]}})
            assert chain.status() == psutil.STATUS_STOPPED
        finally:
            chain.resume()
        assert future.result().idata.posterior.sizes["draw"] == 40_000


def test_a_fit_restores_the_environment_and_the_logger_of_cmdstanpy():
    code = """
import logging, os, stanreg as sr
try:
    sr.fit("weight ~ age", sr.datasets.fto(), sampler={"inits": {"z": [1.0]}})
except sr.StanregError:
    sr.fit("weight ~ age", sr.datasets.fto(), seed=1, progress=False)
logger = logging.getLogger("cmdstanpy")
print(os.environ["STAN_NUM_THREADS"], logger.level, logger.handlers, logger.disabled)
"""
    sr.fit(FTO, sr.datasets.fto(), seed=1)
    result = run_python(code, env=os.environ | {"STAN_NUM_THREADS": "3"})
    assert (result.stdout, result.stderr) == ("3 0 [] False\n", "")


def test_a_forked_process_can_fit_after_its_parent():
    code = """
import multiprocessing
fit(0)
child = multiprocessing.get_context("fork").Process(target=fit, args=(1,))
child.start()
child.join(timeout=60)
print(child.exitcode, "polars" in sys.modules)
child.kill()
import polars
"""
    result = run_python(FIT_SCRIPT + code)
    assert (result.returncode, result.stdout) == (0, "0 False\n"), result.stderr


def test_failed_chain_reports_the_stan_message(mice):
    with pytest.raises(sr.StanregError, match=r"(?s)Stan said:.*dimension"):
        sr.fit(FTO, mice, sampler={"inits": {"z": [1.0]}})


@pytest.mark.parametrize("fault", ["full", "killed"])
def test_failed_save_preserves_the_existing_file(mice, tmp_path, fault):
    path = tmp_path / "fit.nc"
    fit_exact(FTO, mice).save(path)
    before = path.read_bytes()
    code = f"""
import resource, signal, sys, stanreg as sr
fit = sr.load(sys.argv[1])
signal.signal(signal.SIGXFSZ, signal.{"SIG_IGN" if fault == "full" else "SIG_DFL"})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
fit.save(sys.argv[1])
"""
    result = run_python(code, path, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"})
    assert path.read_bytes() == before
    if fault == "full":
        assert (
            "cannot be written: File too large. Any earlier file there is unchanged"
            in result.stderr
        )
        assert list(tmp_path.iterdir()) == [path]
    else:
        assert result.returncode == -signal.SIGXFSZ


@pytest.mark.slow
def test_a_thousand_fits_leak_nothing_and_change_no_global_state(tmp_path):
    code = """
import gc, logging, os, sys, threading, warnings, pathlib
import matplotlib, numpy as np, psutil, stanreg as sr
def get_state():
    root = logging.getLogger()
    return (os.getcwd(), dict(os.environ), root.level, root.handlers[:],
            np.random.get_state()[1].tolist(), np.geterr(),
            logging.getLogger("cmdstanpy").level, repr(dict.items(matplotlib.rcParams)))
def measure_usage():
    gc.collect()
    process = psutil.Process()
    files = len(list(pathlib.Path(os.environ["TMPDIR"]).rglob("*")))
    return (process.num_fds(), threading.active_count(), len(process.children()), files,
            process.memory_info().rss)
warnings.simplefilter("ignore", sr.CheckWarning)
before, mice = get_state(), sr.datasets.fto()
for k in range(1050):
    sr.fit("weight ~ genotype * age", mice, chains=2, draws=200, seed=k).summary()
    if k == 49:
        early = measure_usage()
late = measure_usage()
print(get_state() == before, early[:-1] == late[:-1], late[-1] - early[-1] < 5e6, early, late)
"""
    result = run_python(code, env=os.environ | {"TMPDIR": str(tmp_path)})
    assert result.stdout.startswith("True True True"), result.stdout + result.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL], ids=str)
@pytest.mark.slow
def test_a_terminated_command_leaves_no_rows(tmp_path, number, mice, monkeypatch):
    mice.to_csv(tmp_path / "mice.csv", index=False)
    (directory := tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(directory))
    code = (
        "import signal, sys; from stanreg.cli.main import main\n"
        "signal.signal(signal.SIGHUP, signal.SIG_DFL); sys.exit(main())"
    )
    arguments = ["fit", tmp_path / "mice.csv", FTO, "--draws", 10**7]
    with start_process(code, *arguments, env=os.environ | {"TMPDIR": str(directory)}) as process:
        chains = wait_until(lambda: find_chains(process))
        sr.fit(FTO, mice, seed=1)
        assert len(list(directory.rglob("data.json"))) == 1
        process.send_signal(number)
        stderr = process.communicate(timeout=10)[1]
    if number == signal.SIGKILL:
        psutil.wait_procs(chains, timeout=10)
        sr.fit(FTO, mice, seed=1)
    else:
        assert (process.returncode, any(map(is_alive, chains))) == (128 + number, False)
        assert "Traceback" not in stderr
    assert not [path for path in directory.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    "setup",
    [
        "tempfile.tempdir = sys.argv[1] + '/missing'",
        "fit(0); tempfile.tempdir = sys.argv[1] + '/missing'",
        "fit(0); resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))",
        "fit(0); resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))",
    ],
    ids=["missing at import", "removed later", "full for data", "full for draws"],
)
@pytest.mark.slow
def test_an_unusable_temporary_directory_is_named(tmp_path, setup):
    code = f"""
import resource, tempfile
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
{setup}
try:
    fit(1)
except sr.StanregError as error:
    print(error)
"""
    result = run_python(FIT_SCRIPT + code, tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)})
    assert "TMPDIR" in result.stdout, result.stdout + result.stderr
    assert not list(tmp_path.iterdir())
