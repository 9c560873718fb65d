"""Text and HTML descriptions of a fit, for the terminal, the notebook and the report."""

import html
import math
from dataclasses import dataclass

import pandas as pd

from stanreg.analysis.summaries import summarize_parameters
from stanreg.design.model_data import ModelData
from stanreg.design.usable_rows import format_column_counts
from stanreg.inference.fit_state import FitState
from stanreg.utils.formatting import format_interval_label, format_number, wrap_text

METHOD_LABELS = {"nuts": "NUTS", "gibbs": "Gibbs", "exact": "exact"}
MIN_NOTED_PRIOR_SHARE = 0.25


@dataclass(frozen=True)
class Description:
    """A printable result. `facts` are (label, text) pairs, and `table` has formatted strings."""

    facts: list[tuple[str, str]]
    table: pd.DataFrame
    notes: list[str]
    verdict: str

    def __str__(self) -> str:
        label_width = max(len(label) for label, _ in self.facts) + 1
        facts = "\n".join(f"{label + ':':<{label_width}} {text}" for label, text in self.facts)
        paragraphs = [wrap_text(text) for text in [*self.notes, self.verdict]]
        return "\n\n".join([facts, self.table.to_string(), *paragraphs])

    def render_html(self) -> str:
        """Render the description as an HTML fragment, with all text escaped."""
        facts = "<br>".join(
            f"<b>{_escape_html(label)}:</b> {_escape_html(text)}" for label, text in self.facts
        )
        paragraphs = "".join(f"<p>{_escape_html(text)}</p>" for text in [*self.notes, self.verdict])
        # The classes stop MathJax from interpreting a $ in a label as a delimiter.
        opening_tag = '<div class="tex2jax_ignore mathjax_ignore">'
        table = self.table.to_html(escape=True, border=0)
        return f"{opening_tag}<p>{facts}</p>{table}{paragraphs}</div>"


def describe_fit(state: FitState, prob: float = 0.95) -> Description:
    """Build the description of a fit, with intervals of probability `prob`."""
    options = state.options
    method = METHOD_LABELS[options.method]
    facts = [("Formula", state.design.formula), ("Rows", format_row_counts(state.model_data))]
    if state.design.weights:
        facts.append(("Weights", state.design.weights))
    for grouping in state.design.mean.groups:
        levels = f"{len(grouping.levels):,} levels" if grouping.levels else "levels not saved"
        if grouping.related:
            levels += ", related"
        if grouping.relatedness_change:
            levels += (
                f" by the nearest valid matrix (largest change {grouping.relatedness_change:.2g})"
            )
        facts.append(("Groups", f"{grouping.name}, {levels}"))
    if formula := state.design.variance_formula:
        facts.append(("Variance", f"log σ {formula}; sigma is the geometric mean over the rows"))
    if not state.priors.errors.is_normal:
        facts.append(("Errors", state.priors.errors.description))
    facts += [
        (f"Prior on {name}", text)
        for name, text in state.priors.describe_priors(state.design).items()
    ]
    if 0 < (source_row_count := state.priors.beta.source_row_count) < state.model_data.statistics.n:
        facts.append(
            ("Updated", f"the prior is as it was set from the first {source_row_count:,} rows")
        )
    chains, draws = options.shape
    draw_description = (
        f"{chains * draws:,} independent draws"
        if state.closed_form
        else f"{chains} × {draws:,} draws"
    )
    facts.append(("Method", f"{method}, {draw_description}, seed {options.seed}"))
    if options.user_program_name:
        facts.append(("Program", options.user_program_name))
    summary = summarize_parameters(state, prob)
    table = format_summary(summary, prob)
    if state.check is None:
        verdict = "These figures are exact: they have no Monte Carlo error."
        return Description(facts, table, _build_notes(state), verdict)
    if state.exact:
        table = pd.concat(
            {method: table, "exact": format_summary(state.exact.summary(prob), prob)}, axis=1
        )
    else:
        table["ESS"] = [f"{ess:,.0f}" for ess in summary[["ess_bulk", "ess_tail"]].min(axis=1)]
        table["R-hat"] = [f"{r_hat:.3f}" for r_hat in summary["r_hat"]]
    return Description(facts, table, _build_notes(state), state.check.verdict)


def format_row_counts(model_data: ModelData) -> str:
    """Format the numbers of used and dropped rows."""
    statistics = model_data.statistics
    cause = "missing values or zero weight" if model_data.design.weights else "missing values"
    if statistics.dropped_count:
        return (
            f"{statistics.n:,} used, {statistics.dropped_count:,} dropped for {cause}"
            + format_column_counts(statistics.dropped.by_column)
        )
    return f"{statistics.n:,} used"


def format_summary(summary: pd.DataFrame, prob: float) -> pd.DataFrame:
    """Format the mean, SD and interval, rounding each row to about 1% of its SD."""
    rows = []
    for mean, sd, lower, upper in summary[["mean", "sd", "lower", "upper"]].to_numpy():
        mean_text, sd_text, *bounds = (
            format_number(v, (upper - lower) / 4) for v in (mean, sd, lower, upper)
        )
        rows.append([mean_text, sd_text, "({}, {})".format(*bounds)])
    return pd.DataFrame(rows, summary.index, ["mean", "sd", format_interval_label(prob)])


def _build_notes(state: FitState) -> list[str]:
    """Return a note if the priors contribute much of σ's sum of squares, widening the intervals."""
    exact = state.exact
    if not (exact and exact.component_count == 1 and math.isfinite(exact.df)):
        return []
    total_sum_squares = exact.df * exact.nodes[0].sigma[0] ** 2
    prior_share = 1 - state.model_data.statistics.rss / total_sum_squares
    if prior_share < MIN_NOTED_PRIOR_SHARE:
        return []
    note = f"Note: {100 * prior_share:.0f}% of the sum of squares behind σ comes from the priors, "
    note += "not from the residuals, and σ sets the width of every interval."
    if state.priors.beta.rank:
        note += " A larger g, or a prior mean nearer the data, lessens that share."
    return [note]


def _escape_html(text: str) -> str:
    return html.escape(text).replace("\n", "<br>")
