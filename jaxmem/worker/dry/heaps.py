"""What compiling each program took of the heap, so that later dry runs need not pay it."""

import math
from collections import Counter

from .. import memory
from .ledger.book import Book, Compilation

Taken = tuple[int, int, int]  # how far RSS rose, what stays in use, and all that then lies idle
# --chunk, and some sizes, add a few operations to a program.
_ALIKE = 0.05


class KnownHeaps:
    def __init__(self, known: dict[str, list[int]]) -> None:
        self._known = known
        self.before: Counter[str] = Counter()  # their idle heap is reused, so the order matters

    def next(self, name: str, operations: int, constants: int) -> tuple[str, list[int] | None]:
        """The key of one more compilation, and what the same one took in an earlier dry run."""
        self.before[kind := f"{name} {operations} {constants}"] += 1
        turn = self.before[kind]
        for step in range(int(operations * _ALIKE) + 1):
            for other in (operations + step, operations - step):
                if heap := self._known.get(f"{name} {other} {constants} {turn}"):
                    scale = operations / other if other < operations else 1
                    return f"{kind} {turn}", [math.ceil(size * scale) for size in heap]
        return f"{kind} {turn}", None


class CompilerHeap:
    """Keeps the compiler's heap in the book as if every program had been compiled in full.

    `was_idle` is malloc's idle heap before a compilation. With none, all that it adds is in use.
    """

    def __init__(self, book: Book) -> None:
        self._book = book
        self._in_use = self._idle = 0  # what the compilations that were left out would have kept
        self._lent = 0  # of the latter, to the compilation in progress

    def reuse_idle(self) -> None:
        """A real compilation begins. It would have had the idle heap to grow into."""
        self._lent, self._idle = self._idle, 0
        self._book.skipped_compile_heap = self._in_use

    def measure(self, compilation: Compilation, was_idle: int | None) -> Taken:
        rise, in_use, idle = self._taken(compilation, was_idle, 0)
        lent, self._lent = self._lent, 0
        self._idle += max(0, lent - max(0, idle - (was_idle or 0)))
        self._book.skipped_compile_heap = self._in_use + self._idle
        return max(0, rise - lent), in_use, idle + self._idle * (was_idle is not None)

    def replay(self, compilation: Compilation, was_idle: int | None, known: list[int]) -> Taken:
        """`known` is what a full compilation took. This one was cheaper, or left out."""
        rise = max(0, compilation.start + known[0] - memory.rss())
        _, in_use, idle = self._taken(compilation, was_idle, rise)
        self._in_use += known[1] - in_use
        if was_idle is not None:  # later work reuses idle heap, so that does not add up
            self._idle = max(0, known[2] - idle)
        self._book.skipped_compile_heap = self._in_use + self._idle
        return known[0], known[1], known[2]

    def _taken(self, compilation: Compilation, was_idle: int | None, rise: int) -> Taken:
        now, idle = self._book.record_peak(rise), 0 if was_idle is None else memory.idle_heap()
        start = compilation.start
        return compilation.peak - start, now - start - (idle - (was_idle or 0)), idle
