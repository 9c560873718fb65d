"""The results as Markdown."""

from collections.abc import Iterable, Sequence

from benchmarks.schema import Measurement
from benchmarks.scoring import Score


def format_markdown(scores: Sequence[Score], include_targets: bool) -> str:
    """Format `scores` as a table, followed by the hardware and versions.

    `include_targets` adds the targets, verdicts and absent peers, which the manual omits.
    """
    rows = [_format_row(score, include_targets) for score in scores]
    header = list(rows[0]) if rows else []
    cells = [header, ["---"] * len(header), *(row.values() for row in rows)]
    lines = [*(f"| {' | '.join(row)} |" for row in cells), ""]
    results = [score.result for score in scores]
    if include_targets:
        absent_peers = (
            label
            for result in results
            for label, peer in result.peers.items()
            if peer.status == "absent"
        )
        lines.append(f"- Absent peers: {_join_unique(absent_peers) or 'none'}")
    versions = (version for result in results for version in result.versions.values())
    lines.append(f"- Hardware: {_join_unique(result.hardware for result in results)}")
    lines.append(f"- Versions: {_join_unique(versions)}")
    return "\n".join(lines)


def format_ratio(score: Score) -> str:
    """Format the speed ratio, with ">" before a lower bound."""
    if score.ratio is None:
        return ""
    return f"{'> ' if score.is_lower_bound else ''}{_format_number(score.ratio)} ×"


def _format_row(score: Score, include_targets: bool) -> dict[str, str]:
    """Format the cells of one case, keyed by column heading."""
    case, result = score.case, score.result
    peers = (
        f"{label}: {_format_measurement(peer, case.is_compared_by_ess)}"
        for label, peer in result.peers.items()
    )
    row = {
        "case": case.name,
        "stanreg": _format_measurement(result.ours, case.is_compared_by_ess),
        "peers": "; ".join(peers),
        "ratio": format_ratio(score),
    }
    if include_targets:
        row["target"] = f"{_format_number(case.target)} ×" if case.peers else ""
        row["verdict"] = score.verdict
    memory = ""
    if case.memory and score.peak_mb is not None:
        memory = f"{score.peak_mb:,.0f} MB {case.memory.kind}"
        if include_targets:
            memory += f" (limit {case.memory.limit_mb:,.0f})"
    return row | {"check": result.ours.check or "", "peak memory": memory}


def _format_measurement(measurement: Measurement, is_compared_by_ess: bool) -> str:
    if measurement.seconds is None:
        return measurement.status
    seconds = f"{_format_number(measurement.seconds)} s"
    if measurement.status == "timeout":
        return f"> {seconds}"
    if is_compared_by_ess and measurement.ess is not None:
        return f"{_format_number(measurement.ess / measurement.seconds)} ESS/s ({seconds})"
    return seconds


def _format_number(value: float) -> str:
    """Format `value` to three significant digits, without an exponent."""
    return f"{float(f'{value:.3g}'):,.10g}"


def _join_unique(texts: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(texts))
