"""Ordinary least squares, with classical or sandwich standard errors."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular
from scipy.special import stdtr, stdtrit

from stanreg.data.cells import convert_to_labels, require_consistent_spelling
from stanreg.design.model_data import ModelData, build_model_data
from stanreg.design.usable_rows import format_column_counts
from stanreg.distributions.coefficient_priors import require_identified
from stanreg.linalg.qr import compute_column_norms
from stanreg.utils import validation
from stanreg.utils.arrays import FloatArray, IntArray, iterate_chunks
from stanreg.utils.exceptions import StanregError

# The power of 1 − leverage by which each covariance estimator divides a squared residual.
_LEVERAGE_POWER = {"classical": 0, "HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}


@dataclass(frozen=True)
class LeastSquares:
    """The result of `stanreg.ols`.

    Attributes
    ----------
    formula : str
        The model formula.
    terms : tuple of str
        The names of the p coefficients.
    estimate, se : ndarray of shape (p,)
        The coefficients and their standard errors.
    sigma : float
        The residual SD.
    df : int
        The degrees of freedom of the t tests and intervals: n − p, or G − 1 for G clusters.
    n : int
        The number of rows used.
    dropped : int
        The number of rows dropped for missing values.
    dropped_by_column : dict of str to int
        For each column, the number of dropped rows in which it is missing.
    cov : str
        The description of the covariance estimator.

    Examples
    --------
    >>> import stanreg as sr
    >>> result = sr.ols("weight ~ genotype * age", sr.datasets.fto())
    >>> round(result.sigma, 2), result.df
    (1.92, 16)
    """

    formula: str
    terms: tuple[str, ...]
    estimate: FloatArray
    se: FloatArray
    sigma: float
    df: int
    n: int
    dropped: int
    dropped_by_column: dict[str, int]
    cov: str

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate the estimates, standard errors, t tests and confidence intervals.

        Parameters
        ----------
        prob : float, default 0.95
            The confidence level, between 0 and 1.

        Returns
        -------
        DataFrame of shape (p, 6)
            One row per term. The columns are estimate, se, t, p_value, lower and upper.

        Raises
        ------
        StanregError
            If `prob` is not between 0 and 1.

        Examples
        --------
        >>> import stanreg as sr
        >>> result = sr.ols("weight ~ genotype * age", sr.datasets.fto())
        >>> result.summary().loc["age", ["estimate", "se"]].round(2).tolist()
        [2.84, 0.43]
        """
        margin = stdtrit(self.df, validation.compute_tail_probabilities(prob)[2]) * self.se
        with np.errstate(divide="ignore", invalid="ignore"):
            t = self.estimate / self.se
        columns = {"estimate": self.estimate, "se": self.se, "t": t}
        columns |= {"p_value": 2 * stdtr(self.df, -np.abs(t))}
        columns |= {"lower": self.estimate - margin, "upper": self.estimate + margin}
        return pd.DataFrame(columns, index=self.terms)

    def __repr__(self) -> str:
        dropped = f", {self.dropped:,} dropped" if self.dropped else ""
        dropped += format_column_counts(self.dropped_by_column)
        table = self.summary().to_string(float_format="{:.4g}".format)
        return (
            f"Least squares: {self.formula}\nRows: {self.n:,} used{dropped}\n"
            f"Residual SD: {self.sigma:.4g}\nStandard errors: {self.cov}\n\n{table}"
        )


def ols(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    cov: str = "classical",
    cluster: str | None = None,
) -> LeastSquares:
    """Fit ordinary or weighted least squares by QR decomposition.

    Parameters
    ----------
    formula : str
        A fixed-effects formula, with no group terms or smooths.
    data : table or path
        A pandas, Polars, Arrow or Dask frame, a dict of columns, a file, a directory or a glob
        pattern. Rows with a missing value in a used column are dropped.
    weights : str, optional
        The column of precision weights: row i has variance σ²/wᵢ.
    cov : {"classical", "HC0", "HC1", "HC2", "HC3"}, default "classical"
        The covariance estimator. The HC estimators allow unequal variances.
    cluster : str, optional
        A column within whose levels the errors may be correlated. The covariance has the factor
        G/(G − 1)·(n − 1)/(n − p) for G clusters, except with "HC0", which is GEE with independence.

    Returns
    -------
    LeastSquares
        The estimates and standard errors.

    Raises
    ------
    StanregError
        If an argument or the data is invalid, the terms are collinear, or "HC2" or "HC3" is used
        with `cluster` or with a row of leverage 1.

    Examples
    --------
    >>> import stanreg as sr
    >>> result = sr.ols("weight ~ genotype * age", sr.datasets.fto())
    >>> result.estimate.round(2).tolist()
    [-0.07, 2.94, 2.84, 1.73]
    """
    validation.validate_choice("cov", cov, _LEVERAGE_POWER)
    if cluster and _LEVERAGE_POWER[cov]:
        raise StanregError(f'{cov} is not supported with cluster=. Leave cov unset, or use "HC0".')
    needs_rows = "A robust standard error" if cluster or cov != "classical" else None
    model_data = build_fixed_effects_data(
        "ols", formula, data, needs_rows, weights=weights, cluster=cluster
    )
    statistics, terms = model_data.statistics, model_data.design.terms
    cluster_codes = encode_clusters(model_data, cluster)
    require_identified(statistics, terms)
    n, df = statistics.n, statistics.n - statistics.p
    sigma = math.sqrt(statistics.rss / df) if df else math.nan
    inverse_r_factor = solve_triangular(statistics.r_factor, np.eye(statistics.p))
    se = (
        _compute_sandwich_errors(model_data, inverse_r_factor, _LEVERAGE_POWER[cov], cluster_codes)
        if needs_rows and df
        else sigma * compute_column_norms(inverse_r_factor.T)
    )
    if cluster_codes is not None:
        cluster_count = int(cluster_codes.max()) + 1
        if cov != "HC0":
            se *= math.sqrt(cluster_count / (cluster_count - 1) * (n - 1) / max(df, 1))
        df, cov = cluster_count - 1, f"clustered by {cluster}"
    elif cov == "HC1":
        se *= math.sqrt(n / max(df, 1))
    return LeastSquares(
        formula,
        terms,
        statistics.estimate,
        se,
        sigma,
        df,
        n,
        statistics.dropped_count,
        dict(statistics.dropped.by_column),
        cov,
    )


def build_fixed_effects_data(
    function_name: str,
    formula: str,
    data: Any,
    needs_rows: str | None,
    show_progress: bool | None = None,
    **options: Any,
) -> ModelData:
    """Build the model data, and raise if `formula` has group terms or smooths.

    `function_name` appears in that error. The other arguments go to `build_model_data`.
    """
    model_data = build_model_data(formula, data, needs_rows, show_progress, **options)
    if not model_data.design.has_only_fixed_effects:
        raise StanregError(
            f"{function_name} takes no group terms or smooths. Use fit, cluster= or bs()."
        )
    return model_data


def encode_clusters(model_data: ModelData, cluster: str | None) -> IntArray | None:
    """Return each row's zero-based cluster index, of shape (n,), or None if `cluster` is None."""
    if cluster is None:
        return None
    labels = convert_to_labels(model_data.require_rows("cluster=").columns[cluster])
    require_consistent_spelling(labels, cluster, declared=True)
    cluster_codes = np.unique(labels.codes, return_inverse=True)[1]
    if not cluster_codes.any():
        raise StanregError(f"The column {cluster!r} has a single cluster.")
    return cluster_codes


def _compute_sandwich_errors(
    model_data: ModelData,
    inverse_r_factor: FloatArray,
    leverage_power: int,
    cluster_codes: IntArray | None,
) -> FloatArray:
    """Return the sandwich standard errors, of shape (p,).

    Each is the root sum of squares of the rows' or clusters' influences on the estimate.
    `inverse_r_factor` is R⁻¹, of shape (p, p), and `cluster_codes` has shape (n,).
    """
    table, p = model_data.require_rows("A robust standard error"), model_data.statistics.p
    totals = np.zeros((1 if cluster_codes is None else cluster_codes.max() + 1, p))
    for chunk in iterate_chunks(len(table), p):
        rows = model_data.design.build_weighted_rows(table.take(chunk))
        basis = rows[:, :p] @ inverse_r_factor
        residual = rows[:, p] - rows[:, :p] @ model_data.statistics.estimate
        if leverage_power:
            one_minus_leverage = 1 - np.square(basis).sum(axis=1)
            if one_minus_leverage.min() < 1e-10:
                row_label = table.index[chunk][one_minus_leverage.argmin()]
                raise StanregError(
                    f"Row {row_label} has leverage 1, so HC2 and HC3 are undefined. Use HC1."
                )
            residual /= one_minus_leverage ** (leverage_power / 2)
        influence = residual[:, None] * (basis @ inverse_r_factor.T)
        if cluster_codes is None:
            totals = compute_column_norms(np.vstack([totals, np.linalg.norm(influence, axis=0)]))[
                None
            ]
        else:
            np.add.at(totals, cluster_codes[chunk], influence)
    return compute_column_norms(totals)
