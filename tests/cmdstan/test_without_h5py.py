"""An install on a Python version for which h5py has no wheel."""

import sys
from pathlib import Path

import pytest

import stanreg as sr
from tests.support import FTO, fit_exact, run_python

FIXTURE = Path(__file__).parents[1] / "serialization/fixtures/format-1-plain.nc"


def test_saving_and_loading_name_the_missing_package(mice, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(sr.StanregError, match="need h5py.*pip install h5py"):
        fit_exact(FTO, mice).save(tmp_path / "fit.nc")
    assert not list(tmp_path.iterdir())
    with pytest.raises(sr.StanregError, match="need h5py.*pip install h5py") as error:
        sr.load(FIXTURE)
    assert "damaged" not in str(error.value)


def test_the_fit_command_refuses_save_before_it_fits(mice, tmp_path):
    mice.to_csv(tmp_path / "mice.csv", index=False)
    code = """
import runpy, sys, stanreg
sys.modules["h5py"] = None
stanreg.fit = lambda **options: sys.exit("the fit started")
runpy.run_module("stanreg", run_name="__main__")
"""
    result = run_python(code, "fit", "mice.csv", FTO, "--save", "fit.nc", cwd=tmp_path)
    assert result.returncode != 0
    assert "need h5py" in result.stderr
