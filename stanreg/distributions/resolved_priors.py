"""A model's priors, with every default and data-dependent value resolved."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stanreg.design.design import Design
from stanreg.design.model_data import ModelData
from stanreg.design.predictor import LinearPredictor
from stanreg.design.sufficient_statistics import SufficientStatistics
from stanreg.distributions.draws import VARIANCE_PREFIX
from stanreg.distributions.error_distribution import ErrorDistribution, NormalErrors
from stanreg.distributions.error_registry import resolve_errors
from stanreg.distributions.gaussian_prior import CoefficientPrior, GaussianPrior
from stanreg.distributions.scale_priors import (
    FixedValue,
    HalfT,
    InverseGamma,
    ScalarPrior,
    SigmaPrior,
    resolve_sigma_prior,
)
from stanreg.utils.exceptions import StanregError, build_unknown_name_error

DEFAULT_DF = 3.0
# A smooth's SD parameter exceeds its amplitude, because most of its basis is penalized.
SMOOTH_SCALE_FACTOR = 5.0
LOG_SIGMA_SD = 2.0  # the prior SD of each standardized coefficient of the variance formula
MIN_RELATIVE_SPREAD = 1e-6
CENTERED_PREFIX = "centered "  # marks a prior on the SD of an effect after orthogonalization
_SIGMA_HINT = "Give sigma as a number, or a proper prior such as InverseGamma(df=2, variance=1)."


@dataclass(frozen=True)
class ResolvedPriors:
    """All priors of a model. `sds` has those on the SDs of group effects and smooths, by name."""

    beta: GaussianPrior
    sigma: SigmaPrior
    sds: dict[str, HalfT] = field(default_factory=dict)
    errors: ErrorDistribution = field(default_factory=NormalErrors)

    @property
    def proper(self) -> bool:
        """Whether the joint prior integrates to 1."""
        return not self.beta.flat_terms and self.sigma.proper

    @property
    def sd_names(self) -> list[str]:
        """The names under which the SDs are reported."""
        return [key.removeprefix(CENTERED_PREFIX) for key in self.sds]

    def get_scalar_priors(self) -> dict[str, ScalarPrior]:
        """Return the priors on σ, the SDs, g and the errors' shape parameters, by name."""
        priors: dict[str, ScalarPrior] = {}
        if not isinstance(self.sigma, FixedValue):
            priors["sigma"] = self.sigma
        priors |= self.sds
        if g_prior := self.beta.g_hyperprior:
            priors[g_prior.name] = g_prior
        return priors | self.errors.parameter_priors

    def describe_priors(self, design: Design) -> dict[str, str]:
        """Return each prior's description, keyed by the parameters to which it applies."""
        descriptions = {"coefficients": self.beta.description, "sigma": str(self.sigma)}
        descriptions |= {name: str(prior) for name, prior in self.get_scalar_priors().items()}
        predictors = filter(None, [design.mean, design.variance])
        if any(
            grouping.correlated_pairs for predictor in predictors for grouping in predictor.groups
        ):
            descriptions["correlations"] = "uniform, LKJ(1)"
            if self.sd_names != list(self.sds):
                descriptions["correlations"] += ", after centering"
        if design.variance and len(design.variance.encoder.names) > 1:
            descriptions["log_sigma"] = f"normal, sd {LOG_SIGMA_SD:g} on each standardized term"
        return descriptions


def validate_priors(prior: Any, sigma: Any) -> None:
    """Validate the `prior=` and `sigma=` arguments, before any row is read."""
    if not isinstance(prior, CoefficientPrior):
        raise StanregError(
            "prior must be an instance of a prior class, such as Flat() or GPrior(g), with the "
            f"parentheses; got {prior!r}."
        )
    resolve_sigma_prior(sigma)


def resolve_priors(
    model_data: ModelData, prior: Any, sigma: Any, errors: Any = "normal", scales: Any = None
) -> ResolvedPriors:
    """Resolve the prior arguments of `fit` for `model_data`. Raise if the posterior is improper."""
    validate_priors(prior, sigma)
    statistics, design, errors = model_data.statistics, model_data.design, resolve_errors(errors)
    encoder = design.mean.encoder
    columns_by_term = dict(
        zip(map(encoder.format_label, encoder.terms), encoder.names_by_term, strict=True)
    )
    beta = prior.expand_terms(columns_by_term).resolve(statistics, design.terms)
    sigma_prior = resolve_sigma_prior(sigma)
    is_conjugate = design.has_only_fixed_effects and errors.is_normal
    sigma_estimate = 1.0 if is_conjugate else estimate_sigma(statistics, None)
    if sigma is None and not is_conjugate:
        sigma_prior = HalfT(DEFAULT_DF, sigma_estimate)
    if not isinstance(sigma_prior, FixedValue):
        sigma_prior = _resolve_variance(sigma_prior, statistics)
        _require_proper_posterior(statistics, beta, sigma_prior)
        _require_replicates(design, statistics)
    mean_weight = math.exp(statistics.log_weights / statistics.n)
    sds = _build_default_sd_priors(design.mean, sigma_estimate / math.sqrt(mean_weight), "")
    if design.variance:
        sds |= _build_default_sd_priors(design.variance, 0.5, VARIANCE_PREFIX)
    priors = ResolvedPriors(beta, sigma_prior, _apply_user_sd_priors(sds, scales), errors)
    reserved_names = {*priors.get_scalar_priors(), *priors.sd_names}
    for name in reserved_names.intersection(design.terms):
        raise StanregError(
            f"The term {name!r} has the name of a parameter. Write I({name}), or rename the column."
        )
    return priors


def estimate_sigma(statistics: SufficientStatistics, prior: SigmaPrior | None) -> float:
    """Return a positive estimate of σ in the fixed-effects model."""
    if isinstance(prior, FixedValue):
        return prior.value
    rss, df = statistics.compute_rss_and_df()
    if isinstance(prior, InverseGamma) and prior.proper:
        return math.sqrt((rss + prior.sum_squares) / (df + prior.df))
    if rss:
        return math.sqrt(rss / df)
    return float(np.linalg.norm(statistics.rows[:, -1])) / math.sqrt(statistics.n) or 1.0


def _build_default_sd_priors(
    predictor: LinearPredictor, magnitude: float, prefix: str
) -> dict[str, HalfT]:
    """Build half-t priors under which each effect can change `predictor` by about `magnitude`.

    Correlated effects get their priors after orthogonalization, which leaves only the last of a
    block unchanged. The keys of the others start with `CENTERED_PREFIX`.
    """
    sds = {}
    for grouping in predictor.groups:
        rms = grouping.orthogonalize()[1]
        relative_spread = rms / np.sqrt(np.diag(grouping.moments))
        if relative_spread.min() < MIN_RELATIVE_SPREAD:
            raise StanregError(
                f"In the group term for {grouping.name!r}, "
                f"{grouping.terms[relative_spread.argmin()]!r} varies by less than "
                f"{MIN_RELATIVE_SPREAD:g} of its magnitude, so its correlation with the other "
                "effects rounds to ±1. Subtract a typical value, as center(x) does."
            )
        for k, (name, scale) in enumerate(
            zip(grouping.format_sd_names(prefix), magnitude / rms, strict=True)
        ):
            is_centered = (
                grouping.first_correlated_indices[k] in grouping.first_correlated_indices[k + 1 :]
            )
            sds[CENTERED_PREFIX + name if is_centered else name] = HalfT(DEFAULT_DF, float(scale))
    for curve in (curve for smooth in predictor.smooths for curve in smooth.curves):
        sds[f"sd({prefix}{curve})"] = HalfT(DEFAULT_DF, SMOOTH_SCALE_FACTOR * magnitude)
    return sds


def _apply_user_sd_priors(defaults: dict[str, HalfT], scales: Any) -> dict[str, HalfT]:
    """Override `defaults` with the `scales=` argument.

    `scales` is one prior for every SD, or a dict keyed by SD name or by grouping factor.
    Each applies to the SD as it is reported, unless its key starts with `CENTERED_PREFIX`.
    """
    if scales is None:
        return defaults
    if not defaults:
        raise StanregError("scales= sets priors on group terms and smooths, and there are none.")
    entries = {key.removeprefix(CENTERED_PREFIX): (key, prior) for key, prior in defaults.items()}
    user_priors = scales if isinstance(scales, Mapping) else dict.fromkeys(entries, scales)
    for key, prior in user_priors.items():
        if not isinstance(prior, HalfT):
            raise StanregError(f"scales= takes HalfT(df, scale), or a dict of them; got {prior!r}.")
        if key in defaults:
            entries[key.removeprefix(CENTERED_PREFIX)] = (key, prior)
            continue
        names = [name for name in entries if key == name or name.endswith(f"|{key})")]
        if not names:
            raise build_unknown_name_error("standard deviation", key, {**entries, **defaults})
        entries |= {name: (name, prior) for name in names}
    return dict(entries.values())


def _require_replicates(design: Design, statistics: SufficientStatistics) -> None:
    for grouping in design.mean.groups:
        has_independent_intercepts = (
            grouping.relatedness_factor is None and "Intercept" in grouping.terms
        )
        if (
            has_independent_intercepts
            and len(grouping.levels) == statistics.n
            and not design.weights
        ):
            raise StanregError(
                f"Every row has its own level of {grouping.name!r}, so its variance is not "
                "identifiable separately from σ². Remove the group term, or give relatedness= or "
                "a known sigma."
            )


def _resolve_variance(
    prior: InverseGamma | HalfT, statistics: SufficientStatistics
) -> InverseGamma | HalfT:
    """Replace `variance=None` in an inverse-gamma prior by the least-squares estimate."""
    if isinstance(prior, HalfT) or prior.variance is not None:
        return prior
    rss, df = statistics.compute_rss_and_df()
    if rss == 0 and prior.df > 0:
        raise StanregError(
            "The least-squares fit is exact, so it gives InverseGamma no variance. " + _SIGMA_HINT
        )
    return InverseGamma(prior.df, rss / max(df, 1))


def _require_proper_posterior(
    statistics: SufficientStatistics, beta: GaussianPrior, prior: InverseGamma | HalfT
) -> None:
    """Raise unless the posterior of σ is integrable both at zero and at infinity."""
    rss, df = statistics.compute_rss_and_df()
    power = prior.df if isinstance(prior, InverseGamma) else -1  # near 0, p(σ) ∝ σ^(−power−1)
    vanishes_at_zero = isinstance(prior, InverseGamma) and prior.proper
    outcome_varies = (
        not statistics.has_constant_outcome if beta.flat_terms else statistics.rows[:, -1].any()
    )
    is_saturated_g_prior = df == 0 and beta.scales_with_sigma and beta.rank > 0 and outcome_varies
    if rss == 0 and not vanishes_at_zero and not is_saturated_g_prior and df + power >= 0:
        cause = "the outcome is a linear function of the terms" if df else "the residual df is 0"
        raise StanregError(f"The fit is exact: {cause}, so σ cannot be estimated. {_SIGMA_HINT}")
    if isinstance(prior, InverseGamma) and statistics.n - len(beta.flat_terms) + power <= 0:
        raise StanregError(
            f"With {statistics.n} rows and {len(beta.flat_terms)} flat coefficients, the prior on "
            f"σ ({prior}) gives an improper posterior. {_SIGMA_HINT}"
        )
