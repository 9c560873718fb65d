"""The checks of one program on several designs, combined into one `Check`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import override

import numpy as np
import pandas as pd

from stanreg.diagnostics.advice import MIN_ESS
from stanreg.diagnostics.messages import JOINT_ROW_NAME
from stanreg.diagnostics.result import Check
from stanreg.utils.failure import Failure
from stanreg.utils.formatting import format_items

_MAX_DESCRIBED_PARAMETERS = 3


@dataclass(frozen=True, repr=False)
class ProgramCheck(Check):
    """A `Check` whose table is indexed by (parameter, design). Each failure names its design."""

    @property
    @override
    def problems(self) -> tuple[str, ...]:
        """A message for each failure."""
        return tuple(
            f"Design {failure.details['design']!r} "
            f"({self.statistics['designs'][failure.details['design']]}): {self._describe(failure)}"
            for failure in self.failures
        )

    @property
    @override
    def verdict(self) -> str:
        """The outcome, its evidence and the `problems`, as text."""
        statistics = self.statistics
        program, design_count = statistics["program"], len(statistics["designs"])
        if self.passed:
            return (
                f"Check passed for {program}: the draws match the exact posterior on all "
                f"{design_count} designs (largest error {statistics['max_z']:.1f} Monte Carlo SEs, "
                f"limit {self.z_limit:.1f}). R-hat at most {statistics['max_r_hat']:.3f}, ESS at "
                f"least {statistics['min_ess']:,.0f}, no divergences. Seed {statistics['seed']}."
            )
        failed_count = len({failure.details["design"] for failure in self.failures})
        summary = f"Check FAILED for {program} on {failed_count} of {design_count} designs."
        if any(failure.code == "exact_mismatch" for failure in self.failures):
            summary += " The draws do not match the exact posterior that prior and sigma define."
        return "\n- ".join([f"{summary} Seed {statistics['seed']}.", *self.problems])

    def _describe(self, failure: Failure) -> str:
        details = failure.details
        names = format_items(details.get("parameters", ()), 4)
        match failure.code:
            case "exact_mismatch":
                rows = self.table.xs(details["design"], level="design")
                return self._describe_mismatch(rows.loc[details["parameters"]])
            case "divergences":
                return (
                    f"{details['count']} transitions diverged at adapt_delta="
                    f"{details['sampler_options']['adapt_delta']}. Look for a missing bound on a "
                    "parameter, or reparameterize."
                )
            case "high_r_hat":
                return (
                    f"the chains disagree on {names} (R-hat up to "
                    f"{details['max_failed_r_hat']:.3f}) after {details['iteration_count']:,} "
                    "iterations each. Look for an improper or multimodal posterior."
                )
            case "low_ess":
                return (
                    f"the ESS of {names} is below {MIN_ESS} after {details['iteration_count']:,} "
                    "iterations of each chain, so the comparison is unreliable."
                )
        return f"some draws of {names} are not finite."

    def _describe_mismatch(self, rows: pd.DataFrame) -> str:
        """State the direction and size of the errors, for the rows with the largest z-scores."""
        if rows.index.tolist() == [JOINT_ROW_NAME]:
            direction = "far from" if rows["shift"].item() > 0 else "close to"
            return (
                f"no single parameter is off, but given sigma, beta is too {direction} its exact "
                f"mean, or has wrong correlations (z = {_compute_max_z(rows).item():.1f})."
            )
        rows = rows.drop(index=JOINT_ROW_NAME, errors="ignore")
        names = _compute_max_z(rows).sort_values(ascending=False).index.tolist()
        parts = [
            f"{name} {self._describe_errors(rows.loc[name])}"
            for name in names[:_MAX_DESCRIBED_PARAMETERS]
        ]
        if (other_count := len(names) - len(parts)) > 0:
            parts.append(f"the table has {other_count} more")
        return "; ".join(parts) + "."

    def _describe_errors(self, row: pd.Series) -> str:
        """Describe the shift and the spread, of which `z_spread` tests the joint effect."""
        assert self.z_limit is not None
        shift, spread = row["shift"], row["spread"]
        parts = []
        if not abs(row["z_location"]) <= self.z_limit:
            direction = "high" if shift > 0 else "low"
            parts.append(f"too {direction} by {abs(shift):.2f} SD (z = {row['z_location']:.1f})")
        # Beyond 3 SD, the clipping of the normal scores distorts their spread.
        has_spread_error = not abs(row["z_spread"]) <= self.z_limit and abs(shift) < 3
        if not parts or (has_spread_error and abs(spread**2 - 1) > 0.1):
            direction = "wide" if spread > 1 else "narrow"
            parts.append(f"too {direction}, with {spread:.2f} times the exact spread")
        return "is " + " and ".join(parts)


def _compute_max_z(table: pd.DataFrame) -> pd.Series:
    return table[["z_location", "z_spread"]].abs().max(axis=1)


def combine_checks(
    checks: Mapping[str, Check], descriptions: Mapping[str, str], program: str, seed: int
) -> ProgramCheck:
    """Combine the checks of the designs, which share one z limit. Both mappings are by design."""
    tables = {name: check.table for name, check in checks.items()}
    table = pd.concat(tables, names=["design", "parameter"]).swaplevel()
    table = table.reindex(columns=max((part.columns for part in tables.values()), key=len))
    failures = tuple(
        Failure(failure.code, failure.details | {"design": name})
        for name, check in checks.items()
        for failure in check.failures
    )
    statistics = {
        "reference": "exact",
        "program": program,
        "seed": seed,
        "designs": dict(descriptions),
        "max_r_hat": float(table["r_hat"].max()),
        "min_ess": float(table[["ess_bulk", "ess_tail"]].min(axis=None)),
        "max_z": max(check.statistics.get("max_z", np.nan) for check in checks.values()),
    }
    z_limit = max((check.z_limit for check in checks.values() if check.z_limit), default=None)
    divergences = sum(check.divergences for check in checks.values())
    return ProgramCheck(table, divergences, z_limit, failures, statistics)
