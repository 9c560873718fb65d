"""The Bayes factor between two fits, and the conditions under which it is defined."""

import numpy as np
import pandas as pd

from stanreg.api.fit import Fit
from stanreg.design.term_encoder import INTERCEPT
from stanreg.inference.fit_state import FitState
from stanreg.linalg.qr import compute_column_norms
from stanreg.utils.exceptions import StanregError
from stanreg.utils.formatting import format_items


def log_bayes_factor(fit_a: Fit, fit_b: Fit) -> float:
    """Compute log p(y | a) − log p(y | b) from the exact posteriors of two fits.

    The fits must share their rows, their outcome and every improper prior, whose arbitrary
    constants then cancel.

    Parameters
    ----------
    fit_a, fit_b : Fit
        The models to compare.

    Returns
    -------
    float
        The natural logarithm of the Bayes factor. A positive value favors `fit_a`.

    Raises
    ------
    StanregError
        If the rows, outcomes or improper priors differ, or a fit has no exact posterior.

    Examples
    --------
    >>> import stanreg as sr
    >>> mice, options = sr.datasets.fto(), {"prior": sr.GPrior("n"), "method": "exact"}
    >>> full = sr.fit("weight ~ genotype + age", mice, **options)
    >>> reduced = sr.fit("weight ~ age", mice, **options)
    >>> sr.log_bayes_factor(full, reduced) > 0
    True
    """
    if not (isinstance(fit_a, Fit) and isinstance(fit_b, Fit)):
        raise StanregError("log_bayes_factor takes two fits, as returned by fit or fit_xy.")
    state_a, state_b = fit_a.record, fit_b.record
    _require_same_data(state_a, state_b)
    _require_same_improper_priors(state_a, state_b)
    if state_a.exact is None or state_b.exact is None:
        formula = (state_b if state_a.exact else state_a).design.formula
        raise StanregError(
            f"{formula!r} has no exact posterior, and so no marginal likelihood. "
            "Compare the fits by loo()."
        )
    return state_a.exact.log_evidence - state_b.exact.log_evidence


def _require_same_data(state_a: FitState, state_b: FitState) -> None:
    statistics_a, statistics_b = state_a.model_data.statistics, state_b.model_data.statistics
    hint = "Drop the rows that either model cannot use, and fit both to the rest."
    if statistics_a.n != statistics_b.n:
        raise StanregError(
            f"The fits use different rows: {statistics_a.n:,} and {statistics_b.n:,}. {hint}"
        )
    if not _has_same_outcome(state_a, state_b):
        raise StanregError(
            "The fits have different outcomes or rows: the values of "
            f"{state_a.design.outcome_label!r} and {state_b.design.outcome_label!r} differ. "
            "Both must model the same data."
        )
    rows_a, rows_b = state_a.model_data.rows, state_b.model_data.rows
    if rows_a is None or rows_b is None:
        return
    # With ties, different rows can have equal outcomes.
    both_dropped_rows = statistics_a.dropped_count == statistics_b.dropped_count > 0
    if both_dropped_rows and set(rows_a.index) != set(rows_b.index):
        raise StanregError(f"The fits dropped different rows. {hint}")
    has_proper_slopes = set(state_a.priors.beta.flat_terms) <= {INTERCEPT}
    if has_proper_slopes and _has_same_outcome_order(state_a, state_b):
        return  # one name, such as x1, may denote different predictors in two arrays
    roles_a, roles_b = state_a.design.roles, state_b.design.roles
    shared_columns = [name for name, role in roles_a.items() if roles_b.get(name) == role]
    if _hash_rows(state_a, shared_columns) != _hash_rows(state_b, shared_columns):
        raise StanregError(
            "The fits use different rows: they disagree on the values of "
            f"{format_items(shared_columns)}."
        )


def _has_same_outcome(state_a: FitState, state_b: FitState) -> bool:
    """Compare the outcomes' hashes, or their sums and sums of squares if a hash was not saved."""
    first, second = state_a.model_data.statistics, state_b.model_data.statistics
    if first.outcome_hash is not None and second.outcome_hash is not None:
        return first.outcome_hash == second.outcome_hash
    if state_a.exact is None or state_b.exact is None:
        return True  # The sums may be absent too, and the caller refuses these fits.
    sums = [
        data.augmented_r_factor[:, -2] @ data.augmented_r_factor[:, -2:] for data in (first, second)
    ]
    norms = compute_column_norms(first.augmented_r_factor[:, -2:])
    return bool((np.abs(sums[0] - sums[1]) <= 1e-11 * norms[0] * norms).all())


def _has_same_outcome_order(*states: FitState) -> bool:
    outcome_a, outcome_b = (
        state.design.evaluate_outcome(state.model_data.require_rows("A Bayes factor"))
        for state in states
    )
    return np.array_equal(outcome_a, outcome_b)


def _hash_rows(state: FitState, names: list[str]) -> int:
    """Hash the outcome and the columns `names`, independently of the row order."""
    rows = state.model_data.require_rows("A Bayes factor")
    frame = pd.DataFrame(
        dict(enumerate([state.design.evaluate_outcome(rows), *map(rows.columns.get, names)]))
    )
    return int(pd.util.hash_pandas_object(frame, index=False).to_numpy().sum())


def _compute_term_norms(state: FitState) -> dict[str, float]:
    """Return the norm of each term's weighted column of the design matrix."""
    terms = state.design.terms
    norms = compute_column_norms(state.model_data.statistics.r_factor)
    return dict(zip(terms, norms[: len(terms)], strict=True))


def _require_same_improper_priors(state_a: FitState, state_b: FitState) -> None:
    flat_terms = set(state_a.priors.beta.flat_terms)
    unshared_terms = flat_terms ^ set(state_b.priors.beta.flat_terms)
    statistics_a, statistics_b = state_a.model_data.statistics, state_b.model_data.statistics
    if not unshared_terms and statistics_a.log_weights == statistics_b.log_weights:
        norms_a, norms_b = _compute_term_norms(state_a), _compute_term_norms(state_b)
        unshared_terms = {
            term
            for term in flat_terms.intersection(norms_a, norms_b)
            if not np.isclose(norms_a[term], norms_b[term], atol=0)
        }
    if unshared_terms:
        raise StanregError(
            f"The prior on {format_items(sorted(unshared_terms))} is improper (flat) and the two "
            "models do not share it, so the Bayes factor is arbitrary. Give both fits a prior "
            'such as ZellnerSiow() or GPrior("n").'
        )
    sigma_a, sigma_b = state_a.priors.sigma, state_b.priors.sigma
    if sigma_a.proper and sigma_b.proper:
        return
    if sigma_a.proper or sigma_b.proper or str(sigma_a) != str(sigma_b):
        raise StanregError(
            f"The priors on sigma differ ({sigma_a}; {sigma_b}) and one is improper, so the Bayes "
            "factor is arbitrary. Give both fits the same sigma=, or proper ones."
        )
