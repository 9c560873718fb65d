import os
import signal

import pytest

from stanreg.utils.temporary_paths import create_temporary_path
from tests.support import run_python

KILLED_SCRIPT = """
import os, pathlib, signal, sys
from stanreg.utils.temporary_paths import create_temporary_path
is_directory = sys.argv[2] == "True"
with create_temporary_path(pathlib.Path(sys.argv[1]), is_directory=is_directory) as path:
    (path / "data.json" if is_directory else path).write_text("rows")
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(params=[True, False], ids=["directory", "file"])
def stale_path(request, tmp_path):
    assert run_python(KILLED_SCRIPT, tmp_path, str(request.param)).returncode == -signal.SIGKILL
    [path] = tmp_path.iterdir()
    return path


def run_cleanup(directory):
    with create_temporary_path(directory, is_directory=False):
        pass


def test_only_the_entry_of_a_killed_process_is_removed(stale_path, tmp_path):
    (tmp_path / "stanreg-results").mkdir()
    (tmp_path / "stanreg-results/fit.nc").write_text("draws")
    symlink = tmp_path / f"{stale_path.name[:-20]}{'0' * 16}.tmp"
    symlink.symlink_to(tmp_path / "stanreg-results")
    with create_temporary_path(tmp_path, is_directory=True) as live_directory:
        (live_directory / "data.json").write_text("rows")
        assert live_directory.stat().st_mode & 0o077 == 0
        run_cleanup(tmp_path)
        assert (live_directory / "data.json").exists()
    assert set(tmp_path.iterdir()) == {symlink, tmp_path / "stanreg-results"}
    assert (symlink / "fit.nc").exists()


@pytest.mark.parametrize(
    ("function", "value"), [("os.geteuid", os.geteuid() + 1), ("platform.node", "another-host")]
)
def test_entries_of_other_users_and_hosts_are_kept(stale_path, monkeypatch, function, value):
    monkeypatch.setattr(function, lambda: value)
    run_cleanup(stale_path.parent)
    assert stale_path.exists()
