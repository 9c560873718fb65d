import io
import os
import shutil
import subprocess
from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import stanreg as sr
from tests.support import FTO, LECTURE, fit_exact, simulate_grouped_data, simulate_regression

HTML_PAYLOAD = "<img src=x onerror=document.title=1+1>"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module", params=[None, 1.0])
def special_character_fit(request):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 2)), columns=["mg/dL", "body weight"])
    data["1:1234:A:G"] = ["+/-", "$5_$10", HTML_PAYLOAD] * 20
    return sr.fit("`mg/dL` ~ `body weight` + `1:1234:A:G`", data, sigma=request.param, seed=1)


def extract_text(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    texts = (text.get_text() for text in figure.findobj(plt.Text))
    return "".join(texts).replace("\\$", "$").replace("\n", "").replace(" ", "")


@pytest.mark.parametrize(
    "kind", ["trace", "rank", "posterior", "prior_posterior", "pairs", "forest"]
)
def test_parameter_plots_show_column_names(special_character_fit, kind):
    text = extract_text(getattr(special_character_fit.plot, kind)())
    assert "bodyweight" in text
    assert "1:1234:A:G[T.+/-]" in text


def test_outcome_plots_show_column_names(special_character_fit):
    assert "$5_$10" in extract_text(special_character_fit.plot.fitted())
    assert "$5_$10" in extract_text(
        special_character_fit.plot.fitted("1:1234:A:G", kind="observation")
    )
    assert "+/-vs$5_$10" in extract_text(special_character_fit.plot.contrast("1:1234:A:G"))
    assert "mg/dL" in extract_text(special_character_fit.plot.residuals())
    assert "mg/dL" in extract_text(special_character_fit.plot.predictive())


def test_plotted_curves_match_the_fit(mice):
    fit = fit_exact(FTO, mice, **LECTURE)
    age, effect = fit.plot.contrast("genotype").axes[0].lines[-1].get_data()
    assert_allclose(effect, fit.contrast("genotype", at={"age": age})["median"])
    for line in (
        fit.plot.posterior("age").axes[0].lines[0],
        fit.plot.posterior("sigma").axes[0].lines[0],
    ):
        assert np.trapezoid(line.get_ydata(), line.get_xdata()) == pytest.approx(1, abs=0.01)
    sigma, density = fit.plot.prior_posterior("sigma").axes[0].lines[0].get_data()
    assert sigma[density.argmax()] == pytest.approx(np.sqrt(3.678 / 2), abs=0.02)


def test_sixty_terms_do_not_overlap():
    fit = sr.fit_xy(*simulate_regression(200, 60), method="exact", draws=100)
    figure = fit.plot.forest()
    figure.canvas.draw()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_yticklabels()]
    assert len(boxes) == 60
    assert not any(first.overlaps(second) for first, second in pairwise(boxes))
    assert sum(bool(axis.get_title()) for axis in fit.plot.trace().axes) == 61


def test_a_forest_shows_terms_of_very_different_units(mice):
    fit = sr.fit("weight ~ genotype + I(1000 * age)", mice, method="exact")
    axis = fit.plot.forest().axes[0]
    lengths = [np.ptp(ends[:, 0]) for ends in axis.collections[0].get_segments()]
    assert min(lengths) > 0.1 * np.ptp(axis.get_xlim())


def test_residuals_are_adjusted_for_leverage():
    figure = sr.fit_xy(*simulate_regression(300, 150), method="exact", seed=1).plot.residuals()
    assert figure.axes[0].lines[1].get_ydata().std() == pytest.approx(1, abs=0.05)


def test_report_renders_with_escaped_text_in_a_browser(special_character_fit, tmp_path):
    page = tmp_path / "fit.html"
    special_character_fit.report(page)
    assert not plt.get_fignums()
    assert "http" not in page.read_text().replace("http-equiv", "").split("base64")[0]
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("needs chromium on PATH")
    disabled_features = ["gpu", "quic", "background-networking", "component-update", "sync"]
    flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in disabled_features)]
    flags += [f"--user-data-dir={tmp_path / 'profile'}"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [browser, *flags, "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert dom.count("<img") - dom.count("&lt;img") <= dom.count('src="data:image/png') == 6
    assert HTML_PAYLOAD not in dom + special_character_fit._repr_html_()
    for text in ("&lt;img src=x", "Check passed", "Normal(μᵢ, σ²)", "Seed 1", "CmdStan 2."):
        assert text in dom


def test_group_effects_are_drawn_in_order():
    fit = fit_exact("y ~ x + (1 | g)", simulate_grouped_data())
    medians = fit.group_effects()["median"].droplevel("term").sort_values()
    [axis] = fit.plot.group_effects().axes
    assert [label.get_text() for label in axis.get_yticklabels()] == list(medians.index)
    assert list(axis.lines[-1].get_xdata()) == list(medians)
