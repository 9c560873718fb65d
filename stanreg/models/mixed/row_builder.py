"""The construction of a mixed model's weighted rows from its data."""

from dataclasses import replace

import numpy as np

from stanreg.design.model_data import ModelData
from stanreg.models.mixed.rows import WeightedRows, build_ungrouped_rows
from stanreg.models.mixed.structure import EffectStructure
from stanreg.models.mixed.variance import VarianceModel
from stanreg.utils.arrays import IntArray


def build_sufficient_rows(model_data: ModelData) -> WeightedRows:
    """Build rows from the R factor of [X y], for fixed effects and normal errors."""
    data = model_data.statistics.rows
    observation_count = np.full(len(data), model_data.statistics.n / len(data))
    return build_ungrouped_rows(data, np.zeros((len(data), 0)), observation_count)


def build_observation_rows(
    model_data: ModelData,
    structure: EffectStructure,
    variance: VarianceModel | None,
    row_order: IntArray,
) -> WeightedRows:
    """Build one row per observation. `row_order` sorts them by level of the largest factor."""
    design, table, largest = (
        model_data.design,
        model_data.require_rows("This model"),
        structure.largest,
    )
    variance_design = variance.build_design() if variance else np.zeros((len(table), 0))
    if largest:
        table, variance_design = table.take(row_order), variance_design[row_order]
    multiplier = np.sqrt(design.get_weights(table))[:, None]
    outcome = design.evaluate_outcome(table) - design.mean.evaluate_offset(table)
    data = np.column_stack([structure.build_matrix(table), outcome])
    data *= multiplier
    rows = build_ungrouped_rows(data, variance_design, np.ones(len(data)))
    if not largest:
        return rows
    group = largest.encode_levels(table)
    z = multiplier * structure.build_group_matrix(largest, table)
    return replace(rows, z=z, group=group, group_multiplicity=np.ones(group[-1] + 1))
