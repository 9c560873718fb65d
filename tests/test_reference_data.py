"""Comparisons with certified and published reference values."""

import json

import numpy as np
import pandas as pd
import pytest

import stanreg as sr
from tests.support import fit_exact

HOUSEHOLDER_DIGITS = {"Norris": 13, "Longley": 11, "NoInt1": 15, "Wampler1": 9.5, "Wampler4": 7.7}
FLAT_SIGMA = {"sigma": sr.InverseGamma(-1, 0)}
POSTERIORDB = {
    "kidiq-kidscore_interaction": {"sigma": sr.HalfT(1, 2.5)},
    "sblrc-blr": {"prior": sr.Normal(sd=10), "sigma": sr.HalfT(float("inf"), 10)},
    "earnings-earn_height": FLAT_SIGMA,
    "earnings-logearn_interaction": FLAT_SIGMA,
    "mesquite-mesquite": FLAT_SIGMA,
    "mesquite-logmesquite": FLAT_SIGMA,
    "nes1980-nes": FLAT_SIGMA,
    "kilpisjarvi_mod-kilpisjarvi": {
        "prior": sr.Normal([9.31290322580645, 0], sd=[100, 1 / 30]),
        **FLAT_SIGMA,
    },
}


@pytest.mark.parametrize(("name", "digits"), HOUSEHOLDER_DIGITS.items())
def test_nist_within_a_digit_of_householder(reference, name, digits):
    certified = json.loads((reference / "nist/certified.json").read_text())[name]
    data = pd.read_csv(reference / f"nist/{name}.csv")
    table = sr.ols(certified["formula"], data).summary()
    posterior = fit_exact(certified["formula"], data, sigma=1.0).summary()
    for estimate in (table.estimate, posterior["mean"]):
        np.testing.assert_allclose(estimate, certified["estimate"], rtol=10 ** (1 - digits))
    if certified["sigma"]:
        np.testing.assert_allclose(table.se, certified["se"], rtol=10 ** (1 - digits))


@pytest.mark.parametrize("name", POSTERIORDB)
def test_posteriordb(reference, name):
    data = pd.read_csv(reference / f"posteriordb/{name}.csv")
    expected = pd.read_csv(reference / "posteriordb/reference.csv").query("posterior == @name")
    fit = sr.fit_xy(data.iloc[:, 1:], data.iloc[:, 0], seed=1, **POSTERIORDB[name])
    table = fit.exact.summary()
    sr.testing.assert_matches_exact(fit)
    for moment in ("mean", "sd"):
        error = table[moment].to_numpy() - expected[moment].to_numpy()
        assert (np.abs(error) < 4 * expected[f"mcse_{moment}"]).all()
