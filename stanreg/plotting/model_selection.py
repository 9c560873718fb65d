"""The plot of a posterior distribution over models."""

import numpy as np
import pandas as pd

from stanreg.plotting import canvas
from stanreg.plotting.canvas import Figure
from stanreg.utils.arrays import BoolArray, FloatArray

MAX_TERMS = 60


def plot_model_selection(
    inclusion: pd.Series, is_included: BoolArray, probability: FloatArray
) -> Figure:
    """Plot the inclusion probabilities, and the terms of the most probable models.

    `inclusion` has shape (term,), `is_included` (model, term) and `probability` (model,). The
    width of each model's column is its `probability`.
    """
    term_order = np.argsort(-inclusion.to_numpy(), kind="stable")[:MAX_TERMS]
    figure, (inclusion_axis, model_axis) = canvas.create_two_panel_figure(
        9, 1.4 + 0.24 * max(len(term_order), 4)
    )
    positions = np.arange(len(term_order))
    inclusion_axis.barh(positions, inclusion.iloc[term_order], height=0.7)
    inclusion_axis.axvline(0.5, color="0.6", lw=0.8)
    inclusion_axis.set_yticks(
        positions, [canvas.format_label(name, 50) for name in inclusion.index[term_order]]
    )
    inclusion_axis.set(
        xlim=(0, 1), ylim=(max(len(term_order), 1) - 0.5, -0.5), xlabel="inclusion probability"
    )
    if len(term_order) < len(inclusion):
        inclusion_axis.set_title(
            f"the {len(term_order)} most probable of {len(inclusion):,} terms", fontsize="medium"
        )
    model_indices, term_indices = is_included[:, term_order].nonzero()
    left_edges = np.cumsum(probability) - probability
    model_axis.barh(
        term_indices,
        probability[model_indices],
        0.7,
        left_edges[model_indices],
        edgecolor="w",
        linewidth=0.6,
    )
    model_axis.set(xlim=(0, probability.sum() or 1), xlabel="cumulative probability")
    model_axis.set_title(
        f"the terms of the {len(is_included)} most probable models", fontsize="medium"
    )
    return canvas.finalize_figure(figure)
