"""`run`: train to the end under the gate and the watchdog, with a flight recorder."""

from ..core.errors import BadInput
from ..core.finding import Finding
from ..core.outcome import OUT_OF_MEMORY
from ..core.sizes import format_size
from ..diagnose.plan_rules import Subject, diagnose_plans
from ..diagnose.run_rules import diagnose_run, growth_of
from ..job.trainers import trainer_named
from ..record.model import Record, Run
from ..supervise import signals
from ..supervise.events import NOT_APPLICABLE
from ..supervise.watch import Watch
from .advice import add_findings, advise_on_run, advise_on_setup
from .estimate import require_no_placeholder
from .observing import estimate_from
from .options import Listener, Options
from .session import Session

_REVIEW_SECONDS = 2.0
_SAVE_SECONDS = 600.0


def run(options: Options, stops: bool, quiet_stdout: bool, listener: Listener) -> Session:
    require_no_placeholder(options)
    with signals.held():
        return _run(options, stops, quiet_stdout, listener)


def _run(options: Options, stops: bool, quiet_stdout: bool, listener: Listener) -> Session:
    session = Session("run", options, listener)
    if card := session.placement.card:
        raise BadInput(
            f"A job cannot run on a card that is not here ({card.name}). Leave out --device."
        )
    with session.recording() as record:
        output = "stderr" if quiet_stdout else "inherit"
        watch = session.start(
            "train", options.target, options.choices, output=output, stops=stops, explains=True
        )
        forward, nurse = signals.forwarder(watch), _Nurse(session, watch)

        def between_readings() -> None:
            forward()
            nurse.attend()

        with watch:
            watch.until(between_readings)
        nurse.show_progress()
        result = session.finish(watch)
        _conclude(session, watch, result)
        record.reason = result.detail
    return session


def exit_status(record: Record) -> int:
    result = record.runs[-1]
    if result.outcome in OUT_OF_MEMORY:
        return 3
    if result.status is None:
        return 4
    return 128 - result.status if result.status < 0 else result.status


class _Nurse:
    """Warns while there is still time, and keeps the record on disk current."""

    def __init__(self, session: Session, watch: Watch) -> None:
        self.session, self.watch = session, watch
        self.told: set[str] = set()
        self._review_at = self._saved_at = 0.0
        self._saved: object = None

    def show_progress(self) -> None:
        session, watch, run = self.session, self.watch, self.watch.run
        while watch.seen.progress:
            progress = watch.seen.progress.popleft()
            total = f" of {progress['total']:,}" if progress["total"] else ""
            reward = "" if progress["reward"] is None else f"  reward {progress['reward']:.3f}"
            peak = f"peak {format_size(run.host_peak)}"
            session.listener.say(
                f"{watch.elapsed:.0f} s  step {progress['step']:,}{total}{reward}  {peak}"
            )

    def attend(self) -> None:
        session, watch, run = self.session, self.watch, self.watch.run
        self.show_progress()
        if watch.alarm and not watch.seen.refusal and not watch.seen.bad_input:
            action = (
                "Stopping the job" if watch.launch.stops else "Not stopping the job (--no-stop)"
            )
            self._once("alarm", f"{action}: {watch.alarm.reason}.")
        if watch.elapsed < self._review_at:
            return
        self._review_at = watch.elapsed + max(_REVIEW_SECONDS, min(watch.elapsed / 50, 30))
        if run.platform == "cpu" and session.placement.gpus:
            text = "The job fell back to the CPU, although a GPU is visible. Try `jaxmem doctor`."
            self._once("cpu", text)
            session.note(text)
        budget, limit = session.placement.budget, session.host.max_mappings()
        for finding in diagnose_run(run, watch.recorder.timeline, budget, limit):
            if self._is_worth_a_warning(finding):
                source = f" ({finding.source})" if finding.source else ""
                self._once(finding.code, f"{finding.message}{source} {finding.fix}")
            if finding.code == "outside-pool":  # it is eating the card: stop before CUDA fails
                watch.guard_card()
        state = (len(run.programs), watch.seen.description is None)
        if state != self._saved or watch.elapsed > self._saved_at + _SAVE_SECONDS:
            self._saved, self._saved_at = state, watch.elapsed
            run.phase, run.seconds = watch.seen.phase, watch.elapsed
            session.store.save(session.record, watch.recorder)

    def _is_worth_a_warning(self, finding: Finding) -> bool:
        if finding.code != "steady-growth":
            return finding.code != "compile-peak"
        # Imports, tracing and compilation grow steadily too, but neither for long nor far.
        timeline, budget = self.watch.recorder.timeline, self.session.placement.budget
        growth = growth_of(timeline)
        if growth is None:  # it is the GPU's pool that grows
            return True
        left = (
            min(budget.host.bytes, budget.machine.bytes) - timeline.samples[-1].host
        ) / growth.rate
        return left < 4 * growth.seconds or (growth.seconds > 90 and not self.watch.seen.compiling)

    def _once(self, key: str, text: str) -> None:
        if key not in self.told:
            self.told.add(key)
            self.session.listener.warn(text)
            self.watch.recorder.event(self.watch.elapsed, "warning", text=text)


def _conclude(session: Session, watch: Watch, result: Run) -> None:
    record, found = session.record, watch.seen.description
    if found:
        record.trainer, record.settings = found.trainer, found.settings
        result.settings, result.env_args = found.settings, found.env_args
    elif session.options.choices and result.outcome == "ok":
        raise BadInput(NOT_APPLICABLE)
    if trainer := record.trainer or watch.seen.trainer_imported:
        record.grows_with = dict(trainer_named(trainer).grows_with)
    device = record.budget.device
    if result.programs:
        record.points, record.focus = (
            [
                estimate_from(
                    result, result.settings, result.env_args, device.card if device else None
                )
            ],
            0,
        )
        subject = Subject(record.points[0], record.budget, record.trainer)
        add_findings(session, [diagnosis.finding for diagnosis in diagnose_plans(subject)])
    if result.gated is None:
        session.note("No XLA program was seen, so only the watchdog guarded this run.")
    if watch.seen.finished and watch.seen.finished["saved"]:
        session.store.written.append("policy.pkl")
    advise_on_run(session, result)
    advise_on_setup(session)
    if result.outcome in OUT_OF_MEMORY and (found or watch.seen.trainer_imported):
        record.next_command = session.suggest("probe")
