"""Speed ratios and verdicts, computed from measurements."""

import math
from dataclasses import dataclass

from benchmarks.schema import CHAIN_COUNT, Case, Measurement, Result


@dataclass(frozen=True)
class Score:
    """The evaluation of one case.

    `ratio` is stanreg's speed divided by the fastest peer's, and a lower bound if that peer timed
    out. `verdict` is "met", "missed", "unknown" if the measurements cannot decide, or "" if the
    case has no target.
    """

    case: Case
    result: Result
    ratio: float | None
    is_lower_bound: bool
    peak_mb: float | None
    verdict: str


def score_case(case: Case, result: Result) -> Score:
    """Compute the speed ratio, and compare it and the peak memory with the targets of `case`."""
    measurement = result.ours
    speeds = [
        (_compute_speed(peer, case), peer.status == "timeout")
        for peer in result.peers.values()
        if peer.seconds
    ]
    ratio, is_lower_bound = None, False
    if measurement.status == "ok" and speeds:
        best_speed, is_lower_bound = max(speeds)
        ratio = _compute_speed(measurement, case) / best_speed
    peak_mb = (
        measurement.memory_mb[case.memory.kind] if case.memory and measurement.memory_mb else None
    )

    criteria: list[bool | None] = []
    if measurement.status != "ok" or measurement.check == "failed":
        criteria.append(False)
    if case.peers:
        is_undecided = ratio is None or (is_lower_bound and ratio < case.target)
        criteria.append(None if is_undecided else ratio >= case.target)
    if case.memory:
        criteria.append(None if peak_mb is None else peak_mb <= case.memory.limit_mb)
    verdict = (
        "missed"
        if False in criteria
        else "unknown"
        if None in criteria
        else "met"
        if criteria
        else ""
    )
    return Score(case, result, ratio, is_lower_bound, peak_mb, verdict)


def _compute_speed(measurement: Measurement, case: Case) -> float:
    """Compute ESS per second, or 1/seconds.

    A sampler that timed out is assigned the largest ESS that Stan would report.
    """
    assert measurement.seconds
    if not case.is_compared_by_ess:
        return 1 / measurement.seconds
    draw_count = CHAIN_COUNT * case.subject.draws
    ess = (
        draw_count * math.log10(draw_count) if measurement.status == "timeout" else measurement.ess
    )
    assert ess is not None
    return ess / measurement.seconds
