"""Choose an axis for each large value, and order the program into loops that never store one.

A value that is needed whole, such as a mean over the batch, ends a loop. A later loop computes the
large values again.
"""

import heapq
import math
from collections import defaultdict
from dataclasses import dataclass, field

from .axes import THROUGH, link_with, made_as, scan_counts, slots_of, spread, units_of
from .flatten import Flat, Op, Value
from .links import POINTWISE, SUM, Link, Slot

_ADDING = ("add", "add_any", "transpose")
_STORED = 2
_FOLLOWED = 200  # operations; following all for each value would take quadratic time
_AS_GOOD = 0.9  # an axis that saves this share of the most is judged by its cost


@dataclass
class Loop:
    ops: list[Op]
    exits: list[Value]  # what it gathers or combines
    units: int


@dataclass
class Schedule:
    shards: int  # each is cut by itself
    links: dict[Op, Link] = field(default_factory=dict)
    unstored: dict[Value, int] = field(default_factory=dict)  # each with its axis
    steps: list[Op | Loop] = field(default_factory=list)

    def recipe(self, values: list[Value], within: set[Op] | None = None) -> list[Op]:
        """The operations that give parts of these, from what is stored and from those `within`."""
        found, waiting = set[Op](), [it.maker for it in values]
        while waiting:
            if (op := waiting.pop()) and op not in found:
                found.add(op)
                for value, slot in zip(op.ins, self.links[op].ins, strict=True):
                    is_near = within and value.maker in within and self.flows(value, slot)
                    waiting += [value.maker] * bool(is_near or value in self.unstored)
        return sorted(found, key=lambda op: op.number)

    def flows(self, value: Value, slot: Slot) -> bool:
        return type(slot) is int and made_as(value, self.links) == slot


def schedule(flat: Flat, largest: int, shards: int) -> Schedule:
    found = Schedule(shards)
    _choose_axes(flat, largest, found)
    _order(flat, found)
    _share_totals(flat, found)
    return found


def is_taken_by_steps(op: Op, value: Value, axis: Slot) -> bool:
    """A scan takes a row of each input at a step, and can compute that row then."""
    return op.name == "scan" and axis == 0 and value not in op.ins[: sum(scan_counts(op))]


def _choose_axes(flat: Flat, largest: int, found: Schedule) -> None:
    made = [value for op in flat.ops for value in op.outs if value.bytes > largest and value.users]
    free = set(made) - _on_the_way_out(flat)
    for seed in sorted(made, key=lambda it: -it.bytes):
        if seed not in free or _is_a_view(seed, free):
            continue
        ways = [_Way(flat, seed, axis, free, found) for axis in range(len(seed.shape))]
        ways = [it for it in ways if seed in it.unstored]
        free.discard(seed)
        if ways:
            most = max(it.saved for it in ways)
            good = [it for it in ways if it.saved >= most - abs(most) * (1 - _AS_GOOD)]
            best = min(good, key=_Way.cost) if len(good) > 1 else good[0]
            found.links |= best.route.links
            found.unstored |= best.unstored
            free -= {*best.unstored, *best.stored}


def _on_the_way_out(flat: Flat) -> set[Value]:
    """The results, and what XLA turns into them in place, as it does an optimiser's update."""
    found = set(flat.outs)
    for op in reversed(flat.ops):
        if (op.name in POINTWISE or op.name == "transpose") and not found.isdisjoint(op.outs):
            found.update(it for it in op.ins if math.prod(it.shape) == math.prod(op.outs[0].shape))
    return found


class _Way:
    """What follows from cutting one value along one axis."""

    def __init__(self, flat: Flat, seed: Value, axis: int, free: set[Value], found: Schedule):
        def goes_on(value: Value, slot: Slot) -> bool:
            if value not in free or type(slot) is not int:
                return False
            plain = (op for op in (value.maker, *value.users) if op and op.name not in THROUGH)
            return all(link_with(op, slots_of(op, value, slot)) for op in plain)

        self._flat, self.route = flat, spread({seed: axis}, goes_on)
        links = self.route.links
        for op in list(links):  # an earlier choice has these
            if op in found.links or not found.unstored.keys().isdisjoint(op.ins):
                del links[op]
        units = self.route.units or 1
        self.unstored = {
            value: slot
            for value, slot in self.route.held.items()
            if type(slot) is int and found.shards % units and _is_served(value, slot, links, units)
        }
        around = {value for op in links for value in op.slots if value in free}
        self.stored = around - self.unstored.keys()
        # XLA fuses most values away, so one that is stored outweighs several that are not.
        weights = {**dict.fromkeys(self.unstored, 1), **dict.fromkeys(self.stored, -_STORED)}
        self.saved = sum(n * it.bytes for it, n in weights.items() if not _is_a_view(it, free))

    def cost(self) -> tuple[int, int]:
        """How often its values are computed, and the bytes that each part has to touch whole."""
        links, depth = self.route.links, defaultdict[Value, int](int)
        last, waiting, rounds = max(op.number for op in links), sorted(op.number for op in links), 0
        queued = set(waiting)
        while waiting:  # only what follows from a combined result is any deeper
            if len(queued) > _FOLLOWED + 4 * len(links):  # so much does that some will come back
                rounds += 1
                break
            op = self._flat.ops[heapq.heappop(waiting)]
            own = max((depth[it] for it in op.ins), default=0)
            slots = links[op].outs if op in links else [0] * len(op.outs)
            depth.update((v, own + (type(it) is str)) for v, it in zip(op.outs, slots, strict=True))
            rounds = max(rounds, own * (op in links))
            later = {it.number for value in op.outs if depth[value] for it in value.users}
            for number in (it for it in later - queued if it <= last):
                heapq.heappush(waiting, number)
            queued |= later
        ends = (it for op, link in links.items() for it in zip(op.slots, link.slots, strict=True))
        return rounds, sum(value.bytes for value, slot in ends if type(slot) is not int)


def _is_a_view(value: Value, free: set[Value]) -> bool:
    """Of a value that is stored anyway. It takes no memory of its own."""
    while (op := value.maker) and op.name in ("reshape", "squeeze", "transpose") and value in free:
        order = op.params.get("permutation") or (op.name == "reshape" and op.params["dimensions"])
        long = [axis for axis in order or () if op.ins[0].shape[axis] > 1]
        if long != sorted(long):
            return False
        value = op.ins[0]
    return value not in free


def _is_served(value: Value, axis: int, links: dict[Op, Link], units: int) -> bool:
    def takes(op: Op) -> bool:
        if op not in links:
            return is_taken_by_steps(op, value, axis) and units % op.params["length"] == 0
        return all(links[op].ins[n] == axis for n in slots_of(op, value, axis))

    return made_as(value, links) == axis and all(map(takes, value.users))


def _order(flat: Flat, found: Schedule) -> None:
    """Each stage has whole operations, and then loops."""
    stage: dict[Op | None, int] = {None: 0}
    stages, after_effects = defaultdict[int, list[Op]](list), 0

    def ready(op: Op, link: Link | None) -> int:
        slots = zip(op.ins, link.ins if link else [None] * len(op.ins), strict=True)
        waits = ((v, v.maker in found.links and not found.flows(v, slot)) for v, slot in slots)
        return max((stage[value.maker] + it for value, it in waits), default=0)

    for op in flat.ops:
        # Small values stay in the loop where they can, so that fewer loops are needed.
        for value in op.ins if op not in found.links else ():
            link = _following(op, value, found)
            if link and ready(op, link) == stage[value.maker]:
                found.links[op] = link
                break
        stage[op] = ready(op, found.links.get(op))
        if op.eqn.effects:
            stage[op] = after_effects = max(stage[op], after_effects)
        stages[stage[op]].append(op)
    needed = set(flat.outs)
    for number in sorted(stages, reverse=True):
        cut = {op for op in stages[number] if op in found.links}
        whole = [op for op in stages[number] if op not in cut]
        exits = [it for op in stages[number] if op in cut for it in op.outs if it in needed]
        loops = _loops(exits, cut, found)
        by_steps = found.recipe([it for op in whole for it in op.ins if it in found.unstored])
        for ops in (whole, by_steps, *(loop.ops for loop in loops)):
            needed.update(it for op in ops for it in op.ins if it not in found.unstored)
        found.steps[:0] = [*whole, *loops]


def _following(op: Op, value: Value, found: Schedule) -> Link | None:
    axis = made_as(value, found.links)
    if type(axis) is not int or any(it in found.unstored for it in op.ins):
        return None
    link = link_with(op, slots_of(op, value, axis))
    if not link or found.shards % units_of(op, link) == 0:
        return None
    whole = (out for out, it in zip(op.outs, link.outs, strict=True) if type(it) is not int)
    return link if all(it.bytes <= value.bytes for it in whole) else None


def _loops(exits: list[Value], stage: set[Op], found: Schedule) -> list[Loop]:
    """Operations share a loop if a part passes from one to the other."""
    ops, group = found.recipe(exits, stage), dict[Op, Op]()

    def root(op: Op) -> Op:
        while group[op] is not op:
            group[op] = group[group[op]]
            op = group[op]
        return op

    for op in ops:
        group[op] = op
        for value, slot in zip(op.ins, found.links[op].ins, strict=True):
            if value.maker in group and found.flows(value, slot):
                group[root(value.maker)] = root(op)
    loops = {root(op): Loop([], [], 0) for op in ops}
    for op in ops:
        loop = loops[root(op)]
        loop.ops.append(op)
        loop.units = math.gcd(loop.units, units_of(op, found.links[op]))
    for value in exits:
        loops[root(value.maker)].exits.append(value)  # type: ignore[arg-type]
    return list(loops.values())


def _share_totals(flat: Flat, found: Schedule) -> None:
    """Sums that are only added up share one total in their loop, as do a shared weight's gradients."""
    loops = [it for it in found.steps if isinstance(it, Loop)]
    loop_of = {it: loop for loop in loops for it in loop.exits if made_as(it, found.links) == SUM}
    results, moved, spent = set(flat.outs), set[Op](), set[Value]()
    for op in (it for it in flat.ops if it.name in _ADDING and it not in found.links):
        loop, *others = (loop_of.get(it) for it in op.ins)
        are_terms = all(
            it.users == [op] and it not in results and it.bytes == op.outs[0].bytes for it in op.ins
        )
        if not (loop and are_terms and all(it is loop for it in others)):
            continue
        loop_of[op.outs[0]] = loop
        waiting = [op] if others else []  # a transpose moves only for the sake of an addition
        while waiting:
            if (term := waiting.pop()) not in found.links:
                found.links[term] = Link((SUM,) * len(term.ins), (SUM,))
                moved.add(term)
                spent.update(term.ins)
                waiting += [it.maker for it in term.ins if it.maker]
    for op in sorted(moved, key=lambda it: it.number):
        loop_of[op.outs[0]].ops.append(op)
        loop_of[op.outs[0]].exits += op.outs
    for loop in loops:
        loop.exits = [it for it in loop.exits if it not in spent]
    found.steps = [it for it in found.steps if isinstance(it, Loop) or it not in moved]
