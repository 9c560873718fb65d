"""The progress bar of a stage that does not report its own steps."""

import threading
import time

import pytest

import stanreg as sr
from stanreg.utils import progress
from tests.support import simulate_grouped_data


@pytest.mark.parametrize(
    ("show_progress", "delay", "is_shown"),
    [(None, 0.1, True), (None, 60, False), (False, 0.1, False)],
)
def test_elapsed_time_appears_during_a_stage(monkeypatch, capsys, show_progress, delay, is_shown):
    monkeypatch.setattr(progress, "DELAY_SECONDS", delay)
    monkeypatch.setattr(progress, "_REFRESH_SECONDS", 0.01)
    threads = set(threading.enumerate())
    with progress.show_elapsed_time("Preparing", show_progress):
        time.sleep(0.6)
        assert ("Preparing: 00:0" in capsys.readouterr().err) == is_shown
    assert set(threading.enumerate()) <= threads


@pytest.mark.parametrize("show_progress", [None, False])
def test_a_fit_shows_each_long_stage(capsys, monkeypatch, show_progress):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    sr.fit("y ~ x + (1 | g)", simulate_grouped_data(60), seed=1, progress=show_progress)
    output = capsys.readouterr().err
    for stage in ("Preparing", "Sampling", "Checking"):
        assert (stage in output) == (show_progress is None)
