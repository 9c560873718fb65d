"""The Bonferroni correction of a check that is one of several."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from stanreg.diagnostics.check import R_HAT_FALSE_ALARM_RATE
from stanreg.diagnostics.convergence import compute_r_hat_limit
from stanreg.diagnostics.result import Check
from stanreg.utils.failure import Failure


def correct_for_case_count(check: Check, chain_count: int, case_count: float) -> Check:
    """Widen the limits on z and R-hat, so that `case_count` checks share one false alarm rate."""
    if case_count == 1 or check.z_limit is None:
        return check
    table, z_limit = check.table, float(-ndtri(ndtr(-check.z_limit) / case_count))
    r_hat_limit = compute_r_hat_limit(
        table[["ess_bulk", "ess_tail"]].to_numpy().min(axis=1),
        chain_count,
        R_HAT_FALSE_ALARM_RATE / len(table) / case_count,
    )
    is_z_accepted = np.abs(table[["z_location", "z_spread"]].to_numpy()).max(axis=1) <= z_limit
    accepted_names = {
        "exact_mismatch": set(table.index[is_z_accepted]),
        "score_mismatch": set(table.index[is_z_accepted]),
        "high_r_hat": set(table.index[table["r_hat"].to_numpy() <= r_hat_limit]),
    }
    failures, failed_names = [], set()
    for failure in check.failures:
        if failure.code in accepted_names:
            accepted = accepted_names[failure.code]
            names = [name for name in failure.details["parameters"] if name not in accepted]
            if not (names or failure.details.get("unnamed_effect_count")):
                continue
            failure = Failure(failure.code, failure.details | {"parameters": names})
        failures.append(failure)
        failed_names.update(failure.details.get("parameters", ()))
    table = table.assign(passed=table["passed"] | ~table.index.isin(failed_names))
    return replace(check, table=table, z_limit=z_limit, failures=tuple(failures))
