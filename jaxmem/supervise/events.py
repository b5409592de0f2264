"""What a child has said so far, and the answers that it waits for."""

from collections import Counter, deque
from typing import TYPE_CHECKING, Any

from ..core.program import Attribution, Buffer, Program, Rehearsal
from ..core.sizes import MIB
from ..record.messages import Description, Failure, Ruling
from ..record.model import parse
from .gatekeeper import Demand, demands
from .switchboard import Event, Peer
from .watchdog import Alarm

if TYPE_CHECKING:
    from .watch import Watch

NOT_APPLICABLE = (
    "The settings cannot be applied: the command never calls Brax's PPO or SAC. Pass the value to"
    " the script itself."
)
_PROGRAMS_KEPT = 32
_WORTH_EXPLAINING = 16 * MIB
_SECONDS_TO_EXPLAIN = 30.0


class Happenings:
    def __init__(self, watch: "Watch") -> None:
        self._watch, self._run = watch, watch.run
        self.phase = "starting"
        self.versions: dict[str, str] = {}
        self.description: Description | None = None
        self.trainer_peer: Peer | None = None
        self.trainer_imported: str | None = None
        self.answers: list[Rehearsal | str] = []  # text says why there is no rehearsal
        self.failure: Failure | None = None  # of the command itself, or of a process that trains
        self.helpers_failure: tuple[Failure, float] | None = None  # the job may well tolerate it
        self._trainers: set[Peer] = set()
        self.bad_input: str | None = None
        self.refusal: Demand | None = None
        self.pool: dict[str, int | None] = {}
        self.compiles: Counter[tuple[str, str | None]] = Counter()
        self.warnings: list[str] = []
        self.progress: deque[Event] = deque(maxlen=16)
        self.finished: Event | None = None
        self.new_at = 0.0  # when something was last compiled or first run
        self.busy_at: list[float] = []
        self.busy_calls_since_new = 0
        self._compiling = 0
        self._last: dict[Peer, Program] = {}

    @property
    def phase_kind(self) -> str:
        return "compiling" if self.compiling else self.phase.split()[0]

    @property
    def compiling(self) -> bool:
        return self._compiling > 0

    def handle(self, event: Event, peer: Peer) -> None:
        kind = event.pop("kind").replace("-", "_")
        if handler := getattr(self, f"_on_{kind}", None):
            handler(event, peer)

    def _record(self, kind: str, **fields: Any) -> None:
        self._watch.recorder.event(self._watch.elapsed, kind, **fields)

    def _enter(self, phase: str) -> None:
        if phase != self.phase:
            self._watch.read()
            self.phase = phase
            self._record("phase", name=phase)

    def _on_hello(self, event: Event, _: Peer) -> None:
        self.versions = event["versions"]

    def _on_no_gate(self, event: Event, _: Peer) -> None:
        self._run.gated = False
        self.warnings.append(f"The gate could not attach ({event['reason']}). Still watching.")

    def _on_note(self, event: Event, _: Peer) -> None:
        self.warnings.append(event["text"])

    def _on_backend(self, event: Event, _: Peer) -> None:
        self._run.platform = event["platform"]

    def _on_phase(self, event: Event, _: Peer) -> None:
        self._enter(event["name"])

    def _on_trainer_imported(self, event: Event, _: Peer) -> None:
        self.trainer_imported = event["name"]

    def _on_compile(self, event: Event, _: Peer) -> None:
        self._compiling += 1
        self.new_at = self._watch.elapsed
        if not event["eager"] and not self._is_planning:
            self._enter(f"compiling {event['name']}")

    def _on_compiled(self, event: Event, _: Peer) -> None:
        self._watch.read()
        self._compiling -= 1
        self._run.idle_heap = max(self._run.idle_heap, event["idle_heap"])
        self.new_at = self._watch.elapsed
        if not event["eager"] and not self._is_planning:
            key = (event["name"], event["site"])
            if key in self.compiles or len(self.compiles) < 1000:
                self.compiles[key] += 1
            self._record("compiled", name=key[0], site=key[1], seconds=round(event["seconds"], 2))

    @property
    def _is_planning(self) -> bool:
        return self._watch.launch.task.mode == "plan" and self.description is not None

    def _on_program(self, event: Event, peer: Peer) -> None:
        watch, program = self._watch, parse(Program, event["program"])
        self.new_at, self._last[peer], self.busy_calls_since_new = watch.elapsed, program, 0
        if self._run.gated is None:
            self._run.gated = True
        self._on_pool(event, peer)
        if event["eager"] and not event.get("asks"):
            return
        if not event["on_host"] and "cards" in event:
            watch.use_cards(*event["cards"])
        reading = watch.read()
        asked = demands(program, event, reading, watch.watchdog, watch.launch.budget.device)
        short = next((d for d in asked if not d.fits), None) if event.get("asks") else None
        if short and not event["settled"]:
            peer.send("settle")
            return
        if event["on_host"]:
            program.resident = reading.used
            promised = reading.used + program.plan.added * program.devices
            self._run.host_promised = max(self._run.host_promised, promised)
        elif (in_use := self.pool.get("in_use")) is not None:
            program.resident = in_use
            self._run.pool_promised = max(self._run.pool_promised or 0, in_use + program.plan.added)
        self._keep(program)
        self._record("program", name=program.name, site=program.site, bytes=program.plan.bytes)
        if not event["eager"] and not self._is_planning:
            self._run.own_programs += 1
            self._trainers.add(peer)
            self._require_choices_applied()
            self._enter(f"running {program.name}")
        if event.get("asks"):
            peer.send(self._ruling(program, short, watch.watchdog.headroom(reading) > reading.used))

    def _require_choices_applied(self) -> None:
        """A script that trains without Brax cannot take settings, and must not train without them."""
        task = self._watch.launch.task
        if task.choices and task.target["kind"] == "command" and not self.trainer_imported:
            self.bad_input = NOT_APPLICABLE
            self._watch.stop(Alarm("kill", NOT_APPLICABLE))

    def _ruling(self, program: Program, short: Demand | None, has_room: bool) -> Ruling:
        launch = self._watch.launch
        if short and launch.stops:
            self.refusal = short
            alarm = Alarm("kill", short.explain(program), account=short.account)
            self._watch.stop(alarm, after=_SECONDS_TO_EXPLAIN)
            return "refuse"
        if short:
            self.warnings.append(f"{short.explain(program)}. It runs, because of --no-stop.")
        kept = any(program is other for other in self._run.programs)
        large = kept and program.plan.bytes >= _WORTH_EXPLAINING
        # Reading a program costs the job some memory, which a real run is not made to risk.
        if launch.task.mode == "train":
            large = large and program.plan.bytes >= 4 * _WORTH_EXPLAINING and has_room
        return "explain" if short or (launch.explains and large) else "go"

    def _keep(self, program: Program) -> None:
        kept = self._run.programs
        same = (program.name, program.site, program.plan)
        if all((other.name, other.site, other.plan) != same for other in kept):
            kept.append(program)
        if len(kept) > _PROGRAMS_KEPT:
            kept.remove(min(kept, key=lambda other: other.plan.bytes))

    def _on_attribution(self, event: Event, peer: Peer) -> None:
        program = self._last[peer]
        program.attribution = parse(Attribution, event["attribution"])
        program.constants = parse(list[Buffer], event["constants"])
        if self.refusal and self._watch.alarm:  # now the rest of the tree can go too
            self._watch.stop(self._watch.alarm, after=0.3)

    def _on_busy(self, event: Event, _: Peer) -> None:
        self.busy_at = [*self.busy_at[-2000:], self._watch.elapsed]
        self.busy_calls_since_new += event["calls"]

    def _on_pool(self, event: Event, _: Peer) -> None:
        self.pool = event["pool"] or self.pool
        if (peak := self.pool.get("peak")) is not None:
            self._run.pool_peak = max(self._run.pool_peak or 0, peak)

    def _on_progress(self, event: Event, _: Peer) -> None:
        self.progress.append(event)
        self._record("progress", **event)

    def _on_callback(self, event: Event, _: Peer) -> None:
        run, name = self._run, event["name"]
        for kept, key in (
            (run.callback_growth, "growth"),
            (run.callback_pool_growth, "pool_growth"),
        ):
            kept[name] = [*kept.get(name, [])[-7:], event[key]]

    def _on_described(self, event: Event, peer: Peer) -> None:
        self.description, self.trainer_peer = parse(Description, event["description"]), peer
        self._trainers.add(peer)

    def _on_rehearsed(self, event: Event, _: Peer) -> None:
        self.answers.append(parse(Rehearsal, event["rehearsal"]))

    def _on_unplannable(self, event: Event, _: Peer) -> None:
        self.answers.append(event["reason"])

    def _on_failed(self, event: Event, peer: Peer) -> None:
        failure = parse(Failure, event["failure"])
        if peer.pid == self._watch.process.pid or peer in self._trainers:
            self.failure = failure
        else:
            self.helpers_failure = failure, self._watch.elapsed

    def _on_bad_input(self, event: Event, _: Peer) -> None:
        self.bad_input = event["message"]

    def _on_finished(self, event: Event, _: Peer) -> None:
        self.finished = event
