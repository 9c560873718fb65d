"""Files of every format give the outputs that were recorded when they were written."""

import json

import numpy as np
import pandas as pd
import pytest

import stanreg as sr
from stanreg.serialization.format_2 import FORMAT_VERSION
from tests.serialization.write_fixtures import (
    FIXTURE_DIRECTORY,
    compute_outputs,
    create_cases,
    create_data,
)

PATHS = sorted(FIXTURE_DIRECTORY.glob("format-*/*.nc"))


@pytest.mark.parametrize("path", PATHS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_outputs_match_the_recorded_outputs(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    actual = compute_outputs(sr.load(path))
    is_check_saved = create_cases()[path.stem].get("method") != "exact"
    if (path.parent.name, path.stem) == ("format-1", "log-outcome"):
        # Release 0.1.0 reported LOO on the scale of log(y), without the Jacobian.
        expected["tables"]["loo"]["columns"]["elpd_i"] -= np.log(create_data()["y"].to_numpy())
    assert actual["passed"] == expected["passed"]
    assert actual["tables"].keys() == expected["tables"].keys()
    for name, table in expected["tables"].items():
        frame = pd.DataFrame(actual["tables"][name]["columns"], actual["tables"][name]["index"])
        if name == "check" and not is_check_saved:
            # This check is computed on request, and has more rows than in release 0.1.0.
            frame = frame.loc[table["index"]]
        pd.testing.assert_frame_equal(
            frame,
            pd.DataFrame(table["columns"], table["index"]),
            rtol=1e-8,
            atol=1e-10,
            obj=name,
        )
    if is_check_saved:
        assert actual["problems"] == expected["problems"]


@pytest.mark.parametrize("name", ["date-index", "multi-index"])
def test_format_1_index_is_restored(name):
    fit = sr.load(FIXTURE_DIRECTORY / "format-1" / f"{name}.nc")
    expected = create_cases()[name]["data"].index
    pd.testing.assert_index_equal(fit.fitted().index, expected, check_freq=False)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_case_has_a_fixture(version):
    names = {path.stem for path in PATHS if path.parent.name == f"format-{version}"}
    assert names == set(create_cases())
