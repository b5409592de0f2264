"""The order in which a traced trainer makes and drops its large arrays."""

import itertools
from dataclasses import replace
from typing import Any

from ..core.program import Program, ProgramCall
from ..core.sizes import KIB
from .jaxprs import size_of

_SMALLEST = 256 * KIB


class Ledger:
    def __init__(self, devices: int) -> None:
        self.calls: list[ProgramCall] = []
        self._devices, self._numbers = devices, itertools.count()
        # By id. The array is kept, or its id could be given to another.
        self._held: dict[int, tuple[int, Any]] = {}

    def begin(self, name: str, site: str | None, alive: list[Any]) -> None:
        """A program is called while the trainer refers to `alive`."""
        gone = self._held.keys() - map(id, alive)
        freed = [self._held.pop(key)[0] for key in gone]
        self.calls.append(ProgramCall(name, site, sorted(freed), self._add(alive[::-1]), []))

    def end(self, outputs: list[Any], donated: list[Any]) -> None:
        spare = [array for array in donated if id(array) in self._held]
        for output in outputs:
            kind = (output.shape, output.dtype)
            twin = next((n for n, old in enumerate(spare) if (old.shape, old.dtype) == kind), None)
            if twin is not None:
                self._held[id(output)] = self._held.pop(id(spare.pop(twin)))[0], output
        self.calls[-1].outputs = self._add(outputs)

    def _add(self, arrays: list[Any]) -> list[list[int]]:
        made = []
        for array in arrays:
            spread = array.shape[:1] == (self._devices,)
            size = size_of(array) // (self._devices if spread else 1)
            if size >= _SMALLEST and id(array) not in self._held:
                self._held[id(array)] = (number := next(self._numbers)), array
                made.append([number, size])
        return made


def with_operations(
    calls: list[ProgramCall], operations: list[tuple[int, Program, list[int]]]
) -> list[ProgramCall]:
    """With each eager operation after so many calls. Its arrays are held until the next step;
    those that the trainer keeps are then made again."""
    merged, last = [], list[int]()
    for position in range(len(calls) + 1):
        for _, program, sizes in (it for it in operations if it[0] == position):
            arrays = [[-n, size] for n, size in enumerate(sizes, 1)]
            merged.append(ProgramCall(program.name, program.site, last, [], arrays))
            last = [number for number, _ in arrays]
        for call in calls[position : position + 1]:
            merged.append(replace(call, freed=[*last, *call.freed]))
            last = []
    return merged
