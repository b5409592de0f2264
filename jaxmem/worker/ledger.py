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
    calls: list[ProgramCall], operations: list[tuple[int, Program | None, Any]]
) -> list[ProgramCall]:
    """With each eager equation after so many calls. A small one has no program.

    Its outputs are held until their last use, or else until the next call, which makes again those
    that the trainer keeps. Their numbers are negative, to be apart from the ledger's.
    """
    merged = []
    for position in range(len(calls) + 1):
        between = [(program, equation) for n, program, equation in operations if n == position]
        last_use = {id(v): equation for _, equation in between for v in equation.invars}
        numbers, freed, made = dict[int, int](), list[int](), dict[int, list[int]]()
        for program, equation in between:
            outputs = [
                [numbers.setdefault(id(v), -1 - len(numbers)), size_of(v.aval)]
                for v in equation.outvars
                if size_of(v.aval) >= _SMALLEST
            ]
            if program:
                kept = [array for number, array in made.items() if number not in freed]
                merged.append(ProgramCall(program.name, program.site, freed, kept, outputs))
                freed, made = [], {}
            else:
                made.update((array[0], array) for array in outputs)
            spent = (id(v) for v in equation.invars if last_use[id(v)] is equation)
            freed += [numbers[key] for key in spent if key in numbers]
        for call in calls[position : position + 1]:
            merged.append(replace(call, freed=[*numbers.values(), *call.freed]))
    return merged
