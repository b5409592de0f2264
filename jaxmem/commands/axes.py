"""What a search varies, and the values that it may take."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..core.errors import BadInput, unknown
from ..job.options import Options
from ..measure.measurer import Size
from ..trainers import TRAINERS
from ..trainers.base import LARGEST
from .sizer import Sizer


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
    size: Callable[[int], Size]
    keeps_learning: bool


def placeholder_axis(sizer: Sizer, name: str, bounds: Bounds) -> Axis:
    def size(value: int) -> Size:
        return Size(placeholder={name: value})

    values = bounds.narrow(range(1, LARGEST), name)
    start = values[min(bisect_left(values, 16), len(values) - 1)]
    facts = sizer.describe(size(start))
    found = facts.description
    # With --multiple-of the user knows better: the script may scale its batch.
    by_trainer = name == "num_envs" and not bounds.values and not bounds.multiple_of
    if found and by_trainer and found.settings.get(name) == start:
        legal = facts.trainer.legal(name, facts.all_settings(Size()), found.devices)
        values = bounds.narrow(legal, name)
    return Axis(name, values, start, size, keeps_learning=False)


def job_axis(sizer: Sizer, name: str, bounds: Bounds) -> Axis:
    """A setting or an env argument of a job that has a description."""
    facts = sizer.describe(Size())
    found, trainer = facts.description, facts.trainer
    assert found is not None
    settings, env_args = facts.all_settings(Size()), {**found.env_defaults, **found.env_args}
    if name not in settings and name not in env_args:
        whole = [n for n, value in {**settings, **env_args}.items() if type(value) is int]
        raise unknown("setting or env argument to vary", name, whole)
    current = trainer.value(name, settings) if name in settings else env_args[name]
    if type(current) is not int:
        raise BadInput(f"Only whole numbers can be varied, and {name} is {current!r}.")
    if name not in settings:
        values = bounds.narrow(range(1, LARGEST), name)
        return Axis(name, values, current, lambda value: Size(env_args={name: value}), False)

    def size(value: int) -> Size:
        changes = trainer.vary(name, value, settings, found.devices)
        return facts.resized({k: v for k, v in changes.items() if v != settings.get(k)})

    facts.validate(Size(trainer.vary(name, current, settings, found.devices)))
    values = bounds.narrow(trainer.legal(name, settings, found.devices), name)
    return Axis(name, values, current, size, name in trainer.keeps_learning)


def require_no_placeholder(options: Options) -> None:
    """Other braces are the command's own, as in `runs/{seed}`."""
    sizes = {name for trainer in TRAINERS.values() for name in trainer.sizes}
    for name in sizes.intersection(options.target.placeholders):
        if "-c" not in options.target.argv:  # inline code may be formatting a string
            raise BadInput(
                f"The placeholder {{{name}}} would never be filled in. Give a value in its place,"
                " or let `jaxmem probe` find one."
            )
