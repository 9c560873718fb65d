import os
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the tests already run on every core
os.environ.setdefault("MPLBACKEND", "Agg")

import pandas as pd
import pytest

import stanreg as sr


@pytest.fixture
def mice():
    return sr.datasets.fto()


@pytest.fixture
def small():
    y = [1.2, 1.9, 3.4, 3.8, 5.3, 5.9, 7.4, 7.7]
    return pd.DataFrame({"y": y, "x": [1.0, 2, 3, 4, 5, 6, 7, 8], "g": list("abababab")})


@pytest.fixture(scope="session")
def reference():
    directory = os.environ.get("STANREG_REFERENCE_DATA")
    if not directory:
        pytest.skip("set STANREG_REFERENCE_DATA to the directory of reference data")
    return Path(directory)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI allows no skips: {report.longrepr}"
    return report
