"""From a rehearsal to the peak of the whole process. `docs/estimate.md` gives the reasons."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..core.budget import GpuTerms, PoolRules
from ..core.estimate import BASE, COPIED_ARGUMENTS, Estimate, Peak
from ..core.gap import Account, Gap, unplanned
from ..core.program import FAILED_AUTOTUNING, FOREIGN_CALLS, HOST_CALLBACKS, Program, Rehearsal
from ..core.sizes import MIB
from .pool import least_limit, pool_peak

# Thread stacks, malloc's per-thread arenas and the code pages that only a run touches.
RUNTIME = 24 * MIB
# Host copies of a closed-over array while a program compiles: the most that has been measured.
EMBEDDED_COPIES = 11
PASSED_COPIES = 2
# The most that a rematerialised plan for an absent card has been above the real card's.
REMATERIALISED_ERROR = 1.27


def estimate_process(
    rehearsal: Rehearsal,
    settings: dict[str, Any],
    env_args: dict[str, Any],
    gpu: GpuTerms | None = None,
) -> Estimate:
    """The peak of each account. `gpu` is None for a job on the CPU."""
    phases = list(_host_phases(rehearsal, gpu))
    host = max(phases, key=lambda peak: peak.bytes)
    estimate = Estimate(settings, _tidy(host), rehearsal.programs, env_args)
    estimate.add_gaps(list(_gaps(rehearsal.programs, gpu is not None)))
    estimate.cached, estimate.embeds_constants = rehearsal.cached, rehearsal.embeds_constants
    estimate.process_start, estimate.idle_heap = rehearsal.start, rehearsal.idle_heap
    estimate.running_peak = max(p.bytes for p in phases if not p.phase.startswith("compiling"))
    if gpu:
        estimate.card = gpu.card
        estimate.pool = _tidy(pool_peak(rehearsal, gpu.rules, gpu.autotunes))
        estimate.pool_needed = _pool_needed(rehearsal, gpu.rules, gpu.autotunes)
        estimate.pool_needed_untuned = _pool_needed(rehearsal, gpu.rules, autotunes=False)
        if not gpu.compiled_on_it:
            estimate.add_gaps(list(_rematerialised(rehearsal.programs, estimate.pool_needed)))
        estimate.outside_pool = _tidy(_outside_pool(rehearsal, gpu))
        estimate.host.basis = "extrapolated"
    return estimate


def _pool_needed(rehearsal: Rehearsal, rules: PoolRules | None, autotunes: bool) -> int:
    in_use = pool_peak(rehearsal, None, autotunes).bytes
    return max(in_use, least_limit(rehearsal, rules, autotunes) if rules else 0)


def _rematerialised(programs: list[Program], needed: int) -> Iterator[Gap]:
    largest = max(programs, key=lambda program: program.resident_per_device + program.added)
    if largest.rematerialised:
        what = f"how far XLA can shrink {largest.name} on the real card, where it chooses other kernels"
        saving = min(needed, int(largest.plan.bytes * (1 - 1 / REMATERIALISED_ERROR)))
        yield Gap("rematerialised", "device", what, source=largest.site, may_save=saving)


def _gaps(programs: list[Program], on_gpu: bool) -> Iterator[Gap]:
    sites = {what: program.site for program in reversed(programs) for what in program.unseen}
    if HOST_CALLBACKS in sites:
        yield unplanned("callback", "host", HOST_CALLBACKS, sites[HOST_CALLBACKS])
    if FAILED_AUTOTUNING in sites:
        yield unplanned("not-planned", "device", FAILED_AUTOTUNING, sites[FAILED_AUTOTUNING])
    if FOREIGN_CALLS in sites:
        account: Account = "outside-pool" if on_gpu else "host"
        yield unplanned("foreign-call", account, FOREIGN_CALLS, sites[FOREIGN_CALLS])


def with_heap_of(first: Rehearsal, later: Rehearsal) -> Rehearsal:
    """Only a fresh process with default flags shows the heap, so the first rehearsal's stands."""
    known = {program.name: program for program in first.programs}
    for program in later.programs:
        same = known.get(program.name)
        program.compile_peak = same.compile_peak if same else 0
        # Whether it is compiled twice can change with the settings.
        if same and same.repeat_keeps and program.repeat_keeps:
            program.repeat_keeps, program.repeat_needs = same.repeat_keeps, same.repeat_needs
    return replace(first, programs=later.programs, calls=later.calls, cached=later.cached)


def _tidy(peak: Peak) -> Peak:
    peak.terms = {name: size for name, size in peak.terms.items() if size}
    return peak


def _host_phases(rehearsal: Rehearsal, gpu: GpuTerms | None) -> Iterator[Peak]:
    programs, on_cpu = rehearsal.programs, gpu is None
    always = {"runtime (allowance)": RUNTIME, "the job's other processes": rehearsal.others}
    if gpu:
        always["CUDA libraries (allowance)"] = gpu.cuda_on_host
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
            terms[COPIED_ARGUMENTS] = program.copied_arguments * program.devices
            terms["constants copied in"] = program.copied_constants
        yield Peak(terms, f"running {program.name}")


def _outside_pool(rehearsal: Rehearsal, gpu: GpuTerms) -> Peak:
    """Each executable keeps its own copy of its embedded constants, outside the pool."""
    embedded = 0
    for program in rehearsal.programs:
        size = max(0, program.constant_bytes - program.passed_constants)
        size += program.unbuilt_constants if rehearsal.embeds_constants else 0
        embedded += size * (2 if program.repeat_keeps else 1)
    terms = {
        "CUDA context and libraries (allowance)": gpu.context,
        "embedded constants": embedded,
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
