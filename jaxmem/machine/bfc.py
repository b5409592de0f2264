"""XLA's pool allocator (BFC) as pure functions: which requests it can serve, and which not.

A pool is a tuple of regions, each taken from the driver in one piece. A request needs one free
chunk, and chunks merge only within a region. `tests/test_stand_in.py` holds this against XLA's own.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..core.budget import PoolRules
from ..core.sizes import MIB

_UNIT = 256
_FIRST_REGION = 2 * MIB
_MOST_SLACK = 128 * MIB


class Chunk(NamedTuple):
    size: int
    owner: Hashable = None  # None while it is free


Region = tuple[Chunk, ...]


@dataclass(frozen=True)
class Pool:
    rules: PoolRules
    regions: tuple[Region, ...] = ()
    next_region: int = _FIRST_REGION  # of a pool that grows

    @property
    def reserved(self) -> int:
        return sum(chunk.size for region in self.regions for chunk in region)

    @property
    def in_use(self) -> int:
        return sum(c.size for region in self.regions for c in region if c.owner is not None)

    @property
    def largest_room(self) -> int:
        """The largest request that would be served."""
        kept = _without_idle_regions(self) if self.rules.releases else self
        holes = [c.size for region in self.regions for c in region if c.owner is None]
        return max([*holes, _unclaimed(kept)])


def allocate(pool: Pool, owner: Hashable, size: int) -> Pool | None:
    """None if XLA would raise RESOURCE_EXHAUSTED."""
    size = max(-(-size // _UNIT), 1) * _UNIT
    served = _place(pool, owner, size) or _place(_extended(pool, size), owner, size)
    if served is None and pool.rules.releases:
        return _place(_extended(_without_idle_regions(pool), size), owner, size)
    return served


def allocate_all(pool: Pool | None, requests: Iterable[tuple[Hashable, int]]) -> Pool | None:
    for owner, size in requests:
        pool = pool and allocate(pool, owner, size)
    return pool


def free(pool: Pool, owners: Iterable[Hashable]) -> Pool:
    gone, regions = set(owners), []
    for region in pool.regions:
        chunks: list[Chunk] = []
        for chunk in region:
            if chunk.owner is not None and chunk.owner not in gone:
                chunks.append(chunk)
            else:
                before = chunks.pop().size if chunks and chunks[-1].owner is None else 0
                chunks.append(Chunk(before + chunk.size))
        regions.append(tuple(chunks))
    return replace(pool, regions=tuple(regions))


def _unclaimed(pool: Pool) -> int:
    return (pool.rules.limit - pool.reserved) // _UNIT * _UNIT


def _without_idle_regions(pool: Pool) -> Pool:
    used = (r for r in pool.regions if any(chunk.owner is not None for chunk in r))
    return replace(pool, regions=tuple(used))


def _extended(pool: Pool, size: int) -> Pool:
    """With a new region for `size`, if the limit leaves room. Regions double."""
    room, region = _unclaimed(pool), pool.next_region
    if size > room:
        return pool
    if not (pool.rules.grows or pool.regions):
        first = int(room * pool.rules.first_share) // _UNIT * _UNIT
        pool = replace(pool, regions=((Chunk(first),),))
        return pool if size <= first else _extended(pool, size)
    while region < size:
        region *= 2
    following = region if region > pool.next_region else 2 * region
    regions = (*pool.regions, (Chunk(min(region, room)),))
    return replace(pool, regions=regions, next_region=following)


def _place(pool: Pool, owner: Hashable, size: int) -> Pool | None:
    """In the smallest free chunk that holds it. A chunk under twice its size may go to it whole."""
    holes = [
        (pool.rules.keeps_end and c == len(region) - 1, chunk.size, r, c)
        for r, region in enumerate(pool.regions)
        for c, chunk in enumerate(region)
        if chunk.owner is None and chunk.size >= size
    ]
    if not holes:
        return None
    is_end, room, r, c = min(holes)
    splits = room > size and (is_end or room >= 2 * size or room - size >= _MOST_SLACK)
    parts = (Chunk(size, owner), Chunk(room - size)) if splits else (Chunk(room, owner),)
    region = (*pool.regions[r][:c], *parts, *pool.regions[r][c + 1 :])
    return replace(pool, regions=(*pool.regions[:r], region, *pool.regions[r + 1 :]))
