"""The dataclasses that define a case and hold its measurements."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from benchmarks.datasets import DatasetSpec

CHAIN_COUNT = 4
MAX_CORES = 2


@dataclass(frozen=True)
class Contender:
    """One task of one tool on one data set.

    `task` is "module.function" in `workers`, or "R.function" in `workers/peers.R`. In `formula`,
    "{x}" expands to all the predictors. `timeout` is in seconds and covers the timed call alone.
    `warm_up` first runs the task, untimed, on small data, to load and compile what it needs.
    """

    label: str
    tool: str
    task: str
    data: DatasetSpec
    formula: str = "y ~ {x}"
    options: dict[str, Any] = field(default_factory=dict)
    draws: int = 1000
    timeout: float = 90
    repeats: int = 9
    warm_up: bool = True

    @property
    def is_sampler(self) -> bool:
        """Whether the task returns draws, and so has an ESS. Such tasks are named `fit...`."""
        return self.task.partition(".")[2].startswith("fit")

    def shrink(self) -> Contender:
        """Return a copy with small data and at most 1000 draws."""
        return replace(self, data=self.data.shrink(), draws=min(self.draws, 1000))


@dataclass(frozen=True)
class MemoryLimit:
    """A limit on peak memory: in `total`, or `extra` beyond the imports and the user's frame."""

    limit_mb: float
    kind: Literal["total", "extra"]


@dataclass(frozen=True)
class Case:
    """A comparison in which `subject` should be `target` times as fast as the fastest peer."""

    name: str
    subject: Contender
    peers: tuple[Contender, ...] = ()
    target: float = 2
    memory: MemoryLimit | None = None

    @property
    def has_only_baselines(self) -> bool:
        """Whether `peers` are all smaller or simpler tasks, and not other libraries' samplers."""
        return all(peer.tool in ("stanreg", "lme4") for peer in self.peers)

    @property
    def is_compared_by_ess(self) -> bool:
        """Whether speed is ESS per second, as for samplers on the same data, and not 1/time."""
        return bool(self.peers) and all(
            peer.is_sampler and peer.data == self.subject.data for peer in self.peers
        )


@dataclass(frozen=True)
class Measurement:
    """One contender's timing. The field names are keys of results.json.

    `seconds` is the median over `runs` calls, or the timeout. Only samplers have an `ess`.
    """

    status: Literal["ok", "timeout", "failed", "absent"]
    seconds: float | None = None
    runs: int = 0
    ess: float | None = None
    check: Literal["passed", "failed"] | None = None
    memory_mb: dict[str, float] | None = None


@dataclass(frozen=True)
class Result:
    """One case's measurements, hardware and versions. The field names are keys of results.json."""

    ours: Measurement
    peers: dict[str, Measurement]
    hardware: str
    versions: dict[str, str]
