"""The predicted peak of a whole process at one choice of settings."""

from dataclasses import dataclass, field
from typing import Any, Literal

from .gap import Gap
from .program import Buffer, Program
from .spread import Spread

Basis = Literal["measured", "planned", "extrapolated"]

BASE = "process base (imports, compiled code)"
COMPILER = "compiler's peak"
RESIDENT = "resident arrays"
ADDED = "outputs and scratch"
QUEUED = "calls that wait their turn (extrapolated)"
UNFILLED = "buffers reserved and not filled yet (extrapolated)"
COPIED_ARGUMENTS = "NumPy arguments copied in"
AUTOTUNING = "autotuner's buffers (extrapolated)"
SLACK = "slack in the pool's chunks (extrapolated)"


@dataclass
class Peak:
    """One account's highest point. The terms add up to it."""

    terms: dict[str, int]
    phase: str
    basis: Basis = "planned"
    source: str | None = None  # the job's line at that point
    residents: list[Buffer] = field(default_factory=list)  # the largest arrays that are alive then

    @property
    def bytes(self) -> int:
        return sum(self.terms.values())


@dataclass
class Estimate:
    settings: dict[str, Any]
    host: Peak
    programs: list[Program] = field(default_factory=list)
    env_args: dict[str, Any] = field(default_factory=dict)
    pool: Peak | None = None
    outside_pool: Peak | None = None
    card: str | None = None
    unseen: list[str] = field(default_factory=list)  # the subject of each of `gaps`
    # Set when the watchdog or the gate ended the process first: the true peak is higher.
    at_least: bool = False
    cached: bool = False
    embeds_constants: bool = True
    process_start: int = 0  # RSS before the first compilation
    running_peak: int = 0  # the host's highest point outside compilation
    idle_heap: int = 0  # freed by the compiler and kept by malloc; it differs from run to run
    possible_growth: int = 0  # the most that the trainer may leak over the run, unseen by a trial
    gaps: list[Gap] = field(default_factory=list)
    # The smallest limit under which the pool has a hole for each request; and without autotuning.
    pool_needed: int = 0
    pool_needed_untuned: int = 0
    pool_needed_whole: int = 0  # were a pool that grows preallocated; else 0
    course: list[list[int]] = field(default_factory=list)  # [calls so far, host, pool]
    spread: Spread | None = None  # for a job on several devices

    def add_gaps(self, gaps: list[Gap]) -> None:
        self.gaps = list(dict.fromkeys([*self.gaps, *gaps]))
        self.unseen = list(dict.fromkeys(gap.unseen for gap in self.gaps))

    @property
    def largest(self) -> Program | None:
        return max(self.programs, key=lambda program: program.plan.bytes, default=None)

    @property
    def plan_bytes(self) -> int:
        return self.largest.plan.bytes if self.largest else 0

    @property
    def device_bytes(self) -> int | None:
        return self.pool.bytes if self.pool else None

    def value(self, name: str) -> Any:
        return self.env_args.get(name, self.settings.get(name))


def spell(values: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())
