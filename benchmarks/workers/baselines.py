"""Baselines: computations that any fit of the same data must include."""

import re
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.workers.job import Job, TimedCall


def compute_eigh(job: Job) -> TimedCall:
    """Time one eigendecomposition of the relatedness matrix."""
    matrix = job.load_relatedness()
    return lambda: np.linalg.eigh(matrix)


def read_parquet(job: Job) -> TimedCall:
    """Time reading the formula's columns from each file on all cores, discarding the tables."""
    columns = re.findall(r"\w+", job.formula)
    paths = sorted(Path(job.directory).glob("*.parquet"))
    return lambda: sum(pq.read_table(path, columns=columns).num_rows for path in paths)
