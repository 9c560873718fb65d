"""`Selection`, the result of `select`."""

# String annotations let inspect.signature work without the modules that are imported lazily.
from __future__ import annotations

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from stanreg.analysis.predictions import read_new_rows
from stanreg.api.fit import Fit
from stanreg.diagnostics.result import Check
from stanreg.distributions.marginals import SUMMARY_COLUMNS
from stanreg.distributions.scale_priors import FixedValue, GHyperprior
from stanreg.inference.fit_state import validate_sampling_options
from stanreg.inference.specification import ModelSpecification
from stanreg.reporting.text import Description, format_row_counts, format_summary
from stanreg.selection.averaging import ModelAverage
from stanreg.selection.marginal_likelihood import MarginalLikelihood
from stanreg.selection.model_posterior import ModelPosterior
from stanreg.selection.model_space import ModelSpace
from stanreg.utils import progress, validation
from stanreg.utils.arrays import BoolArray, FloatArray, IntArray, iterate_chunks

if TYPE_CHECKING:
    from stanreg.plotting.canvas import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Selection:
    """The posterior over the sub-models of a formula, as returned by `stanreg.select`.

    Attributes
    ----------
    seed : int or None
        The seed of the search, or None if every model was enumerated.

    Examples
    --------
    >>> import stanreg as sr
    >>> selection = sr.select("weight ~ genotype * age", sr.datasets.fto())
    >>> selection.seed is None
    True
    """

    _likelihood: MarginalLikelihood
    _posterior: ModelPosterior
    seed: int | None

    def __repr__(self) -> str:
        return self.describe()

    def _repr_html_(self) -> str:
        return self._build_description(0.95).render_html()

    def describe(self, prob: float = 0.95) -> str:
        """Format the text that `print` shows, with intervals of any probability.

        Parameters
        ----------
        prob : float, default 0.95
            The probability of the central intervals, strictly between 0 and 1.

        Returns
        -------
        str
            The priors, the model-averaged summary, the five most probable models and the check.

        Raises
        ------
        StanregError
            If `prob` is not strictly between 0 and 1.

        Examples
        --------
        >>> import stanreg as sr
        >>> selection = sr.select("weight ~ genotype * age", sr.datasets.fto())
        >>> "genotype:age" in selection.describe(prob=0.9)
        True
        """
        return str(self._build_description(prob))

    @property
    def n(self) -> int:
        """The number of rows, which is the same for every sub-model.

        Returns
        -------
        int
            The number of rows that are complete for the whole formula.

        Examples
        --------
        >>> import stanreg as sr
        >>> selection = sr.select("weight ~ genotype * age", sr.datasets.fto())
        >>> selection.n
        20
        """
        return self._space.model_data.statistics.n

    @property
    def models(self) -> pd.DataFrame:
        """The sub-models, from most to least probable.

        Returns
        -------
        DataFrame of shape (models, 3)
            Up to 2²⁰ models, with the columns `formula`, `log_bayes_factor` (against the intercept-
            only model) and `probability`. After a search, only the visited models.

        Examples
        --------
        >>> import stanreg as sr
        >>> selection = sr.select("weight ~ genotype * age", sr.datasets.fto())
        >>> selection.models.shape
        (5, 3)
        """
        return self._model_table.copy()

    def top(self, count: int = 10) -> pd.DataFrame:
        """Return the first rows of `models`, without formatting the other formulas.

        Parameters
        ----------
        count : int, default 10
            The maximum number of models.

        Returns
        -------
        DataFrame of shape (models, 3)
            The `count` most probable models, with the columns of `models`.

        Raises
        ------
        StanregError
            If `count` is not a positive integer.

        Examples
        --------
        >>> import stanreg as sr
        >>> selection = sr.select("weight ~ genotype * age", sr.datasets.fto())
        >>> selection.top(2)["formula"].tolist()
        ['weight ~ genotype + age + genotype:age', 'weight ~ genotype + age']
        """
        indices = self._ranking[: validation.validate_integer("count", count, 1)]
        posterior = self._posterior
        return pd.DataFrame(
            {
                "formula": self._space.format_formulas(self._unpack_models(indices)),
                "log_bayes_factor": posterior.log_bayes_factor[indices],
                "probability": np.exp(posterior.log_probability[indices]),
            }
        )

    @property
    def inclusion(self) -> pd.Series:
        """The posterior inclusion probability of each term.

        Returns
        -------
        Series of shape (terms,)
            Indexed by term, without the intercept. A term of `always` has the probability 1.

        Examples
        --------
        >>> import stanreg as sr
        >>> selection = sr.select("weight ~ genotype * age", sr.datasets.fto())
        >>> selection.inclusion.round(2).to_dict()
        {'genotype': 1.0, 'age': 1.0, 'genotype:age': 0.89}
        """
        values = np.ones(len(self._space.encoder.terms))
        values[list(self._space.free_terms)] = np.minimum(self._posterior.inclusion, 1.0)
        return pd.Series(values[1:], self._space.labels, name="inclusion")

    def check(self) -> Check:
        """Report whether the search converged. An enumeration always passes.

        Returns
        -------
        Check
            After a search, its table has the columns `ess`, `r_hat`, `mcse` and `passed`, and rows
            for the log posterior, the number of terms and the most uncertain terms.

        Examples
        --------
        >>> import stanreg as sr
        >>> selection = sr.select("weight ~ genotype * age", sr.datasets.fto())
        >>> selection.check().passed
        True
        """
        exact = Check(pd.DataFrame(), 0, None, (), kind="enumeration")
        return exact if self._posterior.check is None else copy.deepcopy(self._posterior.check)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Summarize the model-averaged posterior of the coefficients and σ.

        A coefficient is zero in the models that exclude its term.

        Parameters
        ----------
        prob : float, default 0.95
            The probability of the central intervals, strictly between 0 and 1.

        Returns
        -------
        DataFrame of shape (parameters, 6)
            A row for each coefficient, and for `sigma` unless it is fixed. The columns are `mean`,
            `sd`, `lower`, `median`, `upper` and `p_positive`. A moment that does not exist is NaN.

        Raises
        ------
        StanregError
            If `prob` is not strictly between 0 and 1.

        Examples
        --------
        >>> import stanreg as sr
        >>> selection = sr.select("weight ~ genotype * age", sr.datasets.fto())
        >>> selection.summary().shape
        (5, 6)
        """
        tails, names = validation.compute_tail_probabilities(prob), [*self._space.encoder.names]
        average, p = self._coefficient_average, len(names)
        parts = [
            average.summarize(np.eye(chunk.stop - chunk.start, p, chunk.start), tails)
            for chunk in iterate_chunks(p, average.point_count, 2**20)
        ]
        if not isinstance(self._likelihood.sigma, FixedValue):
            names, parts = [*names, "sigma"], [*parts, average.summarize_sigma(tails)]
        return pd.DataFrame(np.vstack(parts), names, SUMMARY_COLUMNS)

    def predict(self, new: Any = None, kind: str = "mean", prob: float = 0.95) -> pd.DataFrame:
        """Predict as `Fit.predict` does, with intervals that include model uncertainty.

        Parameters
        ----------
        new : DataFrame or mapping, optional
            The rows to predict, with the predictors of the whole formula. By default, the rows that
            were fitted.
        kind : {"mean", "observation"}, default "mean"
            Whether to predict the expected outcome, or a new observation with its error.
        prob : float, default 0.95
            The probability of the central intervals, strictly between 0 and 1.

        Returns
        -------
        DataFrame of shape (rows, 6)
            The columns of `summary`, with the index of `new`. A row with a missing predictor is
            NaN.

        Raises
        ------
        StanregError
            If `kind` or `prob` is invalid, or `new` lacks a predictor or has an unknown level.

        Examples
        --------
        >>> import stanreg as sr
        >>> selection = sr.select("weight ~ genotype * age", sr.datasets.fto())
        >>> selection.predict(sr.datasets.fto()[:3], kind="observation").shape
        (3, 6)
        """
        is_observation = (
            validation.validate_choice("kind", kind, ("mean", "observation")) == "observation"
        )
        model_data, tails = self._space.model_data, validation.compute_tail_probabilities(prob)
        design = model_data.design
        if new is None:
            table = model_data.require_rows("Predicting them")
        else:
            table = read_new_rows(design, new, design.mean.variables, is_observation)
        complete_indices = np.flatnonzero(table.find_complete_rows())
        values: FloatArray = np.full((len(table), len(SUMMARY_COLUMNS)), np.nan)
        with progress.create_progress_bar("Predicting", len(complete_indices)) as bar:
            for chunk in iterate_chunks(
                len(complete_indices), self._prediction_average.point_count
            ):
                rows = table.take(complete_indices[chunk])
                noise = 1 / design.get_weights(rows) if is_observation else 0.0
                values[complete_indices[chunk]] = self._prediction_average.summarize(
                    design.mean.build_matrix(rows), tails, design.mean.evaluate_offset(rows), noise
                )
                bar.update(len(rows))
        return pd.DataFrame(values, table.index.copy(deep=True), SUMMARY_COLUMNS)

    def fit(
        self,
        rank: int = 0,
        *,
        method: str = "nuts",
        chains: int = 4,
        draws: int = 1000,
        seed: int | None = None,
        progress: bool | None = None,
        sampler: dict[str, Any] | None = None,
    ) -> Fit:
        """Fit one sub-model to the same rows, under the same priors.

        Parameters
        ----------
        rank : int, default 0
            The row of `models` to fit. 0 is the most probable model.
        method : {"nuts", "exact", "gibbs"}, default "nuts"
            The inference method, as in `stanreg.fit`.
        chains : int, default 4
            The number of chains.
        draws : int, default 1000
            The number of draws per chain.
        seed : int, optional
            The seed of the draws. By default it is random.
        progress : bool, optional
            Whether to show progress bars. By default they appear only for long steps.
        sampler : dict, optional
            The options for CmdStan's sampler, as in `stanreg.fit`.

        Returns
        -------
        Fit
            The posterior given that sub-model.

        Raises
        ------
        StanregError
            If `rank` is not a row of `models`, an option is invalid, or sampling fails.

        Examples
        --------
        >>> import stanreg as sr
        >>> selection = sr.select("weight ~ genotype * age", sr.datasets.fto())
        >>> selection.fit(rank=1, method="exact").n
        20
        """
        options = validate_sampling_options(method, chains, draws, seed, None, sampler)
        indices = self._ranking[
            [validation.validate_integer("rank", rank, 0, len(self._ranking) - 1)]
        ]
        model_data = self._space.restrict_to_model(self._unpack_models(indices)[0])
        sigma = self._likelihood.sigma
        specification = ModelSpecification(
            self._likelihood.prior, sigma.value if isinstance(sigma, FixedValue) else sigma
        )
        return Fit(specification.fit_data(model_data, options, progress))

    def plot(self, top: int = 20) -> Figure:
        """Plot the inclusion probabilities beside the terms of the most probable models.

        Parameters
        ----------
        top : int, default 20
            The maximum number of models to show.

        Returns
        -------
        matplotlib.figure.Figure
            The figure, with one row per term.

        Raises
        ------
        StanregError
            If `top` is not a positive integer.

        Examples
        --------
        >>> import stanreg as sr
        >>> selection = sr.select("weight ~ genotype * age", sr.datasets.fto())
        >>> figure = selection.plot(top=3)
        >>> len(figure.axes[0].patches)
        3
        >>> import matplotlib.pyplot as plt
        >>> plt.close("all")
        """
        from stanreg.plotting.model_selection import plot_model_selection

        indices = self._ranking[: validation.validate_integer("top", top, 1)]
        term_masks = self._space.select_terms(self._unpack_models(indices))[:, 1:]
        return plot_model_selection(
            self.inclusion, term_masks, np.exp(self._posterior.log_probability[indices])
        )

    @property
    def _space(self) -> ModelSpace:
        return self._likelihood.space

    @cached_property
    def _ranking(self) -> IntArray:
        return np.argsort(-self._posterior.log_probability)

    @cached_property
    def _model_table(self) -> pd.DataFrame:
        return self.top(len(self._ranking))

    @cached_property
    def _coefficient_average(self) -> ModelAverage:
        return ModelAverage(self._likelihood, self._posterior, 2**15)

    @cached_property
    def _prediction_average(self) -> ModelAverage:
        return ModelAverage(self._likelihood, self._posterior, 2**12)

    def _unpack_models(self, indices: IntArray) -> BoolArray:
        packed, count = self._posterior.packed_models[indices], len(self._space.free_terms)
        return np.unpackbits(packed, axis=1, count=count, bitorder="little").view(bool)

    def _build_description(self, prob: float) -> Description:
        space, prior, sigma = self._space, self._likelihood.prior, self._likelihood.sigma
        g, posterior = prior.resolve_g(self.n), self._posterior
        method_text = "enumerated" if self.seed is None else f"visited by MCMC, seed {self.seed}"
        facts = [
            ("Formula", space.model_data.design.formula),
            ("Rows", format_row_counts(space.model_data)),
            ("Prior on coefficients", prior.describe(self.n, not prior.shrink_intercept)),
        ]
        if isinstance(g, GHyperprior):
            facts.append(("Prior on g", str(g)))
        facts += [
            ("Prior on sigma", str(sigma)),
            ("Prior on models", space.describe_prior()),
            ("Models", f"{posterior.model_count:,} {method_text}"),
        ]
        table = format_summary(self.summary(prob), prob)
        probabilities = np.append(posterior.inclusion, 1.0)[space.term_by_column]
        labels = [f"{probability:.3f}" for probability in (1.0, *probabilities)]
        table.insert(0, "inclusion", labels + [""] * (len(table) - len(labels)))
        top_models = "\n".join(
            f"{row.probability:.3f} ({row.log_bayes_factor:.2f})  {row.formula}"
            for row in self.top(5).itertuples()
        )
        notes = [f"The most probable models, with their log Bayes factors:\n{top_models}"]
        if posterior.warning:
            notes.append(posterior.warning)
        return Description(facts, table, notes, self.check().verdict)
