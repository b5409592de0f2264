"""What a job's processes have said so far."""

from collections import deque
from dataclasses import dataclass, field

from ..core.program import Program
from ..protocol import (
    Description,
    Failure,
    NotPlannable,
    PoolReading,
    Progress,
    Rehearsed,
    TrainerCalled,
    TrainerReturned,
)
from .gatekeeper import Demand
from .server import Peer


@dataclass
class JobState:
    versions: dict[str, str] = field(default_factory=dict)
    pool: PoolReading = field(default_factory=PoolReading)
    settings: dict[str, str] | None = None  # the allocator's variables
    warnings: list[str] = field(default_factory=list)
    progress: deque[Progress] = field(default_factory=lambda: deque(maxlen=16))

    # Its trainer.
    trainer_imported: str | None = None
    trainer_calls: list[tuple[int, TrainerCalled]] = field(default_factory=list)  # with the pid
    description: Description | None = None
    trainer_peer: Peer | None = None
    answers: list[Rehearsed | NotPlannable] = field(default_factory=list)
    returned: TrainerReturned | None = None
    trainer_programs: list[Program] = field(default_factory=list)  # those up to its return
    peak_before_trainer: int = 0
    trainer_had_company: bool = False  # when it returned, something else was running

    # Its processes, by id.
    with_jax: set[int] = field(default_factory=set)
    training: set[int] = field(default_factory=set)  # have a trainer, or programs of their own
    failures: dict[int, tuple[Failure, float]] = field(default_factory=dict)  # with the time
    program_at: float = 0.0  # when one last ran a program, by the monotonic clock
    refused_write: str | None = None  # the first that the sandbox is known to have refused
    bad_input: str | None = None
    refusal: Demand | None = None
    was_held_up: bool = False  # the gate made a program wait for others, and then let it run

    # Its activity. Times are seconds into the run.
    compilations: int = 0  # in progress
    last_site: str | None = None
    new_at: float = 0.0  # when it last compiled or ran a function that it had not before
    calls_since_new: int = 0
    heap: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=4000))  # while busy
    untouched: dict[int, int] = field(default_factory=dict)  # by process
    # As `Run.host_promised`, but read while earlier programs ran, and so perhaps too high.
    promised_early: int = 0
