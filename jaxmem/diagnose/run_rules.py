"""Findings that a run's timeline shows. They serve as live warnings and in the record alike."""

from collections import Counter

from ..core.budget import Budget
from ..core.finding import Finding
from ..core.sizes import GIB, MIB, format_duration, format_size
from ..machine.allocator import OLD_FRACTION
from ..record.model import Run
from ..record.timeline import Timeline
from ..sizing.trend import Growth, steady_growth

# Brax itself compiles its epoch and its evaluator twice each.
REPEATED_COMPILES = 4
_ENDING_SAMPLES, _ENDING_SECONDS = 10, 5.0


def settled_from(timeline: Timeline) -> float:
    """When start-up ended: after the last compilation, but for a function that never stops being
    compiled, and for what a job that had been running for long does in its last moments."""
    (name, _), count = _most_compiled(timeline)
    endless = name if count >= REPEATED_COMPILES else None
    events = [
        event
        for event in timeline.events
        if event["kind"] in ("compiled", "phase")
        and str(event.get("name")).split()[-1:] != [endless]
    ]
    end = timeline.samples[-1].t if timeline.samples else 0
    earlier = [event for event in events if event["t"] < end - _ENDING_SECONDS]
    if (
        earlier
        and str(earlier[-1].get("name")).startswith("running")
        and end - earlier[-1]["t"] > end / 4
    ):
        events = earlier
    first = [event["t"] for event in timeline.of_kind("compiled")[:1]]
    return max([*first, *(event["t"] for event in events)], default=0)


def growth_of(timeline: Timeline, account: str = "host") -> Growth | None:
    start = settled_from(timeline)
    readings = ((s.t, getattr(s, account)) for s in timeline.samples if s.t > start)
    points = [(t, size) for t, size in readings if size is not None]
    # A process frees its memory as it ends, which says nothing of the trend before.
    tail = points[-_ENDING_SAMPLES:]
    end = max(reversed(tail), key=lambda point: point[1])[0] if tail else 0
    return steady_growth([point for point in points if point[0] <= end])


def _growing(timeline: Timeline, account: str, what: str, limit: int | None) -> str | None:
    growth = growth_of(timeline, account)
    if growth is None:
        return None
    now = next(v for s in reversed(timeline.samples) if (v := getattr(s, account)) is not None)
    message = (
        f"{what} has grown steadily by {format_size(growth.rate * 60)} a minute for"
        f" {format_duration(growth.seconds)}."
    )
    if limit and limit > now:
        left = format_duration((limit - now) / growth.rate)
        message += f" At that rate it reaches the limit of {format_size(limit)} in {left}."
    return message


def _most_compiled(timeline: Timeline) -> tuple[tuple[str, str | None], int]:
    counts = Counter((e.get("name", ""), e.get("site")) for e in timeline.of_kind("compiled"))
    return counts.most_common(1)[0] if counts else (("", None), 0)


def diagnose_run(
    run: Run, timeline: Timeline, budget: Budget, max_mappings: int | None
) -> list[Finding]:
    findings = []
    (name, site), compiles = _most_compiled(timeline)
    repeated = compiles >= REPEATED_COMPILES
    card, last = budget.device, timeline.samples[-1] if timeline.samples else None

    accounts = [("host", "Host memory", min(budget.host.bytes, budget.machine.bytes))]
    accounts += [("pool", "XLA's GPU pool", card.pool.bytes)] if card else []
    for account, what, limit in accounts:
        growth, message = growth_of(timeline, account), _growing(timeline, account, what, limit)
        # One long program fills the outputs that its plan already covers.
        planned = account == "host" and last and last.host <= run.host_promised and not repeated
        if growth and message and not planned:
            fix = "Look for what each iteration keeps: trajectories, metrics, figures or new jits."
            findings.append(
                Finding("steady-growth", message, growth.grown, site if repeated else None, fix)
            )

    if repeated:
        times = [
            e["t"]
            for e in timeline.of_kind("compiled")
            if (e.get("name"), e.get("site")) == (name, site)
        ]
        sizes = [s.host for s in timeline.samples if times[0] <= s.t <= times[-1] + 1] or [0]
        message = f"{name} has been compiled {compiles} times. Each executable takes host memory."
        fix = "Call jax.jit once, outside the loop or callback, and keep shapes and dtypes fixed."
        findings.append(Finding("recompilation", message, max(0, sizes[-1] - sizes[0]), site, fix))

    mappings = max((s.mappings or 0 for s in timeline.samples), default=0)
    if max_mappings and mappings >= 0.8 * max_mappings:
        message = (
            f"The job has {mappings:,} of the {max_mappings:,} memory mappings that Linux allows."
            " At the limit, allocations fail with RAM to spare."
        )
        fix = "Compile less often, call jax.clear_caches(), or raise vm.max_map_count."
        findings.append(Finding("mapping-count", message, 0, site if repeated else None, fix))

    compiling = run.phase_peaks.get("compiling", 0)
    after = last.host if last and run.phase.startswith("running") else compiling
    above = compiling - max(run.phase_peaks.get("running", 0), after)
    died_there = run.account == "host" and run.phase.startswith("compiling") and not repeated
    if above >= 512 * MIB or died_there:
        message = (
            f"The host's peak, {format_size(compiling)}, came while compiling, not while training."
        )
        fix = "Close over fewer arrays, and use lax.scan in place of unrolled Python loops."
        findings.append(
            Finding("compile-peak", message, compiling if died_there else above, None, fix)
        )

    if card and card.free is not None and run.outside_peak is not None:
        own = run.outside_peak - (card.total - card.free)
        growing = _growing(
            timeline, "outside", "GPU memory outside XLA's pool", card.total - card.preallocated
        )
        if growing or own >= 2 * GIB:
            message = growing or f"The job holds {format_size(own)} of the card outside XLA's pool."
            fix = f"Leave it more room with a lower {OLD_FRACTION}. With Warp, lower naconmax too."
            findings.append(Finding("outside-pool", message, max(own, 0), None, fix))
    return findings
