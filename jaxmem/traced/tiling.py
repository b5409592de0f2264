"""Trace a program again, with the loops that its schedule has."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import gcd
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .axes import THROUGH, made_as
from .flatten import Flat, Op, Value, flatten
from .links import SUM, Slot
from .parts import Part, blank, in_part, joined, with_bodies
from .schedule import Loop, Schedule, schedule

_MOST_AXES = 3
# Each is told of a loop: its largest value, that value's axis, and the length of a part along it.
observers: list[Callable[[Value, int, int], None]] = []

Known = dict[Value, Any]


@dataclass(frozen=True)
class Tiler:
    largest: int
    shards: int = 1  # the devices that an axis may be spread over, unknown to the program's types
    axes_left: int = _MOST_AXES

    def run(self, flat: Flat, args: list[Any]) -> list[Any]:
        known = dict(zip(flat.ins, args, strict=True))
        plan = schedule(flat, self.largest, self.shards)
        for step in plan.steps:
            if isinstance(step, Loop):
                known.update(zip(step.exits, self._loop(step, plan, known), strict=True))
            else:
                known.update(zip(step.outs, self._whole(step, plan, known), strict=True))
        return [_typed(_read(known, it), it.aval) for it in flat.outs]

    def _whole(self, op: Op, plan: Schedule, known: Known) -> list[Any]:
        unstored = [it for it in op.ins if it in plan.unstored]
        has_large = any(it.largest > self.largest for it in op.bodies)
        if not (unstored or (has_large and op.name in (*THROUGH, "shard_map"))):
            return op.bind([_read(known, it) for it in op.ins])
        inner = replace(self, shards=1) if op.name == "shard_map" else self
        # In place of an input that is not stored, a scan is given the numbers of its steps.
        steps = op.params["length"] if unstored else 0
        args = [lax.iota("int32", steps) if it in unstored else _read(known, it) for it in op.ins]

        def body(number: int, given: list[Any]) -> list[Any]:
            return inner.run(op.bodies[number], given)

        def with_rows(number: int, given: list[Any]) -> list[Any]:
            part = Part(steps, given[op.ins.index(unstored[0])], 1)
            rows = _parts(plan.recipe(unstored), unstored, plan, known, part)
            found = {it: lax.squeeze(row, [0]) for it, row in zip(unstored, rows, strict=True)}
            return body(number, [found.get(it, x) for it, x in zip(op.ins, given, strict=True)])

        for value in unstored:
            _tell(value, 0, 1)
        with op.source():
            return with_bodies(op, args, with_rows if unstored else body)

    def _loop(self, loop: Loop, plan: Schedule, known: Known) -> list[Any]:
        large = [it for op in loop.ops for it in op.outs if it in plan.unstored]
        lead = max(large, key=lambda it: (it.bytes, "float" in str(it.aval.dtype)), default=None)
        shards = gcd(loop.units, self.shards)
        units = loop.units // shards
        count = _count(units, self.largest / lead.bytes) if lead else units
        slots = [made_as(it, plan.links) for it in loop.exits]
        inside = max((it.largest for op in loop.ops for it in op.bodies), default=0)
        is_enough = max(lead.bytes * count / units if lead else 0, inside) <= self.largest
        if lead and count < units:
            _tell(lead, plan.unstored[lead], lead.shape[plan.unstored[lead]] // units * count)

        def turn(totals: list[Any], part: Part) -> list[Any]:
            compute = partial(_parts, loop.ops, loop.exits, plan, known, part)
            if is_enough or self.axes_left == 1:
                pieces = compute()
            else:  # along another axis too, or within the loops that it has
                inner = replace(self, axes_left=self.axes_left - 1)
                pieces = inner.run(flatten(jax.make_jaxpr(compute)()), [])
            return list(map(partial(_joined, part), loop.exits, totals, pieces, slots))

        def step(totals: list[Any], start: Any) -> tuple[list[Any], None]:
            return turn(totals, Part(units, start, count, shards)), None

        totals = list(map(_blank, loop.exits, slots))
        with loop.ops[-1].source():
            totals = lax.scan(step, totals, count * lax.iota("int32", units // count))[0]
            if rest := units % count:
                totals = turn(totals, Part(units, jnp.int32(units - rest), rest, shards))
        ends = zip(totals, loop.exits, slots, strict=True)
        return [x.astype(value.aval.dtype) if slot == SUM else x for x, value, slot in ends]


def _count(units: int, share: float) -> int:
    """A divisor if there is one near, since a remainder is compiled by itself."""
    most = max(1, min(units, int(units * share)))
    if units % most == 0 or most == 1:
        return most
    parts = range(-(-units // most), min(2 * units // most, units // most + 10_000) + 1)
    return next((units // n for n in parts if units % n == 0), most)


def _parts(ops: list[Op], wanted: list[Value], plan: Schedule, known: Known, part: Part) -> Any:
    own: dict[tuple[Value, Slot], Any] = {}

    def read(value: Value, slot: Slot) -> Any:
        if slot is None:
            return _read(known, value)
        if (value, slot) not in own:
            own[value, slot] = part.take(_read(known, value), slot)
        return own[value, slot]

    for op in ops:
        link = plan.links[op]
        results = in_part(op, link, list(map(read, op.ins, link.ins)), part)
        own.update(zip(zip(op.outs, link.outs, strict=True), results, strict=True))
    return [own[it, made_as(it, plan.links)] for it in wanted]


def _read(known: Known, value: Value) -> Any:
    return known[value] if value.const is None else value.const


def _blank(value: Value, slot: Slot) -> Any:
    with value.maker.source():  # type: ignore[union-attr]
        return blank(value, slot)


def _joined(part: Part, value: Value, total: Any, piece: Any, slot: Slot) -> Any:
    with value.maker.source():  # type: ignore[union-attr]
        return joined(total, piece, slot, part)


def _typed(x: Any, aval: Any) -> Any:
    """A weak type decides what later arithmetic is promoted to."""
    if getattr(jax.typeof(x), "weak_type", None) == getattr(aval, "weak_type", None):
        return x
    convert = lax.convert_element_type_p.bind
    return convert(x, new_dtype=aval.dtype, weak_type=aval.weak_type, sharding=None)


def _tell(value: Value, axis: int, length: int) -> None:
    for observer in observers:
        observer(value, axis, length)
