"""Runs each contender in its own process, one at a time."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import psutil

from benchmarks import tools
from benchmarks.schema import CHAIN_COUNT, MAX_CORES, Case, Contender, Measurement, Result

BENCHMARK_DIRECTORY = Path(__file__).parent
REPEAT_BUDGET_SECONDS = 1.5
SETUP_TIMEOUT_SECONDS = 240


@dataclass
class Runner:
    """Runs cases, and caches each contender's measurement for the other cases that include it."""

    temporary_directory: Path
    smoke: bool
    measurement_cache: dict[str, Measurement] = field(default_factory=dict)

    def run_case(self, case: Case) -> Result:
        """Measure stanreg and each peer of `case`."""
        tool_names = {contender.tool for contender in (case.subject, *case.peers)}
        return Result(
            self._measure_contender(case.subject, measure_memory=case.memory is not None),
            {
                peer.label: self._measure_contender(peer, measure_memory=False)
                for peer in case.peers
            },
            tools.describe_hardware(),
            {
                tool: versions
                for tool in sorted(tool_names)
                if (versions := tools.get_versions(tool))
            },
        )

    def _measure_contender(self, contender: Contender, measure_memory: bool) -> Measurement:
        if not tools.get_versions(contender.tool):
            return Measurement("absent")
        if self.smoke:
            contender = replace(contender.shrink(), repeats=1)
        key = repr(replace(contender, label=""))
        if key not in self.measurement_cache or (
            measure_memory and not self.measurement_cache[key].memory_mb
        ):
            start = time.monotonic()
            with tempfile.TemporaryDirectory(dir=self.temporary_directory) as directory:
                self.measurement_cache[key] = self._run_worker(
                    contender, measure_memory, Path(directory)
                )
            status, elapsed_seconds = self.measurement_cache[key].status, time.monotonic() - start
            print(
                f"  {contender.label}: {status} ({elapsed_seconds:.0f} s elapsed)", file=sys.stderr
            )
        return self.measurement_cache[key]

    def _run_worker(
        self, contender: Contender, measure_memory: bool, directory: Path
    ) -> Measurement:
        """Run a worker process in `directory`.

        The worker reads request.json, creates the file `timing` during each timed call, and writes
        response.json.
        """
        module, task = contender.task.split(".")
        request = {
            "module": module,
            "task": task,
            "job": self._build_job(contender),
            "warm_up": self._build_job(contender.shrink()) if contender.warm_up else None,
            "repeats": contender.repeats,
            "repeat_seconds": REPEAT_BUDGET_SECONDS,
            "memory": measure_memory,
        }
        (directory / "request.json").write_text(json.dumps(request))
        worker_arguments = (
            [BENCHMARK_DIRECTORY / "workers" / "peers.R"]
            if module == "R"
            else ["-m", "benchmarks.workers"]
        )
        with (directory / "log").open("w") as log:
            process = psutil.Popen(
                [tools.get_interpreter(contender.tool), *worker_arguments],
                cwd=directory,
                env=self._build_environment(directory),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            timed_out = _wait_for_worker(process, directory / "timing", contender.timeout)
        finally:
            _kill_worker(process)
        if timed_out:
            return Measurement("timeout", contender.timeout)
        if not (directory / "response.json").exists():
            lines = (directory / "log").read_text(errors="replace").splitlines()
            print(*(f"    | {line}" for line in lines[-8:]), sep="\n", file=sys.stderr)
            return Measurement("failed")
        response = json.loads((directory / "response.json").read_text())
        times = response.pop("times")
        return Measurement("ok", statistics.median(times), len(times), **response)

    def _build_job(self, contender: Contender) -> dict[str, Any]:
        return {
            "directory": str(contender.data.write(self.temporary_directory)),
            "formula": contender.formula.format(x=" + ".join(contender.data.predictor_names)),
            "options": contender.options,
            "chains": CHAIN_COUNT,
            "draws": contender.draws,
            "cores": MAX_CORES,
        }

    def _build_environment(self, directory: Path) -> dict[str, str]:
        """Build the worker's environment, with bytecode caching on as in a normal installation."""
        return os.environ | {
            "PYTHONPATH": str(BENCHMARK_DIRECTORY.parent),
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(self.temporary_directory / "bytecode"),
            "TMPDIR": str(directory),
        }


def _wait_for_worker(process: psutil.Popen, marker_path: Path, timeout: float) -> bool:
    """Wait until the worker exits or times out. Return whether a timed call exceeded `timeout`."""
    deadline = time.monotonic() + SETUP_TIMEOUT_SECONDS + timeout
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(FileNotFoundError):
            if time.time() - marker_path.stat().st_mtime > timeout:
                return True
        time.sleep(0.1)
    return False


def _kill_worker(process: psutil.Popen) -> None:
    """Kill a worker that is still running, and its descendants."""
    if process.poll() is None:
        process.suspend()
        for target_process in (*process.children(recursive=True), process):
            with suppress(psutil.NoSuchProcess):
                target_process.kill()
        process.wait()
