"""`select`, which computes the posterior over the sub-models of a formula."""

import math
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np

from stanreg.api.least_squares import build_fixed_effects_data
from stanreg.api.selection import Selection
from stanreg.distributions.coefficient_priors import Zellner, ZellnerSiow
from stanreg.distributions.scale_priors import HalfT, InverseGamma, resolve_sigma_prior
from stanreg.linalg.qr import require_full_rank
from stanreg.selection.enumeration import enumerate_models, estimate_enumeration_cost
from stanreg.selection.marginal_likelihood import MarginalLikelihood
from stanreg.selection.model_list import enumerate_listed_models, list_allowed_models
from stanreg.selection.model_posterior import ModelPosterior
from stanreg.selection.model_space import ModelSpace, build_model_space
from stanreg.utils import limits, validation
from stanreg.utils.exceptions import CheckWarning, StanregError, StanregWarning

_MAX_ENUMERATION_COST = 22 * 2**25  # the cost of 25 terms with one column each
_MAX_LIST_COST = 4 * _MAX_ENUMERATION_COST  # about the duration of a search
_MIN_COST_FOR_LIST = 22 * 2**16  # below this, the tree is faster than listing the models


def select(
    formula: str,
    data: Any,
    *,
    prior: Zellner = ZellnerSiow(),
    sigma: float | InverseGamma | None = None,
    model_prior: str = "auto",
    always: str | Collection[str] = (),
    heredity: bool = True,
    max_terms: int | None = None,
    weights: str | None = None,
    method: str = "auto",
    seed: int | None = None,
    progress: bool | None = None,
) -> Selection:
    """Weight every sub-model of `formula` by its marginal likelihood, and average over them.

    Parameters
    ----------
    formula : str
        The full model, with an intercept and only fixed effects. Every sub-model has the intercept.
        The columns of a factor are included or excluded together.
    data : DataFrame, mapping or path
        The data, as in `fit`. Every sub-model uses the rows that are complete for `formula`.
    prior : ZellnerSiow, HyperG or GPrior, default ZellnerSiow()
        The prior on the coefficients of each sub-model. Its mean must be 0.
    sigma : float or InverseGamma, optional
        A known σ, or its prior. By default, p(σ²) ∝ 1/σ².
    model_prior : {"auto", "beta-binomial", "uniform"}, default "auto"
        Under "beta-binomial" every number of terms is equally probable, and under "uniform" every
        model is. "auto" is "beta-binomial" if there are at least two rows per column, and otherwise
        favors small models, because large ones would fit noise.
    always : str or collection of str, default ()
        The terms that every sub-model includes.
    heredity : bool, default True
        Whether an interaction requires the lower-order terms of `formula` that it contains.
    max_terms : int, optional
        The maximum number of terms in a sub-model, not counting those of `always`.
    weights : str, optional
        The column of precision weights, as in `fit`.
    method : {"auto", "enumerate", "search"}, default "auto"
        "search" uses MCMC over models. "auto" enumerates up to about 25 terms, or up to a few
        million models that `max_terms` and `heredity` allow, and otherwise searches.
    seed : int, optional
        The seed of the search. By default it is random.
    progress : bool, optional
        Whether to show progress bars. By default they appear only for long steps.

    Returns
    -------
    Selection
        The model probabilities, inclusion probabilities and model averages.

    Raises
    ------
    StanregError
        If an argument is invalid, the terms of `always` cannot be fitted, a sub-model fits exactly
        under an improper prior on σ, or there are too many models to enumerate.

    Warns
    -----
    StanregWarning
        If some sub-models are collinear or have too many columns for the rows.
    CheckWarning
        If the search has not converged.

    Examples
    --------
    >>> import stanreg as sr
    >>> selection = sr.select("weight ~ genotype * age", sr.datasets.fto())
    >>> selection.models["formula"][0]
    'weight ~ genotype + age + genotype:age'
    """
    validation.validate_choice("model_prior", model_prior, ("auto", "beta-binomial", "uniform"))
    validation.validate_choice("method", method, ("auto", "enumerate", "search"))
    seed, sigma_prior = validation.resolve_seed(seed), resolve_sigma_prior(sigma)
    if max_terms is not None:
        max_terms = validation.validate_integer("max_terms", max_terms, 1)
    if not isinstance(prior, Zellner) or not np.array_equal(prior.mean, 0):
        raise StanregError(
            "select needs ZellnerSiow(), HyperG() or a GPrior(g) of mean 0, under which each "
            f"sub-model has a marginal likelihood in closed form; got {prior!r}."
        )
    if isinstance(sigma_prior, HalfT):
        raise StanregError("select takes sigma as None, a number or InverseGamma, but not HalfT.")
    required_terms = [always] if isinstance(always, str) else always
    if not (
        isinstance(required_terms, Collection)
        and all(isinstance(name, str) for name in required_terms)
    ):
        raise StanregError(f'always must list terms, such as ["age"]; got {always!r}.')
    model_data = build_fixed_effects_data(
        "select", formula, data, None, progress, weights=weights
    ).copy_rows()
    likelihood = MarginalLikelihood(
        build_model_space(model_data, required_terms, heredity, model_prior, max_terms),
        prior,
        sigma_prior,
    )
    _validate_smallest_model(likelihood.space, likelihood.df)
    posterior = _compute_posterior(likelihood, method, seed, progress)
    selection = Selection(likelihood, posterior, None if posterior.check is None else seed)
    if posterior.warning:
        warnings.warn(posterior.warning, StanregWarning, stacklevel=2)
    if not selection.check():
        warnings.warn(selection.check().verdict, CheckWarning, stacklevel=2)
    return selection


def _compute_posterior(
    likelihood: MarginalLikelihood, method: str, seed: int, show_progress: bool | None
) -> ModelPosterior:
    """Run the cheaper of the two enumerations, or the search if `method` calls for it."""
    space, term_count = likelihood.space, len(likelihood.space.free_terms)
    tree_cost = estimate_enumeration_cost(space)
    is_restricted = space.max_terms < term_count or space.prerequisites.any()
    if method != "search" and is_restricted and tree_cost > _MIN_COST_FOR_LIST:
        max_cost = min(tree_cost, _MAX_LIST_COST if method == "auto" else math.inf)
        if models := list_allowed_models(space, max_cost):
            return enumerate_listed_models(likelihood, models, show_progress)
    if term_count and (
        method == "search" or (method == "auto" and tree_cost > _MAX_ENUMERATION_COST)
    ):
        from stanreg.selection.search import search_models

        return search_models(likelihood, seed, show_progress)
    hint = (
        f"Give a max_terms that allows at most {limits.MAX_ENUMERATED_MODELS:,} models, or use "
        'method="search".'
    )
    limits.enforce_limit(term_count, limits.MAX_ENUMERATED_TERMS, "terms to enumerate", hint)
    return enumerate_models(likelihood, show_progress)


def _validate_smallest_model(space: ModelSpace, df: float) -> None:
    required_columns = np.flatnonzero(space.term_by_column < 0)
    if not space.can_fit(np.array(len(required_columns))) or df <= 0:
        raise StanregError(
            f"{space.model_data.statistics.n} rows are too few for the {len(required_columns) + 1} "
            "columns that every sub-model has, under this prior on σ."
        )
    smallest = space.restrict_to_model(np.zeros(len(space.free_terms), dtype=bool))
    require_full_rank(
        smallest.statistics.r_factor, smallest.design.terms, "Take one out of always=."
    )
