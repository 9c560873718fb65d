"""The state that `include_data=False` stores: no row, group label or group effect."""

from dataclasses import replace

import numpy as np

from stanreg.design.model_data import ModelData
from stanreg.design.predictor import LinearPredictor
from stanreg.design.sufficient_statistics import SufficientStatistics
from stanreg.diagnostics.check import check_draws
from stanreg.diagnostics.result import redact_check
from stanreg.distributions.draws import Draws
from stanreg.inference.fit_state import FitState
from stanreg.linalg.qr import compute_r_factor
from stanreg.serialization.disclosure import find_disclosures, has_sufficient_statistics
from stanreg.utils.exceptions import StanregError

# The data of these programs are functions of the R factor and the priors.
_SUFFICIENT_STATISTIC_PROGRAMS = ("known_sigma.stan", "inverse_gamma.stan")
# The other sampler statistics are computed from the log density.
_DISCRETE_SAMPLER_STATS = ("diverging", "tree_depth", "n_steps")


def redact_fit_state(state: FitState) -> FitState:
    """Remove everything that describes a single row or a single level of a grouping factor.

    Parameters
    ----------
    state : FitState
        A fit, with or without its rows. It is not modified.

    Returns
    -------
    FitState
        The fit without rows. `exact` is None unless the R factor is a sufficient statistic.

    Raises
    ------
    StanregError
        If the values that must be stored would reveal a row or a group.
    """
    if cause := next(find_disclosures(state), None):
        raise StanregError(f"The fit cannot be stored with include_data=False. {cause}")
    statistics = replace(state.model_data.statistics, outcome_hash=None)
    sufficient = has_sufficient_statistics(state)
    if not sufficient:
        state, statistics = _remove_exact_posterior(state), _remove_cross_products(statistics)
    draws, program = _remove_effects(state.draws), state.options.program
    # Any variable of a user's program, even a scalar, can be a function of a single row.
    draws = replace(draws, program_variables={})
    if not sufficient or program not in (None, "textbook"):
        stats = {
            name: draws.sample_stats[name]
            for name in _DISCRETE_SAMPLER_STATS
            if name in draws.sample_stats
        }
        draws = replace(draws, sample_stats=stats)
    design = replace(
        state.design,
        mean=_redact_predictor(state.design.mean),
        variance=state.design.variance and _redact_predictor(state.design.variance),
    )
    keep_stan_data = program is None and state.stan_file in _SUFFICIENT_STATISTIC_PROGRAMS
    return replace(
        state,
        model_data=ModelData(design, statistics, None),
        options=replace(state.options, stan_data={}),
        draws=draws,
        check=None if state.check is None else redact_check(state.check),
        stan_data=state.stan_data if keep_stan_data else None,
    )


def _remove_exact_posterior(state: FitState) -> FitState:
    """Drop the quadrature nodes, each of which weights the groups or rows differently.

    Draws from `method="exact"` are the nodes' means plus noise that the seed determines, so they
    are replaced by draws from operating-system entropy.
    """
    if state.closed_form is not None:
        model = state.create_model()
        draws = model.draw_exact(np.random.default_rng(), state.options.shape)
        check = check_draws(draws, state.design.terms, state.closed_form)
        state = replace(state, draws=draws, check=replace(check, kind="exact_draws"))
    return replace(state, exact=None)


def _remove_cross_products(statistics: SufficientStatistics) -> SufficientStatistics:
    """Keep the R factor of [X, 1], and of the outcome only its residual sum of squares."""
    indices = np.r_[: statistics.p, -1]
    factor = np.zeros_like(statistics.augmented_r_factor)
    factor[np.ix_(indices, indices)] = compute_r_factor(statistics.augmented_r_factor[:, indices])
    factor[-2, -2] = statistics.augmented_r_factor[-2, -2]
    return replace(statistics, augmented_r_factor=factor)


def _redact_predictor(predictor: LinearPredictor) -> LinearPredictor:
    """Drop the group labels and relatedness, and round `sizes` to powers of 2.

    `sizes` are computed from the first rows only, so their difference from the R factor would
    describe the remaining rows.
    """
    groups = tuple(
        replace(grouping, levels=(), relatedness_factor=None, has_row_level_effects=False)
        for grouping in predictor.groups
    )
    sizes = {
        name: float(2 ** np.round(np.log2(size)))
        for name, size in predictor.variable_scales.items()
    }
    return replace(predictor, groups=groups, variable_scales=sizes)


def _remove_effects(draws: Draws) -> Draws:
    """Give each array of group effects a level axis of length 0."""
    return replace(
        draws,
        effects=tuple(values[:, :, :0].copy() for values in draws.effects),
        variance=draws.variance and _remove_effects(draws.variance),
    )
