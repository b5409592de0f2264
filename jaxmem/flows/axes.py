"""What a search varies, and the search along it."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..core.errors import BadInput, unknown
from ..core.estimate import Estimate
from ..job.trainers import LARGEST
from ..record.model import Answer, Run
from ..sizing import verdict
from ..sizing.search import Found, Load, search
from .sizer import Point, Sizer


@dataclass(frozen=True)
class Bounds:
    least: int | None = None
    most: int | None = None
    multiple_of: int | None = None
    values: Sequence[int] | None = None

    def narrow(self, legal: Sequence[int], name: str) -> Sequence[int]:
        chosen = legal
        if self.values:
            for value in self.values:
                if value not in legal:
                    near = min(
                        legal[max(0, bisect_left(legal, value) - 1) :][:2],
                        key=lambda v: abs(v - value),
                    )
                    raise BadInput(
                        f"{name} = {value} is not legal. The nearest legal value is {near}."
                    )
            chosen = self.values
        if self.multiple_of and isinstance(chosen, range):
            step = math.lcm(chosen.step, self.multiple_of)
            chosen = range(math.ceil(chosen.start / step) * step, chosen.stop, step)
        elif self.multiple_of:
            chosen = [value for value in chosen if value % self.multiple_of == 0]
        end = len(chosen) if self.most is None else bisect_right(chosen, self.most)
        chosen = chosen[bisect_left(chosen, self.least or 0) : end]
        if not chosen:
            closest = (
                legal[min(bisect_left(legal, self.least or 0), len(legal) - 1)] if legal else None
            )
            raise BadInput(
                f"No legal value of {name} is within those bounds. The nearest is {closest}."
            )
        return chosen


@dataclass(frozen=True)
class Axis:
    name: str
    values: Sequence[int]
    start: int
    point: Callable[[int], Point]
    keeps_learning: bool


def placeholder_axis(sizer: Sizer, name: str, bounds: Bounds) -> Axis:
    def point(value: int) -> Point:
        return Point(placeholder={name: value})

    values = bounds.narrow(range(1, LARGEST), name)
    start = values[min(bisect_left(values, 16), len(values) - 1)]
    sizer.open(point(start))
    found = sizer.description
    if found and name == "num_envs" and found.settings.get(name) == start and not bounds.values:
        legal = sizer.rules.legal(name, sizer.all_settings(Point()), found.devices)
        if not bounds.multiple_of:  # else the user knows better: the script may scale its batch
            values = bounds.narrow(legal, name)
    return Axis(name, values, start, point, keeps_learning=False)


def job_axis(sizer: Sizer, name: str, bounds: Bounds) -> Axis:
    """A setting or an env argument of a job that has been described."""
    found, rules = sizer.description, sizer.rules
    assert found is not None
    settings, env_args = sizer.all_settings(Point()), {**found.env_defaults, **found.env_args}
    if name not in settings and name not in env_args:
        whole = [n for n, value in {**settings, **env_args}.items() if type(value) is int]
        raise unknown("setting or env argument to vary", name, whole)
    current = settings[name] if name in settings else env_args[name]
    if name == "max_replay_size" and current is None:
        current = int(settings["num_timesteps"])
    if type(current) is not int:
        raise BadInput(f"Only whole numbers can be varied, and {name} is {current!r}.")
    if name not in settings:
        values = bounds.narrow(range(1, LARGEST), name)
        return Axis(name, values, current, lambda value: Point(env_args={name: value}), False)

    def point(value: int) -> Point:
        changes = rules.vary(name, value, settings, found.devices)
        return Point({k: v for k, v in changes.items() if v != settings.get(k)})

    sizer.validate(Point(rules.vary(name, current, settings, found.devices)))
    values = bounds.narrow(rules.legal(name, settings, found.devices), name)
    return Axis(name, values, current, point, name in rules.keeps_learning)


def find_largest(sizer: Sizer, axis: Axis, before_trial: Callable[[int], None] | None) -> Found:
    """By estimates alone, if there is no `before_trial`."""
    placement = sizer.session.placement  # its budget can be corrected by the job's allocator
    margin = placement.budget.margin

    def estimate(value: int) -> Load:
        found = sizer.estimate(axis.point(value))
        use = verdict.tightest(found, placement.budget)
        if found.at_least and use.share <= 1.05:  # stopped at the limit: how far over is unknown
            return Load(math.inf, math.inf if not found.programs else 0)
        # Of the accounts, the one that growth would fill first guides the first guess.
        uses = verdict.uses(found, placement.budget)
        over = [use for use in uses if use.needed > use.allowed(margin)]
        use = max(over, key=lambda use: use.share) if over else min(uses, key=_growth_left)
        return Load(*(size / use.allowed(margin) for size in (use.needed, use.fixed, use.noise)))

    def trial(value: int) -> float | None:
        if before_trial is None:
            return None
        before_trial(value)
        run = sizer.trial(axis.point(value))
        if run is None:
            return None
        if run.outcome != "ok":
            return math.inf
        return verdict.load(sizer.estimate(axis.point(value)), placement.budget, margin, run)

    return search(axis.values, axis.start, estimate, trial)


def _growth_left(use: verdict.Use) -> float:
    return (use.limit - use.fixed) / max(use.needed - use.fixed, 1)


def answer(sizer: Sizer, axis: Axis, value: int, estimate: Estimate, trial: Run | None) -> Answer:
    budget = sizer.session.placement.budget
    host, *device = verdict.uses(estimate, budget, trial)
    point = axis.point(value)
    return Answer(
        estimate.settings,
        estimate.env_args,
        trial is not None,
        host.needed,
        device[0].needed if device else None,
        {axis.name: value, **point.changes},
        axis.keeps_learning,
    )
