"""The schema and the container of format 2."""

import ast
import dataclasses
import datetime as dt
import json
import re
import tracemalloc
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import stanreg as sr
from stanreg import serialization
from stanreg.serialization.redaction import redact_fit_state
from tests.serialization.write_fixtures import FIXTURE_DIRECTORY, create_cases, create_data
from tests.support import fit_exact

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore::stanreg.CheckWarning")
DAYS = pd.date_range("2020-10-22", periods=8, name="day")
CASES = {name: case for name, case in create_cases().items() if name != "custom-program"}


def assert_deeply_equal(actual, expected, path="record"):
    if dataclasses.is_dataclass(expected):
        assert type(actual) is type(expected), path
        for name in (field.name for field in dataclasses.fields(expected)):
            assert_deeply_equal(getattr(actual, name), getattr(expected, name), f"{path}.{name}")
    elif isinstance(expected, dict):
        assert actual.keys() == expected.keys(), path
        for name, value in expected.items():
            assert_deeply_equal(actual[name], value, f"{path}[{name!r}]")
    elif isinstance(expected, tuple | list):
        assert type(actual) is type(expected), path
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_deeply_equal(*pair, f"{path}[{index}]")
    elif isinstance(expected, pd.DataFrame | pd.Index | pd.Categorical):
        assert actual.equals(expected), path
    else:
        is_array = isinstance(expected, np.ndarray)
        np.testing.assert_array_equal(actual, expected, err_msg=path, strict=is_array)


def read_document(path):
    return json.loads(xr.load_datatree(path)["stanreg/document"].item(), parse_constant=pytest.fail)


@pytest.mark.parametrize("name", CASES)
def test_every_field_is_restored(name, tmp_path):
    fit = sr.fit(**CASES[name])
    fit.save(tmp_path / "fit.nc")
    assert_deeply_equal(sr.load(tmp_path / "fit.nc").record, fit.record)
    tree = xr.load_datatree(tmp_path / "fit.nc")
    for group in {"posterior", "sample_stats"} & set(fit.idata.children):
        xr.testing.assert_identical(tree[group].to_dataset(), fit.idata[group].to_dataset())


@pytest.mark.parametrize("name", ["transforms", "variance-groups", "learned-g", "failed-check"])
def test_format_1_fit_can_be_saved_again(name, tmp_path):
    fit = sr.load(FIXTURE_DIRECTORY / "format-1" / f"{name}.nc")
    fit.save(tmp_path / "fit.nc")
    assert_deeply_equal(sr.load(tmp_path / "fit.nc").record, fit.record)


@pytest.mark.parametrize(
    "index",
    [
        DAYS,
        DAYS.tz_localize("Europe/Paris"),
        DAYS.tz_localize(dt.timezone(dt.timedelta(hours=5.5))).as_unit("ns"),
        DAYS[:7].insert(2, pd.NaT),
        pd.Index(DAYS.date),
        pd.Index(DAYS.date, dtype="date32[pyarrow]"),
        pd.Index(DAYS.tz_localize(ZoneInfo("Asia/Tokyo")).to_pydatetime(), dtype=object),
        DAYS.to_period("D"),
        pd.period_range("2020Q1", periods=8, freq="Q-MAR"),
        DAYS - DAYS[0],
        pd.MultiIndex.from_arrays([DAYS.date, DAYS.tz_localize("UTC")], names=["site", None]),
        pd.CategoricalIndex(list("abababab"), categories=list("bca"), ordered=True),
        pd.interval_range(0, 8),
        pd.Index([*"abcdefg", None], name=("a", 1)),
        pd.Index([*range(7), None], dtype="Int64"),
        pd.Index([1, "a", 2.5, None, (1, 2), "é", np.inf, 2**70]),
        pd.Index([dt.time(1), DAYS[0], pd.NaT, pd.NA, b"\0", Decimal("1.5"), pd.Period("2020"), 1]),
    ],
)
def test_index_is_restored(small, index, tmp_path):
    fit_exact("y ~ x", small.set_axis(index)).save(tmp_path / "fit.nc")
    actual = sr.load(tmp_path / "fit.nc").fitted().index
    pd.testing.assert_index_equal(actual, index, exact=True)
    assert list(map(type, actual)) == list(map(type, index))


@pytest.mark.parametrize(
    "formula",
    ["y ~ poly(x, 2, raw=True) + scale(t, center=2)", "y ~ bs(t, knots=[1, 2]) + `$array`"],
)
def test_transform_options_and_reserved_names_are_restored(formula, tmp_path):
    data = create_data().rename(columns={"u": "$array"})
    fit = fit_exact(formula, data)
    fit.save(tmp_path / "fit.nc")
    assert sr.load(tmp_path / "fit.nc").predict(data).equals(fit.predict(data))


def test_effective_sampler_options_are_saved(small, tmp_path):
    sampler = {"adapt_metric_window": np.int64(30), "step_size": np.array([0.5, 0.25])}
    sr.fit("y ~ x", small, chains=2, draws=50, sampler=sampler, seed=1).save(tmp_path / "fit.nc")
    sampling = read_document(tmp_path / "fit.nc")["sampling"]
    assert sampling["requested_options"].keys() == sampler.keys()
    assert sampling["effective_options"]["metric"] == "diag_e"
    assert sampling["effective_options"]["step_size"] == [0.5, 0.25]


def test_fit_without_optional_parts_is_restored(tmp_path):
    record = redact_fit_state(sr.fit(**CASES["relatedness"]).record)
    record = dataclasses.replace(record, exact=None)
    sr.Fit(record).save(tmp_path / "fit.nc")
    assert_deeply_equal(sr.load(tmp_path / "fit.nc").record, record)


@pytest.mark.parametrize("formula", ["y ~ x + (1 | id)", "y ~ x * id + s(t)"])
def test_saving_does_not_copy_the_draws(formula, tmp_path):
    x, t, y = np.random.default_rng(0).normal(size=(3, 300))
    data = pd.DataFrame({"x": x, "t": t, "y": y, "id": [f"id{k % 30}" for k in range(300)]})
    fit = fit_exact(formula, data, sigma=1.0, chains=1, draws=150_000)
    draws_size = fit.idata.posterior.nbytes
    tracemalloc.start()
    try:
        fit.save(tmp_path / "fit.nc")
        peak_size = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_size < draws_size / 4
    assert (tmp_path / "fit.nc").stat().st_size < 1.3 * draws_size
    assert_deeply_equal(sr.load(tmp_path / "fit.nc").record.draws, fit.record.draws)


def test_every_key_and_kind_is_documented():
    manual = (Path(__file__).parents[2] / "docs/saved-format.md").read_text()
    keys = set()

    def collect_keys(value):
        if isinstance(value, dict):
            keys.update(value, (value[tag] for tag in ("kind", "code") if tag in value))
            foreign_keys = ("versions", "stan_data", "requested_options", "effective_options")
            value = [item for key, item in value.items() if key not in foreign_keys]
        for item in value if isinstance(value, list) else ():
            collect_keys(item)

    for path in FIXTURE_DIRECTORY.glob("format-2/*.nc"):
        collect_keys(read_document(path))
    assert len(keys) > 100
    assert keys <= set(re.findall(r'(?<=[`"])[$\w]+(?=[`"])', manual))


def test_format_1_reader_imports_no_model_class():
    allowed = (
        "serialization.format_1",
        "serialization.schema.entries",
        "serialization.schema.index",
    )
    directory = Path(serialization.__file__).parent
    for path in [*directory.glob("format_1/*.py"), directory / "schema/index.py"]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("stanreg"):
                assert node.module.removeprefix("stanreg.").startswith(allowed), path
