"""What compiling each large program took of the heap, so that later dry runs need not pay it."""

import math
from collections import Counter

# --chunk, and some sizes, add a few operations to a program.
_ALIKE = 0.05


class Heaps:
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
