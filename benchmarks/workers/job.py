"""The input of a task."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

TimedCall = Callable[[], Any]
SEED = 1
TRAINING_ROW_COUNT = 1000
CONTRAST_GRID = {"t": [1.0, 2.0, 3.0, 4.0, 5.0]}


@dataclass(frozen=True)
class Job:
    """A task's data directory, formula and sampler settings.

    Predictions and contrasts use a fit to the first `TRAINING_ROW_COUNT` rows.
    """

    directory: str
    formula: str
    options: dict[str, Any]
    chains: int
    draws: int
    cores: int

    def load_data(self) -> pd.DataFrame | str:
        """Load the data frame, or return the directory if it contains Parquet files."""
        columns_path = Path(self.directory, "columns.json")
        if not columns_path.exists():
            return self.directory
        columns = json.loads(columns_path.read_text())
        values = np.fromfile(columns_path.with_suffix(".f64")).reshape(len(columns), -1)
        frame = pd.DataFrame(values.T, columns=columns, copy=False)
        for factor in ("g", "h"):
            codes = frame[factor].to_numpy(int)
            levels = [f"{factor}{code}" for code in range(codes.max() + 1)]
            frame[factor] = pd.Categorical.from_codes(codes, levels)
        return frame

    def load_relatedness(self) -> np.ndarray:
        """Load the relatedness matrix, ordered by the levels of `g`."""
        return np.load(Path(self.directory, "relatedness.npy"))
