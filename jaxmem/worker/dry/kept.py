"""The job's memory as its loops see it, and what their skipped turns would have kept."""

import collections
import gc
import sys
import weakref
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.gap import Gap, unplanned
from ...core.sizes import MIB, format_size
from .. import memory
from ..probing.probes import MADE_UP, Memory
from ..probing.tracks import Level
from .arrays import Array, collect, tag_of
from .ledger.book import Block
from .state import DryRun, own_work

_NOTABLE = 16 * MIB


@dataclass
class _Entry:
    block: Block
    entry: int  # which time the loop was entered
    floor: float  # if the next entry starts with less than this, the job has let go


class Kept(Memory):
    def __init__(self, run: DryRun) -> None:
        self._run, self._book, self._real = run, run.book, 0
        self._entries: tuple[list[_Entry], list[_Entry]] = [], []  # on the host, and on the cards
        self._most: dict[tuple[str, int], int] = {}  # by loop and account
        self._doubtful: set[str] = set()

    def number(self, value: Any) -> Any:
        if (
            type(value) is not Array
            or value.size != 1
            or value.is_deleted()
            or not value.is_fully_addressable
        ):
            return None
        if tag_of(value).made_up:
            return MADE_UP
        with own_work():
            plain = np.asarray(value).item()
        return plain if type(plain) in (bool, int, float) else float(plain.real)

    def real(self) -> int:
        return self._real

    def level(self) -> Level:
        # A proof sizes nothing, and both of its runs must play the same turns.
        if self._run.recorder:
            return 0, 0
        collect()
        self._real = memory.heap_in_use() + memory.PYTHON_OBJECT * sys.getallocatedblocks()
        return self._real + self._book.unbacked, self._book.pool

    def keep(self, site: str, entry: int, size: Level, played: Level) -> None:
        memory.reserved.count_them()  # the skipped turns would have filled them
        level = self.level()
        for on_card, entries in enumerate(self._entries):
            before = (
                level[on_card]
                - sum(it.block.size for it in entries if it.block.book)
                - played[on_card]
            )
            # What an earlier entry into the loop kept may have been dropped since.
            for it in entries:
                if it.block.loop == site and it.entry != entry and it.floor > before:
                    it.block.release()
            entries[:] = [it for it in entries if it.block.book]
            if size[on_card] < 1:
                continue
            block = self._block(site, int(size[on_card]), bool(on_card), played[on_card])
            entries.append(_Entry(block, entry, before + played[on_card] / 2))
            total = sum(it.block.size for it in entries if it.block.loop == site)
            if total > _NOTABLE > self._most.get((site, on_card), 0) and _is_filling():
                self._doubtful.add(site)
            self._most[site, on_card] = max(total, self._most.get((site, on_card), 0))
        self._book.record_peak()

    def _block(self, site: str, size: int, on_card: bool, played: float) -> Block:
        """It goes by the name of the arrays that the played turns have kept most of."""
        book = self._book
        devices = tuple(device for device, held in book.pools.items() if held) if on_card else (0,)
        block = Block(size, devices, site=site, on_card=on_card, is_unbacked=True, loop=site)
        alike = collections.defaultdict(list)
        for it in book.listed():
            if it.on_card == on_card and not it.loop:
                alike[it.site, it.shape, it.dtype].append(it)
        kept = max(
            (it for it in alike.values() if len(it) > 2),
            key=lambda it: len(it) * it[0].size,
            default=None,
        )
        if kept and len(kept) * kept[0].size > played / 8:
            like = kept[len(kept) // 2]
            block = replace(
                block, shape=like.shape, dtype=like.dtype, site=like.site, like=weakref.ref(like)
            )
            weakref.finalize(like, Block.release, block).atexit = False
        book.add(block)
        if on_card:
            book.step(1, size, cards=devices)
        else:  # the skipped turns leave holes as the played ones did
            share = min(1, book.holes.between_kept / max(played, 1))
            book.holes.leave(block.number, int(size * share))
        return block

    def left_growing(self, site: str) -> None:
        what = "the later turns of a loop that a computed value ends, and that keeps more in each"
        self._run.gaps.add(unplanned("cut-short", "host", what, site))

    def gaps(self) -> list[Gap]:
        found = []
        for (site, on_card), size in list(self._most.items()):
            account: Any = "device" if on_card else "host"
            if size > _NOTABLE and site in self._doubtful:
                what = f"whether it goes on keeping more to its end, which would take {format_size(size)}"
                found.append(
                    replace(
                        unplanned("may-grow", account, what, site),
                        may_save=size,
                        closed_by_trial=False,
                    )
                )
        return found


def _is_filling() -> bool:
    """Whether a queue of bounded length is filling, so that the growth may stop."""
    queues = (it for it in gc.get_objects() if type(it) is collections.deque and it.maxlen)
    return any(32 <= len(it) < (it.maxlen or 0) for it in queues)
