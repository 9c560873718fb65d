"""Reading the files that a chain writes."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stanreg.utils.arrays import FloatArray

# For each of CmdStan's sampler statistics: its name in ArviZ, and its dtype.
_SAMPLE_STATS = {
    "lp__": ("lp", float),
    "accept_stat__": ("acceptance_rate", float),
    "stepsize__": ("step_size", float),
    "treedepth__": ("tree_depth", int),
    "n_leapfrog__": ("n_steps", int),
    "divergent__": ("diverging", bool),
    "energy__": ("energy", float),
}


@dataclass(frozen=True)
class StanOutput:
    """CmdStan's output, with `values` of shape (chains, draws, columns)."""

    columns: list[str]
    values: FloatArray
    version: str

    def get_variable(self, name: str) -> FloatArray:
        """Return the variable `name` as (chains, draws, elements); 0 elements if it is absent."""
        indices = [k for k, column in enumerate(self.columns) if column.split(".")[0] == name]
        return self.values[..., indices]

    def get_sample_stats(self) -> dict[str, FloatArray]:
        """Return the sampler statistics, each (chains, draws), under ArviZ's names."""
        return {
            name: self.get_variable(column)[..., 0].astype(dtype)
            for column, (name, dtype) in _SAMPLE_STATS.items()
        }


@dataclass
class DrawCounter:
    """Counts the draws in the CSV file of a running chain, reading each byte once."""

    output_directory: Path
    offset: int = 0
    row_count: int = 0

    def count_draws(self) -> int:
        """Count the complete draws that have been written so far."""
        for path in self.output_directory.glob("*.csv"):
            # The file is deleted when its chain finishes.
            with suppress(FileNotFoundError), path.open("rb") as file:
                file.seek(self.offset)
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    self.offset += len(line)
                    if not line.startswith(b"#"):
                        self.row_count += 1
        return max(self.row_count - 1, 0)


def read_draws(path: Path) -> tuple[list[str], FloatArray]:
    """Read the column names, and the values as (draws, columns), from a Stan CSV file."""
    header, *lines = [line for line in path.read_bytes().split(b"\n") if line[:1] not in b"#"]
    return header.decode().split(","), np.loadtxt(lines, delimiter=",", ndmin=2, comments=None)


def read_console_messages(output_directory: Path) -> str:
    """Read a chain's last console lines, without its settings and iteration counts."""
    messages = [
        line.strip()
        for path in output_directory.glob("*stdout*.txt")
        for line in path.read_text(errors="replace").splitlines()
        if line.strip() and not line.startswith("Iteration:")
        if " = " not in line.split("(")[0][:40]
    ]
    return "\n".join(messages[-8:])
