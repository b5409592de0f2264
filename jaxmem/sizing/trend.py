"""Tell steady growth from a step, a spike or noise."""

from dataclasses import dataclass
from itertools import pairwise

from ..core.sizes import MIB

_PARTS = 6
LEAST_GROWTH = 24 * MIB
LEAST_SECONDS = 6.0


@dataclass(frozen=True)
class Growth:
    rate: float  # bytes a second
    grown: int
    seconds: float


def steady_growth(points: list[tuple[float, int]]) -> Growth | None:
    """Whether the floor of (seconds, bytes) has kept rising, over all of it or its later parts."""
    for share in (1, 2, 4):
        if points and (growth := _rising(_last(points, share))):
            return growth
    return None


def _last(points: list[tuple[float, int]], share: int) -> list[tuple[float, int]]:
    start = points[-1][0] - (points[-1][0] - points[0][0]) / share
    return [point for point in points if point[0] >= start]


def _rising(points: list[tuple[float, int]]) -> Growth | None:
    start, seconds = points[0][0], points[-1][0] - points[0][0]
    if seconds < LEAST_SECONDS:
        return None
    floors: dict[int, int] = {}
    for t, size in points:
        part = min(int((t - start) / seconds * _PARTS), _PARTS - 1)
        floors[part] = min(floors.get(part, size), size)
    if len(floors) < _PARTS:
        return None
    rises = [after - before for before, after in pairwise(floors.values())]
    grown = sum(rises)
    # A warm-up rises too, but less and less; a leak's late rises are like its early ones.
    if grown < LEAST_GROWTH or min(rises) < grown / len(rises) / 4:
        return None
    return Growth(grown / (seconds * len(rises) / _PARTS), grown, seconds)


def is_flat(sizes: list[int], slack: int) -> bool:
    """False if both the floor and the peak are higher in the second half than in the first."""
    early, late = sizes[: len(sizes) // 2], sizes[len(sizes) // 2 :]
    if not early:
        return False
    return min(late) <= min(early) + slack or max(late) <= max(early) + slack
