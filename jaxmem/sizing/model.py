"""From a rehearsal to the peak of the whole process. `docs/estimate.md` gives the reasons."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..core.estimate import BASE, Estimate, Peak
from ..core.program import Program, Rehearsal
from ..core.sizes import GIB, MIB

# Thread stacks, malloc's per-thread arenas and the code pages that only a run touches.
RUNTIME = 24 * MIB
# Host copies of a closed-over array while a program compiles: the most that has been measured.
EMBEDDED_COPIES = 11
PASSED_COPIES = 2

# Allowances for a GPU. None has been measured on one.
CUDA_ON_HOST = int(1.5 * GIB)
CUDA_CONTEXT = int(0.75 * GIB)
WORKSPACE_SHARE = 0.05
WORKSPACE_LEAST = 64 * MIB


def estimate_process(
    rehearsal: Rehearsal,
    settings: dict[str, Any],
    env_args: dict[str, Any],
    card: str | None = None,
    present: bool = True,
) -> Estimate:
    """`card` names the GPU, if any; `present` says whether it did the compiling."""
    phases = list(_host_phases(rehearsal, card is None, present))
    host = max(phases, key=lambda peak: peak.bytes)
    unseen = sorted({name for program in rehearsal.programs for name in program.unseen})
    estimate = Estimate(
        settings, _tidy(host), rehearsal.programs, env_args, card=card, unseen=unseen
    )
    estimate.cached, estimate.embeds_constants = rehearsal.cached, rehearsal.embeds_constants
    estimate.process_start, estimate.idle_heap = rehearsal.start, rehearsal.idle_heap
    estimate.running_peak = max(p.bytes for p in phases if not p.phase.startswith("compiling"))
    if card:
        pools = (_pool(rehearsal, program, present) for program in rehearsal.programs)
        estimate.pool = _tidy(max(pools, key=lambda peak: peak.bytes))
        estimate.outside_pool = _tidy(_outside_pool(rehearsal))
        estimate.host.basis = "extrapolated"
    return estimate


def with_heap_of(first: Rehearsal, later: Rehearsal) -> Rehearsal:
    """Only a fresh process with default flags shows the heap, so the first rehearsal's stands."""
    known = {program.name: program for program in first.programs}
    for program in later.programs:
        same = known.get(program.name)
        program.compile_peak = same.compile_peak if same else 0
        # Whether it is compiled twice can change with the settings.
        if same and same.repeat_keeps and program.repeat_keeps:
            program.repeat_keeps, program.repeat_needs = same.repeat_keeps, same.repeat_needs
    return replace(first, programs=later.programs, cached=later.cached)


def _tidy(peak: Peak) -> Peak:
    peak.terms = {name: size for name, size in peak.terms.items() if size}
    return peak


def _host_phases(rehearsal: Rehearsal, on_cpu: bool, present: bool) -> Iterator[Peak]:
    programs = rehearsal.programs
    always = {"runtime (allowance)": RUNTIME, "the job's other processes": rehearsal.others}
    if not on_cpu:
        always["CUDA libraries (allowance)"] = CUDA_ON_HOST // (2 if present else 1)
    copies = EMBEDDED_COPIES if rehearsal.embeds_constants else PASSED_COPIES
    always["randomised model (extrapolated)"] = copies * max(p.unbuilt_constants for p in programs)
    again, kept_so_far = "second compilations (extrapolated)", 0

    yield Peak(
        {"imports, building the env and tracing": rehearsal.startup_peak, **always}, "starting"
    )
    for program in programs:
        arrays = program.resident if on_cpu else 0
        compiling = {"compiler's peak": program.compile_peak}
        if program.repeat_keeps:
            kept_so_far += program.repeat_keeps
            second = rehearsal.base + program.repeat_needs
            if second + kept_so_far > program.compile_peak:
                compiling = {"compiler's peak": second, again: kept_so_far}
        yield Peak({**compiling, **always, "resident arrays": arrays}, f"compiling {program.name}")
        terms = {BASE: rehearsal.base, **always, again: sum(p.repeat_keeps for p in programs)}
        if on_cpu:
            terms["resident arrays"] = arrays
            terms["outputs and scratch"] = program.plan.added * program.devices
            if not rehearsal.embeds_constants:
                terms["constants copied in"] = program.copied_constants
        yield Peak(terms, f"running {program.name}")


def _pool(rehearsal: Rehearsal, program: Program, present: bool) -> Peak:
    terms = {
        "resident arrays": program.resident_per_device,
        "arrays made with the env": rehearsal.held,
        "outputs and scratch": program.plan.added,
        "constants copied in": 0 if rehearsal.embeds_constants else program.copied_constants,
    }
    if not present:
        workspace = max(WORKSPACE_LEAST, int(WORKSPACE_SHARE * program.plan.scratch))
        terms["kernel workspace (allowance)"] = workspace
    return Peak(terms, f"running {program.name}")


def _outside_pool(rehearsal: Rehearsal) -> Peak:
    """Each executable keeps its own copy of its embedded constants, outside the pool."""
    embedded = sum(
        (program.constant_bytes + program.unbuilt_constants) * (2 if program.repeat_keeps else 1)
        for program in rehearsal.programs
    )
    terms = {
        "CUDA context and libraries (allowance)": CUDA_CONTEXT,
        "embedded constants": embedded if rehearsal.embeds_constants else 0,
    }
    return Peak(terms, "training", "extrapolated")


def fit_line(points: list[tuple[int, int]]) -> tuple[int, int] | None:
    """The fixed cost, and the cost of each unit, near the largest (value, bytes)."""
    if len(by_value := sorted(dict(points).items())) < 2:
        return None
    x1, y1 = by_value[-1]
    # Between close neighbours, the slope would be mostly noise.
    x0, y0 = max((point for point in by_value if point[0] <= x1 / 2), default=by_value[0])
    slope = (y1 - y0) / (x1 - x0)
    return round(y1 - slope * x1), round(slope)
