"""The real measurer. It plans and tries a job in watched child processes."""

import tempfile
from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import IO

from ..core.allowances import RUNTIME
from ..core.errors import BadInput, CannotTell, NoEvidence
from ..core.estimate import Estimate
from ..core.gap import Gap
from ..core.passes import Pass
from ..core.run import Run
from ..core.traces import Traces
from ..job.case import Case, changed
from ..job.options import Options
from ..machine.devices.base import Device
from ..sizing.evidence import Evidence, plan_shortfall
from ..sizing.judge import judge
from ..sizing.passes import merged, needs_a_twin
from ..source.script import not_applicable
from ..supervise.state import JobState
from ..supervise.watch import Watch
from . import self_test
from .ahead import Ahead
from .dry_runs import estimate_of, gaps_of_dry_run, in_each_account, shortened, too_large_ahead
from .failures import doubt_about_failure, require_an_answer, require_constants_used
from .gaps import accounts_of, gaps_of_trial, hung, no_programs
from .launcher import Launcher
from .measured import estimate_from
from .measurer import JobFacts, Observer
from .passes import SECOND, Comparison, Played, after_a_failure, is_due
from .stopping import StopPolicy

# A trial may be stopped at this share of the estimate, if the dry run left it nothing else to show.
_AT_THE_PEAK = 0.93
_ENDED_EARLY = "The trial was stopped once it had reached the peak's program. The rest is planned, not measured."
_ENDED_BEFORE_THE_PEAK = (
    "The trial was stopped before the job's peak, which is planned and not measured. --timeout gives"
    " it longer."
)
# A size of a probe hangs if it does nothing for so many times as long as another took to end.
_PATIENCE, _LEAST_PATIENCE = 3, 15.0
_LEFT_EARLY = "The job's process left before it was planned."


class ChildMeasurer:
    """Each case has a dry run of its own, in a fresh process."""

    def __init__(self, options: Options, device: Device, observer: Observer) -> None:
        self._options, self._device, self._files = options, device, observer.trainer_files
        self._launcher = Launcher(options, device, observer)
        self._waiting: Watch | None = None  # a dry run that has described its job
        self._facts: dict[str, JobFacts] = {}
        self._evidence: dict[str, Evidence] = {}
        self._states: dict[str, JobState] = {}
        self._traces: dict[str, Traces] = defaultdict(Traces)
        self._uncompared: dict[str, Played] = {}  # first passes that need others
        self._second_pass, self._next_trial = Ahead(self._launcher), Ahead(self._launcher)
        self._first_pass: IO[bytes] | None = None  # a file that exists while that runs

    @property
    def allows_company(self) -> bool:
        return self._launcher.allows_company

    def close(self) -> None:
        self._second_pass.drop()
        self._next_trial.drop()
        self._end_first_pass()

    def _end_first_pass(self) -> None:
        if self._first_pass:
            self._first_pass.close()
        waiting, self._waiting = self._waiting, None
        if waiting:
            self._launcher.finish(waiting)

    def describe(self, case: Case) -> JobFacts:
        if (key := self._at_start(case).key) not in self._facts:
            self._open(case)
        return self._facts[key]

    def estimate(self, case: Case) -> Evidence:
        facts = self.describe(case)
        if case.key not in self._evidence:
            facts.validate(case)
            self._plan(case, facts)
        if state := self._states.get(case.key):  # a cure may have set another pool since
            self._launcher.follow(state)
        return self._evidence[case.key]

    def compare(self, case: Case) -> Evidence:
        evidence = self.estimate(case)
        if first := self._uncompared.get(case.key):
            self._end_first_pass()
            if not needs_a_twin(first.seen):
                self._second_pass.drop()
            if readers := first.seen.readers:  # both passes have to probe these too
                self._second_pass.drop()
                plan = replace(SECOND, files=sorted({*first.plan.files, *readers}))
                self._second_pass.start(case, partial(self._begin, case, plan))
            second = partial(self._played_ahead, case)
            gaps = Comparison(first, partial(self._play, case), second).gaps()
            self._second_pass.drop()
            del self._uncompared[case.key]
            estimate = evidence.estimate.with_gaps(in_each_account(gaps, self._device))
            self._evidence[case.key] = replace(evidence, estimate=estimate)
        return self._evidence[case.key]

    def trace(self, case: Case) -> Traces:
        self.compare(case)
        return self._traces[case.key]

    def expect_trial(self, case: Case) -> None:
        like = self._evidence.get(case.key) or next(reversed(self._evidence.values()), None)
        if not (like and like.dry_run and self._device.is_here) or like.dry_run.rank:
            return
        # With company, calls may queue otherwise than they would alone.
        if not (like.trial and case.key in self._evidence) and not like.estimate.host.of("queued"):
            self._second_pass.drop()
            shortens = self._shortens(case, like)
            begin = partial(self._launcher.size, "trial", case, shortens)
            self._next_trial.start(case, begin, needs=self._device.budget.host.bytes)

    def trial(self, case: Case) -> Evidence:
        evidence = self.estimate(case)
        if evidence.trial:
            return evidence
        self._end_first_pass()
        self._second_pass.drop()
        why = self._device.why_no_trial(evidence.estimate)
        if evidence.dry_run and evidence.dry_run.rank:
            why = "Planned, not run: a trial would need the job's other ranks."
        trial, notes = (None, [why]) if why else self._try(case, evidence)
        self._evidence[case.key] = replace(evidence, trial=trial, notes=(*evidence.notes, *notes))
        return self._evidence[case.key]

    def _at_start(self, case: Case) -> Case:
        """A dry run starts with the given settings, and is told the others at its trainer."""
        return replace(case, settings=self._options.case.settings)

    def _finish(self, watch: Watch, case: Case) -> Run:
        facts = self._facts[self._at_start(case).key]
        run = self._launcher.finish(watch, facts.settings(case), facts.env_args)
        errors = [run.ending.detail or ""] * (run.outcome == "error")
        seen = replace(watch.state.traces, errors=errors, keeps_donated=run.work.keeps_donated)
        self._traces[case.key].add(seen)
        return run

    def _stop_policy(self, watch: Watch) -> StopPolicy:
        policy = StopPolicy(watch, self._options.timeout, self._device.budget.assume_steady)
        runs = (it.dry_run for it in self._evidence.values())
        whole = [it.seconds for it in runs if it and it.ending.completed and it.outcome == "ok"]
        if whole and self._options.kind == "probe" and watch.launch.task.mode == "plan":
            policy.patience = max(_LEAST_PATIENCE, _PATIENCE * max(whole))
        return policy

    # Dry runs.

    def _open(self, case: Case) -> None:
        """Start a dry run, as far as its job's description. Without one, it goes to its end."""
        self._end_first_pass()
        start = self._at_start(case)
        watch = self._launcher.size("plan", start, plan=Pass(files=sorted(self._files)))
        policy, trainer = self._stop_policy(watch), watch.state.trainer
        self._guess_ahead(case, watch.launch.task.plan)
        self._launcher.wait(watch, lambda: trainer.description or policy())
        self._waiting = watch
        description = None if watch.over else trainer.description
        facts = self._facts.setdefault(start.key, JobFacts(description, start))
        if description:
            facts.validate(start)
            self._device.require_platform(watch.state.platform)
            return
        self._waiting = None
        self._evidence[case.key] = self._conclude(watch, case, policy)
        if start.has_settings and watch.ending.outcome == "ok":
            raise BadInput(not_applicable(start))

    def _guess_ahead(self, case: Case, first: Pass) -> None:
        """Nearly every script reads a result, and so needs a second pass. A search needs none."""
        options, is_given = self._options, case == self._options.case
        is_the_verdicts = options.kind in ("check", "estimate") and not options.num_envs
        if case.target.argv and (is_the_verdicts if is_given else options.kind == "fix"):
            self._second_pass.drop()
            self._first_pass = file = tempfile.NamedTemporaryFile(dir=self._launcher.cache)  # noqa: SIM115
            second = replace(SECOND, files=first.files)
            self._second_pass.start(case, lambda: self._begin(case, second, file.name))

    def _played_ahead(self, case: Case) -> Played | None:
        """None unless it came to the job's end, since it has had to wait for the first."""
        if not (watch := self._second_pass.take(case)):
            return None
        self._launcher.wait(watch, policy := self._stop_policy(watch))
        watch.close()
        if watch.ending.outcome == "ok" and watch.ending.completed:
            return self._as_played(case, watch, policy)
        self._launcher.drop(watch)
        return None

    def _plan(self, case: Case, facts: JobFacts) -> None:
        if not self._waiting or self._waiting.launch.task.case != facts.case:
            self._open(case)
        if watch := self._waiting:
            self._waiting, policy = None, self._stop_policy(watch)
            watch.state.trainer.proceed_with(changed(facts.case.settings, case.settings))
            self._launcher.wait(watch, policy)
            evidence = self._conclude(watch, case, policy)
            growth = facts.trainer.possible_growth(facts.all_settings(case))
            estimate = replace(evidence.estimate, possible_growth=growth)
            self._evidence[case.key] = replace(evidence, estimate=estimate)

    def _begin(self, case: Case, plan: Pass, follows: str | None = None) -> Watch:
        watch = self._launcher.size("plan", case, plan=plan, follows=follows)
        watch.state.trainer.proceed_with({})
        return watch

    def _play_out(self, case: Case, plan: Pass) -> tuple[Watch, StopPolicy]:
        watch = self._begin(case, plan)
        self._launcher.wait(watch, policy := self._stop_policy(watch))
        return watch, policy

    def _play(self, case: Case, plan: Pass) -> Played:
        return self._as_played(case, *self._play_out(case, replace(plan, is_later=True)))

    def _as_played(self, case: Case, watch: Watch, policy: StopPolicy) -> Played:
        plan = replace(watch.launch.task.plan, is_later=False)
        run, estimate = self._finish(watch, case), None
        if watch.state.processes.ledgers:
            estimate = estimate_of(run, watch, self._device)
            estimate = estimate.with_gaps(
                gaps_of_dry_run(watch, estimate, self._device, policy.steady)
            )
        return Played(plan, run, merged(watch.state.processes.seen.values()), estimate)

    def _conclude(self, watch: Watch, case: Case, policy: StopPolicy) -> Evidence:
        run, trainer, device = self._finish(watch, case), watch.state.trainer, self._device
        self._end_first_pass()
        plan, seen = watch.launch.task.plan, merged(watch.state.processes.seen.values())
        self._files.update(unprobed := watch.state.processes.unprobed, seen.readers)
        again = None if too_large_ahead(watch, device) else after_a_failure(plan, run.outcome, seen)
        if unprobed and not run.ending.completed and run.outcome == "ok":
            self._guess_ahead(case, again := replace(plan, files=sorted({*plan.files, *unprobed})))
        if again:
            watch, policy = self._play_out(case, again)
            return self._conclude(watch, case, policy)
        self._states[case.key] = watch.state
        if policy.has_hung:
            return Evidence(estimate_from(run, device.card).with_gaps([hung(watch)]), dry_run=run)
        doubt = doubt_about_failure(watch, device, self._options.allow_writes)
        if doubt is None:
            require_an_answer(run, watch, device)
        if run.ending.completed and run.outcome == "ok":
            require_constants_used(watch)
        if not watch.state.processes.ledgers:
            return self._without_a_ledger(run, watch, case, policy, doubt)
        if trainer.description and run.ending.completed and not trainer.returned:
            raise CannotTell(_LEFT_EARLY)
        estimate = estimate_of(run, watch, device)
        gaps = [*gaps_of_dry_run(watch, estimate, device, policy.steady), *filter(None, [doubt])]
        gaps += self_test.gaps_of(watch.state.stack, accounts_of(device))
        if self._options.allow_writes:  # a trial may write what a dry run never may
            gaps = [
                replace(g, closed_by_trial=True) if g.code == "write-refused" else g for g in gaps
            ]
        if run.ending.completed and run.outcome == "ok" and is_due(seen):
            self._uncompared[case.key] = Played(plan, run, seen, estimate)
        told = trainer.description.gaps if trainer.description else ()
        return Evidence(
            estimate.with_gaps([*told, *gaps]), dry_run=run, notes=tuple(shortened(seen))
        )

    def _without_a_ledger(
        self, run: Run, watch: Watch, case: Case, policy: StopPolicy, doubt: Gap | None
    ) -> Evidence:
        """JAX never started, so nothing was made up and the run was real. Or its dry run failed."""
        device, is_short = self._device, run.ending.account
        if run.outcome == "ok" and not case.target.argv:
            raise CannotTell(_LEFT_EARLY)
        if not device.is_here and not is_short:
            if not doubt:
                raise NoEvidence(
                    "The job ended before it ran any JAX program.", no_programs(device)
                )
            card, remedy = device.card, "Check it on a machine that has the card."
            why = f"Its dry run failed: {run.ending.detail}"
            raise NoEvidence(
                f"This job has to run to be sized, and the {card} is not here. {why}.",
                Gap("not-planned", "device", f"the job's programs on the {card}", remedy),
            )
        notes: list[str] = []
        self._second_pass.drop()
        if doubt or (self._options.allow_writes and not is_short):
            run, notes = self._try(case, None)
        elif case.target.argv and not watch.state.trainer.description:
            gaps = [] if is_short else list(gaps_of_trial(run, watch, device, policy.steady))
            run = replace(run, purpose="trial", gaps=gaps)
        else:
            return Evidence(estimate_from(run, device.card), dry_run=run)
        return Evidence(estimate_from(run, device.card), run, notes=tuple(notes))

    # Trials.

    def _shortens(self, case: Case, planned: Evidence | None) -> bool:
        """A shortened trial says nothing of a full-length epoch that was never planned."""
        if not (planned and any(it.role == "epoch" for it in planned.estimate.programs)):
            return False
        facts = self._facts.get(self._at_start(case).key) or next(reversed(self._facts.values()))
        return facts.trainer.shorten(facts.all_settings(case)) is not None

    def _try(
        self, case: Case, planned: Evidence | None, refuses: bool = True
    ) -> tuple[Run, list[str]]:
        """Take a real run to its end, or until it is stopped. Returns it, with notes on it."""
        programs, shortens = (
            planned.estimate.programs if planned else [],
            self._shortens(case, planned),
        )
        watch = self._next_trial.take(case if planned and refuses else None)
        if watch and watch.launch.task.shortens != shortens:
            self._launcher.drop(watch)
            watch = None
        watch = watch or self._launcher.size(
            "trial", case, shortens, refuses=refuses, explains=not planned
        )
        policy, state, device = self._stop_policy(watch), watch.state, self._device
        # Only the job's end shows which way its values take it.
        open_gaps = judge(planned, device.budget).gaps if planned else []
        needs_the_end = any(gap.code == "depends-on-values" for gap in open_gaps)
        whole = planned.estimate if planned and planned.saw_all and not needs_the_end else None
        unbounded = _short_of_room(whole, device.budget.host.bytes) if whole else set()

        def has_seen_the_peak(run: Run, estimate: Estimate) -> bool:
            has_run = {program.site for program in state.programs}
            return _is_at_the_peak(run, estimate) and unbounded <= has_run

        if whole:
            policy.is_enough = lambda: has_seen_the_peak(watch.run, whole)
        self._launcher.wait(watch, lambda: (state.trainer.returned or not shortens) and policy())
        run, notes = self._finish(watch, case), []
        # A script may not get past a shortened training, as when it asserts on the reward.
        is_known = bool(device.budget.assume_steady or whole)
        if excused := bool(run.outcome == "error" and state.trainer.returned and is_known):
            run = replace(run, ending=replace(run.ending, outcome="ok"))
            notes.append(f"After its shortened training, the script failed: {run.ending.detail}")
        require_an_answer(run, watch, device)
        if run.outcome != "ok":
            return run, notes
        if shortens and not state.trainer.returned:
            raise CannotTell("The job left before its trainer returned, so the trial is void.")
        if state.was_held_up:
            # The wait may have hidden a peak. Each program is now known to pass the gate.
            return self._try(case, planned, refuses=False)
        if not run.ending.completed:
            run = replace(run, peaks=run.peaks.raised(host_planned=state.activity.planned_early))
        peaks, is_covered = run.peaks, bool(whole and (excused or not run.ending.completed))
        if whole and is_covered:
            peaks = replace(peaks, missed=not has_seen_the_peak(run, whole))
            notes.append(_ENDED_BEFORE_THE_PEAK if peaks.missed else _ENDED_EARLY)
        own = [program for program in programs if program.role != "other"]
        if shortens and (more := plan_shortfall(own, state.trainer.programs)):
            pool, host = (more // device.budget.devices, 0) if device.card else (0, more)
            peaks = peaks.raised(pool_shortfall=pool, host_shortfall=host)
        gaps = gaps_of_trial(run, watch, device, policy.steady or excused, is_covered)
        return replace(run, peaks=peaks, gaps=list(gaps)), notes


def _short_of_room(estimate: Estimate, limit: int) -> set[str | None]:
    """The lines of programs in which the CPU's libraries may take more than is left. Each may be the peak."""
    room = max(limit - estimate.host.bytes, RUNTIME)
    on_the_cpu = (it for it in estimate.programs if not it.is_on_a_card)
    return {it.site for it in on_the_cpu if it.may_pack * it.devices > room}


def _is_at_the_peak(run: Run, estimate: Estimate) -> bool:
    peaks = run.peaks
    if estimate.pool:
        return max(peaks.pool or 0, peaks.pool_planned or 0) >= _AT_THE_PEAK * estimate.pool.bytes
    needed = estimate.host.bytes - estimate.host.of("queued")
    return max(peaks.host, peaks.host_planned) >= _AT_THE_PEAK * needed
