import json
import os
import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal

import stanreg as sr
from tests.support import FTO, LECTURE, fit_exact, run_python

FIXTURES = Path(__file__).parent / "fixtures"
CURVED = "weight ~ C(genotype, contr.sum) * poly(age, 2) + scale(z) + bs(z, df=3):genotype:age"


def assert_same(one, other, new):
    assert str(one) == str(other)
    assert_frame_equal(one.summary(), other.summary(), check_exact=True)
    assert_frame_equal(one.check().table, other.check().table)
    assert_frame_equal(one.predict(new, "observation"), other.predict(new, "observation"))


@pytest.mark.parametrize("method", ["nuts", "exact", "gibbs"])
@pytest.mark.parametrize("options", [LECTURE, {"sigma": 2}, {"prior": sr.Normal(sd=3)}])
def test_round_trip(mice, tmp_path, method, options):
    data = mice.assign(z=np.sin(np.arange(20)))
    fit = sr.fit(CURVED, data, method=method, seed=1, **options)
    fit.save(tmp_path / "fit.nc")
    for again in (sr.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert_same(fit, again, data[:3])
        assert_frame_equal(fit.residuals(), again.residuals())
        assert again.stan_file == fit.stan_file
    xr.testing.assert_equal(xr.load_datatree(tmp_path / "fit.nc").posterior, fit.idata.posterior)
    assert [path.name for path in tmp_path.iterdir()] == ["fit.nc"]


def test_a_new_process_needs_no_cmdstan(mice, tmp_path):
    fit = sr.fit(FTO, mice, seed=1)
    fit.save(tmp_path / "fit.nc")
    code = (
        "import stanreg as sr, sys; f = sr.load(sys.argv[1]); print(f, f.predict(), f.loo().elpd)"
    )
    env = os.environ | {"STANREG_CACHE_DIR": str(tmp_path / "none"), "STANREG_NO_DOWNLOAD": "1"}
    done = run_python(code, tmp_path / "fit.nc", env=env)
    assert done.stdout == f"{fit} {fit.predict()} {fit.loo().elpd}\n"


@pytest.mark.parametrize("program", [None, "textbook"])
def test_without_data_no_row_is_in_the_file(mice, tmp_path, program):
    data = mice.set_axis([f"secret-{k}" for k in range(20)])
    fit = sr.fit(FTO, data, program=program, seed=1)
    fit.save(tmp_path / "fit.nc", include_data=False)
    content = (tmp_path / "fit.nc").read_bytes()
    assert b"secret" not in content
    assert not any(
        np.float64(y).tobytes() in content or repr(y).encode() in content for y in data.weight
    )
    loaded = sr.load(tmp_path / "fit.nc")
    assert_same(fit, loaded, mice)
    assert_frame_equal(*(f.contrast("genotype", at={"age": 3}) for f in (fit, loaded)))
    loaded.report(tmp_path / "fit.html")
    for ask in (loaded.loo, loaded.residuals, lambda: loaded.contrast("genotype")):
        with pytest.raises(sr.StanregError, match="holds no"):
            ask()


def test_files_that_cannot_be_loaded(mice, tmp_path):
    path = tmp_path / "fit.nc"
    fit = fit_exact(FTO, mice)

    def refused(message):
        with pytest.raises(sr.StanregError, match=message):
            sr.load(path)
        path.unlink(missing_ok=True)
        fit.save(path)

    refused("no file")
    path.write_bytes(path.read_bytes()[:-2000])
    refused("cut short")
    path.write_bytes(pickle.dumps(fit))
    refused("not a saved fit")
    fit.idata.to_netcdf(path, engine="h5netcdf")
    refused("not a fit saved by stanreg")
    with h5py.File(path, "a") as file:
        file.attrs["stanreg_format"] = 99
    refused("format 99, from a newer stanreg")
    with h5py.File(path, "a") as file:
        file["posterior/beta"][0, 0, 0] = 0
    refused("damaged")


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.nc")), ids=lambda path: path.stem)
def test_files_of_every_format_keep_opening(path, mice):
    """Each was saved beside its answers by the release that introduced its format."""
    fit, expected = sr.load(path), json.loads(path.with_suffix(".json").read_text())
    new = mice.assign(z=np.sin(np.arange(20)), cage=list("abcd") * 5)[:3]
    assert fit.summary()["mean"].fillna(0).to_dict() == pytest.approx(expected["mean"])
    assert fit.predict(new)["upper"].tolist() == pytest.approx(expected["upper"])
    assert fit.check().passed == expected["passed"]
    assert fit.n == len(fit.residuals()) == 20
