"""`Fit`, the facade over the results of a fitted model."""

# String annotations let inspect.signature work without the modules that are imported lazily.
from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from stanreg.analysis import contrasts, predictions
from stanreg.analysis.group_effects import build_group_effects, build_variance_shares
from stanreg.analysis.random_streams import RandomStreams
from stanreg.analysis.summaries import summarize_parameters
from stanreg.analysis.trend import build_trend
from stanreg.api.draws_accessor import DrawsAccessor
from stanreg.api.exact_copy import copy_exact_posterior
from stanreg.cmdstan.compiler import PROGRAM_DIRECTORY
from stanreg.diagnostics.result import Check
from stanreg.exact.posterior import ExactPosterior
from stanreg.inference import sampling
from stanreg.inference.fit_state import FitState
from stanreg.reporting.text import describe_fit
from stanreg.utils import validation
from stanreg.utils.atomic_write import write_atomically
from stanreg.utils.exceptions import StanregError
from stanreg.utils.output_paths import OutputKind, resolve_output_path

if TYPE_CHECKING:
    import xarray as xr

    from stanreg.plotting.accessor import PlotAccessor


class Fit:
    """A fitted model, as returned by `stanreg.fit`, `stanreg.fit_xy` and `stanreg.load`.

    Attributes
    ----------
    record : FitState
        The internal state of the fit. It is not part of the public API.

    Examples
    --------
    >>> import stanreg as sr
    >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
    >>> fit.n, len(fit.terms)
    (20, 4)
    """

    def __init__(self, record: FitState) -> None:
        self.record = record
        self._streams = RandomStreams(record)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fit, (self.record,), {"_streams": self._streams}

    def __repr__(self) -> str:
        return self.describe()

    def _repr_html_(self) -> str:
        return describe_fit(self.record).render_html()

    def describe(self, prob: float = 0.95) -> str:
        """Format the text that `print(fit)` shows.

        Parameters
        ----------
        prob : float, default 0.95
            Probability of the central intervals, between 0 and 1.

        Returns
        -------
        str
            The model, priors, estimates and any check verdict.

        Raises
        ------
        StanregError
            If `prob` is not between 0 and 1.

        Examples
        --------
        >>> import stanreg as sr
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> "90%" in fit.describe(prob=0.9)
        True
        """
        return str(describe_fit(self.record, prob))

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the p coefficients, in order."""
        return self.record.design.terms

    @property
    def n(self) -> int:
        """The number of rows used."""
        return self.record.model_data.statistics.n

    @property
    def seed(self) -> int:
        """The seed that reproduces the draws when passed as `seed=`."""
        return self.record.options.seed

    @cached_property
    def exact(self) -> ExactPosterior | None:
        """A copy of the exact posterior, or None if the model has none."""
        exact = self.record.exact
        return None if exact is None else copy_exact_posterior(exact, self.record.model_data)

    @property
    def stan_file(self) -> Path | None:
        """The path of the Stan program, or None if CmdStan did not run."""
        return PROGRAM_DIRECTORY / self.record.stan_file if self.record.stan_file else None

    @property
    def stan_data(self) -> dict[str, Any] | None:
        """A copy of the data passed to CmdStan, or None if CmdStan did not run."""
        return copy.deepcopy(self.record.stan_data)

    @cached_property
    def idata(self) -> xr.DataTree:
        """A copy of the draws, for ArviZ. It is cached, so groups added to it persist."""
        from stanreg.inference.inference_data import copy_inference_data

        return copy_inference_data(self.record)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Summarize the posterior of each parameter.

        Parameters
        ----------
        prob : float, default 0.95
            Probability of the central intervals, between 0 and 1.

        Returns
        -------
        DataFrame of shape (parameter, 6) or (parameter, 10)
            One unrounded row per term, then per scalar parameter. The columns are mean, sd, lower,
            median, upper and p_positive. MCMC adds mcse, ess_bulk, ess_tail and r_hat. A moment
            that does not exist is NaN.

        Raises
        ------
        StanregError
            If `prob` is not between 0 and 1.

        Examples
        --------
        >>> import stanreg as sr
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> fit.summary().loc["age", ["lower", "upper"]].round(2).tolist()
        [1.94, 3.75]
        """
        return summarize_parameters(self.record, prob)

    def check(self) -> Check:
        """Return the check of the draws: convergence, and agreement with any exact posterior.

        Returns
        -------
        Check
            The verdict and the table of diagnostics.

        Examples
        --------
        >>> import stanreg as sr
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> fit.check().passed
        True
        """
        from stanreg.diagnostics.check import check_draws

        if self.record.check is None:
            assert self.record.exact is not None
            check = check_draws(self.record.draws, self.terms, self.record.exact)
            return replace(check, kind="exact_draws")
        return copy.deepcopy(self.record.check)

    def contrast(
        self, variable: str, at: Mapping[str, Any] | None = None, prob: float = 0.95
    ) -> pd.DataFrame:
        """Summarize the differences between a factor's levels, or a numeric variable's slope.

        Parameters
        ----------
        variable : str
            A predictor. Each level of a factor is compared with its reference level, and the
            larger value of a two-valued variable with the smaller. Other variables give a slope.
        at : mapping of str to scalar or sequence, optional
            Values of predictors. Each combination gives one row, and omitted predictors are
            averaged over the fitted rows. Values of `variable` are the points of its slope or, if
            it enters only through steps, are compared with the first.
        prob : float, default 0.95
            Probability of the central intervals, between 0 and 1.

        Returns
        -------
        DataFrame of shape (row, 6)
            One row per contrast and combination in `at`, with the columns of `summary`.

        Raises
        ------
        StanregError
            If a predictor or level is unknown, a slope does not exist, or averaging needs rows that
            the fit does not hold.

        Examples
        --------
        >>> import stanreg as sr
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> fit.contrast("genotype", at={"age": [1, 5]})["mean"].round(2).tolist()
        [4.67, 11.59]
        """
        return contrasts.build_contrast(self.record, variable, at).summarize(prob)

    def combination(
        self, weights: Mapping[str, float], threshold: float | None = None, prob: float = 0.95
    ) -> pd.DataFrame:
        """Summarize a weighted sum of coefficients.

        Parameters
        ----------
        weights : mapping of str to float
            The weight of each coefficient, keyed by its name in `fit.terms`.
        threshold : float, optional
            Adds the column p_exceeds, the probability that the sum exceeds this value.
        prob : float, default 0.95
            Probability of the central intervals, between 0 and 1.

        Returns
        -------
        DataFrame of shape (1, 6) or (1, 7)
            The summary of the sum.

        Raises
        ------
        StanregError
            If a term is unknown, or a weight or `threshold` is not a number.

        Examples
        --------
        >>> import stanreg as sr
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> fit.combination({"age": 1, "genotype[T.+/-]:age": 1})["mean"].round(2).item()
        4.57
        """
        table = contrasts.build_combination(self.record, weights).summarize(prob)
        if threshold is not None:
            excess = contrasts.build_combination(
                self.record, weights, -validation.validate_number("threshold", threshold)
            )
            table["p_exceeds"] = excess.summarize()["p_positive"]
        return table

    def predict(
        self, new: Any = None, kind: str = "mean", groups: str = "known", prob: float = 0.95
    ) -> pd.DataFrame:
        """Summarize the predictions for new rows.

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
        prob : float, default 0.95
            Probability of the central intervals, between 0 and 1.

        Returns
        -------
        DataFrame of shape (m, 6)
            One row per row of `new`, on its index and on the scale of the left-hand side.

        Raises
        ------
        StanregError
            If `new` lacks a column or has an unknown level, or an option is invalid.

        Examples
        --------
        >>> import stanreg as sr
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> fit.predict({"genotype": ["-/-"], "age": [3]})["mean"].round(2).item()
        8.46
        """
        return predictions.build_prediction(self.record, new, kind, groups).summarize(prob)

    def fitted(self, prob: float = 0.95) -> pd.DataFrame:
        """Summarize the mean of each fitted row.

        Parameters
        ----------
        prob : float, default 0.95
            Probability of the central intervals, between 0 and 1.

        Returns
        -------
        DataFrame of shape (n, 6)
            One row per fitted row, on its index.

        Raises
        ------
        StanregError
            If the fit holds no rows.

        Examples
        --------
        >>> import stanreg as sr
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> fit.fitted().shape
        (20, 6)
        """
        return self.predict(prob=prob)

    def residuals(self, prob: float = 0.95) -> pd.DataFrame:
        """Summarize the outcome minus its mean, for each fitted row.

        Parameters
        ----------
        prob : float, default 0.95
            Probability of the central intervals, between 0 and 1.

        Returns
        -------
        DataFrame of shape (n, 6)
            One row per fitted row, on its index.

        Raises
        ------
        StanregError
            If the fit holds no rows.

        Examples
        --------
        >>> import stanreg as sr
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> fit.residuals().shape
        (20, 6)
        """
        return predictions.build_residuals(self.record).summarize(prob)

    def r2(self, prob: float = 0.95) -> pd.DataFrame:
        """Summarize the Bayesian R², var(mean) / (var(mean) + error variance).

        Parameters
        ----------
        prob : float, default 0.95
            Probability of the central intervals, between 0 and 1.

        Returns
        -------
        DataFrame of shape (1, 6)
            The summary of R² over the draws.

        Raises
        ------
        StanregError
            If the fit holds no rows and the model is mixed or distributional.

        Examples
        --------
        >>> import stanreg as sr
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> fit.r2()["median"].round(1).item()
        0.9
        """
        return predictions.build_r_squared(self.record).summarize(prob)

    def group_effects(self, factor: str | None = None, prob: float = 0.95) -> pd.DataFrame:
        """Summarize the effects of each level of a grouping factor.

        Parameters
        ----------
        factor : str, optional
            The grouping factor. It is required if the model has several.
        prob : float, default 0.95
            Probability of the central intervals, between 0 and 1.

        Returns
        -------
        DataFrame of shape (level × term, 6)
            Indexed by level and term.

        Raises
        ------
        StanregError
            If `factor` is unknown or ambiguous, or the fit does not hold its effects.

        Examples
        --------
        >>> import stanreg as sr
        >>> fit = sr.fit("weight ~ genotype + (1 | age)", sr.datasets.fto(), method="exact")
        >>> fit.group_effects().shape
        (5, 6)
        """
        return build_group_effects(self.record, factor).summarize(prob)

    def variance_shares(self, prob: float = 0.95) -> pd.DataFrame:
        """Summarize each grouping factor's share of the unexplained variance.

        This is the intraclass correlation, or with relatedness the heritability.

        Parameters
        ----------
        prob : float, default 0.95
            Probability of the central intervals, between 0 and 1.

        Returns
        -------
        DataFrame of shape (factor, 6)
            One row per grouping factor.

        Raises
        ------
        StanregError
            If the model has no group term.

        Examples
        --------
        >>> import stanreg as sr
        >>> fit = sr.fit("weight ~ genotype + (1 | age)", sr.datasets.fto(), method="exact")
        >>> fit.variance_shares().index.tolist()
        ['age']
        """
        return build_variance_shares(self.record).summarize(prob)

    def trend(self, formula: str, covariates: str = "random", prob: float = 0.95) -> pd.DataFrame:
        """Summarize the least-squares projection of the posterior mean onto `formula`.

        Parameters
        ----------
        formula : str
            A fixed-effects formula with the outcome of the fit.
        covariates : {"random", "fixed"}, default "random"
            "random" includes the uncertainty in the distribution of the covariates. "fixed"
            conditions on their observed values.
        prob : float, default 0.95
            Probability of the central intervals, between 0 and 1.

        Returns
        -------
        DataFrame of shape (term, 6)
            One row per coefficient of `formula`.

        Raises
        ------
        StanregError
            If the fit holds no rows, or `formula` has another outcome, group terms or smooths.

        Examples
        --------
        >>> import stanreg as sr
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> fit.trend("weight ~ age")["mean"].round(1)["age"].item()
        3.7
        """
        return build_trend(
            self.record, formula, covariates, self.record.create_table_generator("trend")
        ).summarize(prob)

    def update(
        self,
        new_rows: Any,
        *,
        method: str | None = None,
        seed: int | None = None,
        progress: bool | None = None,
    ) -> Fit:
        """Fit further rows, with this posterior as the prior.

        The earlier rows are not needed. The priors and the term encoding stay as first resolved.

        Parameters
        ----------
        new_rows : table or path
            The further rows, with the columns that the model uses.
        method : {"nuts", "exact", "gibbs"}, optional
            By default, the method of this fit.
        seed : int, optional
            By default, the seed of this fit.
        progress : bool, optional
            Whether to show progress. By default, only long operations show it.

        Returns
        -------
        Fit
            A new fit of the earlier and the further rows.

        Raises
        ------
        StanregError
            If the model is mixed or distributional or was fitted with `program=`, or if `new_rows`
            lacks a column, has an unknown level or repeats rows of this fit.

        Examples
        --------
        >>> import stanreg as sr
        >>> mice = sr.datasets.fto()
        >>> sr.fit("weight ~ age", mice[:10], method="exact").update(mice[10:]).n
        20
        """
        program = self.record.options.program
        if program and not (program == "textbook" and method in ("exact", "gibbs")):
            raise StanregError(
                f"This fit used program={program!r}, which takes the raw rows, and update passes "
                "only sufficient statistics. Fit all the rows together, with the same program=."
            )
        return Fit(sampling.update_fit(self.record, new_rows, method, seed, progress))

    @property
    def draws(self) -> DrawsAccessor:
        """The draws of derived quantities, such as `fit.draws.predict(new)`."""
        return DrawsAccessor(self.record, self._streams)

    def posterior_predictive(self, draws: int | None = None) -> xr.DataTree:
        """Simulate the outcome of the fitted rows from the posterior.

        Parameters
        ----------
        draws : int, optional
            The number of evenly spaced draws to use per chain; by default, all.

        Returns
        -------
        xarray.DataTree
            A copy of `idata` with the group posterior_predictive, whose y has shape (chain, draw,
            n).

        Raises
        ------
        StanregError
            If the fit holds no rows, or `draws` exceeds the draws per chain.

        Examples
        --------
        >>> import stanreg as sr
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> fit.posterior_predictive(draws=10)["posterior_predictive"]["y"].shape
        (4, 10, 20)
        """
        from stanreg.analysis.predictive import build_posterior_predictive

        return build_posterior_predictive(self.record, draws, self._streams)

    def prior_predictive(self, draws: int = 1000) -> xr.DataTree:
        """Simulate the parameters and the outcome of the fitted rows from the prior.

        Parameters
        ----------
        draws : int, default 1000
            The number of draws, in one chain.

        Returns
        -------
        xarray.DataTree
            A copy of `idata` with the groups prior and prior_predictive, whose y has shape (1,
            draws, n).

        Raises
        ------
        StanregError
            If the fit holds no rows, or a prior is improper.

        Examples
        --------
        >>> import stanreg as sr
        >>> priors = {"prior": sr.Normal(sd=[10, 5]), "sigma": 2}
        >>> fit = sr.fit("weight ~ age", sr.datasets.fto(), method="exact", **priors)
        >>> fit.prior_predictive(draws=10)["prior_predictive"]["y"].shape
        (1, 10, 20)
        """
        from stanreg.analysis.predictive import build_prior_predictive

        return build_prior_predictive(self.record, draws, self._streams)

    def log_likelihood(self) -> xr.DataTree:
        """Compute the pointwise log-likelihood, on the same outcome scale as `loo`.

        Returns
        -------
        xarray.DataTree
            A copy of `idata` with the group log_likelihood, whose y has shape (chain, draw, n).

        Raises
        ------
        StanregError
            If the fit holds no rows.

        Examples
        --------
        >>> import stanreg as sr
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> fit.log_likelihood()["log_likelihood"]["y"].shape
        (4, 1000, 20)
        """
        from stanreg.analysis.predictive import build_log_likelihood

        return build_log_likelihood(self.record)

    def loo(self, method: str = "auto") -> Any:
        """Compute leave-one-out cross-validation.

        For a transformed outcome such as log(y), it is on the scale of the original column.

        Parameters
        ----------
        method : {"auto", "psis"}, default "auto"
            "auto" uses the closed form where there is one, and reports Pareto k as 0. "psis" always
            uses Pareto-smoothed importance sampling.

        Returns
        -------
        ELPDData
            The result that ArviZ's `compare` takes. `elpd_i` and `pareto_k` have shape (n,).

        Raises
        ------
        StanregError
            If the fit holds no rows, or the posterior is improper without some row.

        Warns
        -----
        StanregWarning
            If importance sampling is unreliable, or the outcome's transform has no Jacobian.

        Examples
        --------
        >>> import stanreg as sr
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> round(float(fit.loo().elpd), 2)
        -45.32
        """
        from stanreg.analysis.loo import compute_loo

        return compute_loo(self.record, method)

    @property
    def plot(self) -> PlotAccessor:
        """The plotting methods, such as `fit.plot.trace()`."""
        from stanreg.plotting.accessor import PlotAccessor

        return PlotAccessor(self.record)

    def save(self, path: str | Path, include_data: bool = True) -> None:
        """Write the fit to one netCDF file, which `stanreg.load` and ArviZ both open.

        Parameters
        ----------
        path : str or Path
            The output file. An existing file is replaced, atomically, only if it is a saved fit.
        include_data : bool, default True
            If False, omit the rows, and the labels and effects of every group.

        Raises
        ------
        StanregError
            If the file cannot be written or holds other data, or if `include_data` is False and
            the remaining values would reveal a row or a group.

        Examples
        --------
        >>> import stanreg as sr
        >>> from tempfile import TemporaryDirectory
        >>> fit = sr.fit("weight ~ genotype * age", sr.datasets.fto(), method="exact", seed=1)
        >>> with TemporaryDirectory() as directory:
        ...     fit.save(f"{directory}/fit.nc")
        ...     sr.load(f"{directory}/fit.nc").n
        20
        """
        from stanreg.serialization.redaction import redact_fit_state
        from stanreg.serialization.saved_fit import save_fit_state

        save_fit_state(self.record if include_data else redact_fit_state(self.record), path)

    def report(self, path: str | Path, prob: float = 0.95) -> None:
        """Write a self-contained HTML report. Its plots show the rows, if the fit holds them.

        Parameters
        ----------
        path : str or Path
            The output file. An existing file is replaced, atomically, only if it is a report.
        prob : float, default 0.95
            Probability of the central intervals, between 0 and 1.

        Raises
        ------
        StanregError
            If the file cannot be written or holds other data, or `prob` is not between 0 and 1.

        Examples
        --------
        >>> import stanreg as sr
        >>> from tempfile import TemporaryDirectory
        >>> fit = sr.fit("weight ~ age", sr.datasets.fto(), method="exact", draws=100)
        >>> with TemporaryDirectory() as directory:
        ...     fit.report(f"{directory}/fit.html")
        """
        from stanreg.reporting.report import render_report

        resolve_output_path(path, OutputKind.REPORT)  # fails before the plots are rendered
        write_atomically(path, render_report(self.record, prob).encode(), OutputKind.REPORT)
