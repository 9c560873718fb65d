"""Detection of rows that an update would count a second time."""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import bdtrc

from stanreg.data.table import Table
from stanreg.design.design import Design
from stanreg.design.sufficient_statistics import SufficientStatistics
from stanreg.linalg.qr import compute_column_norms
from stanreg.utils.exceptions import StanregError

# The significance levels of the test, if all of its trials match and if only some do.
_ALL_MATCH_LEVEL = 1e-3
_PARTIAL_MATCH_LEVEL = 1e-6
_CROSS_PRODUCT_TOLERANCE = 1e-11


def require_new_rows(
    design: Design, fitted: SufficientStatistics, new: SufficientStatistics, rows: Table | None
) -> None:
    """Raise if the `new` rows are the `fitted` rows, or repeat more of them than chance explains.

    `rows` holds the fitted rows and then the new ones. If it is None, only a repetition of the
    whole data can be detected.
    """
    if _have_equal_cross_products(fitted, new):
        repeated_count = new.n
    else:
        repeated_count = 0 if rows is None else _count_repeated_rows(design, fitted, rows)
    if repeated_count:
        raise StanregError(
            f"{repeated_count:,} of the {new.n:,} new rows are already in the fit, and would be "
            "counted twice. Pass only the further rows. If these are separate observations with "
            "equal values, fit all the rows together."
        )


def _have_equal_cross_products(first: SufficientStatistics, second: SufficientStatistics) -> bool:
    """Test whether [X y] has the same cross products in both, as it has in any row order."""
    if first.n != second.n or first.outcome_hash not in (None, second.outcome_hash):
        return False
    norms = compute_column_norms(first.augmented_r_factor)
    a, b = (part.augmented_r_factor / np.where(norms > 0, norms, 1.0) for part in (first, second))
    return bool(
        np.allclose(a.T @ a, b.T @ b, rtol=0, atol=_CROSS_PRODUCT_TOLERANCE)
        # An outcome that is large relative to its spread dominates the cross products.
        and math.isclose(
            first.compute_rss_and_df()[0], second.compute_rss_and_df()[0], rel_tol=1e-6
        )
    )


def _count_repeated_rows(design: Design, fitted: SufficientStatistics, rows: Table) -> int:
    """Count the new rows that equal a fitted row, or return 0 if chance can explain them."""
    outcome, n = design.evaluate_outcome(rows), fitted.n
    if not pd.Index(outcome[:n]).isin(outcome[n:]).any():
        return 0
    hashes = pd.DataFrame(
        {
            "row": _hash_rows(rows, tuple(rows.columns)),
            "predictors": _hash_rows(rows, design.mean.variables),
        }
    )
    fitted_hashes, new_hashes = hashes["row"][:n], hashes["row"][n:]
    repeated_count = int(new_hashes.isin(fitted_hashes).sum())
    smaller, larger = sorted([hashes[:n], hashes[n:]], key=len)
    # A row that occurs several times within one sample is no evidence of a repetition.
    is_tied = larger["row"].duplicated(keep=False)
    match_count = int(larger["row"][~is_tied].isin(smaller["row"]).sum())
    if match_count in (0, n):  # n: the new rows contain all the fitted ones
        return repeated_count if match_count else 0
    # A binomial test, in which each row whose predictors are in the other sample is one trial.
    trial_count = int(smaller["predictors"].isin(larger["predictors"]).sum())
    replicate_count = len(larger) / larger["predictors"].nunique()
    probability = is_tied.mean() + replicate_count * _bound_tie_probability(outcome, fitted)
    p_value = bdtrc(match_count - 1, trial_count, min(probability, 1.0))
    level = _ALL_MATCH_LEVEL if match_count == trial_count else _PARTIAL_MATCH_LEVEL
    return repeated_count if p_value < level else 0


def _bound_tie_probability(outcome: NDArray[np.float64], fitted: SufficientStatistics) -> float:
    """Bound the probability that two observations with equal predictors have equal outcomes.

    Under rounding, that is the outcome's resolution times the error's peak density. With a point
    mass, such as a detection limit, it is the share of the most frequent value.
    """
    values, counts = np.unique(outcome, return_counts=True)
    rss, df = fitted.compute_rss_and_df()
    if len(values) < 2 or rss == 0:
        return 1.0
    resolution = float(np.diff(values).min())
    mode_share = (int(counts.max()) - 2) / len(outcome)  # a repeated row itself occurs twice
    return max(resolution / math.sqrt(2 * math.pi * rss / df), mode_share)


def _hash_rows(rows: Table, names: tuple[str, ...]) -> NDArray[np.uint64]:
    hashes = np.zeros(len(rows), dtype=np.uint64)
    for column in (rows.columns[name] for name in names):
        values = column.codes if isinstance(column, pd.Categorical) else column + 0  # -0.0 is 0.0
        hashes = pd.util.hash_array(hashes ^ pd.util.hash_array(values))
    return hashes
