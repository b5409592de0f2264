"""Estimates and trials of one job at any settings, whatever kind of job it is."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

from ..core.errors import BadInput, CannotTell
from ..core.estimate import Estimate, spell
from ..core.program import Rehearsal
from ..job.target import Target
from ..job.trainers import Trainer, trainer_named
from ..record.messages import Choices, Description, Request
from ..record.model import Run
from ..sizing import verdict
from ..sizing.model import estimate_process, with_heap_of
from ..supervise.events import NOT_APPLICABLE
from ..supervise.watch import Watch
from .evidence import (
    require_a_device_here,
    require_an_answer,
    require_the_right_device,
    why_no_trial,
)
from .observing import Patience, estimate_from
from .session import Session


@dataclass(frozen=True)
class Point:
    """Changes to the job as it was given."""

    settings: dict[str, Any] = field(default_factory=dict)
    env_args: dict[str, Any] = field(default_factory=dict)
    placeholder: dict[str, int] = field(default_factory=dict)

    @property
    def changes(self) -> dict[str, Any]:
        return {**self.settings, **self.env_args, **self.placeholder}

    @property
    def key(self) -> str:
        return json.dumps([self.settings, self.env_args, self.placeholder], sort_keys=True)


class Sizer:
    """Use it in a `with` block: it keeps one planning child for as many sizes as it can."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.description: Description | None = None  # None for a script without a Brax trainer
        self._planner: Watch | None = None
        self._planner_for = ""
        self._given: dict[str, dict[str, Any]] = {}  # a placeholder changes the job's own settings
        self._first: dict[str, Rehearsal] = {}  # of each process that the job can become
        self._estimates: dict[str, Estimate] = {}
        self._trials: dict[str, Run] = {}

    def __enter__(self) -> "Sizer":
        return self

    def __exit__(self, *_: object) -> None:
        self._close_planner()

    @property
    def rules(self) -> Trainer:
        return trainer_named(self.description.trainer) if self.description else Trainer()

    def settings(self, point: Point) -> dict[str, Any]:
        given = self._given.get(
            replace(point, settings={}).key, self.description.settings if self.description else {}
        )
        return {**point.placeholder, **given, **point.settings}

    def all_settings(self, point: Point) -> dict[str, Any]:
        return {**(self.description.defaults if self.description else {}), **self.settings(point)}

    def validate(self, point: Point) -> None:
        if not self.description:
            return
        self.rules.validate(self.all_settings(point), self.description.devices)
        asked = {**self.session.options.choices.settings, **point.settings}
        if self.description.fixed_size and asked.keys() & {"num_envs", "num_eval_envs"}:
            raise BadInput(
                f"This job builds its env for one size ({self.description.fixed_size}), so jaxmem"
                " cannot change it. Put a placeholder in the command, as in"
                " `jaxmem probe -- python train.py --num_envs {num_envs}`."
            )

    def open(self, point: Point) -> None:
        """Start a child as far as its job's description. Without one, that run is the estimate."""
        identity = replace(point, settings={}).key
        if point.key in self._estimates or (self._planner and self._planner_for == identity):
            return
        self._close_planner()
        session, target = self.session, self._target(point)
        session.activity = spell(point.changes)
        watch = session.start(
            "plan", target, self._choices(replace(point, settings={})), explains=True
        )
        self._planner, self._planner_for = watch, identity
        patience = Patience(watch)
        watch.until(lambda: watch.seen.description or (target.argv and patience()))
        if watch.seen.description and not watch.over:
            self._given[identity] = watch.seen.description.settings
            self._adopt(watch.seen.description)
            require_the_right_device(self.session, watch.run)
            return
        self._planner = None
        if target.argv:
            watch.run.purpose = "trial"
            self._conclude_observation(watch, point, patience)
            if session.options.choices and watch.run.outcome == "ok":
                raise BadInput(NOT_APPLICABLE)
        else:
            self._keep(point, self._cut_short(watch, point))

    def estimate(self, point: Point) -> Estimate:
        self.open(point)
        if point.key not in self._estimates:
            self.validate(point)
            self._keep(point, self._rehearse(point))
        return self._estimates[point.key]

    def trial(self, point: Point) -> Run | None:
        """None if it cannot be run here."""
        estimate, session = self.estimate(point), self.session
        if point.key in self._trials:
            return self._trials[point.key]
        self._close_planner()
        if why := why_no_trial(self.session, estimate):
            session.note(why)
            return None
        session.activity = f"trial {spell(point.changes)}".strip()
        watch = session.start("trial", self._target(point), self._choices(point))
        shortened = self.rules.shorten(self.all_settings(point)) is not None
        run = self._run_to_its_end(watch, point) if shortened else self._observe(watch, point)
        if self._target(point).argv or estimate.unseen:
            session.note(
                "A trial saves no Brax checkpoint and disables W&B; the job's own writes still happen."
            )
        self._trials[point.key] = run
        session.save()
        return run

    def _run_to_its_end(self, watch: Watch, point: Point) -> Run:
        """A shortened trial, charged with what the full-length job needs besides."""
        with watch:
            watch.until()
        run = self._label(self.session.finish(watch), point)
        require_an_answer(self.session, run)
        if run.outcome == "ok" and not watch.seen.finished:
            raise CannotTell(
                "The job left before its trainer returned, so the trial shows nothing."
            )
        estimate, calls = self.estimate(point), self.rules.callbacks_left(self.all_settings(point))
        shortfall = verdict.plan_shortfall(estimate.programs, run.programs)
        run.host_shortfall = verdict.callback_shortfall(run.callback_growth, calls)
        if estimate.card:
            run.pool_shortfall = shortfall // self.session.placement.budget.devices
            run.pool_shortfall += verdict.callback_shortfall(run.callback_pool_growth, calls)
        else:
            run.host_shortfall += shortfall
        return run

    def _target(self, point: Point) -> Target:
        target = self.session.options.target
        for name, value in point.placeholder.items():
            target = target.filled(name, value)
        return target

    def _choices(self, point: Point) -> Choices:
        given = self.session.options.choices
        settings, env_args = (
            {**given.settings, **point.settings},
            {**given.env_args, **point.env_args},
        )
        return replace(given, settings=settings, env_args=env_args)

    def _env_args(self, point: Point) -> dict[str, Any]:
        return {**(self.description.env_args if self.description else {}), **point.env_args}

    def _label(self, run: Run, point: Point) -> Run:
        run.settings, run.env_args = self.settings(point), self._env_args(point)
        return run

    def _adopt(self, description: Description) -> None:
        self.description, record = description, self.session.record
        record.trainer, record.grows_with = description.trainer, dict(self.rules.grows_with)
        record.settings = record.settings or description.settings
        self.validate(Point())

    def _keep(self, point: Point, estimate: Estimate) -> None:
        estimate.possible_growth = self.rules.possible_growth(self.all_settings(point))
        self._estimates[point.key] = estimate
        self.session.record.points.append(estimate)
        self.session.save()

    def _close_planner(self) -> None:
        watch, self._planner = self._planner, None
        if watch:
            self.session.finish(watch)

    def _rehearse(self, point: Point) -> Estimate:
        watch, session = self._planner, self.session
        assert watch is not None
        assert self.description is not None
        assert watch.seen.trainer_peer is not None
        session.activity = f"planning {spell(point.changes)}".strip()
        answers = watch.seen.answers
        count = len(answers)
        first = self._first.get(self._planner_for)
        watch.seen.trainer_peer.send(Request(point.settings, for_heap=first is None))
        watch.until(lambda: len(answers) > count)
        if len(answers) == count:
            if count and watch.alarm:  # earlier sizes have left heap behind; ask a fresh child
                self._close_planner()
                self.open(point)
                return self._estimates.get(point.key) or self._rehearse(point)
            self._planner = None
            return self._cut_short(watch, point)
        require_the_right_device(self.session, watch.run)
        session.adopt_pool(watch)
        rehearsal = answers[-1]
        if isinstance(rehearsal, str):
            session.note(
                f"The job cannot be planned on shapes ({rehearsal}), so it was run under the gate."
            )
            return self._under_the_gate(point)
        if first:
            rehearsal = with_heap_of(first, rehearsal)
        else:
            rehearsal.others = watch.tree.used_beside(watch.seen.trainer_peer.pid)
            self._first[self._planner_for] = rehearsal
        present = session.placement.card is None
        estimate = estimate_process(
            rehearsal, self.settings(point), self._env_args(point), self._card, present
        )
        estimate.unseen += self.description.unseen
        if verdict.is_squeezed(estimate, session.placement.budget):
            estimate.unseen.append("whether CUDA has room beside the preallocated pool")
        if session.options.target.argv:
            session.note(
                "Only the script's first call of its trainer was sized. What it does afterwards was not seen."
            )
        return estimate

    def _under_the_gate(self, point: Point) -> Estimate:
        self._close_planner()
        require_a_device_here(self.session)
        target, choices = self._target(point), self._choices(point)
        watch = self.session.start("observe", target, choices, explains=True)
        if self.rules.shorten(self.all_settings(point)) is None:
            self._trials[point.key] = run = self._observe(watch, point)
            return estimate_from(run, run.settings, run.env_args, self._card)
        # A long first evaluation looks steady. This run is for the full-length plan of the epoch,
        # and a trial shows the rest.
        with watch:
            watch.until(lambda: any(p.name == self.rules.epoch for p in watch.run.programs))
        run = self._label(self.session.finish(watch), point)
        require_an_answer(self.session, run)
        estimate = estimate_from(run, run.settings, run.env_args, self._card)
        if run.outcome == "ok":
            run.purpose = "plan"  # it verifies nothing
        estimate.unseen.append("what follows the start of its first epoch")
        return estimate

    @property
    def _card(self) -> str | None:
        device = self.session.placement.budget.device
        return device.card if device else None

    def _cut_short(self, watch: Watch, point: Point) -> Estimate:
        """The planning child ended early. For want of memory, that is itself an estimate."""
        run = self._label(self.session.finish(watch), point)
        require_an_answer(self.session, run)
        if run.outcome == "ok":
            raise CannotTell(
                f"The job's process left while {run.phase}, before it could be planned."
            )
        estimate = estimate_from(run, run.settings, run.env_args, self._card)
        estimate.host.phase = run.phase
        return estimate

    def _observe(self, watch: Watch, point: Point) -> Run:
        patience = Patience(watch)
        with watch:
            watch.until(patience)
        return self._judge_observation(watch, point, patience)

    def _conclude_observation(self, watch: Watch, point: Point, patience: Patience) -> None:
        run = self._trials[point.key] = self._judge_observation(watch, point, patience)
        require_a_device_here(self.session)
        self._keep(point, estimate_from(run, run.settings, run.env_args, self._card))

    def _judge_observation(self, watch: Watch, point: Point, patience: Patience) -> Run:
        run = self._label(self.session.finish(watch), point)
        require_an_answer(self.session, run)
        if patience.gave_up and run.outcome == "ok":
            raise CannotTell(patience.gave_up)
        if run.outcome == "ok" and not run.completed:
            self.session.note(
                "The job was stopped once it was steady. Not seen: programs that it would first"
                " compile later, such as a final evaluation."
            )
        self.session.note("The job really ran, with W&B disabled; its own writes still happen.")
        return run
