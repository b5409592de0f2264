"""Try cures on a job. `check` plans one for each finding, and `fix` searches for those that fit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from .. import cures
from ..core.errors import BadInput, CannotTell
from ..core.paths import shorten
from ..core.program import Program
from ..core.run import Work
from ..cures.base import Cure
from ..cures.patient import Draft, Patient
from ..findings.sized_job import SizedJob
from ..record.model import AppliedCure, Attempt, AttemptOutcome
from ..sizing.evidence import Evidence
from ..sizing.fused import as_if_stored
from ..sizing.judge import judge
from .proving import expect_a_proof, objection
from .session import Session
from .study import Result

_MOST_DRY_RUNS, _MOST_CURES, _MOST_RESIZES = 16, 4, 2
_LEAST_SAVED = 0.03
_CHEAP = 1.4  # times the work; no other cure is sought for one that costs less


class Failed(Exception):
    """The job cannot take the cure."""


class Unmeasured(Failed):
    """The cured job was not followed as far as the first, so its peak proves nothing."""


@dataclass(frozen=True)
class Step:
    cure: Cure
    applied: AppliedCure
    state: "State"  # before it


@dataclass(frozen=True)
class State:
    """The job with some cures."""

    result: Result
    patient: Patient
    steps: tuple[Step, ...] = ()
    given_calls: dict[str, int] = field(default_factory=dict)  # of the job with no cure

    @classmethod
    def of(cls, session: Session, result: Result, draft: Draft | None = None) -> "State":
        budget = session.devices[result.case.device].budget
        estimate = result.evidence.estimate
        if result.judgement.verdict != "fits":
            estimate = as_if_stored(estimate, budget)
        job = SizedJob(estimate, budget, session.study.trainer, result.case)
        return cls(result, Patient(job, draft or Draft(result.case, {})))

    @property
    def cures(self) -> list[Cure]:
        return [step.cure for step in self.steps]

    @property
    def fits(self) -> bool:
        found = self.result.judgement
        is_squeezed = any(
            (it.account, it.code) == ("outside-pool", "not-planned") for it in found.gaps
        )
        return found.load <= 1 and not is_squeezed

    @cached_property
    def load(self) -> float:
        """Without autotuning, which hides what a cure saves and can be turned off at the end."""
        job = self.patient.job
        estimate = replace(job.estimate, pool_needed=job.estimate.pool_needed_untuned)
        return judge(Evidence(estimate), job.budget).load

    def is_lower_than(self, other: "State") -> bool:
        return self.load < other.load * (1 - _LEAST_SAVED)

    def peak(self, like: "State | None" = None) -> int:
        """In the account that runs out, of this state or of that one."""
        estimate = self.patient.job.estimate
        is_host = (like or self).patient.is_on_the_host
        return estimate.host.bytes if is_host else estimate.pool_needed or estimate.host.bytes

    @property
    def did(self) -> Work:
        run = self.result.evidence.dry_run
        return run.work if run else Work()

    @property
    def work(self) -> float:
        """Two dry runs may play more or fewer turns of a loop, so the given job's calls count."""

        def calls(program: Program) -> int:
            own = self.did.calls.get(f"{program.name} at {program.site}", 1)
            origin = self.patient.draft.origin(program.site or "")
            return self.given_calls.get(f"{program.name} at {origin}", own)

        return sum(it.flops * calls(it) for it in self.patient.job.estimate.programs) or 1


def source_of(cure: Cure, draft: Draft) -> str | None:
    if not (cure.text and cure.node):
        return None
    return draft.origin(f"{shorten(cure.text.path)}:{cure.node.lineno}")


def _can_be_had(cure: Cure, state: State) -> bool:
    """Only `jaxmem run` applies --tile and --chunk, and it takes no notebook."""
    before = state.patient.draft.options
    if not (notebook := before.target.notebook):
        return True
    after = cure.applied(state.patient.draft).case
    own = (it for it in after.edits if it.kind == "lines" and it.path == notebook.script)
    is_a_patch = (after.tile, after.chunk) == (before.tile, before.chunk)
    return is_a_patch and all(notebook.can_take(it.value) for it in own)


def attempt(session: Session, state: State, cure: Cure) -> State:
    draft = cure.applied(state.patient.draft)
    try:
        result = session.estimate(draft.case, "cure")
    except BadInput as error:
        raise Failed(str(error)) from error
    except CannotTell as error:
        run = session.study.latest_run
        is_the_jobs = run and run.outcome == "error" and run.ending.detail
        raise (Failed(is_the_jobs) if is_the_jobs else Unmeasured(str(error))) from error
    run, first = result.evidence.last_run, state.result.evidence.last_run
    if run and run.outcome == "error" and not (first and first.outcome == "error"):
        raise Failed(run.ending.detail)
    is_shorter = run and first and first.ending.completed and not run.ending.completed
    if result.evidence.estimate.at_least or is_shorter:
        raise Unmeasured("its dry run did not come to the job's end")
    given = state.steps[0].state if state.steps else state
    new = replace(State.of(session, result, draft), given_calls=given.did.calls)
    cure, source = cure.as_planned(new.patient, new.did), source_of(cure, state.patient.draft)
    sizes, work = (state.peak(), new.peak(state)), round(new.work / state.work, 2)
    applied = AppliedCure(cure.code, source, *sizes, work, cure.how)
    return replace(new, steps=(*state.steps, Step(cure, applied, state)))


class Search:
    """`on_news` is called after each attempt, so that an interrupted command keeps what it has."""

    def __init__(
        self, session: Session, given: Result, on_news: Callable[["Search"], None]
    ) -> None:
        self._session, self._on_news, self._runs = session, on_news, 0
        self._ruled_out: set[str] = set()
        self._known: dict[str, State | None] = {}  # by the case's key
        self.tried: dict[str, Attempt] = {}  # by the cure's key
        self.start = self.lowest = State.of(session, given)

    def proved(self) -> State | None:
        """A state that fits, and computes what the job did."""
        while (state := self._best()).fits:
            self._session.listener.say(f"Proving: {'; '.join(it.how for it in state.cures)}")
            if not self._objection(state):
                for step in state.steps:
                    self._note(step, "taken")
                return state
            self._rule_out(state)
        return None

    def _objection(self, state: State) -> str | None:
        return objection(self._session, self.start.result.case, state.patient.draft, state.cures)

    def _rule_out(self, state: State) -> None:
        """The first cure with which there is no proof."""
        afters = [*(step.state for step in state.steps[1:]), state]
        for step, after in zip(state.steps, afters, strict=True):
            if why := self._objection(after):
                self._ruled_out.add(step.cure.key)
                self.lowest = self.start
                return self._note(step, "not-proved", why)

    def _best(self) -> State:
        state = self.start
        while not state.fits and len(state.steps) < _MOST_CURES and (better := self._next(state)):
            state = better
        return self._pruned(state) if state.fits else state

    def _candidates(self, state: State) -> Iterator[Cure]:
        used = self._ruled_out | {it.key for it in state.cures}
        found = {it.key: it for it in reversed(list(cures.for_a_fix(state.patient)))}
        return (
            it for it in reversed(found.values()) if it.key not in used and _can_be_had(it, state)
        )

    def _next(self, state: State) -> State | None:
        """Those that should be enough come first, by their rank; then those that should save most."""
        excess, tried = state.patient.excess, list[State]()
        ranked = sorted(self._candidates(state), key=lambda it: max(0, excess - it.saves))

        def enough() -> list[State]:  # where only autotuning is left, the next round turns it off
            return [it for it in tried if it.fits or it.load <= 1 < state.load]

        for number, cure in enumerate(ranked, 1):
            is_cheap = any(it.fits and it.work <= _CHEAP * state.work for it in tried)
            is_hopeless = cure.saves < excess and bool(enough())
            helpers = {it.cures[-1].code for it in tried if it.is_lower_than(state)}
            is_served = cure.is_a_fallback and cure.code in helpers
            if is_cheap or is_hopeless or is_served or len(enough()) > 1:
                source = source_of(cure, state.patient.draft)
                spared = Attempt(cure.code, source, "not-needed", None, cure.how)
                self.tried.setdefault(cure.key, spared)
            elif found := self._sized(state, cure, f"{number} of {len(ranked)}"):
                tried.append(found)
                # None will be enough by itself, and this one has done what it should.
                if cure.saves < excess and 0 < cure.saves / 2 <= state.peak() - found.peak(state):
                    break
        if enough():
            return min(enough(), key=lambda it: (not it.fits, it.work))
        return min(
            (it for it in tried if it.is_lower_than(state)), key=lambda it: it.load, default=None
        )

    def _sized(self, state: State, cure: Cure, place: str) -> State | None:
        """At its first size, and at stronger ones while that helps and is not enough."""
        best = self._with(state, cure, place)
        for _ in range(_MOST_RESIZES if best and best.is_lower_than(state) else 0):
            if not best or best.fits or not (stronger := best.cures[-1].resized(best.patient)):
                break
            again = self._with(state, replace(stronger, how=cure.how), f"{place}, in smaller parts")
            if not (again and (again.fits or again.is_lower_than(best))):
                break
            best = again
        if best:
            self._note(best.steps[-1], "not-needed" if best.fits else "not-enough")
        return best

    def _with(self, state: State, cure: Cure, place: str) -> State | None:
        key = (draft := cure.applied(state.patient.draft)).case.key
        if key not in self._known and (self._runs < _MOST_DRY_RUNS or cure.is_sure):
            self._session.listener.say(f"Trying {place}: {cure.how}")
            self._runs, self._known[key] = self._runs + 1, None
            if cure.saves >= state.patient.excess:
                expect_a_proof(self._session, self.start.result.case, draft, [*state.cures, cure])
            try:
                self._known[key] = found = attempt(self._session, state, cure)
                self.lowest = found if found.is_lower_than(self.lowest) else self.lowest
            except Failed as error:
                source, detail = source_of(cure, state.patient.draft), f"{cure.how}: {error}"
                self.tried[cure.key] = Attempt(cure.code, source, "failed", None, detail)
            self._on_news(self)
        return self._known.get(key)

    def _note(self, step: Step, outcome: AttemptOutcome, why: str = "") -> None:
        cure, detail = step.applied, f"{step.applied.how}: {why}" if why else step.applied.how
        self.tried[step.cure.key] = Attempt(
            cure.code, cure.source, outcome, cure.after_bytes, detail
        )
        self._on_news(self)

    def _pruned(self, state: State) -> State:
        """A later cure may have made an earlier one needless. A variable only completes the others."""
        own = [it for it in state.steps if not it.cure.is_sure]
        droppable = own[:-1]
        for dropped in droppable:
            other: State | None = self.start
            for wanted in (it for it in state.cures if it.key != dropped.cure.key):
                same = other and next(
                    (it for it in self._candidates(other) if it.key == wanted.key), None
                )
                place = f"without the cure to {dropped.cure.how}"
                other = (
                    self._with(other, replace(same, size=wanted.size), place)
                    if other and same
                    else None
                )
            if other and other.fits:
                state = other
                self._note(dropped, "not-needed")
        return state
