"""Find the largest legal value that fits, over an injected `estimate` and `trial`.

Both report a load: memory needed over memory allowed, so that up to 1 fits. Memory need not be
monotone: a guess only ever chooses what to look at next, and the answer is a value that was seen.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

TOLERANCE = 0.03
_WORTH_A_LOOK = 0.02  # the least gain
_REACH = 1024  # how many times its last value a search may jump, when it sees no ceiling
_NEAR_MISS = 1.15
_CHANCE = 3  # times the noise


@dataclass(frozen=True)
class Load:
    total: float
    fixed: float = 0.0  # a guess at the part that does not grow with the value
    noise: float = 0.0  # by how much a trial may differ
    steady: float = 0.0  # at a guess, the arrays that do not grow with the value either
    squared: float = 0.0  # and those that grow with its square

    def growth_to(self, goal: float) -> float | None:
        """How many times the value would take the load there."""
        left = goal - self.fixed - self.steady
        linear = self.total - self.fixed - self.steady - self.squared
        root = linear + math.sqrt(max(0, linear**2 + 4 * self.squared * left))
        return 2 * left / root if root > 0 else None


def search(
    values: Sequence[int],
    start: int,
    estimate: Callable[[int], Load],
    trial: Callable[[int], float | None],
    known: Collection[int] = (),
    expect: Callable[[int], None] = lambda _: None,
) -> int | None:
    """`trial` returns None if none is wanted, and infinity if it ran out of memory.

    `known` are values that have been estimated already. `expect` is told of a likely answer before that is.
    """
    if not values:
        return None
    state = _Search(values, estimate)
    for value in [it for it in known if it in values] or [start]:
        state.look(min(max(bisect_right(values, value) - 1, 0), len(values) - 1))
    failures = 0
    while (index := state.best(expect)) is not None:
        measured = trial(values[index])
        if measured is None or measured <= 1:
            return values[index]
        failures += 1
        state.correct(index, measured, failures)
    return None


class _Search:
    def __init__(self, values: Sequence[int], estimate: Callable[[int], Load]) -> None:
        self.values, self.estimate = values, estimate
        self.loads: dict[int, Load] = {}
        self.error = 0.0  # by how much trials have exceeded their estimates
        self.ceiling = len(values)  # no trial is repeated above one that failed

    def look(self, index: int) -> None:
        self.loads[index] = self.estimate(self.values[index])

    def load(self, index: int) -> float:
        return self.loads[index].total + self.error

    def correct(self, index: int, measured: float, failures: int) -> None:
        estimated = self.loads[index].total
        self.ceiling = index
        if math.isfinite(measured):
            self.error = max(self.error, measured - estimated)
        # A stopped trial gives no figure, and a figure may mislead: back off further each time.
        if failures > 1 or not math.isfinite(measured):
            share = 0.8 if failures == 1 else 0.5
            self.ceiling = min(index, max(1, bisect_right(self.values, self.values[index] * share)))

    def best(self, expect: Callable[[int], None]) -> int | None:
        """Estimate until the largest value that seems to fit is known."""
        widths: list[float] = []
        while True:
            seen = [i for i in self.loads if i < self.ceiling]
            low = max((i for i in seen if self.load(i) <= 1), default=None)
            high = min((i for i in seen if i > (-1 if low is None else low)), default=self.ceiling)
            widths.append(self._width(low, high))
            # Interpolation can crawl; if it has not halved the gap in three looks, bisect.
            stalled = len(widths) > 3 and widths[-1] > widths[-4] / 2
            index = self._next(low, high, stalled)
            if index is None:
                return low
            if (target := self._crossing(low, high)) and 0.9 < self.values[index] / target <= 1:
                expect(self.values[index])
            self.look(index)

    def _width(self, low: int | None, high: int) -> float:
        return math.log(self.values[min(high, len(self.values) - 1)] / self.values[low or 0])

    def _next(self, low: int | None, high: int, stalled: bool) -> int | None:
        values, floor = self.values, -1 if low is None else low
        if high - floor <= 1:
            return self._past_a_bump(low, high)
        if low is not None and high < len(values) and values[high] <= values[low] * (1 + TOLERANCE):
            return None
        target = crossing = self._crossing(low, high)
        slack = max(TOLERANCE, 1 - self._aim() + _WORTH_A_LOOK)
        trusted = low is not None and len(self.loads) > 1 and self.load(low) > 1 - slack
        close = trusted and target is not None and 0 <= target / values[floor] - 1 <= slack
        if close and values[floor + 1] <= values[floor] * (1 + TOLERANCE):
            return None
        if low is None and target is not None and target < values[0]:
            return 0
        if high == len(values) and low is not None:
            reach = values[low] * (_REACH if target else 4)
            target = reach if target is None or stalled else min(target, reach)
        elif target is None or stalled or not values[max(floor, 0)] <= target <= values[high]:
            target = math.sqrt(values[max(floor, 0)] * values[high])
        else:
            target *= self._aim()
        if high == len(values) and target < values[-1]:
            target *= self._aim()
        index = max(bisect_right(values, target) - 1, floor + 1)
        # Rounding down must not leave it so far under the ceiling that it takes another look.
        if crossing and index + 1 < high and target < values[index + 1] <= crossing:
            index += values[index] * (1 + TOLERANCE) < crossing <= target * (1 + TOLERANCE)
        return min(index, high - 1)

    def _aim(self) -> float:
        """Far enough under the ceiling that noise rarely costs a second trial; within tolerance."""
        doubts = (load.noise / (1 - load.fixed) for load in self.loads.values() if load.fixed < 1)
        doubt = max(doubts, default=0)
        return 1 - min(max(doubt, TOLERANCE / 6), TOLERANCE * 5 / 6)

    def _crossing(self, low: int | None, high: int) -> float | None:
        """Where the nearest load's own curve reaches 1, or a line through the two nearest."""
        known = [i for i in self.loads if math.isfinite(self.loads[i].total)]
        ends = [i for i in (low, high) if i in known]
        rest = sorted(set(known) - set(ends), key=lambda i: abs(i - (high if low is None else low)))
        points = [(self.values[i], self.load(i)) for i in (ends + rest)[:2]]
        if len(points) == 2:  # at small sizes, chance in the fixed part would decide the slope
            near, far = (self.loads[i] for i in (ends + rest)[:2])
            if abs(chance := far.fixed - near.fixed) <= _CHANCE * near.noise:
                points[1] = (points[1][0], points[1][1] - chance)
        nearest = min(ends or known, key=lambda i: abs(self.load(i) - 1), default=None)
        if nearest is not None and (len(points) == 1 or self._is_curved(nearest)):
            growth = self.loads[nearest].growth_to(1 - self.error)
            return None if growth is None else self.values[nearest] * growth
        if len(points) < 2:
            return None
        (x0, y0), (x1, y1) = points
        slope = (y1 - y0) / (x1 - x0)
        return x0 + (1 - y0) / slope if slope > 0 else None

    def _is_curved(self, index: int) -> bool:
        return self.loads[index].squared > self.loads[index].total / 4

    def _past_a_bump(self, low: int | None, high: int) -> int | None:
        """A larger size can take less than a smaller, so a miss is not always the end."""
        if low is None:
            # Nothing fits so far, not even the smallest. Try the middle, if it may be better there.
            middle = bisect_left(self.values, math.sqrt(self.values[0] * self.values[-1]))
            hopeful = self.ceiling > middle and min(load.fixed for load in self.loads.values()) < 1
            short = len(self.values) <= 64
            return middle if short and hopeful and middle not in self.loads else None
        beyond = high + 1
        if beyond < self.ceiling and beyond not in self.loads and self.load(high) <= _NEAR_MISS:
            # Only if the miss is above the trend of the values below it.
            below = max((i for i in self.loads if i < low), default=None)
            if below is not None:
                rise = self.load(low) - self.load(below)
                slope = rise / (self.values[low] - self.values[below])
                if self.load(low) + slope * (self.values[beyond] - self.values[low]) <= 1:
                    return beyond
        return None
