"""Tasks that time a new process from start to exit."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.workers.job import Job, TimedCall

VERDICTS = {"Check FAILED": "failed", "Check passed": "passed"}


def run_python(job: Job) -> TimedCall:
    """Run Python with the option `arguments`, after an untimed run with `before`, if given.

    In both, "{csv}" and "{formula}" expand to the job's values. With `empty_cache`, stanreg
    starts with no compiled program, and also installs CmdStan unless the user has one.
    """
    env = dict(os.environ)
    if job.options.get("empty_cache"):
        env["STANREG_CACHE_DIR"] = str(Path("cache").absolute())
    fields = {"csv": Path(job.directory, "data.csv"), "formula": job.formula}

    def run_process(arguments: Sequence[str]) -> str:
        command = [sys.executable, *(argument.format(**fields) for argument in arguments)]
        completed = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True)
        if completed.returncode and extract_diagnostics(completed.stdout).get("check") != "failed":
            sys.exit(f"The process exited with status {completed.returncode}.")
        return completed.stdout

    if "before" in job.options:
        run_process(job.options["before"])
    return lambda: run_process(job.options["arguments"])


def extract_diagnostics(stdout: str) -> dict[str, Any]:
    """Parse the check status from the standard output of a process."""
    return next(({"check": verdict} for text, verdict in VERDICTS.items() if text in stdout), {})
