"""Building a cache directory exactly once, despite concurrent or killed processes."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from stanreg.cmdstan.settings import get_cache_directory
from stanreg.utils import progress
from stanreg.utils.exceptions import StanregError


def build_once(target: Path, is_valid: Callable[[], bool], build: Callable[[Path], Path]) -> None:
    """Build `target` under a file lock and publish it atomically, unless `is_valid()`.

    `build` receives a temporary directory, and returns the subdirectory to rename to `target`.
    """
    if is_valid():
        return
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_name(f"{target.name}.lock")):
            if is_valid():
                return
            prefix = f"{target.name}.building-"
            for entry in target.parent.iterdir():
                if entry == target or entry.name.startswith(prefix):
                    shutil.rmtree(entry, ignore_errors=True)
            with tempfile.TemporaryDirectory(prefix=prefix, dir=target.parent) as build_directory:
                build(Path(build_directory)).rename(target)
    except OSError as error:
        raise StanregError(
            f"The cache {get_cache_directory()} cannot be written ({error}). Free some space, or "
            "set STANREG_CACHE_DIR to a writable directory."
        ) from error


def run_tool(
    command: Sequence[str],
    directory: Path,
    env: Mapping[str, str],
    description: str,
    show_progress: bool | None,
) -> str | None:
    """Run `command` in `directory`, and return its output if it fails, or else None.

    A progress bar shows `description` and the elapsed time. An interrupt kills the command's
    process group.
    """
    log_file = directory / "tool.log"
    with (
        log_file.open("wb") as output,
        progress.create_progress_bar(description, None, show_progress is not False) as bar,
    ):
        process = subprocess.Popen(
            command,
            cwd=directory,
            env={**env, "TMPDIR": str(directory)},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            while process.poll() is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(timeout=2)
                bar.update()
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            raise
    return log_file.read_text(errors="replace").strip() if process.returncode else None
