import matplotlib.pyplot as plt
import pytest

import stanreg as sr
from stanreg.plotting.canvas import render_image
from tests.support import FTO, fit_exact


@pytest.mark.filterwarnings("ignore:At least one parameter has an ESS")
@pytest.mark.parametrize("draws", [9, 1000])
def test_the_rank_plot_of_one_chain_compares_its_halves(mice, draws):
    figure = sr.fit(FTO, mice, method="exact", chains=1, draws=draws, seed=1).plot.rank("age")
    assert [text.get_text() for text in figure.legends[0].texts] == ["first half", "second half"]
    plt.close(figure)


def test_draws_that_differ_only_by_rounding_have_a_histogram(mice):
    fit = fit_exact("weight ~ age", mice.assign(weight=mice.weight + 1e15), sigma=1e-3)
    assert render_image(fit.plot.posterior("Intercept")).startswith(b"\x89PNG")


def test_control_characters_are_escaped(mice):
    figure = fit_exact(FTO, mice.assign(genotype=["a", "b\0\x1b"] * 10)).plot.forest()
    assert rb"b\x00\x1b" in render_image(figure, "svg")


@pytest.mark.parametrize(
    ("method", "argument"), [("trace", 5), ("forest", [["age"]]), ("fitted", ["age"])]
)
def test_arguments_of_the_wrong_type_raise(mice, method, argument):
    with pytest.raises(sr.StanregError, match="no parameter|one predictor"):
        getattr(fit_exact(FTO, mice).plot, method)(argument)
