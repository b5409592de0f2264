"""What a job's processes have said so far."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from ..core.gap import Gap
from ..core.ledger import Ledger
from ..core.program import Program
from ..core.rank import Rank
from ..protocol import Description, Failure, PoolReading, Proceed, Progress, TrainerReturned
from .gatekeeper import Demand
from .server import Peer


@dataclass
class JobState:
    versions: dict[str, str] = field(default_factory=dict)
    pool: PoolReading = field(default_factory=PoolReading)
    settings: dict[str, str] | None = None  # the allocator's variables
    warnings: list[str] = field(default_factory=list)
    progress: deque[Progress] = field(default_factory=lambda: deque(maxlen=16))

    noted: set[str] = field(default_factory=set)  # the names of `ValueNoted`

    # Its trainer.
    trainer_imported: str | None = None
    trainer_was_called: bool = False
    has_wrappers: bool = False  # these two are only told under --chunk
    is_chunked: bool = False
    description: Description | None = None
    trainer_peer: Peer | None = None
    waiting: list[Peer] = field(default_factory=list)  # dry runs that have described their job
    proceed: Proceed | None = None
    returned: TrainerReturned | None = None
    trainer_programs: list[Program] = field(default_factory=list)  # those up to its return

    # Its processes, by id.
    with_jax: set[int] = field(default_factory=set)
    training: set[int] = field(default_factory=set)  # have a trainer, or programs of their own
    failures: dict[int, tuple[Failure, float]] = field(default_factory=dict)  # with the time
    ledgers: dict[int, Ledger] = field(default_factory=dict)
    together: dict[int, int] = field(default_factory=dict)  # one's ledger and the others, at most
    company: dict[int, set[int]] = field(default_factory=dict)  # beside one, when it last trained
    program_at: float = 0.0  # when one last ran a program, by the monotonic clock
    refused_write: str | None = None  # the first that the sandbox is known to have refused
    bad_input: str | None = None
    rank: Rank | None = None
    unplannable: Gap | None = None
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

    @property
    def ranks_on_node(self) -> int:
        """1 for a command that starts its ranks itself, since its budget is for them all."""
        return self.rank.on_node if self.rank and len(self.with_jax) == 1 else 1

    def beside(self, pid: int) -> int:
        """What the other processes add to the peak of one."""
        return max(0, self.together[pid] - self.ledgers[pid].host.bytes)

    def proceed_with(self, settings: dict[str, Any]) -> None:
        """Let a dry run go on, with these settings for each trainer that it calls."""
        self.proceed = Proceed(settings)
        while self.waiting:
            self.waiting.pop().send(self.proceed)
