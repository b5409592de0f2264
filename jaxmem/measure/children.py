"""The real measurer. It plans and tries a job in watched child processes."""

from dataclasses import replace

from ..core.errors import BadInput, CannotTell, NoEvidence
from ..core.estimate import Estimate, spell
from ..core.gap import Gap, unplanned
from ..core.program import Rehearsal
from ..devices.base import Device
from ..job.options import Options
from ..protocol import Mode, NotPlannable, PlanRequest
from ..sizing.evidence import Evidence, callback_shortfall, plan_shortfall
from ..sizing.model import estimate_process, with_heap_of
from ..supervise.dispatch import NOT_APPLICABLE
from ..supervise.watch import Watch
from .failures import require_an_answer
from .gaps import gaps_of_plan, gaps_of_trial
from .launcher import Launcher
from .measurer import JobFacts, RunLog, Size
from .observing import StopPolicy, estimate_from


class ChildMeasurer:
    """Keeps one planning child for as many sizes as it can."""

    def __init__(self, options: Options, device: Device, log: RunLog) -> None:
        self._options, self._device, self._log = options, device, log
        self._launcher = Launcher(options, device, log)
        self._planner: Watch | None = None
        self._planner_for = ""
        self._facts: dict[str, JobFacts] = {}  # by `Size.process`
        self._first: dict[str, Rehearsal] = {}  # the same
        self._evidence: dict[str, Evidence] = {}

    def close(self) -> None:
        watch, self._planner = self._planner, None
        if watch:
            self._launcher.finish(watch)

    def describe(self, size: Size) -> JobFacts:
        if size.process.key not in self._facts:
            self._open(size)
        return self._facts[size.process.key]

    def estimate(self, size: Size) -> Evidence:
        facts = self.describe(size)
        if size.key not in self._evidence:
            facts.validate(size)
            self._evidence[size.key] = evidence = self._plan(size)
            growth = facts.trainer.possible_growth(facts.all_settings(size))
            evidence.estimate.possible_growth = growth
        return self._evidence[size.key]

    def trial(self, size: Size) -> Evidence:
        evidence = self.estimate(size)
        if evidence.trial:
            return evidence
        self.close()
        if why := self._device.why_no_trial(evidence.estimate):
            self._log.note(why)
            return evidence
        self._launcher.activity = f"trial {spell(size.changes)}".strip()
        watch = self._try(self._start("trial", size), size)
        self._charge_full_length(watch, evidence.estimate, size)
        self._evidence[size.key] = replace(evidence, trial=watch.run)
        return self._evidence[size.key]

    def _start(self, mode: Mode, size: Size, refuses: bool = True) -> Watch:
        target = self._options.target
        for name, value in size.placeholder.items():
            target = target.filled(name, value)
        given = self._options.choices
        choices = replace(
            given,
            settings={**given.settings, **size.settings},
            env_args={**given.env_args, **size.env_args},
        )
        return self._launcher.size(mode, target, choices, explains=mode != "trial", refuses=refuses)

    def _finish(self, watch: Watch, size: Size) -> None:
        facts, run = self._facts[size.process.key], watch.run
        run.settings, run.env_args = facts.settings(size), facts.env_args(size)
        self._launcher.finish(watch)
        require_an_answer(watch, self._device)

    def _stop_policy(self, watch: Watch) -> StopPolicy:
        early = self._device.budget.assume_steady or not self._device.is_here
        return StopPolicy(watch, self._options.timeout, stops_if_steady=early)

    def _measured(self, watch: Watch) -> Evidence:
        """A run as its own estimate."""
        run = watch.run
        estimate = estimate_from(run, run.settings, run.env_args, self._device.card)
        trial = run if run.purpose == "trial" else None
        return Evidence(estimate, trial, run if estimate.at_least else None)

    # Planning.

    def _open(self, size: Size) -> None:
        """Start a child as far as its job's description. Without one, that run is the evidence."""
        self.close()
        self._launcher.activity = spell(size.changes)
        watch = self._planner = self._start("plan", size.process)
        self._planner_for, is_script = size.process.key, bool(self._options.target.argv)
        policy = self._stop_policy(watch)
        watch.until(lambda: watch.state.description or (is_script and policy()))
        description = None if watch.over else watch.state.description
        facts = self._facts.setdefault(
            size.process.key, JobFacts(description, self._options.choices)
        )
        if description:
            facts.validate(size.process)
            self._device.require_platform(watch.run.platform)
            return
        self._planner = None
        if not is_script or watch.state.description:
            self._evidence[size.key] = self._ended_early(watch, size)
            return
        watch.run.purpose = "trial"
        watch = self._try(watch, size, policy)
        self._require_a_device_here("Only Brax's trainers and a jaxmem.Job can be planned")
        if self._options.choices and watch.run.outcome == "ok":
            raise BadInput(NOT_APPLICABLE)
        self._evidence[size.key] = self._measured(watch)

    def _plan(self, size: Size) -> Evidence:
        if not self._planner or self._planner_for != size.process.key:
            self._open(size)
        if not (watch := self._planner):
            return self._evidence[size.key]
        answers, peer, facts = watch.state.answers, watch.state.trainer_peer, self.describe(size)
        assert peer is not None
        assert facts.description is not None
        self._launcher.activity = f"planning {spell(size.changes)}".strip()
        count, first = len(answers), self._first.get(self._planner_for)
        self._launcher.follow(watch)
        card = self._device.budget.device
        limit = card.pool.bytes if card else None
        peer.send(PlanRequest(size.settings, first is None, self._device.target_config(), limit))
        watch.until(lambda: len(answers) > count)
        if len(answers) == count:
            if count and watch.monitor.alarm:  # earlier sizes left heap behind; ask a fresh child
                self.close()
                return self._plan(size)
            self._planner = None
            return self._ended_early(watch, size)
        self._device.require_platform(watch.run.platform)
        self._launcher.follow(watch)
        if isinstance(answer := answers[-1], NotPlannable):
            why = f"The job cannot be planned on shapes ({answer.reason})"
            self._require_a_device_here(why)
            self._log.note(f"{why}, so it was run under the gate.")
            return self._under_the_gate(size)
        if first:
            rehearsal = with_heap_of(first, answer.rehearsal)
        else:
            rehearsal = self._first[self._planner_for] = answer.rehearsal
            rehearsal.others = watch.monitor.tree.used_beside(peer.pid)
            before = (
                watch.state.peak_before_trainer - rehearsal.others
            )  # of processes that have ended
            rehearsal.startup_peak = max(rehearsal.startup_peak, before)
        estimate = estimate_process(
            rehearsal, facts.settings(size), facts.env_args(size), self._device.terms
        )
        estimate.add_gaps([*facts.description.gaps, *gaps_of_plan(watch, estimate, self._device)])
        return Evidence(estimate)

    def _ended_early(self, watch: Watch, size: Size) -> Evidence:
        """The planning child has ended. If it was for want of memory, that is itself an estimate."""
        self._finish(watch, size)
        if watch.run.outcome == "ok":
            phase = watch.run.phase
            raise CannotTell(f"The job's process left while {phase}, before it could be planned.")
        evidence = self._measured(watch)
        evidence.estimate.host.phase = watch.run.phase
        return evidence

    def _under_the_gate(self, size: Size) -> Evidence:
        self.close()
        facts, watch = self.describe(size), self._start("observe", size)
        if facts.trainer.shorten(facts.all_settings(size)) is None:
            return self._measured(self._try(watch, size))
        # This run is for the full-length plan of the epoch. A trial shows the rest.
        with watch:
            watch.until(lambda: any(p.name == facts.trainer.epoch for p in watch.run.programs))
        self._finish(watch, size)
        if watch.run.outcome == "ok":
            watch.run.purpose = "plan"  # it verifies nothing
        evidence, rest = self._measured(watch), "what follows the start of its first epoch"
        evidence.estimate.add_gaps([unplanned("not-planned", "host", rest)])
        return evidence

    def _require_a_device_here(self, why: str) -> None:
        if not self._device.is_here:
            card, remedy = self._device.card, "Check it on a machine that has the card."
            raise NoEvidence(
                f"This job has to run to be sized, and the {card} is not here. {why}.",
                Gap("not-planned", "device", f"the job's programs on the {card}", remedy),
            )

    # Trials.

    def _try(self, watch: Watch, size: Size, policy: StopPolicy | None = None) -> Watch:
        """Take a real run to its end, or until it is stopped. Returns the run that counts."""
        facts, mode = self.describe(size), watch.launch.task.mode
        shortened = mode == "trial" and facts.trainer.shorten(facts.all_settings(size)) is not None
        policy = policy or self._stop_policy(watch)
        with watch:
            watch.until(lambda: (watch.state.returned or not shortened) and policy())
        excused = self._excuse_an_error_after_the_trainer(watch)
        self._finish(watch, size)
        run, state = watch.run, watch.state
        if run.outcome != "ok":
            return watch
        if shortened and not state.returned:
            raise CannotTell(
                "The job left before its trainer returned, so the trial shows nothing."
            )
        if state.was_held_up:
            # The wait may have hidden a peak. Each program is now known to pass the gate.
            run.purpose = "plan"
            again = self._start(mode, size.process if mode == "plan" else size, refuses=False)
            again.run.purpose = "trial"
            return self._try(again, size)
        if not run.completed:
            run.host_promised = max(run.host_promised, state.promised_early)
        run.gaps += gaps_of_trial(watch, self._device, policy.steady or excused)
        return watch

    def _excuse_an_error_after_the_trainer(self, watch: Watch) -> bool:
        """A script may not get past a shortened training, as when it asserts on the reward."""
        run = watch.run
        if run.outcome == "error" and watch.state.returned and self._device.budget.assume_steady:
            run.outcome = "ok"
            self._log.note(f"After its shortened training, the script failed: {run.detail}")
            return True
        return False

    def _charge_full_length(self, watch: Watch, estimate: Estimate, size: Size) -> None:
        """Add to a shortened trial what the full-length job needs besides."""
        run, facts = watch.run, self.describe(size)
        settings = facts.all_settings(size)
        if facts.trainer.shorten(settings) is None:
            return
        calls = facts.trainer.callbacks_left(settings)
        shortfall = plan_shortfall(estimate.programs, watch.state.trainer_programs)
        run.host_shortfall = callback_shortfall(run.callback_growth, calls)
        if estimate.card:
            run.pool_shortfall = shortfall // self._device.budget.devices
            run.pool_shortfall += callback_shortfall(run.callback_pool_growth, calls)
        else:
            run.host_shortfall += shortfall
