"""A fit as one self-contained HTML page."""

from base64 import b64encode
from collections.abc import Callable
from functools import partial
from importlib import resources

import jinja2

from stanreg.inference.fit_state import FitState
from stanreg.plotting.accessor import PlotAccessor
from stanreg.plotting.canvas import Figure, render_image
from stanreg.plotting.parameters import select_parameters
from stanreg.reporting.equations import format_equations
from stanreg.reporting.text import describe_fit

MAX_PANELS = 12


def render_report(state: FitState, prob: float) -> str:
    """Render the HTML report, with intervals of probability `prob`."""
    description, plots = describe_fit(state, prob), PlotAccessor(state)
    names = list(select_parameters(state, None, MAX_PANELS))
    plot_functions: dict[str, Callable[[], Figure]] = {
        "Estimates. An interval clear of zero shows its effect's sign.": partial(
            plots.forest, prob=prob
        )
    }
    if state.model_data.rows is not None:
        if state.design.mean.variables:
            plot_functions["The data, with the fitted mean."] = partial(plots.fitted, prob=prob)
        residual_hint = "A trend in mean or spread (left) or a curve (right) shows lack of fit."
        plot_functions[f"Residuals. {residual_hint}"] = plots.residuals
        plot_functions["The outcome should look like the data that the fit simulates."] = (
            plots.predictive
        )
    plot_functions["The posterior of the leading parameters."] = partial(plots.posterior, names)
    if state.check is not None:
        plot_functions["Traces. The chains should overlap, with no drift."] = partial(
            plots.trace, names
        )
    images = {
        caption: b64encode(render_image(plot())).decode()
        for caption, plot in plot_functions.items()
    }
    template = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return (
        jinja2.Environment(autoescape=True)
        .from_string(template)
        .render(
            state=state,
            description=description,
            table=description.table.to_html(escape=True, border=0),
            equations=format_equations(state),
            images=images,
            percent=f"{100 * prob:.10g}",
        )
    )
