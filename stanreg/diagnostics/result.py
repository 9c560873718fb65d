"""The outcome of a check."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import pandas as pd

from stanreg.diagnostics.messages import format_failure, format_pass_message, format_search_message
from stanreg.utils.failure import Failure
from stanreg.utils.formatting import wrap_text

_EFFECT_PREFIX = "effect("


@dataclass(frozen=True)
class Check:
    """The outcome of a check of the sampler. It does not assess whether the model fits the data.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each sampled quantity and one for their joint shape.
        `z_location` and `z_spread` are errors in Monte Carlo standard errors. `shift` is in
        posterior SDs, and `spread` is a ratio to the correct spread.
    divergences : int
        The number of divergent transitions.
    z_limit : float or None
        The limit on the z columns, or None if there was no comparison.
    failures : tuple of Failure
        The failed tests, from which `problems` is generated.
    statistics : dict
        The summary of `table` that `verdict` quotes.
    kind : {"sampler", "exact_draws", "search", "enumeration"}
        What was checked: MCMC draws, draws from the exact posterior itself, a search over models,
        or an enumeration of models.

    Examples
    --------
    >>> import stanreg as sr
    >>> check = sr.fit("weight ~ age", sr.datasets.fto(), method="gibbs", seed=1).check()
    >>> check.passed, check.problems
    (True, ())
    """

    table: pd.DataFrame
    divergences: int
    z_limit: float | None
    failures: tuple[Failure, ...]
    statistics: dict[str, Any] = field(default_factory=dict)
    kind: Literal["sampler", "exact_draws", "search", "enumeration"] = "sampler"

    @property
    def passed(self) -> bool:
        """Whether every test passed."""
        return not self.failures

    @property
    def reference(self) -> str | None:
        """What the draws were compared with: "exact", "score_identities", or None for nothing."""
        return None if self.z_limit is None else self.statistics.get("reference", "exact")

    @property
    def problems(self) -> tuple[str, ...]:
        """A message for each failure."""
        return tuple(map(format_failure, self.failures))

    @property
    def verdict(self) -> str:
        """The outcome, its evidence and the `problems`, as text."""
        if self.kind == "enumeration":
            return "Check passed: every model was enumerated."
        if self.kind == "search":
            message = format_search_message(self.statistics)
        elif self.passed:
            message = format_pass_message(self.statistics, self.z_limit)
        elif any(failure.code == "non_finite_draws" for failure in self.failures):
            message = "Do not use these draws."
        else:
            message = "Do not rely on these draws."
        if self.kind == "exact_draws":
            message += (
                " The exact posterior generated these draws, so this is not an independent test."
            )
        if self.passed:
            return f"Check passed for the sampler: {message}"
        return "\n- ".join([f"Check FAILED for the sampler. {message}", *self.problems])

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return wrap_text(self.verdict)


def redact_check(check: Check) -> Check:
    """Return the same outcome with no group level, row label or value of a single row."""
    is_kept = [not name.startswith(_EFFECT_PREFIX) for name in check.table.index]
    failures = tuple(map(_remove_labels, check.failures))
    return replace(check, table=check.table.loc[is_kept], failures=failures)


def _remove_labels(failure: Failure) -> Failure:
    details = dict(failure.details)
    if failure.code == "missed_mode":
        # The difference of a coefficient between two modes can be the residual of a single row.
        return Failure(failure.code, {"probabilities": details["probabilities"]})
    names = details.get("parameters", [])
    kept_names = [name for name in names if not name.startswith(_EFFECT_PREFIX)]
    if effect_count := len(names) - len(kept_names):
        details |= {"parameters": kept_names, "unnamed_effect_count": effect_count}
    if (details.get("worst_parameter") or "").startswith(_EFFECT_PREFIX):
        details["worst_parameter"] = None
    return Failure(failure.code, details)
