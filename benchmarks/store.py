"""The results file: a JSON object with one entry for each case."""

import json
from dataclasses import asdict
from pathlib import Path

from benchmarks.schema import Measurement, Result


def load_results(path: Path) -> dict[str, Result]:
    """Load the results by case name. A missing file gives an empty dict."""
    entries = json.loads(path.read_text()) if path.exists() else {}
    return {
        name: Result(
            Measurement(**entry["ours"]),
            {label: Measurement(**peer) for label, peer in entry["peers"].items()},
            entry["hardware"],
            entry["versions"],
        )
        for name, entry in entries.items()
    }


def save_results(path: Path, results: dict[str, Result]) -> None:
    """Replace the file atomically, so that an interrupted run cannot truncate it."""
    entries = {name: asdict(result) for name, result in sorted(results.items())}
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(".partial")
    temporary_path.write_text(json.dumps(entries, indent=1) + "\n")
    temporary_path.replace(path)
