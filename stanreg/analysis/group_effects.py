"""Group effects by label, and the share of the variance that each grouping factor explains."""

import numpy as np
import pandas as pd

from stanreg.analysis.derived_quantities import DerivedQuantities, wrap_draws
from stanreg.inference.fit_state import FitState
from stanreg.utils.exceptions import StanregError, build_unknown_name_error
from stanreg.utils.formatting import format_items


def build_group_effects(state: FitState, factor: str | None) -> DerivedQuantities:
    """Build the effects of the grouping factor `factor`, indexed by level and term."""
    names = _require_factor_names(state)
    if factor is None and len(names) > 1:
        raise StanregError(f"Name one of the grouping factors: {format_items(names)}.")
    if factor is not None and factor not in names:
        raise build_unknown_name_error("grouping factor", factor, names)
    factor_index = names.index(factor or names[0])
    grouping, effects = state.design.mean.groups[factor_index], state.draws.effects[factor_index]
    if not grouping.levels:
        raise StanregError(
            f"The fit was saved with include_data=False, which omits the effects of "
            f"{grouping.name!r}."
        )
    index = pd.MultiIndex.from_product(
        [grouping.levels, grouping.terms], names=[grouping.name, "term"]
    )
    return wrap_draws(state, index, np.moveaxis(effects, (2, 3), (0, 1)).reshape(len(index), -1))


def build_variance_shares(state: FitState) -> DerivedQuantities:
    """Build each factor's variance, averaged over the rows, as a fraction of the total.

    The total includes the error variance.
    """
    index = pd.Index(_require_factor_names(state), name="factor")
    variances = np.array(
        [
            np.einsum(
                "skk,k->s",
                state.draws.compute_centered_covariance(grouping),
                grouping.orthogonalize()[1] ** 2,
            )
            for grouping in state.design.mean.groups
        ]
    )
    return wrap_draws(
        state,
        index,
        variances / (variances.sum(axis=0) + state.build_observation_model().error_variance),
    )


def _require_factor_names(state: FitState) -> list[str]:
    if not state.design.mean.groups:
        raise StanregError("The model has no group term, such as (1 | mouse).")
    return [grouping.name for grouping in state.design.mean.groups]
