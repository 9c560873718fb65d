"""The available CPU count, and a limit on BLAS threads."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

_LOCK = threading.RLock()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread within the context.

    In work that is already parallel, idle BLAS threads halve the throughput. The limit is
    process-wide, so a lock serializes the callers, and each restores the previous limit.
    """
    with _LOCK, _get_threadpool_controller().limit(limits=1, user_api="blas"):
        yield


@cache
def _get_threadpool_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def get_cpu_count() -> int:
    """Return the number of usable CPUs, given the process's affinity and any cgroup quota."""
    cpu_count = os.process_cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cpu_count = min(cpu_count, math.ceil(int(quota) / int(period)))
    return cpu_count
