"""`fit.plot`: the plotting methods of a fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stanreg.inference.fit_state import FitState
from stanreg.plotting import outcomes, parameters
from stanreg.plotting.canvas import Figure
from stanreg.plotting.parameters import ParameterNames
from stanreg.utils import validation


@dataclass(frozen=True, repr=False)
class PlotAccessor:
    """The type of `fit.plot`. Each method returns a matplotlib figure to restyle, show or save.

    Examples
    --------
    >>> import stanreg as sr
    >>> import matplotlib.pyplot as plt
    >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
    >>> figure = fit.plot.forest()
    >>> figure.set_size_inches(6, 2)
    >>> plt.close(figure)
    """

    state: FitState

    def trace(self, names: ParameterNames = None) -> Figure:
        """Plot each chain's draws in order. Converged chains overlap and show no trend.

        Parameters
        ----------
        names : str or sequence of str, optional
            Parameters, by their names in `fit.summary()`. By default, all, up to 120.

        Returns
        -------
        matplotlib.figure.Figure
            One panel per parameter.

        Raises
        ------
        StanregError
            If a name is unknown, or there are more than 120.

        Examples
        --------
        >>> import stanreg as sr
        >>> import matplotlib.pyplot as plt
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> figure = fit.plot.trace("age")
        >>> plt.close(figure)
        """
        return parameters.plot_with_arviz("trace", self.state, names)

    def check(self, names: ParameterNames = None) -> Figure:
        """Plot the comparison of the draws with the reference of the check.

        With an exact posterior, each panel shows the draws' ECDF minus the exact CDF, in a 99%
        band that is simultaneous over all panels and allows for autocorrelation. Otherwise the
        plot shows the z-scores of the score identities, and their limit.

        Parameters
        ----------
        names : str or sequence of str, optional
            Parameters, by their names in `fit.check().table`. By default, all, or the 24 panels or
            40 rows with the largest errors.

        Returns
        -------
        matplotlib.figure.Figure
            One panel per parameter, or one panel of z-scores.

        Raises
        ------
        StanregError
            If a name is unknown, or the draws were not compared with a reference.

        Examples
        --------
        >>> import stanreg as sr
        >>> import matplotlib.pyplot as plt
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="gibbs", seed=1)
        >>> figure = fit.plot.check()
        >>> plt.close(figure)
        """
        from stanreg.plotting.check import plot_check  # Importing ArviZ takes over a second.

        return plot_check(self.state, names)

    def rank(self, names: ParameterNames = None) -> Figure:
        """Plot the deviation of each chain's ranks from the uniform distribution.

        A single chain is split, and its two halves are compared.

        Parameters
        ----------
        names : str or sequence of str, optional
            Parameters, by their names in `fit.summary()`. By default, all, up to 120.

        Returns
        -------
        matplotlib.figure.Figure
            One panel per parameter.

        Raises
        ------
        StanregError
            If a name is unknown, or there are more than 120.

        Examples
        --------
        >>> import stanreg as sr
        >>> import matplotlib.pyplot as plt
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> figure = fit.plot.rank("age")
        >>> plt.close(figure)
        """
        return parameters.plot_with_arviz("rank", self.state, names)

    def posterior(self, names: ParameterNames = None) -> Figure:
        """Plot a histogram of the draws, with the exact density if there is one.

        Parameters
        ----------
        names : str or sequence of str, optional
            Parameters, by their names in `fit.summary()`. By default, all, up to 120.

        Returns
        -------
        matplotlib.figure.Figure
            One panel per parameter.

        Raises
        ------
        StanregError
            If a name is unknown, or there are more than 120.

        Examples
        --------
        >>> import stanreg as sr
        >>> import matplotlib.pyplot as plt
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> figure = fit.plot.posterior(["age", "sigma"])
        >>> plt.close(figure)
        """
        return parameters.plot_posterior(self.state, names)

    def prior_posterior(self, names: ParameterNames = None) -> Figure:
        """Plot the posterior density, with the prior density where that is proper.

        Parameters
        ----------
        names : str or sequence of str, optional
            Parameters, by their names in `fit.summary()`. By default, all, up to 120.

        Returns
        -------
        matplotlib.figure.Figure
            One panel per parameter.

        Raises
        ------
        StanregError
            If a name is unknown, or there are more than 120.

        Examples
        --------
        >>> import stanreg as sr
        >>> import matplotlib.pyplot as plt
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> figure = fit.plot.prior_posterior("age")
        >>> plt.close(figure)
        """
        return parameters.plot_prior_posterior(self.state, names)

    def pairs(self, names: ParameterNames = None) -> Figure:
        """Plot the draws of each pair of parameters, and mark the divergent draws.

        Parameters
        ----------
        names : str or sequence of str, optional
            Parameters, by their names in `fit.summary()`. By default, all, up to 8.

        Returns
        -------
        matplotlib.figure.Figure
            One panel per pair.

        Raises
        ------
        StanregError
            If a name is unknown, or there are fewer than 2 or more than 8.

        Examples
        --------
        >>> import stanreg as sr
        >>> import matplotlib.pyplot as plt
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> figure = fit.plot.pairs(["Intercept", "age"])
        >>> plt.close(figure)
        """
        return parameters.plot_pairs(self.state, names)

    def forest(self, names: ParameterNames = None, prob: float = 0.95) -> Figure:
        """Plot posterior medians, 50% intervals and `prob` intervals.

        Parameters
        ----------
        names : str or sequence of str, optional
            Parameters, by their names in `fit.summary()`. By default, every term except the
            intercept, up to 120.
        prob : float, default 0.95
            Probability of the central intervals, between 0 and 1.

        Returns
        -------
        matplotlib.figure.Figure
            One row per parameter.

        Raises
        ------
        StanregError
            If a name is unknown, or there are more than 120.

        Examples
        --------
        >>> import stanreg as sr
        >>> import matplotlib.pyplot as plt
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> figure = fit.plot.forest(prob=0.9)
        >>> plt.close(figure)
        """
        return parameters.plot_forest(self.state, names, prob)

    def group_effects(self, factor: str | None = None, prob: float = 0.95) -> Figure:
        """Plot the effects of each level of a grouping factor, sorted by median.

        Parameters
        ----------
        factor : str, optional
            The grouping factor. It is required if the model has several.
        prob : float, default 0.95
            Probability of the central intervals, between 0 and 1.

        Returns
        -------
        matplotlib.figure.Figure
            One panel per term of the factor.

        Raises
        ------
        StanregError
            If `factor` is unknown or ambiguous, or the fit does not hold its effects.

        Examples
        --------
        >>> import stanreg as sr
        >>> import matplotlib.pyplot as plt
        >>> fit = sr.fit("weight ~ genotype + (1 | age)", sr.datasets.fto(), method="exact")
        >>> figure = fit.plot.group_effects()
        >>> plt.close(figure)
        """
        return parameters.plot_group_effects(self.state, factor, prob)

    def fitted(
        self, x: str | None = None, by: str | None = None, kind: str = "mean", prob: float = 0.95
    ) -> Figure:
        """Plot the data against `x`, with predictions for each level of `by`.

        Other predictors are fixed at their median or mode.

        Parameters
        ----------
        x : str, optional
            The predictor on the x axis. By default, the first numeric predictor.
        by : str, optional
            A predictor with at most 10 values. By default, the first such factor other than `x`.
        kind : {"mean", "observation"}, default "mean"
            Whether the intervals are for the mean or for a new observation.
        prob : float, default 0.95
            Probability of the central intervals, between 0 and 1.

        Returns
        -------
        matplotlib.figure.Figure
            One panel, with at most 5,000 data points.

        Raises
        ------
        StanregError
            If the fit holds no rows, `x` or `by` is not a predictor, or `by` has over 10 values.

        Examples
        --------
        >>> import stanreg as sr
        >>> import matplotlib.pyplot as plt
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> figure = fit.plot.fitted("age", by="genotype")
        >>> plt.close(figure)
        """
        validation.validate_choice("kind", kind, ("mean", "observation"))
        return outcomes.plot_fitted(self.state, x, by, kind, prob)

    def contrast(
        self, variable: str, at: Mapping[str, Any] | None = None, prob: float = 0.95
    ) -> Figure:
        """Plot the medians and intervals of `Fit.contrast`.

        Parameters
        ----------
        variable : str
            A predictor. Each level of a factor is compared with its reference level, and a numeric
            variable gives its slope.
        at : mapping of str to scalar or sequence, optional
            Values of other predictors. The first key is on the x axis. By default, a grid over a
            predictor that interacts with `variable`, if there is one.
        prob : float, default 0.95
            Probability of the central intervals, between 0 and 1.

        Returns
        -------
        matplotlib.figure.Figure
            One panel.

        Raises
        ------
        StanregError
            If a predictor or level is unknown, or averaging needs rows that the fit does not hold.

        Examples
        --------
        >>> import stanreg as sr
        >>> import matplotlib.pyplot as plt
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> figure = fit.plot.contrast("genotype", at={"age": [1, 3, 5]})
        >>> plt.close(figure)
        """
        return outcomes.plot_contrast(self.state, variable, at, prob)

    def residuals(self) -> Figure:
        """Plot standardized residuals against the fitted values and their expected quantiles.

        Returns
        -------
        matplotlib.figure.Figure
            Two panels, with at most 5,000 points each.

        Raises
        ------
        StanregError
            If the fit holds no rows.

        Examples
        --------
        >>> import stanreg as sr
        >>> import matplotlib.pyplot as plt
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> figure = fit.plot.residuals()
        >>> plt.close(figure)
        """
        return outcomes.plot_residuals(self.state)

    def predictive(self) -> Figure:
        """Plot the empirical CDFs of the outcome and of data sets simulated from the fit.

        Returns
        -------
        matplotlib.figure.Figure
            One panel.

        Raises
        ------
        StanregError
            If the fit holds no rows.

        Examples
        --------
        >>> import stanreg as sr
        >>> import matplotlib.pyplot as plt
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> figure = fit.plot.predictive()
        >>> plt.close(figure)
        """
        return outcomes.plot_predictive(self.state)
