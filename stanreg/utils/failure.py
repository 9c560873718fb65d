"""The reasons for which a check fails, as data."""

from dataclasses import dataclass
from typing import Any, Literal

# Saved files hold these codes and the keys of `Failure.details`: see docs/saved-format.md.
type FailureCode = Literal[
    "non_finite_draws",
    "missed_mode",
    "divergences",
    "high_r_hat",
    "low_ess",
    "exact_mismatch",
    "score_mismatch",
    "inconsistent_draws",
    "search_not_converged",
    "format_1_text",
]


@dataclass(frozen=True)
class Failure:
    """One failed test of a check.

    Attributes
    ----------
    code : str
        The test that failed.
    details : dict
        The numbers, strings and lists from which the failure's message is generated.
    """

    code: FailureCode
    details: dict[str, Any]
