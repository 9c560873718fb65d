"""Run stanreg's benchmarks against the installed peers."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import chart, store, table, tools
from benchmarks.cases import CASES
from benchmarks.runner import BENCHMARK_DIRECTORY, Runner
from benchmarks.scoring import score_case


def main() -> None:
    """Parse the command line, run the selected cases, and report the results."""
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="only the cases whose names contain one of these")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--list", action="store_true", help="list the cases and their peers")
    mode.add_argument("--report", action="store_true", help="the saved results, without targets")
    mode.add_argument("--smoke", action="store_true", help="tiny data; saves only to given paths")
    parser.add_argument("--results", type=Path, help="default: benchmarks/results.json")
    parser.add_argument("--chart", type=Path, help="default: docs/speed.png")
    arguments = parser.parse_args()
    for name in arguments.names:
        if not any(name in case.name for case in CASES):
            parser.error(f"No case has {name!r} in its name. See --list.")
    cases = [case for case in CASES if any(name in case.name for name in arguments.names or [""])]
    if arguments.list:
        for case in cases:
            print(f"{case.name:28}", ", ".join(peer.label for peer in case.peers))
        return

    with tempfile.TemporaryDirectory(prefix="stanreg-benchmarks-") as directory:
        temporary_directory = Path(directory)
        root_directory = temporary_directory if arguments.smoke else BENCHMARK_DIRECTORY.parent
        results_path = arguments.results or root_directory / "benchmarks" / "results.json"
        results = store.load_results(results_path)
        if not arguments.report:
            tools.limit_cores()
            runner, start = Runner(temporary_directory, arguments.smoke), time.monotonic()
            for case in cases:
                print(f"[{time.monotonic() - start:4.0f} s] {case.name}", file=sys.stderr)
                results[case.name] = runner.run_case(case)
                store.save_results(results_path, results)
        scores = [score_case(case, results[case.name]) for case in CASES if case.name in results]
        if not scores:
            parser.error(f"There are no results in {results_path}. Run without --report first.")
        selected_scores = [score for score in scores if score.case in cases]
        print(table.format_markdown(selected_scores, include_targets=not arguments.report))
        chart.draw_chart(scores, arguments.chart or root_directory / "docs" / "speed.png")


if __name__ == "__main__":
    main()
