"""Figure creation, labels and rendering. The only module that imports matplotlib."""

import io
import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from stanreg.utils.validation import validate_choice

_IMAGE_FORMATS = ("png", "pdf", "svg", "jpg")
_CHARACTERS_PER_INCH = 13
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f]")  # whitespace is wrapped instead


def format_label(text: Any, width: int = 34) -> str:
    """Wrap `text` to 3 lines of `width` characters, and escape mathtext and control characters."""
    escaped = _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], str(text))
    return textwrap.fill(escaped, width, max_lines=3, placeholder="…").replace("$", r"\$")


def create_figure(width: float = 6.4, height: float = 4.2) -> tuple[Figure, Any]:
    """Create a figure with one axes. `width` and `height` are in inches."""
    return plt.subplots(figsize=(width, height), layout="constrained")


def create_two_panel_figure(width: float, height: float) -> tuple[Figure, Any]:
    """Create a figure with two axes that share the y axis. The size is in inches."""
    return plt.subplots(
        1,
        2,
        figsize=(width, height),
        sharey=True,
        layout="constrained",
        gridspec_kw={"wspace": 0.06},
    )


def compute_grid_layout(panel_count: int) -> tuple[int, tuple[float, float]]:
    """Return the column count and the figure size, in inches, for `panel_count` panels."""
    column_count = (
        panel_count
        if panel_count <= 3
        else 2
        if panel_count == 4
        else 3
        if panel_count <= 12
        else 4
    )
    return column_count, (
        max(3.3 * column_count, 5.5),
        2.1 * math.ceil(panel_count / column_count) + 0.9,
    )


def create_panels(
    titles: Sequence[str], column_count: int | None = None
) -> tuple[Figure, list[Any]]:
    """Create a figure with one axes per title. A `column_count` makes the figure square."""
    default_column_count, figure_size = compute_grid_layout(len(titles))
    if column_count:
        figure_size = (1.7 * column_count + 1,) * 2
    column_count = column_count or default_column_count
    figure = plt.figure(figsize=figure_size, layout="constrained")
    row_count = math.ceil(len(titles) / column_count)
    axes = [figure.add_subplot(row_count, column_count, index + 1) for index in range(len(titles))]
    for axis, title in zip(axes, titles, strict=True):
        axis.set_title(format_label(title), fontsize="medium")
    return figure, axes


def finalize_figure(figure: Figure, legend_title: str | None = None) -> Figure:
    """Hide the top and right spines, and merge the legend entries of all axes into one legend."""
    entries: dict[str, Any] = {}
    for axis in figure.axes:
        axis.spines[["top", "right"]].set_visible(False)
        handles, labels = axis.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    if entries:
        max_label_length = max(len(line) for text in entries for line in text.splitlines())
        max_column_count = int(
            figure.get_figwidth() * _CHARACTERS_PER_INCH / (max_label_length + 7)
        )
        figure.legend(
            list(entries.values()),
            list(entries),
            title=legend_title and format_label(legend_title),
            loc="outside upper center",
            ncols=max(1, min(len(entries), max_column_count, 4)),
            frameon=False,
        )
    return figure


def validate_image_format(image_format: str) -> str:
    """Return `image_format`, or raise unless `render_image` supports it."""
    return validate_choice("The image format", image_format, _IMAGE_FORMATS)


def render_image(figure: Figure, image_format: str = "png") -> bytes:
    """Encode `figure` in `image_format`, and close it."""
    buffer = io.BytesIO()
    try:
        figure.savefig(
            buffer,
            format=validate_image_format(image_format),
            dpi=110,
        )
    finally:
        plt.close(figure)
    return buffer.getvalue()
