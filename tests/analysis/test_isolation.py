"""Results share no writable memory with the state of a Fit or a Selection."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal

import stanreg as sr
from stanreg.inference.inference_data import build_inference_data
from tests.support import fit_exact, simulate_grouped_data


def overwrite_in_place(value):
    """Modify in place every writable array, index name and container reachable from `value`."""
    match value:
        case np.ndarray():
            if value.flags.writeable:
                value[...] = np.ones((), value.dtype)
        case pd.Index():
            overwrite_in_place(np.asarray(value))
            value.names = ["overwritten"] * value.nlevels
        case pd.DataFrame() | pd.Series():
            overwrite_in_place(value.axes)
            for column_index in range(value.shape[1]) if value.ndim == 2 else ():
                overwrite_in_place(np.asarray(value.iloc[:, column_index].array))
            value.iloc[:] = value.iloc[::-1].to_numpy()
        case xr.DataTree():
            overwrite_in_place(
                [variable for node in value.subtree for variable in node.data_vars.values()]
            )
        case xr.DataArray():
            overwrite_in_place([value.values, *(labels.values for labels in value.coords.values())])
        case dict():
            overwrite_in_place(list(value.values()))
            value.clear()
        case list() | tuple():
            for item in value:
                overwrite_in_place(item)
        case _ if dataclasses.is_dataclass(value):
            overwrite_in_place([getattr(value, field.name) for field in dataclasses.fields(value)])


@pytest.fixture
def data():
    return simulate_grouped_data().set_axis(pd.Index(np.arange(36) * 2, name="id"))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x", {"method": "exact"}),
        ("y ~ x", {"method": "gibbs"}),
        ("y ~ x", {"program": "textbook"}),
        ("y ~ x + (1 | g)", {}),
    ],
)
@pytest.mark.filterwarnings("ignore:LOO is unreliable")
def test_editing_results_leaves_the_fit_unchanged(data, formula, options, tmp_path):
    priors = {"prior": sr.GPrior(20, shrink_intercept=True), "sigma": sr.InverseGamma(3, 1)}
    fit = sr.fit(formula, data, seed=1, **priors, **options)
    fit.save(tmp_path / "before.nc")
    summary = fit.summary()
    results = [
        *(fit.idata, fit.posterior_predictive(), fit.prior_predictive(), fit.log_likelihood()),
        *(fit.check(), fit.stan_data, fit.exact, fit.loo(), fit.summary(), fit.r2()),
        *(fit.fitted(), fit.residuals(), fit.contrast("x"), fit.trend("~ x")),
        *(fit.draws.predict(), fit.draws.r2(), fit.draws.combination({"x": 1})),
        *(fit.draws.contrast("x"), fit.draws.trend("~ x")),
    ]
    if "|" in formula:
        results += [fit.group_effects(), fit.variance_shares(), fit.draws.variance_shares()]
    overwrite_in_place(results)
    assert_frame_equal(fit.summary(), summary, check_exact=True)
    fit.save(tmp_path / "after.nc")
    before, after = (xr.load_datatree(tmp_path / name) for name in ("before.nc", "after.nc"))
    xr.testing.assert_identical(before, after)


def test_editing_results_leaves_the_selection_unchanged(data):
    selection = sr.select("y ~ x + t + f", data, method="search", seed=1)

    def get_results():
        tables = selection.models, selection.top(), selection.summary(), selection.predict()
        return [*tables, selection.check().table, selection.inclusion.to_frame()]

    expected = pickle.loads(pickle.dumps(get_results()))
    overwrite_in_place(
        [*get_results(), selection.inclusion, selection.fit(method="exact").fitted()]
    )
    for actual_table, expected_table in zip(get_results(), expected, strict=True):
        assert_frame_equal(actual_table, expected_table, check_exact=True)


def test_idata_is_cached_and_other_trees_ignore_its_edits(data):
    fit = fit_exact("y ~ x", data)
    expected = fit.idata.posterior.beta.copy()
    fit.idata["log_likelihood"] = fit.log_likelihood()["log_likelihood"]
    fit.idata.posterior.beta.values[:] = 0
    assert "log_likelihood" in fit.idata
    xr.testing.assert_equal(fit.posterior_predictive().posterior.beta, expected)


def test_the_tree_for_saving_does_not_copy_the_draws(data):
    state = fit_exact("y ~ x", data).record
    assert build_inference_data(state).posterior.beta.data is state.draws.coefficients
