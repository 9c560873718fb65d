"""The data that a user's Stan program receives, and the output that is read from it.

docs/testing.md specifies both. The keys and the variable names are public.
"""

import math
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.linalg import cho_solve

from stanreg.cmdstan.output import StanOutput
from stanreg.design.model_data import ModelData
from stanreg.distributions.resolved_priors import ResolvedPriors
from stanreg.distributions.scale_priors import FixedValue, HalfT, InverseGamma
from stanreg.models.mixed.structure import EffectStructure
from stanreg.models.stan_priors import MAX_HALF_T_DF
from stanreg.utils.arrays import FloatArray
from stanreg.utils.exceptions import StanregError
from stanreg.utils.formatting import format_items

# These programs sample β itself, which needs a full warm-up and every digit of the output.
PROGRAM_OPTIONS = {"iter_warmup": 1000, "sig_figs": 17}
_IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


def resolve_program_path(program: str) -> Path:
    """Return the absolute path of the file `program`, which must exist."""
    path = Path(program).expanduser().absolute()
    if not path.is_file():
        raise StanregError(f'There is no Stan file {path}. program is "textbook" or a path.')
    return path


def build_program_data(model_data: ModelData, priors: ResolvedPriors) -> dict[str, Any]:
    """Build the entries for the rows and the priors. Raise if they cannot describe the model."""
    _require_supported_model(model_data, priors)
    beta, sigma, statistics = priors.beta, priors.sigma, model_data.statistics
    rows = model_data.design.build_weighted_rows(model_data.require_rows("program="))
    p, g = statistics.p, beta.g or 1.0
    data: dict[str, Any] = {"n": len(rows), "p": p, "y": rows[:, p], "X": rows[:, :p], "g": g}
    data |= {"mu": beta.mean, "k": beta.rank, "root": beta.precision_factor * math.sqrt(g)}
    if beta.scales_with_sigma:
        inverse = cho_solve((statistics.r_factor, False), np.eye(p))
        data["XtXinv"] = (inverse + inverse.T) / 2
    match sigma:
        case FixedValue():
            data["sigma"] = sigma.value
        case InverseGamma():
            data |= {"nu0": sigma.df, "s20": sigma.variance}
        case HalfT():
            data |= {"sigma_df": min(sigma.df, MAX_HALF_T_DF), "sigma_scale": sigma.scale}
    if model_data.design.mean.groups:
        data |= _build_group_data(model_data, priors)
    return data


def _require_supported_model(model_data: ModelData, priors: ResolvedPriors) -> None:
    design = model_data.design
    if priors.beta.g_hyperprior:
        raise StanregError(
            "program= and build_stan_data take a fixed g, as in GPrior(20). For a learned g, "
            "leave program unset."
        )
    unsupported = {
        "several grouping factors": len(design.mean.groups) > 1,
        "relatedness": any(grouping.related for grouping in design.mean.groups),
        "a smooth": design.mean.smooths,
        "a variance formula": design.variance,
        "non-normal errors": not priors.errors.is_normal,
    }
    if features := [name for name, is_present in unsupported.items() if is_present]:
        raise StanregError(
            "program= and build_stan_data take fixed effects and the group terms of one factor, "
            f"and this model has {' and '.join(features)}. Run the program through CmdStanPy, and "
            "pass its draws and a default fit to sr.check."
        )


def _build_group_data(model_data: ModelData, priors: ResolvedPriors) -> dict[str, Any]:
    """Build the entries of the one grouping factor, with Z in the basis of the priors."""
    design, table = model_data.design, model_data.require_rows("program=")
    (grouping,) = design.mean.groups
    structure = EffectStructure(design.mean, grouping, priors.sds)
    sd_priors = list(priors.sds.values())
    root_weights = np.sqrt(design.get_weights(table))[:, None]
    return {
        "J": len(grouping.levels),
        "q": len(grouping.terms),
        "group": grouping.encode_levels(table) + 1,
        "Z": root_weights * structure.build_group_matrix(grouping, table),
        "sd_df": np.minimum([prior.df for prior in sd_priors], MAX_HALF_T_DF),
        "sd_scale": np.array([prior.scale for prior in sd_priors], dtype=float),
    }


def validate_user_data(stan_data: Any) -> dict[str, Any]:
    """Copy the `stan_data=` argument to numbers and numeric arrays."""
    if not isinstance(stan_data, Mapping | None):
        raise StanregError(f"stan_data must be a dict; got {type(stan_data).__name__}.")
    entries = {}
    for name, value in (stan_data or {}).items():
        if not (isinstance(name, str) and _IDENTIFIER.fullmatch(name)):
            raise StanregError(f"The stan_data key {name!r} is not a Stan identifier.")
        message = f"stan_data[{name!r}] must be a number or a rectangular array of numbers."
        try:
            array = np.array(value)
        except ValueError as error:
            raise StanregError(message) from error
        if array.dtype.kind not in "biuf":
            raise StanregError(message)
        array = array.astype(int) if array.dtype.kind == "b" else array
        entries[name] = array if array.ndim else array.item()
    return entries


def merge_user_data(data: Mapping[str, Any], user_data: Mapping[str, Any]) -> dict[str, Any]:
    """Add `user_data` to `data`. A replaced entry would make the program sample another model."""
    if duplicates := [name for name in user_data if name in data]:
        raise StanregError(
            f"stan_data sets {format_items(duplicates)}, which stanreg computes from the data and "
            "the priors. Rename the entry, or change the argument that determines it."
        )
    return {**data, **user_data}


def read_required_variable(
    output: StanOutput, path: Path, name: str, shape: tuple[int, ...] = ()
) -> FloatArray:
    """Read `name` as (chain, draw, *shape), or raise an error that names the program's `path`."""
    values = output.get_variable(name)
    if values.shape[-1] != math.prod(shape):
        declaration = ("real", "vector[{}]", "matrix[{}, {}]")[len(shape)].format(*shape)
        raise StanregError(
            f"{path} must output {declaration} {name}, as a parameter, a transformed parameter or "
            f"a generated quantity; its output has {values.shape[-1]} elements of {name}."
        )
    return values.reshape((*values.shape[:2], *shape), order="F")


def read_coefficients_and_sigma(
    output: StanOutput, path: Path, priors: ResolvedPriors
) -> tuple[FloatArray, dict[str, FloatArray]]:
    """Read `beta`, and a dict that holds `sigma` unless it is known."""
    beta = read_required_variable(output, path, "beta", priors.beta.mean.shape)
    if isinstance(priors.sigma, FixedValue):
        return beta, {}
    return beta, {"sigma": read_required_variable(output, path, "sigma")}


def read_other_variables(output: StanOutput, excluded: Collection[str]) -> dict[str, FloatArray]:
    """Read each variable outside `excluded` as (chain, draw, *its shape in the program).

    A complex value gets a last axis of length 2. Slot 1 of the tuple `t` is the variable `t_1`.
    """
    elements: dict[str, dict[tuple[int, ...], int]] = {}
    for position, column in enumerate(output.columns):
        column = column.replace(".real", ".1").replace(".imag", ".2")
        name = re.sub(r"\.\d+", "", column)
        if name not in excluded and not name.endswith("__"):
            index = tuple(int(number) - 1 for number in re.findall(r"\.(\d+)", column))
            elements.setdefault(name, {})[index] = position
    variables: dict[str, FloatArray] = {}
    for name, positions in elements.items():
        shape = [last + 1 for last in max(positions)]
        ordered = np.reshape([positions[index] for index in sorted(positions)], shape)
        if ":" in name:
            name = name.replace(":", "_")
            while name in elements or name in variables:
                name += "_"
        variables[name] = output.values[..., ordered]
    return variables
