"""The small data sets on which `check_program` runs a program.

A program may hold its priors as constants, so power has to come from the data. Each data set is
scaled to the priors, however weak they are, until one part of them dominates the posterior. The
posterior keeps at least `_POSTERIOR_DF` degrees of freedom, so that its tails are light enough for
NUTS in any parameterization.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import null_space

from stanreg.design.model_data import ModelData, build_matrix_model_data
from stanreg.design.term_encoder import INTERCEPT
from stanreg.distributions.gaussian_prior import CoefficientPrior, GaussianPrior
from stanreg.distributions.scale_priors import FixedValue, HalfT, InverseGamma, SigmaPrior
from stanreg.utils.exceptions import StanregError

_POSTERIOR_DF = 9
_DEFAULT_SIGMA = 3.0  # far enough from 1 for a variance to differ from an SD


@dataclass(frozen=True)
class DesignRecipe:
    """How to generate one data set.

    Attributes
    ----------
    name : str
        The label in the verdict and the table.
    term_count : int
        The number of columns, unless the prior or the caller determines it.
    extra_row_count : int
        The number of rows beyond the minimum.
    residual_scale : float
        The residual SD, relative to the typical σ of its prior.
    prior_distance : float
        The Mahalanobis distance of the least-squares estimate from the prior mean.
    correlation : float
        The correlation of the predictors.
    max_standard_errors : float
        The limit on that distance in standard errors, under a g-prior with σ unknown. Far from the
        prior mean, the posterior of a non-centered program is a narrow curved ridge.
    """

    name: str
    term_count: int
    extra_row_count: int = 0
    residual_scale: float = 2.0
    prior_distance: float = 2.0
    correlation: float = 0.3
    max_standard_errors: float = 5.0


FEW_ROWS = DesignRecipe("few rows", 2)
SMALL_RESIDUALS = DesignRecipe("small residuals", 8, residual_scale=0.1, prior_distance=0.3)
LARGE_RESIDUALS = DesignRecipe("large residuals", 3, residual_scale=10.0)
COLLINEAR = DesignRecipe("collinear", 4, extra_row_count=4, correlation=0.95)
CONFLICT = DesignRecipe(
    "prior-data conflict", 2, 30, residual_scale=0.3, prior_distance=30.0, max_standard_errors=15.0
)
# For a program whose g is a constant, which no other design can then test.
STRONG_CONFLICT = replace(CONFLICT, max_standard_errors=200.0)
RECIPES = (FEW_ROWS, SMALL_RESIDUALS, LARGE_RESIDUALS, COLLINEAR, CONFLICT)


def choose_terms(prior: CoefficientPrior, term_count: int | None) -> tuple[str, ...] | None:
    """Return the terms that the labels and lengths in `prior` and `term_count` require, if any."""
    labels: dict[str, None] = {}
    lengths = [] if term_count is None else [term_count]
    for name in ("mean", "sd", "cov"):
        value: Any = getattr(prior, name, None)
        keys = list(value.keys()) if hasattr(value, "keys") else []
        if keys and all(isinstance(key, str) for key in keys):
            labels |= dict.fromkeys(keys)
        elif np.ndim(value):
            lengths.append(len(value))
    if not (labels or lengths):
        return None
    if INTERCEPT in labels or not isinstance(getattr(prior, "cov", None), pd.DataFrame):
        labels = {INTERCEPT: None} | labels
    count = lengths[0] if lengths else max(len(labels), 2)
    if len(labels) > count:
        raise StanregError(f"prior names {len(labels)} terms, with the intercept, not {count}.")
    return _pad_terms([*labels], count)


def _pad_terms(terms: list[str], count: int) -> tuple[str, ...]:
    unused = [name for index in range(1, count + 1) if (name := f"x{index}") not in terms]
    return (*terms, *unused)[:count]


def generate_data(
    recipe: DesignRecipe, prior: CoefficientPrior, sigma: SigmaPrior, terms: tuple[str, ...] | None
) -> ModelData:
    """Generate the data set of `recipe`, which depends on no seed. Column 1 is all ones."""
    rng = np.random.default_rng(list(recipe.name.encode()))
    terms = terms or _pad_terms([INTERCEPT], recipe.term_count)
    p = len(terms)
    pilot_prior = _resolve_prior(prior, _draw_predictors(rng, 2 * p + 2, p, 0.0), terms)
    is_conjugate = pilot_prior.scales_with_sigma
    # Under a g-prior, each shrunk coefficient adds a degree of freedom to the posterior of σ.
    n = max(p + 1, _POSTERIOR_DF + p - (pilot_prior.rank if is_conjugate else 0))
    if isinstance(sigma, InverseGamma):
        n += math.ceil(max(-sigma.df, 0))
    n += recipe.extra_row_count
    X = _draw_predictors(rng, n, p, recipe.correlation)

    with np.errstate(divide="ignore"):
        prior_sds = 1 / np.linalg.norm(pilot_prior.precision_factor, axis=0)
    residual_sd = recipe.residual_scale * _get_typical_sigma(sigma)
    if recipe is SMALL_RESIDUALS and isinstance(sigma, InverseGamma) and sigma.proper:
        residual_sd *= math.sqrt(min(sigma.df, 1))
    if recipe is LARGE_RESIDUALS and not is_conjugate and math.isfinite(prior_sds[0]):
        # The column of ones cannot be rescaled, so only the noise can expose the intercept's prior.
        residual_sd = max(residual_sd, prior_sds[0] * math.sqrt(n))
    posterior_sigma = _estimate_posterior_sigma(sigma, residual_sd, n - p)

    distance = recipe.prior_distance
    if is_conjugate:
        if not isinstance(sigma, FixedValue):
            distance = min(distance, recipe.max_standard_errors / math.sqrt(pilot_prior.g or 1))
        distance *= posterior_sigma
    else:
        # Give each slope about equal information from the data and from its prior.
        scales = posterior_sigma / (prior_sds[1:] * X[:, 1:].std(axis=0) * math.sqrt(n))
        X[:, 1:] *= np.where(scales > 0, scales, 1.0)
        if not isinstance(sigma, FixedValue):
            distance = min(distance, 3.0)  # a larger conflict can create a second mode
    if recipe.name == CONFLICT.name and isinstance(sigma, FixedValue):
        distance *= 10

    resolved = _resolve_prior(prior, X, terms)
    direction = rng.choice([-1.0, 1.0], resolved.rank) / math.sqrt(max(resolved.rank, 1))
    factor = resolved.precision_factor
    estimate = resolved.mean + np.linalg.lstsq(factor, distance * direction)[0]
    estimate += 2 * posterior_sigma * null_space(factor).sum(axis=1)
    residuals = np.linalg.qr(X, mode="complete")[0][:, p:] @ rng.normal(size=n - p)
    residuals *= residual_sd * math.sqrt(n - p) / np.linalg.norm(residuals)
    return build_matrix_model_data(pd.DataFrame(X, columns=terms), X @ estimate + residuals)


def _draw_predictors(rng: np.random.Generator, n: int, p: int, correlation: float) -> Any:
    """Draw an (n, p) matrix of ones and of correlated, uncentered columns of unequal scale."""
    X = math.sqrt(correlation) * rng.normal(size=(n, 1))
    X = X + math.sqrt(1 - correlation) * rng.normal(size=(n, p))
    X = (X + 0.7) * rng.uniform(0.4, 2.5, p)
    X[:, 0] = 1
    return X


def _resolve_prior(prior: CoefficientPrior, X: Any, terms: tuple[str, ...]) -> GaussianPrior:
    """Resolve `prior` on `X`. The result does not depend on the outcome."""
    model_data = build_matrix_model_data(pd.DataFrame(X, columns=terms), np.arange(len(X)))
    return prior.resolve(model_data.statistics, model_data.design.terms)


def _get_typical_sigma(sigma: SigmaPrior) -> float:
    match sigma:
        case FixedValue():
            return sigma.value
        case HalfT():
            return sigma.scale
        case InverseGamma():
            return math.sqrt(sigma.variance or 0) or _DEFAULT_SIGMA


def _estimate_posterior_sigma(sigma: SigmaPrior, residual_sd: float, df: int) -> float:
    if isinstance(sigma, FixedValue):
        return sigma.value
    if isinstance(sigma, InverseGamma) and sigma.proper:
        return math.sqrt((df * residual_sd**2 + sigma.sum_squares) / (df + sigma.df))
    return residual_sd
