"""Reading the draws of another sampler into the layout of a fit's own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from stanreg.data.cells import get_label_key
from stanreg.design.groups import GroupingFactor
from stanreg.design.predictor import LinearPredictor
from stanreg.distributions.draws import VARIANCE_PREFIX, Draws
from stanreg.exact.posterior import ExactPosterior
from stanreg.inference.fit_state import FitState
from stanreg.inference.inference_data import VARIABLE_BY_PREFIX, format_effect_variable_names
from stanreg.utils.arrays import FloatArray
from stanreg.utils.exceptions import StanregError
from stanreg.utils.formatting import format_items


@dataclass(frozen=True)
class ExternalDraws:
    """Named `variables` whose leading dimensions are chain and draw, and any sampler statistics."""

    variables: dict[str, xr.DataArray]
    sample_stats: dict[str, Any]

    def read_array(self, name: str, *axes: Sequence[str]) -> FloatArray:
        """Read `name` as (chain, draw, *axes), aligned by label on each axis that has text labels.

        Axes of length 1 may be absent.
        """
        if name not in self.variables:
            raise StanregError(
                f"There are no draws of {name!r}; got {format_items(self.variables)}."
            )
        variable, shape = self.variables[name], tuple(map(len, axes))
        if [n for n in variable.shape[2:] if n > 1] != [n for n in shape if n > 1]:
            expected = f"{shape[0]} terms" if name == "beta" else f"shape {shape} in each draw"
            raise StanregError(
                f"{name} has shape {variable.shape}, but the reference has {expected}."
            )
        for dimension, labels in zip(variable.dims[2:], axes, strict=False):
            found = variable[dimension].values.tolist()
            if all(isinstance(label, str) for label in found):
                if set(found) != set(labels):
                    raise StanregError(
                        f"{name} has the labels {format_items(found)}, not {format_items(labels)}."
                    )
                variable = variable.sel({dimension: list(labels)})
        return np.asarray(variable, dtype=float).reshape(*variable.shape[:2], *shape)

    def read_scalars(self, names: Sequence[str]) -> dict[str, FloatArray]:
        """Read each of `names`: a variable, a label on a last axis, or a position in `sd` etc."""
        return {name: self._read_scalar(name, names) for name in names}

    def _read_scalar(self, name: str, names: Sequence[str]) -> FloatArray:
        if name in self.variables:
            return self.read_array(name)
        for variable_name, variable in self.variables.items():
            axis = variable.dims[-1]
            if (
                variable_name != "beta"
                and variable.ndim == 3
                and name in variable[axis].values.tolist()
            ):
                return np.asarray(variable.sel({axis: name}), dtype=float)
        for prefix, variable_name in VARIABLE_BY_PREFIX.items():
            if name.startswith(prefix) and variable_name in self.variables:
                labels = [other for other in names if other.startswith(prefix)]
                return self.read_array(variable_name, labels)[..., labels.index(name)]
        return self.read_array(name)


def convert_to_external_draws(draws: Any, term_count: int) -> ExternalDraws:
    """Accept a DataTree, a Dataset, a CmdStanMCMC or a dict of arrays."""
    sample_stats: Any = {}
    if hasattr(draws, "stan_variables") and hasattr(draws, "chains"):
        statistics = draws.method_variables()
        if "divergent__" in statistics:
            sample_stats = {"diverging": statistics["divergent__"].T.astype(bool)}
        draws = {
            name: values.reshape(draws.chains, -1, *values.shape[1:])
            for name, values in draws.stan_variables().items()
            if isinstance(values, np.ndarray) and values.size
        }
    elif (posterior := getattr(draws, "posterior", None)) is not None:
        draws, sample_stats = posterior, getattr(draws, "sample_stats", {})
    draws = getattr(draws, "data_vars", draws)
    if not isinstance(draws, Mapping) or "beta" not in draws:
        raise StanregError(
            "draws must be an ArviZ DataTree with 'beta' in its posterior group, or a CmdStanMCMC "
            "or a dict of arrays with 'beta'."
        )
    beta_shape = np.shape(draws["beta"])
    is_one_chain = len(beta_shape) == 1 or beta_shape[1:] == (term_count,)
    variables = {str(name): _label(name, values, is_one_chain) for name, values in draws.items()}
    shape = variables["beta"].shape[:2]
    variables = {name: x for name, x in variables.items() if x.shape[:2] == shape}
    stats = {name: np.asarray(sample_stats[name]) for name in ["diverging"] if name in sample_stats}
    return ExternalDraws(variables, stats)


def _label(name: Any, values: Any, is_one_chain: bool) -> xr.DataArray:
    if isinstance(values, xr.DataArray):
        if not {"chain", "draw"} <= set(values.dims):
            raise StanregError(f"{name!r} needs the dimensions chain and draw.")
        return values.transpose("chain", "draw", ...)
    array = np.asarray(values)
    return xr.DataArray(array[None] if is_one_chain else array)


def read_exact_parameters(external: ExternalDraws, exact: ExactPosterior) -> Draws:
    """Read the parameters that `exact` describes. A smooth's coefficients are optional."""
    parts = [external.read_array("beta", exact.terms)]
    if "smooth" in external.variables:
        parts.append(np.asarray(external.variables["smooth"], dtype=float))
    scalars = external.read_scalars(list(exact.scales))
    return Draws(np.concatenate(parts, axis=-1), scalars, external.sample_stats)


def read_all_parameters(
    external: ExternalDraws, state: FitState, integrated: GroupingFactor | None
) -> Draws:
    """Read every parameter of the model of `state`, except the effects of `integrated`.

    Values outside a parameter's range become NaN. The variance formula's terms are left at zero.
    """
    design, beta = state.design, external.read_array("beta", state.design.terms)
    scalars = external.read_scalars(list(state.draws.scalar_parameters))
    priors = state.priors.get_scalar_priors()
    for name, values in scalars.items():
        if not name.startswith(("cor(", "log_sigma[")):
            with np.errstate(all="ignore"):
                log_value = np.log(values)
                log_density = priors[name].compute_log_density(log_value) if name in priors else 0
            scalars[name] = np.where(np.isfinite(log_value + log_density), values, np.nan)

    def read_predictor(predictor: LinearPredictor, terms: FloatArray, prefix: str) -> Draws:
        parts, effects = [terms], []
        if predictor.smooths:
            parts.append(external.read_array(f"{prefix}smooth", predictor.names[terms.shape[-1] :]))
        names = format_effect_variable_names(predictor, f"{prefix}effects_")
        for name, grouping in zip(names, predictor.groups, strict=True):
            levels = [get_label_key(level) for level in grouping.levels]
            if grouping is integrated:
                effects.append(np.zeros((*beta.shape[:2], 0, len(grouping.terms))))
            else:
                effects.append(external.read_array(name, levels, grouping.terms))
            _mask_invalid_correlations(scalars, grouping, VARIANCE_PREFIX if prefix else "")
        return Draws(np.concatenate(parts, axis=-1), {}, effects=tuple(effects))

    draws, variance = read_predictor(design.mean, beta, ""), None
    if design.variance:
        terms = np.zeros((*beta.shape[:2], len(design.variance.encoder.names)))
        variance = read_predictor(design.variance, terms, "log_sigma_")
    return replace(
        draws, scalar_parameters=scalars, sample_stats=external.sample_stats, variance=variance
    )


def _mask_invalid_correlations(
    scalars: dict[str, FloatArray], grouping: GroupingFactor, prefix: str
) -> None:
    """Set to NaN the correlations of each draw in which they form no correlation matrix."""
    names = grouping.format_correlation_names(prefix)
    if not names:
        return
    unit_sds = dict.fromkeys(grouping.format_sd_names(prefix), np.ones_like(scalars[names[0]]))
    correlation = np.nan_to_num(grouping.compute_covariance(scalars | unit_sds, prefix))
    is_valid = np.linalg.eigvalsh(correlation)[:, 0] > -1e-13
    for name in names:
        scalars[name] = np.where(is_valid.reshape(scalars[name].shape), scalars[name], np.nan)
