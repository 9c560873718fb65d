"""Peak resident memory of this process and its descendants. Linux only."""

import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil


@contextmanager
def measure_peak_memory(response: dict[str, Any]) -> Iterator[None]:
    """Store the block's peak, in total and above the initial RSS, in `response["memory_mb"]`.

    The kernel tracks this process's peak. The sum with its descendants is polled.
    """
    if sys.platform != "linux":
        yield
        return
    process, stop_event = psutil.Process(), threading.Event()
    initial_rss = process.memory_info().rss
    total_rss_samples = [initial_rss]

    def poll_memory() -> None:
        previous_children: set[psutil.Process] = set()
        while not stop_event.wait(0.05):
            children = set(process.children(recursive=True))
            # A child seen for the first time may not have left its parent's address space yet.
            with suppress(psutil.NoSuchProcess):
                total_rss_samples.append(
                    sum(
                        member.memory_info().rss
                        for member in {process} | (children & previous_children)
                    )
                )
            previous_children = children

    Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM.
    thread = threading.Thread(target=poll_memory)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
    own_peak_kb = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]
    peak = max(1024 * int(own_peak_kb), *total_rss_samples)
    response["memory_mb"] = {"total": peak / 1e6, "extra": (peak - initial_rss) / 1e6}
