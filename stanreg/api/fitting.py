"""`fit` and `fit_xy`, which fit a model from a formula or from a design matrix."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from stanreg.api.fit import Fit
from stanreg.api.fit_limits import enforce_fit_limits
from stanreg.design.model_data import build_matrix_model_data, build_model_data
from stanreg.distributions.coefficient_priors import Flat
from stanreg.distributions.error_registry import resolve_errors
from stanreg.distributions.gaussian_prior import CoefficientPrior
from stanreg.distributions.scale_priors import HalfT, InverseGamma
from stanreg.distributions.student_errors import Student
from stanreg.inference.fit_state import validate_sampling_options
from stanreg.inference.specification import ModelSpecification


def fit(
    formula: str,
    data: Any,
    *,
    prior: CoefficientPrior = Flat(),
    sigma: float | InverseGamma | HalfT | None = None,
    method: str = "nuts",
    weights: str | None = None,
    variance: str | None = None,
    errors: str | Student = "normal",
    relatedness: Mapping[str, Any] | None = None,
    scales: HalfT | Mapping[str, HalfT] | None = None,
    chains: int = 4,
    draws: int = 1000,
    seed: int | None = None,
    program: str | os.PathLike[str] | None = None,
    stan_data: Mapping[str, Any] | None = None,
    progress: bool | None = None,
    sampler: Mapping[str, Any] | None = None,
) -> Fit:
    """Fit a Bayesian linear regression, and check the draws against an independent reference.

    Parameters
    ----------
    formula : str
        Such as "weight ~ genotype * age". It can use only the columns of `data`, and may have group
        terms such as (1 | mouse), smooths such as s(age), and offset().
    data : table or path
        A pandas, Polars, Arrow or Dask frame, a dict of columns, a file, a directory or a glob
        pattern. Rows with a missing value in a used column are dropped.
    prior : Flat, GPrior, Normal, ZellnerSiow or HyperG, default Flat()
        The prior on the coefficients.
    sigma : float, InverseGamma or HalfT, optional
        A known σ, or its prior. The default is p(σ²) ∝ 1/σ², or a half-t scaled to the data in a
        model with further scale parameters or Student-t errors.
    method : {"nuts", "exact", "gibbs"}, default "nuts"
        The sampler. "exact" and "gibbs" need no CmdStan.
    weights : str, optional
        The column of precision weights: row i has variance σ²/wᵢ.
    variance : str, optional
        A formula for log σ, such as "~ genotype".
    errors : {"normal", "student"} or Student, default "normal"
        The error distribution. `Student(df)` fixes the degrees of freedom.
    relatedness : mapping of str to DataFrame or path, optional
        {"id": K}, where K has shape (levels, levels) and is labeled by the values of the column
        "id".
    scales : HalfT or mapping of str to HalfT, optional
        The prior on the SDs of group terms and smooths, or priors keyed by name or factor.
    chains : int, default 4
        The number of chains.
    draws : int, default 1000
        The number of draws kept per chain.
    seed : int, optional
        From 0 to 2³² − 1. The same seed gives the same draws. By default one is generated, and
        recorded in the result's `seed`.
    program : str or path, optional
        "textbook", or the path of a Stan file, to run on the raw rows. NUTS only.
    stan_data : mapping, optional
        Further data entries for the Stan file in `program`: numbers and numeric arrays.
    progress : bool, optional
        Whether to show progress. By default, only long operations show it.
    sampler : mapping, optional
        CmdStanPy options, such as {"adapt_delta": 0.99}. NUTS only.

    Returns
    -------
    Fit
        The fitted model.

    Raises
    ------
    StanregError
        If an argument or the data is invalid, the posterior is improper, or CmdStan fails.

    Warns
    -----
    CheckWarning
        If the draws fail their check.

    Examples
    --------
    >>> import stanreg as sr
    >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
    >>> fit.summary().loc["age", ["lower", "upper"]].round(2).tolist()
    [1.94, 3.75]
    """
    options = validate_sampling_options(method, chains, draws, seed, program, sampler, stan_data)
    specification = ModelSpecification(prior, sigma, resolve_errors(errors), scales)
    needs_rows = None
    if program:
        needs_rows = "program="
    elif not specification.errors.is_normal:
        needs_rows = f"A {specification.errors.description} error"
    design_options = {"weights": weights, "variance": variance, "relatedness": relatedness}
    validate_size = partial(enforce_fit_limits, specification, options)
    model_data = build_model_data(
        formula, data, needs_rows, progress, validate_size, **design_options
    )
    return Fit(specification.fit_data(model_data, options, progress))


def fit_xy(
    X: Any,
    y: Any,
    *,
    prior: CoefficientPrior = Flat(),
    sigma: float | InverseGamma | HalfT | None = None,
    method: str = "nuts",
    weights: Any = None,
    errors: str | Student = "normal",
    chains: int = 4,
    draws: int = 1000,
    seed: int | None = None,
    program: str | os.PathLike[str] | None = None,
    stan_data: Mapping[str, Any] | None = None,
    progress: bool | None = None,
    sampler: Mapping[str, Any] | None = None,
) -> Fit:
    """Fit a Bayesian linear regression to a design matrix, which is used as given.

    Parameters
    ----------
    X : array or DataFrame of shape (n, p)
        The design matrix. No intercept is added; a column of ones counts as the intercept. The
        columns of an array are named x0, x1 and so on.
    y : array of shape (n,)
        The outcome.
    prior : Flat, GPrior, Normal, ZellnerSiow or HyperG, default Flat()
        The prior on the coefficients.
    sigma : float, InverseGamma or HalfT, optional
        A known σ, or its prior. The default is p(σ²) ∝ 1/σ², or a half-t scaled to the data in a
        model with further scale parameters or Student-t errors.
    method : {"nuts", "exact", "gibbs"}, default "nuts"
        The sampler. "exact" and "gibbs" need no CmdStan.
    weights : array of shape (n,), optional
        Precision weights: row i has variance σ²/wᵢ.
    errors : {"normal", "student"} or Student, default "normal"
        The error distribution. `Student(df)` fixes the degrees of freedom.
    chains : int, default 4
        The number of chains.
    draws : int, default 1000
        The number of draws kept per chain.
    seed : int, optional
        From 0 to 2³² − 1. The same seed gives the same draws. By default one is generated, and
        recorded in the result's `seed`.
    program : str or path, optional
        "textbook", or the path of a Stan file, to run on the raw rows. NUTS only.
    stan_data : mapping, optional
        Further data entries for the Stan file in `program`: numbers and numeric arrays.
    progress : bool, optional
        Whether to show progress. By default, only long operations show it.
    sampler : mapping, optional
        CmdStanPy options, such as {"adapt_delta": 0.99}. NUTS only.

    Returns
    -------
    Fit
        The fitted model.

    Raises
    ------
    StanregError
        If an argument or the data is invalid, the posterior is improper, or CmdStan fails.

    Warns
    -----
    CheckWarning
        If the draws fail their check.

    Examples
    --------
    >>> import stanreg as sr
    >>> import numpy as np
    >>> X = np.column_stack([np.ones(5), np.arange(5)])
    >>> fit = sr.fit_xy(X, np.array([1.1, 2.9, 5.2, 6.8, 9.0]), method="exact")
    >>> fit.summary()["mean"].round(2).tolist()[:2]
    [1.06, 1.97]
    """
    options = validate_sampling_options(method, chains, draws, seed, program, sampler, stan_data)
    specification = ModelSpecification(prior, sigma, resolve_errors(errors))
    validate_size = partial(enforce_fit_limits, specification, options)
    model_data = build_matrix_model_data(X, y, weights, validate_size)
    return Fit(specification.fit_data(model_data, options, progress))
