"""What `record.json` holds. Every field added later needs a default, so that old records open."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, TypeVar

from pydantic import TypeAdapter

from ..core.budget import Budget
from ..core.estimate import Estimate
from ..core.finding import Finding
from ..core.gap import Account, Gap
from ..core.outcome import Outcome, Verdict
from ..core.program import Program
from ..core.rank import Rank

FORMAT = 1
T = TypeVar("T")


@dataclass
class Run:
    """One watched process tree. Its timeline and log are `runs/<name>.jsonl` and `.log`."""

    name: str
    purpose: Literal["plan", "trial", "train"]
    settings: dict[str, Any] = field(default_factory=dict)
    env_args: dict[str, Any] = field(default_factory=dict)
    outcome: Outcome | None = None  # None while it runs, or if its supervisor died
    detail: str | None = None
    traceback: str | None = None
    status: int | None = None
    completed: bool = False  # it ran to its own end
    account: Literal["host", "device"] | None = None  # which memory ran out
    by_machine: bool = False  # the machine ran short, and not the budget
    started: float = 0  # by the wall clock
    seconds: float = 0
    phase: str = "starting"
    rank: Rank | None = None  # as `jax.distributed` has it
    platform: str | None = None
    gated: bool | None = None  # None if no JAX program was seen
    own_programs: int = 0  # those that are more than one JAX operation
    programs: list[Program] = field(default_factory=list)
    host_peak: int = 0
    idle_heap: int = 0  # the most that malloc kept unused after a compilation
    phase_peaks: dict[str, int] = field(default_factory=dict)
    pool_peak: int | None = None
    outside_peak: int | None = None
    # The most that the gate found resident plus planned. Untouched pages are in no measurement.
    host_promised: int = 0
    pool_promised: int | None = None
    callback_growth: dict[str, list[int]] = field(default_factory=dict)
    callback_pool_growth: dict[str, list[int]] = field(default_factory=dict)
    # What the full-length job needs beyond this trial.
    host_shortfall: int = 0
    pool_shortfall: int = 0
    fragmented: int = (
        0  # set if the gate found this much free in the pool, but no large enough hole
    )
    gaps: list[Gap] = field(default_factory=list)  # what this run did not show
    calls: dict[str, int] = field(default_factory=dict)  # of the job's own programs
    empty_loops: list[str] = field(default_factory=list)  # the lines of scans of no steps
    loops: dict[str, int] = field(default_factory=dict)  # the longest scan at each line
    schedule: dict[str, float] = field(default_factory=dict)  # what a script derives, by its names
    missed_the_peak: bool = False  # a trial that was stopped before the dry run's peak

    def value(self, name: str) -> Any:
        return self.env_args.get(name, self.settings.get(name))


@dataclass
class Answer:
    """Settings that fit."""

    settings: dict[str, Any]
    env_args: dict[str, Any]
    verified: bool
    host_peak_bytes: int
    device_peak_bytes: int | None
    changes: dict[str, Any] = field(default_factory=dict)  # from the job as it was given
    keeps_learning: bool = True
    command: str | None = None
    edit: str | None = None  # a script's file and line, and that line with its new value
    has_gaps: bool = False  # what was seen of it fits, but not all was seen


@dataclass
class SourceLine:
    place: str  # file.py:line
    text: str


@dataclass
class CardAnswer:
    """What a command found on one of several cards."""

    device: str
    verdict: Verdict
    reason: str | None = None
    safe: Answer | None = None
    nearest: Answer | None = None
    folder: str | None = None  # its own record, inside this one's folder
    total: int | None = None  # the card's memory
    account: Account | None = None  # which the peak and the limit are of
    peak: int | None = None
    limit: int | None = None


@dataclass
class Record:
    kind: Literal["estimate", "check", "probe", "run"]
    job: str
    budget: Budget
    format: int = FORMAT
    jaxmem: str = ""
    created: str = ""
    command: list[str] = field(default_factory=list)
    machine: str = ""
    rank: Rank | None = None
    versions: dict[str, str] = field(default_factory=dict)
    environ: dict[str, str] = field(default_factory=dict)
    trainer: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    varied: str | None = None
    points: list[Estimate] = field(default_factory=list)
    focus: int | None = None  # the point that the findings are about
    cards: dict[str, Budget] = field(default_factory=dict)  # where several are compared
    answers: list[CardAnswer] = field(default_factory=list)  # of `check` or `probe`, for each
    chosen: str | None = None  # the card among them that the rest of the record is about
    runs: list[Run] = field(default_factory=list)
    verdict: Verdict | None = None
    reason: str | None = None
    safe: Answer | None = None
    nearest: Answer | None = None
    findings: list[Finding] = field(default_factory=list)
    grows_with: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    next_command: str | None = None
    finished: bool = False
    gaps: list[Gap] = field(default_factory=list)  # those that are open
    lines: list[SourceLine] = field(default_factory=list)  # the few that hold the peak
    fix_commands: dict[str, str] = field(default_factory=dict)  # by the finding's code

    @property
    def trials(self) -> list[Run]:
        return [run for run in self.runs if run.purpose == "trial"]

    def trial_of(self, point: Estimate) -> Run | None:
        same = (point.settings, point.env_args)
        return next((run for run in self.trials if (run.settings, run.env_args) == same), None)

    @property
    def point(self) -> Estimate | None:
        known = self.focus is not None and 0 <= self.focus < len(self.points)
        return self.points[self.focus or 0] if known else None

    @property
    def failed_run(self) -> Run | None:
        last = self.runs[-1] if self.runs and self.verdict != "fits" else None
        return last if last and last.outcome in ("error", "timeout", "killed") else None


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def parse(kind: type[T], data: Any) -> T:
    return _adapter(kind).validate_python(data)  # type: ignore[arg-type]
