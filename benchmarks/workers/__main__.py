"""Time one Python task: read request.json in the working directory, and write response.json."""

import gc
import json
import time
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.workers.job import Job


def main() -> None:
    """Run the warm-up and the timed repetitions of the requested task."""
    request = json.loads(Path("request.json").read_text())
    module = import_module(f"benchmarks.workers.{request['module']}")
    task = getattr(module, request["task"])
    if request["warm_up"]:
        task(Job(**request["warm_up"]))()
    timed_call = task(Job(**request["job"]))

    response: dict[str, Any] = {}
    times: list[float] = []
    marker_path = Path("timing")
    while len(times) < request["repeats"] and sum(times) < request["repeat_seconds"]:
        memory_monitor: Any = nullcontext()
        if request["memory"] and not times:
            from benchmarks.workers.memory import measure_peak_memory

            memory_monitor = measure_peak_memory(response)
        result = None
        gc.collect()
        marker_path.touch()
        with memory_monitor:
            start = time.perf_counter()
            result = timed_call()
            times.append(time.perf_counter() - start)
        marker_path.unlink()
    if hasattr(module, "extract_diagnostics"):
        response |= module.extract_diagnostics(result)
    Path("response.json").write_text(json.dumps(response | {"times": times}))


if __name__ == "__main__":
    main()
