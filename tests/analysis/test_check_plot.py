from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import stanreg as sr
from tests.support import FTO, fit_exact, simulate_regression


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def get_titles_outside_the_band(figure):
    return [x.get_title() for x in figure.axes if x.lines[0].get_label() == "outside the band"]


def test_ecdf_difference_equals_that_from_scipy(mice):
    fit = fit_exact(FTO, mice, sigma=2.0)
    mean, sd = fit.summary().loc["age", ["mean", "sd"]]
    pit = stats.norm.cdf(fit.idata.posterior["beta"].sel(term="age"), mean, sd).ravel()
    grid, difference = fit.plot.check("age").axes[0].lines[0].get_data()
    assert_allclose(difference, (pit[:, None] <= grid).mean(axis=0) - grid, atol=1 / len(pit))
    with pytest.raises(sr.StanregError, match="parameter"):
        fit.plot.check("unknown")


def test_only_incorrect_draws_leave_the_band(mice):
    fit = fit_exact(FTO, mice, sigma=2.0)
    assert not get_titles_outside_the_band(fit.plot.check())
    coefficients = fit.record.draws.coefficients.copy()
    coefficients[..., 2] += 0.2 * coefficients[..., 2].std()
    shifted = sr.Fit(
        replace(fit.record, draws=replace(fit.record.draws, coefficients=coefficients))
    )
    assert set(get_titles_outside_the_band(shifted.plot.check())) - {"(joint shape)"} == {"age"}


@pytest.mark.slow
def test_many_parameters_show_the_largest_errors():
    fit = sr.fit_xy(*simulate_regression(100, 30), method="gibbs", seed=1)
    max_z = fit.check().table[["z_location", "z_spread"]].abs().max(axis=1)
    assert {x.get_title() for x in fit.plot.check().axes} == set(max_z.nlargest(24).index)


@pytest.mark.slow
def test_z_scores_without_an_exact_posterior(mice):
    fit = sr.fit(FTO, mice, errors="student", seed=1)
    (axis,) = fit.plot.check().axes
    lines, table = {line.get_label(): line for line in axis.lines}, fit.check().table
    assert [text.get_text() for text in axis.get_yticklabels()] == table.index.tolist()
    for label in ("location", "spread"):
        assert_allclose(np.asarray(lines[label].get_xdata()), table[f"z_{label}"])
