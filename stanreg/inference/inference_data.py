"""A fit as an ArviZ DataTree. Users' text goes into coordinate values, never variable names."""

import json
import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stanreg.data.cells import get_label_key
from stanreg.design.predictor import LinearPredictor
from stanreg.distributions.draws import Draws
from stanreg.inference.fit_state import FitState

SAMPLE_DIMS = ("chain", "draw")
# Parameters with users' text in their names share a variable, by the prefix of their names.
VARIABLE_BY_PREFIX = {
    "sd(": "sd",
    "cor(": "cor",
    "sigma[": "sigma_level",
    "log_sigma[": "log_sigma",
}


def build_dataset(
    variables: dict[str, Any], shape: tuple[int, ...], coords: dict[str, Any]
) -> xr.Dataset:
    """Build a dataset of variables whose leading axes are (chain, draw)."""
    return xr.Dataset(
        variables, dict(zip(SAMPLE_DIMS, map(np.arange, shape), strict=True)) | coords
    )


def create_row_coordinates(index: pd.Index) -> dict[str, Any]:
    """Copy the labels, as `row` or, for a MultiIndex `row_<name>` for each level."""
    names = [f"row_{name or level}" for level, name in enumerate(index.names)]
    if len(set(names)) < len(names):
        names = [f"row_{level}" for level in range(index.nlevels)]
    return {
        name: ("row", index.get_level_values(level).to_numpy(copy=True))
        for level, name in enumerate(names if index.nlevels > 1 else ["row"])
    }


def create_storable_row_coordinates(index: pd.Index) -> dict[str, Any]:
    """Create row coordinates that netCDF can store and ArviZ can select by.

    Labels of other types become strings. Those, and duplicate labels, go in `row_label`, which is
    not an index, so that xarray aligns such rows by position.
    """
    coordinates: dict[str, Any] = {}
    for name, (dimension, labels) in create_row_coordinates(index).items():
        storable = labels.dtype.kind in "iufmM" or all(isinstance(label, str) for label in labels)
        if name == "row" and not (storable and index.is_unique):
            name = "row_label"
        name = re.sub(r"\W", "_", name)
        while name in coordinates:
            name += "_"
        values = labels if storable else np.array([str(label) for label in labels], dtype=object)
        coordinates[name] = (dimension, values)
    return coordinates


def format_effect_variable_names(predictor: LinearPredictor, prefix: str) -> list[str]:
    """Return a distinct variable name for the effects of each grouping factor."""
    names: list[str] = []
    for grouping in predictor.groups:
        name = prefix + re.sub(r"\W", "_", grouping.name)
        while name in names:
            name += "_"
        names.append(name)
    return names


def build_parameter_group(state: FitState, draws: Draws) -> xr.Dataset:
    """Label posterior or prior `draws` as an ArviZ group."""
    design, p = state.design, len(state.design.terms)
    variables: dict[str, Any] = {}
    coords: dict[str, Any] = {}

    def add_variable(name: str, values: Any, **labels: Any) -> None:
        variables[name] = ((*SAMPLE_DIMS, *labels), values)
        coords.update({axis: list(texts) for axis, texts in labels.items()})

    def add_groups(predictor: LinearPredictor, source: Draws, prefix: str) -> None:
        names = format_effect_variable_names(predictor, prefix)
        for name, grouping, effects in zip(names, predictor.groups, source.effects, strict=True):
            if grouping.levels:
                labels = {
                    f"level_{name}": map(get_label_key, grouping.levels),
                    f"term_{name}": grouping.terms,
                }
                add_variable(name, effects, **labels)

    add_variable(
        "beta",
        draws.coefficients[..., :p] if design.mean.smooths else draws.coefficients,
        term=design.terms,
    )
    for name, values in draws.scalar_parameters.items():
        if not name.startswith(tuple(VARIABLE_BY_PREFIX)):
            add_variable(name, values)
    for prefix, variable_name in VARIABLE_BY_PREFIX.items():
        if names := [name for name in draws.scalar_parameters if name.startswith(prefix)]:
            add_variable(
                variable_name,
                np.stack([draws.scalar_parameters[n] for n in names], axis=-1),
                **{f"{variable_name}_name": names},
            )
    if design.mean.smooths:
        add_variable("smooth", draws.coefficients[..., p:], basis=design.mean.names[p:])
    add_groups(design.mean, draws, "effects_")
    if design.variance and draws.variance:
        if design.variance.smooths:
            start = len(design.variance.encoder.names)
            values, basis = draws.variance.coefficients[..., start:], design.variance.names[start:]
            add_variable("log_sigma_smooth", values, log_sigma_basis=basis)
        add_groups(design.variance, draws.variance, "log_sigma_effects_")
    # `smooth` is reserved in every model, because `stanreg.check` reads it as coefficients.
    used_names = {*SAMPLE_DIMS, *variables, *coords, "smooth"}
    for name, values in draws.program_variables.items():
        while used_names & {name, *(axes := [f"{name}_dim_{k}" for k in range(values.ndim - 2)])}:
            name += "_"
        used_names |= {name, *axes}
        add_variable(name, values, **dict(zip(axes, map(range, values.shape[2:]), strict=True)))
    return build_dataset(variables, draws.shape, coords)


def build_inference_data(state: FitState) -> xr.DataTree:
    """Build the tree for saving. It shares memory with `state`, and numbers the rows from 0."""
    draws, rows = state.draws, state.model_data.rows
    groups = {"posterior": build_parameter_group(state, draws)}
    metadata = {"formula": state.design.formula, "seed": state.options.seed, **state.versions}
    groups["posterior"].attrs = {"inference_library": "stanreg", "stanreg": json.dumps(metadata)}
    if draws.sample_stats:
        stats = {name: (SAMPLE_DIMS, values) for name, values in draws.sample_stats.items()}
        groups["sample_stats"] = build_dataset(stats, draws.shape, {})
    if rows is not None:
        outcome = {"y": ("row", state.design.evaluate_outcome(rows).copy())}
        groups["observed_data"] = xr.Dataset(outcome, {"row": np.arange(len(rows))})
    return xr.DataTree.from_dict(groups)


def copy_inference_data(state: FitState) -> xr.DataTree:
    """Build the tree for users, with their row labels. It shares no memory with `state`."""
    tree = build_inference_data(state).copy(deep=True)
    if state.model_data.rows is not None:
        coordinates = create_storable_row_coordinates(state.model_data.rows.index)
        observed = tree["observed_data"].to_dataset()
        tree["observed_data"] = observed.drop_vars("row").assign_coords(coordinates)
    return tree
