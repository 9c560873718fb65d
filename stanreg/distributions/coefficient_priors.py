"""The public priors on the coefficients."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np
from scipy.linalg import solve_triangular

from stanreg.design.sufficient_statistics import SufficientStatistics
from stanreg.design.term_encoder import INTERCEPT
from stanreg.distributions.gaussian_prior import CoefficientPrior, GaussianPrior
from stanreg.distributions.scale_priors import GHyperprior
from stanreg.linalg.qr import compute_r_factor, require_full_rank
from stanreg.utils.arrays import BoolArray, FloatArray
from stanreg.utils.exceptions import StanregError, build_unknown_name_error
from stanreg.utils.formatting import format_items
from stanreg.utils.validation import validate_number

_COLLINEARITY_HINT = "Remove one of them, or give them a proper prior such as Normal(sd=...)."


@dataclass(frozen=True)
class Flat(CoefficientPrior):
    """The improper uniform prior, p(β) ∝ 1.

    With `sigma=None` the posterior intervals equal the classical confidence intervals.

    Raises
    ------
    StanregError
        When fitting, if the terms are collinear or outnumber the rows.

    Examples
    --------
    >>> import stanreg as sr
    >>> fit = sr.fit("weight ~ age", sr.datasets.fto(), prior=sr.Flat(), method="exact")
    >>> print(f"{fit.summary().loc['age', 'mean']:.2f}")
    3.71
    """

    @override
    def resolve(self, statistics: SufficientStatistics, terms: tuple[str, ...]) -> GaussianPrior:
        require_identified(statistics, terms)
        return GaussianPrior(
            np.zeros((0, statistics.p)), np.zeros(statistics.p), True, 0.0, terms, "flat"
        )


class Zellner(CoefficientPrior):
    """The base class of the priors β ~ N(mean, g σ² (XᵀX)⁻¹), which differ in the prior on g."""

    mean: Any
    shrink_intercept: bool

    @abstractmethod
    def resolve_g(self, n: int) -> float | GHyperprior:
        """Return the fixed g, or the prior on g, for data with `n` rows."""

    def describe(self, n: int, has_flat_intercept: bool) -> str:
        """Format the prior's description for data with `n` rows."""
        g = self.resolve_g(n)
        g_description = "g learned" if isinstance(g, GHyperprior) else f"g = {g:g}"
        scope = "flat intercept" if has_flat_intercept else "every term shrunk"
        return f"g-prior, {g_description}, mean {_format_values(self.mean)}, {scope}"

    @override
    def resolve(self, statistics: SufficientStatistics, terms: tuple[str, ...]) -> GaussianPrior:
        require_identified(statistics, terms)
        precision_factor, log_volume = (
            statistics.r_factor,
            float(np.log(np.diag(statistics.r_factor)).sum()),
        )
        flat_terms: tuple[str, ...] = ()
        if not self.shrink_intercept and (constant := statistics.constant_direction) is not None:
            orthogonal_complement = np.linalg.qr(constant[:, None], mode="complete")[0][:, 1:]
            precision_factor, flat_terms = orthogonal_complement.T @ precision_factor, (INTERCEPT,)
            log_volume -= math.log(np.linalg.norm(constant))
        mean = _expand_by_term(
            "GPrior's mean", self.mean, terms, np.ones(statistics.p, dtype=bool), 0.0
        )
        description = self.describe(statistics.n, bool(flat_terms))
        prior = GaussianPrior(
            precision_factor,
            mean,
            True,
            log_volume,
            flat_terms,
            description,
            source_row_count=statistics.n,
        )
        g = self.resolve_g(statistics.n)
        if not isinstance(g, GHyperprior):
            return prior.fix_g(g)
        g = replace(g, name="g (prior)") if g.name in terms else g
        return replace(prior, g_hyperprior=g) if prior.rank else replace(prior, description="flat")


@dataclass(frozen=True)
class GPrior(Zellner):
    """Zellner's g-prior, β ~ N(mean, g σ² (XᵀX)⁻¹), with the information of n/g rows.

    Parameters
    ----------
    g : float or "n"
        The positive multiplier of the covariance. "n" selects the number of rows.
    mean : float, array-like of shape (term_count,) or dict, default 0
        The prior mean. A dict is keyed by term, and omitted terms have mean 0.
    shrink_intercept : bool, default False
        If False, the prior is flat in the constant direction whenever X spans it.

    Raises
    ------
    StanregError
        If `g` is neither a positive finite number nor "n", or `mean` is not finite. When fitting,
        if `mean` does not match the terms, or
        the terms are collinear or outnumber the rows.

    Examples
    --------
    >>> import stanreg as sr
    >>> fit = sr.fit("weight ~ age", sr.datasets.fto(), prior=sr.GPrior("n"), method="exact")
    >>> print(f"{fit.summary().loc['age', 'mean']:.2f}")
    3.53
    """

    g: float | str
    mean: Any = 0
    shrink_intercept: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.g, str) and self.g == "n"):
            validate_number('g, unless it is "n",', self.g, above=0)

        _require_finite_mean("GPrior's mean", self.mean)

    @override
    def expand_terms(self, columns_by_term: Mapping[str, Sequence[str]]) -> GPrior:
        return replace(self, mean=_expand_keys(self.mean, columns_by_term))

    @override
    def resolve_g(self, n: int) -> float:
        return float(n if self.g == "n" else self.g)


@dataclass(frozen=True)
class ZellnerSiow(Zellner):
    """The g-prior with g ~ InvGamma(1/2, n/2), which gives the coefficients a Cauchy prior.

    The prior mean is 0, the intercept is flat, and the posterior of g is reported as `g`.

    Raises
    ------
    StanregError
        When fitting, if the terms are collinear or outnumber the rows.

    Examples
    --------
    >>> import stanreg as sr
    >>> fit = sr.fit("weight ~ age", sr.datasets.fto(), prior=sr.ZellnerSiow(), method="exact")
    >>> list(fit.summary().index)
    ['Intercept', 'age', 'sigma', 'g']
    """

    mean = 0
    shrink_intercept = False

    @override
    def resolve_g(self, n: int) -> GHyperprior:
        return GHyperprior(1.5, 0.0, n / 2, f"Zellner-Siow, inverse-gamma(1/2, {n / 2:.10g})")


@dataclass(frozen=True)
class HyperG(Zellner):
    """The g-prior with p(g) ∝ (1 + g)^(−a/2).

    The prior mean is 0, the intercept is flat, and the posterior of g is reported as `g`.

    Parameters
    ----------
    a : float, default 3
        The shape, which must exceed 2. At a = 4 the shrinkage factor g/(1 + g) is uniform.

    Raises
    ------
    StanregError
        If `a` is not a finite number above 2. When fitting, if the terms are collinear or
        outnumber the rows.

    Examples
    --------
    >>> import stanreg as sr
    >>> fit = sr.fit("weight ~ age", sr.datasets.fto(), prior=sr.HyperG(a=4), method="exact")
    >>> print(f"{fit.summary().loc['age', 'mean']:.2f}")
    3.12
    """

    a: float = 3
    mean = 0
    shrink_intercept = False

    def __post_init__(self) -> None:
        validate_number("HyperG's a", self.a, above=2)

    @override
    def resolve_g(self, n: int) -> GHyperprior:
        return GHyperprior(0.0, self.a / 2, 0.0, f"hyper-g, a = {self.a:g}")


@dataclass(frozen=True)
class Normal(CoefficientPrior):
    """The normal prior β ~ N(mean, Σ), in the units of the data and independent of σ.

    Parameters
    ----------
    mean : float, array-like of shape (term_count,) or dict, default 0
        The prior mean. A dict is keyed by term, and omitted terms have mean 0.
    sd : float, array-like of shape (term_count,) or dict, optional
        The SDs of independent priors. A number applies to every term except the intercept, which
        stays flat. A dict applies to the terms that it names, and the others stay flat. A key such
        as "C(month)" covers all the columns of that term. A vector applies to all terms.
    cov : array-like or DataFrame of shape (term_count, term_count), optional
        The covariance Σ of all terms. A labeled DataFrame is matched to the terms by name.

    Raises
    ------
    StanregError
        Unless exactly one of `sd` and `cov` is given. When fitting, if an argument does not match
        the terms, `mean` is not finite or names a flat term, `sd` is not positive, `cov` is not
        symmetric positive definite, or the flat terms are collinear.

    Examples
    --------
    >>> import stanreg as sr
    >>> prior = sr.Normal(mean={"age": 2}, sd={"age": 0.5})
    >>> fit = sr.fit("weight ~ age", sr.datasets.fto(), prior=prior, method="exact")
    >>> print(f"{fit.summary().loc['age', 'mean']:.2f}")
    2.47
    """

    mean: Any = 0
    sd: Any = None
    cov: Any = None

    def __post_init__(self) -> None:
        if (self.sd is None) == (self.cov is None):
            raise StanregError("Normal needs either sd or cov, as in Normal(sd=10).")

    @override
    def expand_terms(self, columns_by_term: Mapping[str, Sequence[str]]) -> Normal:
        mean, sd = (_expand_keys(value, columns_by_term) for value in (self.mean, self.sd))
        return replace(self, mean=mean, sd=sd)

    @override
    def resolve(self, statistics: SufficientStatistics, terms: tuple[str, ...]) -> GaussianPrior:
        is_slope = np.arange(statistics.p) != statistics.intercept_index
        if self.cov is None:
            sd = _expand_by_term("Normal's sd", self.sd, terms, is_slope, math.inf)
            if not (sd > 0).all():
                raise StanregError(f"Normal's sd must be positive; got {_format_values(self.sd)}.")
            has_prior = np.isfinite(sd)
            precision_factor, log_volume = np.diag(1 / sd)[has_prior], -np.log(sd[has_prior]).sum()
        else:
            cholesky_factor = _factorize_covariance(self.cov, terms)
            has_prior = np.ones(statistics.p, dtype=bool)
            precision_factor = solve_triangular(cholesky_factor, np.eye(statistics.p), lower=True)
            log_volume = -np.log(np.diag(cholesky_factor)).sum()
        mean = _expand_by_term("Normal's mean", self.mean, terms, has_prior, 0.0)
        flat_terms = tuple(terms[index] for index in np.flatnonzero(~has_prior))
        if isinstance(self.mean, Mapping) and (
            terms_without_sd := self.mean.keys() & set(flat_terms)
        ):
            raise StanregError(
                f"Normal has a mean but no sd for {format_items(terms_without_sd)}. Give both."
            )
        _require_finite_mean("Normal's mean", self.mean)
        require_full_rank(
            compute_r_factor(statistics.r_factor[:, ~has_prior]), flat_terms, _COLLINEARITY_HINT
        )
        scale_description = (
            f"sd {_format_values(self.sd)}" if self.cov is None else "the given covariance"
        )
        description = f"normal, mean {_format_values(self.mean)}, {scale_description}"
        if flat_terms:
            description += f"; flat on {format_items(flat_terms, 4)}"
        return GaussianPrior(
            precision_factor, mean, not has_prior.any(), float(log_volume), flat_terms, description
        )


def require_identified(statistics: SufficientStatistics, terms: tuple[str, ...]) -> None:
    """Raise a `StanregError` unless the design matrix has full column rank."""
    if statistics.n < statistics.p:
        raise StanregError(
            f"{statistics.n} rows cannot determine {statistics.p} terms ({format_items(terms)}). "
            "Use fewer terms, or give them a proper prior such as Normal(sd=...)."
        )
    require_full_rank(statistics.r_factor, terms, _COLLINEARITY_HINT)


def _convert_to_floats(name: str, value: Any) -> FloatArray:
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise StanregError(f"{name} must contain numbers; got {value!r}.") from error
    if np.isnan(array).any():
        raise StanregError(f"{name} contains a missing value.")
    return array


def _require_finite_mean(name: str, mean: Any) -> None:
    values = [value for _, value in mean.items()] if hasattr(mean, "items") else mean
    if not np.isfinite(_convert_to_floats(name, values)).all():
        raise StanregError(f"{name} must be finite; got {_format_values(mean)}.")


def _expand_keys(value: Any, columns_by_term: Mapping[str, Sequence[str]]) -> Any:
    """Replace each key of `value` that names a term with its columns. A column's own key wins."""
    if not hasattr(value, "items"):
        return value
    values_by_key = dict(value.items())
    all_columns = {column for columns in columns_by_term.values() for column in columns}
    term_keys = values_by_key.keys() & columns_by_term.keys() - all_columns
    if not term_keys:
        return value
    return {
        column: values_by_key.get(column, entry)
        for key, entry in values_by_key.items()
        for column in (columns_by_term[key] if key in term_keys else [key])
    }


def _expand_by_term(
    name: str, value: Any, terms: tuple[str, ...], has_prior: BoolArray, default: float
) -> FloatArray:
    """Convert `value` to a vector of shape (term_count,).

    A number applies to the terms in `has_prior`, and a dict or Series to the terms that it names.
    The other terms get `default`.
    """
    if hasattr(value, "items") and not all(isinstance(label, int) for label, _ in value.items()):
        values_by_term = dict(value.items())
        for term in values_by_term:
            if term not in terms:
                raise build_unknown_name_error("term", term, terms)
        value = [values_by_term.get(term, default) for term in terms]
    vector = _convert_to_floats(name, value)
    if vector.ndim == 0:
        return np.where(has_prior, vector, default)
    if vector.shape != (len(terms),):
        raise StanregError(
            f"{name} has shape {vector.shape}, but there are {len(terms)} terms: "
            f"{format_items(terms)}."
        )
    return vector


def _factorize_covariance(cov: Any, terms: tuple[str, ...]) -> FloatArray:
    """Validate `cov` and compute its lower Cholesky factor, in the order of `terms`."""
    if any(isinstance(label, str) for label in getattr(cov, "columns", ())):
        if not set(cov.columns) == set(cov.index) == set(terms):
            raise StanregError(
                f"Normal's cov must be labeled with the terms {format_items(terms)}."
            )
        cov = cov.loc[list(terms), list(terms)]
    matrix = _convert_to_floats("Normal's cov", cov)
    if matrix.shape != (len(terms),) * 2:
        raise StanregError(
            f"Normal's cov has shape {matrix.shape}, but there are {len(terms)} terms: "
            f"{format_items(terms)}."
        )
    sd = np.sqrt(np.abs(np.diag(matrix)))
    if not np.isfinite(matrix).all() or (np.abs(matrix - matrix.T) > 1e-8 * np.outer(sd, sd)).any():
        raise StanregError("Normal's cov must be finite and symmetric.")
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError as error:
        raise StanregError("Normal's cov must be positive definite.") from error


def _format_values(value: Any) -> str:
    if hasattr(value, "items"):
        parts = [f"{term}: {float(entry):.4g}" for term, entry in value.items()]
    else:
        parts = [f"{entry:.4g}" for entry in np.ravel(np.array(value, dtype=float))]
        if np.ndim(value) == 0:
            return parts[0]
    return "(" + ", ".join(parts[:6]) + (", …)" if len(parts) > 6 else ")")
