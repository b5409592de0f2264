"""What a rehearsed job needs of XLA's pool on a GPU."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

from ..core.budget import PoolRules
from ..core.estimate import AUTOTUNING, COPIED_ARGUMENTS, SLACK, Peak
from ..core.program import Program, Rehearsal
from ..core.sizes import MIB
from ..machine import bfc

Step = tuple[
    list[tuple[Hashable, int]], list[Hashable]
]  # what is allocated, and then what is freed


def pool_peak(rehearsal: Rehearsal, rules: PoolRules | None, autotunes: bool) -> Peak:
    """The most that is in use at once."""
    peak = max(_phases(rehearsal, autotunes), key=lambda phase: phase.bytes)
    if rules and rules.grows:
        steps = list(_steps(rehearsal, autotunes))
        replayed = _replay(rules, steps) or _replay(replace(rules, limit=2**62), steps)
        peak.terms[SLACK] = max(0, (replayed or 0) - peak.bytes) // MIB * MIB
    return peak


def least_limit(rehearsal: Rehearsal, rules: PoolRules, autotunes: bool) -> int:
    """The smallest pool that serves every request. Holes can make it far more than the peak."""
    steps = list(_steps(rehearsal, autotunes))

    def serves(limit: int) -> bool:
        return _replay(replace(rules, limit=limit), steps) is not None

    # A larger pool can fail where a smaller does not, so the search starts from the real one.
    low, high = 0, rules.limit
    while not serves(high):
        low, high = high, 2 * high
    while high - low > max(MIB, high // 1000):
        middle = (low + high) // 2
        low, high = (low, middle) if serves(middle) else (middle, high)
    return high


def _phases(rehearsal: Rehearsal, autotunes: bool) -> Iterator[Peak]:
    for program in rehearsal.programs:
        held = {
            "resident arrays": program.resident_per_device,
            "arrays made with the env": rehearsal.held,
        }
        running = {
            "outputs and scratch": program.plan.added,
            "constants copied in": program.copied_constants,
            COPIED_ARGUMENTS: program.copied_arguments,
        }
        yield Peak({**held, **running}, f"running {program.name}")
        if autotunes and program.autotuning:
            terms = {**held, AUTOTUNING: max(map(sum, program.autotuning))}
            yield Peak(terms, f"autotuning {program.name}", "extrapolated")


def _steps(rehearsal: Rehearsal, autotunes: bool) -> Iterator[Step]:
    # Small arrays are left out, but for one that takes the first region as they would.
    yield [("small", 1)], []
    yield from map(_briefly, rehearsal.earlier)
    yield [("held", rehearsal.held)], []
    by_size = sorted(rehearsal.programs, key=lambda program: program.plan.bytes)
    programs, compiled = {(p.name, p.site): p for p in by_size}, set()
    for call in rehearsal.calls:
        program = programs[call.name, call.site]
        yield [], list(call.freed)
        yield [(owner, size) for owner, size in call.made], []
        if autotunes and id(program) not in compiled:
            compiled.add(id(program))
            yield from (_briefly(sizes) for sizes in program.autotuning)
        yield from _call(program, [(owner, size) for owner, size in call.outputs])


def _briefly(sizes: list[int]) -> Step:
    return [("brief", size) for size in sizes if size], ["brief"]


def _call(program: Program, outputs: list[tuple[Hashable, int]]) -> Iterator[Step]:
    yield _briefly([program.copied_arguments, program.copied_constants])[0], []
    yield sorted(outputs, key=lambda output: -output[1]), []
    yield _briefly([program.plan.scratch])


def _replay(rules: PoolRules, steps: list[Step]) -> int | None:
    """The most in use, slack included; None if a request fails."""
    pool, peak = bfc.Pool(rules), 0
    for requests, freed in steps:
        if (served := bfc.allocate_all(pool, requests)) is None:
            return None
        pool, peak = bfc.free(served, freed), max(peak, served.in_use)
    return peak
