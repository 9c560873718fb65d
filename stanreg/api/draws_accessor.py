"""`fit.draws`: the posterior draws of derived quantities."""

# String annotations let inspect.signature work without the modules that are imported lazily.
from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from stanreg.analysis import contrasts, predictions
from stanreg.analysis.group_effects import build_variance_shares
from stanreg.analysis.random_streams import RandomStreams
from stanreg.analysis.trend import build_trend
from stanreg.inference.fit_state import FitState

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, repr=False)
class DrawsAccessor:
    """The type of `fit.draws`, whose methods return the draws that `Fit` summarizes.

    Examples
    --------
    >>> import stanreg as sr
    >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
    >>> fit.draws.r2().dims
    ('chain', 'draw', 'row')
    """

    state: FitState
    streams: RandomStreams

    def contrast(self, variable: str, at: Mapping[str, Any] | None = None) -> xr.DataArray:
        """Return draws of the differences between levels, or of a numeric variable's slope.

        Parameters
        ----------
        variable : str
            A predictor. Each level of a factor is compared with its reference level, and a numeric
            variable gives its slope.
        at : mapping of str to scalar or sequence, optional
            Values of other predictors. Each combination gives one row. Predictors that are omitted
            are averaged over the fitted rows.

        Returns
        -------
        xarray.DataArray of shape (chain, draw, row)
            The last dimension, row, matches the rows of `Fit.contrast`.

        Raises
        ------
        StanregError
            If a predictor or level is unknown, or averaging needs rows that the fit does not hold.

        Examples
        --------
        >>> import stanreg as sr
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> fit.draws.contrast("genotype", at={"age": [1, 5]}).shape
        (4, 1000, 2)
        """
        return contrasts.build_contrast(self.state, variable, at).build_draws()

    def combination(self, weights: Mapping[str, float]) -> xr.DataArray:
        """Return draws of a weighted sum of coefficients.

        Parameters
        ----------
        weights : mapping of str to float
            The weight of each coefficient, keyed by its name in `fit.terms`.

        Returns
        -------
        xarray.DataArray of shape (chain, draw, 1)
            The last dimension, row, matches the rows of `Fit.combination`.

        Raises
        ------
        StanregError
            If a term is unknown, or a weight is not a number.

        Examples
        --------
        >>> import stanreg as sr
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> fit.draws.combination({"Intercept": 1, "age": 3}).shape
        (4, 1000, 1)
        """
        return contrasts.build_combination(self.state, weights).build_draws()

    def predict(self, new: Any = None, kind: str = "mean", groups: str = "known") -> xr.DataArray:
        """Return draws of the predictions for new rows.

        Each call draws its errors and new groups' effects independently of other calls.

        Parameters
        ----------
        new : table, path or array of shape (m, p), optional
            The m rows to predict; by default, the fitted rows. An array needs a fit from `fit_xy`.
            A row with a missing value gives NaN.
        kind : {"mean", "observation"}, default "mean"
            Whether to predict the mean, or a new observation with its error.
        groups : {"known", "population", "new"}, default "known"
            "known" uses the effects of each row's group, "population" those of no particular group,
            and "new" draws effects for levels that are not in the fit.

        Returns
        -------
        xarray.DataArray of shape (chain, draw, m)
            The last dimension, row, matches the rows of `Fit.predict`.

        Raises
        ------
        StanregError
            If `new` lacks a column or has an unknown level, or an option is invalid.

        Examples
        --------
        >>> import stanreg as sr
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> fit.draws.predict({"genotype": ["-/-", "+/-"], "age": [3, 3]}).shape
        (4, 1000, 2)
        """
        return predictions.build_prediction(
            self.state, new, kind, groups, self.streams
        ).build_draws()

    def variance_shares(self) -> xr.DataArray:
        """Return draws of each grouping factor's share of the unexplained variance.

        Returns
        -------
        xarray.DataArray of shape (chain, draw, factor)
            The last dimension, row, matches the rows of `Fit.variance_shares`.

        Raises
        ------
        StanregError
            If the model has no group term.

        Examples
        --------
        >>> import stanreg as sr
        >>> fit = sr.fit("weight ~ genotype + (1 | age)", sr.datasets.fto(), method="exact")
        >>> fit.draws.variance_shares().shape
        (4, 1000, 1)
        """
        return build_variance_shares(self.state).build_draws()

    def trend(self, formula: str, covariates: str = "random") -> xr.DataArray:
        # Every call shares the row weights, so that two trends of one fit are jointly distributed.
        """Return draws of the least-squares projection of the mean onto `formula`.

        Parameters
        ----------
        formula : str
            A fixed-effects formula with the outcome of the fit.
        covariates : {"random", "fixed"}, default "random"
            "random" includes the uncertainty in the distribution of the covariates. "fixed"
            conditions on their observed values.

        Returns
        -------
        xarray.DataArray of shape (chain, draw, term)
            The last dimension, row, matches the rows of `Fit.trend`.

        Raises
        ------
        StanregError
            If the fit holds no rows, or `formula` has another outcome, group terms or smooths.

        Examples
        --------
        >>> import stanreg as sr
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> fit.draws.trend("weight ~ age").shape
        (4, 1000, 2)
        """
        rng = self.state.create_generator("trend")
        return build_trend(self.state, formula, covariates, rng).build_draws()

    def r2(self) -> xr.DataArray:
        """Return draws of the Bayesian R².

        Returns
        -------
        xarray.DataArray of shape (chain, draw, 1)
            The last dimension, row, matches the rows of `Fit.r2`.

        Raises
        ------
        StanregError
            If the fit holds no rows and the model is mixed or distributional.

        Examples
        --------
        >>> import stanreg as sr
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> fit.draws.r2().shape
        (4, 1000, 1)
        """
        return predictions.build_r_squared(self.state).build_draws()
