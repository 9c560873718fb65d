"""The Bayesian bootstrap of least squares, which assumes no model for the outcome."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from stanreg.analysis.projection import project_onto_design
from stanreg.analysis.summaries import summarize_draws
from stanreg.api.least_squares import build_fixed_effects_data, encode_clusters
from stanreg.design.usable_rows import format_column_counts
from stanreg.distributions.marginals import SUMMARY_COLUMNS
from stanreg.reporting.text import format_summary
from stanreg.utils import validation


@dataclass(frozen=True)
class Bootstrap:
    """The result of `stanreg.bootstrap`.

    Attributes
    ----------
    formula : str
        The model formula.
    draws : DataFrame of shape (draw, p)
        The coefficients, with one column per term.
    n : int
        The number of rows used.
    dropped : int
        The number of rows dropped for missing values.
    dropped_by_column : dict of str to int
        For each column, the number of dropped rows in which it is missing.
    seed : int
        The seed that reproduces the draws.

    Examples
    --------
    >>> import stanreg as sr
    >>> result = sr.bootstrap("weight ~ age", sr.datasets.fto(), draws=200, seed=1)
    >>> result.draws.columns.tolist()
    ['Intercept', 'age']
    """

    formula: str
    draws: pd.DataFrame
    n: int
    dropped: int
    dropped_by_column: dict[str, int]
    seed: int

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Summarize the bootstrap distribution of each coefficient.

        Parameters
        ----------
        prob : float, default 0.95
            Probability of the central intervals, between 0 and 1.

        Returns
        -------
        DataFrame of shape (p, 6)
            One row per term. The columns are mean, sd, lower, median, upper and p_positive.

        Raises
        ------
        StanregError
            If `prob` is not between 0 and 1.

        Examples
        --------
        >>> import stanreg as sr
        >>> result = sr.bootstrap("weight ~ age", sr.datasets.fto(), draws=200, seed=1)
        >>> result.summary().shape
        (2, 6)
        """
        table = summarize_draws(
            self.draws.to_numpy().T.copy(), validation.compute_tail_probabilities(prob)
        )
        return pd.DataFrame(table, index=self.draws.columns, columns=SUMMARY_COLUMNS)

    def __repr__(self) -> str:
        return (
            f"Bayesian bootstrap: {self.formula}\nRows: {self.n:,} used, {self.dropped:,} dropped"
            f"{format_column_counts(self.dropped_by_column)}; "
            f"{len(self.draws):,} draws, seed {self.seed}\n\n"
        ) + format_summary(self.summary(), 0.95).to_string()


def bootstrap(
    formula: str,
    data: Any,
    *,
    cluster: str | None = None,
    draws: int = 4000,
    seed: int | None = None,
) -> Bootstrap:
    """Compute the Bayesian bootstrap: least squares under Dirichlet weights.

    Parameters
    ----------
    formula : str
        A fixed-effects formula, with no group terms or smooths.
    data : table or path
        A pandas, Polars, Arrow or Dask frame, a dict of columns, a file, a directory or a glob
        pattern. Rows with a missing value in a used column are dropped.
    cluster : str, optional
        A column whose levels get one weight each. By default each row gets one.
    draws : int, default 4000
        The number of draws, at least 2.
    seed : int, optional
        From 0 to 2³² − 1. The same seed gives the same draws. By default one is generated, and
        recorded in the result's `seed`.

    Returns
    -------
    Bootstrap
        The draws of the coefficients.

    Raises
    ------
    StanregError
        If an argument or the data is invalid, or `cluster` has a single level.

    Examples
    --------
    >>> import stanreg as sr
    >>> result = sr.bootstrap("weight ~ age", sr.datasets.fto(), draws=200, seed=1)
    >>> result.draws.shape
    (200, 2)
    """
    draws, seed = validation.validate_integer("draws", draws, 2), validation.resolve_seed(seed)
    model_data = build_fixed_effects_data(
        "bootstrap", formula, data, "The bootstrap", cluster=cluster
    )
    y = model_data.design.evaluate_outcome(model_data.require_rows("The bootstrap"))[:, None]
    rng = model_data.statistics.create_generator(seed, *b"bootstrap")
    cluster_codes = encode_clusters(model_data, cluster)
    coefficients = pd.DataFrame(
        project_onto_design(model_data, y.__getitem__, draws, rng, cluster_codes),
        columns=model_data.design.terms,
    )
    dropped = model_data.statistics.dropped
    return Bootstrap(
        formula, coefficients, model_data.statistics.n, dropped.count, dict(dropped.by_column), seed
    )
