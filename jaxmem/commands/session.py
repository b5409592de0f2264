"""One command at work: it has cases measured and judged, and keeps the study on disk."""

import contextlib
import datetime
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Protocol

from .. import __version__
from ..core.errors import BadInput, CannotTell
from ..core.gap import Gap
from ..core.run import Purpose, Run
from ..core.traces import Traces
from ..job.case import Case
from ..job.options import Options
from ..machine import versions
from ..machine.devices.base import Device
from ..machine.devices.choose import choose_device
from ..machine.host import Host, require_linux
from ..measure.children import ChildMeasurer
from ..measure.measurer import JobFacts, Measurer, Observer, Status
from ..record.model import Record, Setup
from ..record.privacy import Scrubber
from ..record.recorder import Recorder
from ..record.store import Store
from ..record.timeline import Timeline
from ..sizing.evidence import Evidence
from ..sizing.judge import judge
from .study import Decision, Result, Role, Study
from .to_record import to_record
from .tracings import Tracings

_RECORDED = ("JAX_", "XLA_", "CUDA_")  # the variables that a record keeps
MakeMeasurer = Callable[[Options, Device, Observer], Measurer]


class Listener(Protocol):
    """Where a command reports while it works."""

    def status(self, status: Status, card: str = "") -> None: ...

    def say(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...

    def verdict(self, record: Record) -> None: ...

    def before_curing(self, record: Record) -> None: ...


class Session:
    """It is its measurers' `Observer` too."""

    def __init__(
        self, options: Options, listener: Listener, measurer: MakeMeasurer = ChildMeasurer
    ) -> None:
        require_linux()
        self.options, self.listener, self.host = options, listener, Host()
        words: list[str | None] = [*options.cards] or [None]
        self.devices = {word: choose_device(options, word) for word in words}
        self.device = self.devices[options.case.device]
        self.card = ""  # its name, where it is one of several
        self.parts: list[Session] = []  # one for each card, where several are compared
        self.timelines: dict[str, Timeline] = {}
        self.store = Store(Scrubber([*options.typed, *options.case.command.argv]), listener.warn)
        self.trainer_files: set[str] = set()
        self._measurers = {word: measurer(options, it, self) for word, it in self.devices.items()}
        self._make_measurer, self._tracings = measurer, Tracings(self._trace)
        self._lock = threading.RLock()  # runs that go on side by side report from their threads
        self._gaps: dict[str, list[Gap]] = {}  # those that only a comparison of cases shows
        now = datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds")
        environ = {k: v for k, v in self.device.environ.items() if k.startswith(_RECORDED)}
        machine = self.host.summary(), self.host.rank, versions.installed(), environ
        notes = {note: note for device in self.devices.values() for note in device.notes}
        budgets = [device.budget for device in self.devices.values()]
        setup = Setup(__version__, now, options.typed, *machine)
        self.study = Study(options, setup, budgets, notes=notes)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Whatever ends the block, what was measured is on disk afterwards."""
        options = self.options
        if options.keeps_record:
            slug = options.case.target.slug
            self.store.claim(options.out, slug, options.kind != "run", self.host.rank)
        try:
            self.save()
            yield
        except BadInput:
            trained = (
                options.kind == "run" and (run := self.study.latest_run) and run.ending.completed
            )
            if not trained and not any(it.study.sizes for it in (self, *self.parts)):
                self.store.discard()
            raise
        finally:
            self.save()

    def record(self) -> Record:
        return to_record(self.study, [part.study for part in self.parts])

    def save(self, through: Recorder | None = None) -> None:
        with self._lock:
            self.store.save(self.record(), through)

    def keep(self, **fields: Any) -> None:
        """Fields of the study. The job's allocator may have corrected a budget meanwhile."""
        budgets = [device.budget for device in self.devices.values()]
        with self._lock:
            self.study = replace(self.study, budgets=budgets, **fields)

    def advise(self, **fields: Any) -> None:
        self.keep(advice=replace(self.study.advice, **fields))

    def note(self, text: str, topic: str = "") -> None:
        """It replaces an earlier note on the same topic."""
        self.keep(notes={**self.study.notes, topic or text: text})

    def forget_note(self, topic: str) -> None:
        self.keep(notes={it: text for it, text in self.study.notes.items() if it != topic})

    def before_curing(self, decision: Decision) -> None:
        """The verdict on the job as it is, which stands if the search is interrupted."""
        self.keep(decision=decision)
        self.listener.before_curing(self.record())

    # Measuring.

    def describe(self, case: Case) -> JobFacts:
        facts = self._measurers[case.device].describe(case)
        self.keep(description=self.study.description or facts.description)
        return facts

    def estimate(self, case: Case, role: Role = "searched") -> Result:
        """From the first pass alone, which is enough for a search and for no verdict."""
        self.describe(case)
        return self._judged(case, role, self._measurers[case.device].estimate(case))

    def examine(self, case: Case, role: Role = "searched") -> Result:
        """With all the passes, unless the first is too large whatever they show."""
        result = self.estimate(case, role)
        if result.judgement.verdict == "too-large" and not result.evidence.suspect_bytes:
            return result
        return self._judged(case, role, self._measurers[case.device].compare(case))

    def passes(self, case: Case) -> Traces:
        """What all its passes have shown."""
        return self._measurers[case.device].trace(case)

    def expect_traces(self, cases: list[Case]) -> None:
        if self.allows_company:
            self._tracings.expect(cases)

    def traces(self, cases: list[Case], cured: Case) -> list[Traces]:
        """Of cases that are only traced. The `cured` job's later passes are played meanwhile."""

        def compare() -> None:
            with contextlib.suppress(BadInput, CannotTell):
                self._measurers[cured.device].compare(cured)

        return self._tracings.of(cases, self.allows_company, compare)

    def _trace(self, case: Case) -> Traces:
        """With a measurer and a budget of its own, since others may be at work."""
        device = self.devices[case.device]
        device = replace(device, environ=dict(device.environ), needed=dict(device.needed))
        with contextlib.closing(self._make_measurer(self.options, device, self)) as measurer:
            return measurer.trace(case)

    def on_another_card(self, card: str) -> Result:
        """The job as it was given. Nothing of it is recorded."""
        other = Session(self.options.on_card(card, None), self.listener, self._make_measurer)
        with contextlib.closing(other):
            return other.examine(other.options.case)

    def expect_trial(self, case: Case) -> None:
        self._measurers[case.device].expect_trial(case)

    def trial(self, case: Case, role: Role = "searched") -> Result:
        self.expect_trial(case)
        self.examine(case, role)
        return self._judged(case, role, self._measurers[case.device].trial(case))

    def add_gap(self, result: Result, gap: Gap) -> None:
        self._gaps[result.case.key] = [gap]
        self._judged(result.case, result.role, result.evidence)

    @property
    def allows_company(self) -> bool:
        return all(it.allows_company for it in self._measurers.values())

    def close(self) -> None:
        self._tracings.close()
        for measurer in self._measurers.values():
            measurer.close()

    def _judged(self, case: Case, role: Role, evidence: Evidence) -> Result:
        estimate = evidence.estimate.with_gaps(self._gaps.get(case.key, ()))
        evidence, known = replace(evidence, estimate=estimate), self.study.results.get(case.key)
        role = known.role if known and known.role in ("given", "searched") else role
        result = Result(role, case, evidence, judge(evidence, self.devices[case.device].budget))
        if result != known:
            self.keep(results={**self.study.results, case.key: result})
            self.save()
        return result

    # Observing.

    def begin(self, purpose: Purpose) -> tuple[str, Recorder]:
        with self._lock:
            latest = max((int(it.partition("-")[0]) for it in self.study.runs), default=0)
            recorder = self.store.recorder(name := f"{latest + 1:02}-{purpose}")
            self.timelines[name] = recorder.timeline
            self.saw(Run(name, purpose, started=time.time()))
        return name, recorder

    def saw(self, run: Run, through: Recorder | None = None) -> None:
        with self._lock:
            self.keep(runs={**self._runs_but(run.name), run.name: run})  # the latest comes last
            self.save(through)

    def _runs_but(self, name: str) -> dict[str, Run]:
        return {key: run for key, run in self.study.runs.items() if key != name}

    def dropped(self, name: str) -> None:
        with self._lock:
            self.keep(runs=self._runs_but(name))
            self.save()
            self.store.forget(name)

    def ended(self, run: Run, versions: dict[str, str], discarded: list[str]) -> None:
        with self._lock:
            setup = replace(self.study.setup, versions=versions or self.study.setup.versions)
            self.keep(setup=setup, discarded=self.study.discarded.union(discarded))
            self.saw(run)

    def status(self, status: Status) -> None:
        self.listener.status(status, self.card)

    def say(self, text: str) -> None:
        self.listener.say(f"{self.card}: {text}" if self.card else text)

    def warn(self, text: str) -> None:
        if text not in self.study.notes:
            self.listener.warn(f"{self.card}: {text}" if self.card else text)
        self.note(text)
