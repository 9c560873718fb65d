"""A chart of the ratio of stanreg's speed to the fastest peer's, for each case."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.scoring import Score
from benchmarks.table import format_ratio

# The color, marker and legend label, by `Case.has_only_baselines`.
STYLES = {
    False: ("#0072b2", "o", "against the fastest peer"),
    True: ("#777777", "s", "against a baseline: a smaller or simpler task"),
}


def draw_chart(scores: Sequence[Score], path: Path) -> None:
    """Write the chart to `path`, omitting cases without a ratio. With none, write nothing."""
    scores = [score for score in scores if score.ratio]
    if not scores:
        return
    figure = Figure(figsize=(8, 1.3 + 0.26 * len(scores)), layout="constrained")
    axes = figure.subplots()
    rows = range(len(scores))
    axes.axvline(1, color="black", linewidth=0.8)
    for has_only_baselines, (color, marker, label) in STYLES.items():
        selected_rows = [
            row for row in rows if scores[row].case.has_only_baselines == has_only_baselines
        ]
        if selected_rows:
            ratios = [scores[row].ratio for row in selected_rows]
            axes.hlines(selected_rows, 1, ratios, color=color, alpha=0.35, linewidth=3)
            axes.scatter(ratios, selected_rows, color=color, marker=marker, label=label, zorder=3)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:,g} ×")
    axes.set_xlabel("stanreg's relative speed (above 1 × is faster)")
    axes.set_yticks(rows, [score.case.name for score in scores])
    axes.set_ylim(len(scores) - 0.4, -0.6)
    axes.secondary_yaxis("right").set_yticks(rows, [format_ratio(score) for score in scores])
    axes.grid(color="#eeeeee")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
