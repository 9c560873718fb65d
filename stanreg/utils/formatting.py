"""Formatting lists, numbers and paragraphs for messages and labels."""

import math
import textwrap
from collections.abc import Iterable


def format_items(items: Iterable[object], max_count: int = 8) -> str:
    """Quote the first `max_count` items, each cut to 80 characters, and count the rest."""
    texts = [str(item) for item in items]
    quoted = ", ".join(repr(text[:80]) for text in texts[:max_count])
    return quoted if len(texts) <= max_count else f"{quoted} and {len(texts) - max_count:,} more"


def wrap_text(text: str) -> str:
    """Wrap each line at 100 columns, indenting the continuation lines of a formula."""
    return "\n".join(
        textwrap.fill(line, 100, subsequent_indent="    " if "~" in line else "")
        for line in text.splitlines()
    )


def format_interval_label(prob: float) -> str:
    """Format the label of an interval of probability `prob`."""
    return f"{100 * prob:.10g}% interval"


def format_number(value: float, spread: float) -> str:
    """Format `value`, rounded at the third significant digit of `spread`."""
    if not math.isfinite(value):
        return "undefined"
    if not 0 < spread < math.inf:
        return f"{value:.6g}"
    last_digit_exponent = math.floor(math.log10(spread)) - 2
    if -7 <= last_digit_exponent <= 3:
        return f"{value:z.{max(-last_digit_exponent, 0)}f}"
    first_digit_exponent = math.floor(math.log10(abs(value) or spread))
    return f"{value:.{min(max(first_digit_exponent - last_digit_exponent, 0), 16)}e}"
