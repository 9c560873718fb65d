"""Running one task per chain in parallel, and stopping all chains on an error or an interrupt.

CmdStanPy exposes no handle to its subprocesses, so they are found by their output directory. If
Python itself is killed, each chain exits with SIGPIPE when it next prints its iteration count.
"""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import psutil

_PROGRESS_INTERVAL = 0.25


def run_in_parallel[T](
    run_chain: Callable[[int], T],
    chain_count: int,
    worker_count: int,
    run_directory: Path,
    update_progress: Callable[[], None],
) -> list[T]:
    """Call `run_chain` for each chain index. Chains must write under `run_directory`."""
    cancelled = threading.Event()
    active_indices: set[int] = set()

    def run_unless_cancelled(index: int) -> T:
        active_indices.add(index)
        try:
            if cancelled.is_set():
                raise InterruptedError
            return run_chain(index)
        finally:
            active_indices.remove(index)

    with ThreadPoolExecutor(worker_count) as pool:
        try:
            futures = [pool.submit(run_unless_cancelled, index) for index in range(chain_count)]
            pending = set(futures)
            while pending:
                finished, pending = wait(pending, _PROGRESS_INTERVAL, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                update_progress()
        finally:
            cancelled.set()
            # Repeated, because an active task may not have started its subprocess yet.
            while active_indices:
                _kill_chains(run_directory)
                time.sleep(0.01)
    return [future.result() for future in futures]


def _kill_chains(run_directory: Path) -> None:
    prefix = f"file={run_directory}{os.sep}"
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            if any(argument.startswith(prefix) for argument in child.cmdline()):
                child.kill()
