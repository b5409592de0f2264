"""Size a job that cannot be planned, by running it under the gate until it is steady."""

from typing import Any

from ..core.estimate import Estimate, Peak
from ..core.sizes import KIB, MIB
from ..diagnose.run_rules import REPEATED_COMPILES, growth_of
from ..record.model import Run
from ..sizing.trend import is_flat
from ..supervise.watch import Watch

# The short wait is for a job that leaves little doubt: it calls a large program again and again, and
# its memory does not creep. Anything else may be a first evaluation, a warm-up or a slow leak.
SHORT_WAIT, LONG_WAIT = 8.0, 45.0
_GROWING_SECONDS = 20.0


def is_steady(watch: Watch) -> bool:
    """The job has been running programs that it had started before, with flat memory, for a while."""
    seen, run = watch.seen, watch.run
    largest = max((program.plan.bytes for program in run.programs), default=0)
    # A script that has imported a Brax trainer is probably still on its way to it.
    expects_more = seen.trainer_imported and not seen.description
    in_main_loop = (
        seen.busy_calls_since_new >= 3 and largest >= run.host_peak / 4 and not expects_more
    )
    return (in_main_loop and _steady_for(watch, SHORT_WAIT, 256 * KIB)) or _steady_for(
        watch, LONG_WAIT, 2 * MIB
    )


def _steady_for(watch: Watch, window: float, slack: int) -> bool:
    seen, now = watch.seen, watch.elapsed
    if seen.compiling or now - seen.new_at < window:
        return False
    busy = [t for t in seen.busy_at if t > now - window]
    # Tracing, loading and sleeping are flat too, but run no programs.
    if len(busy) < 4 or busy[-1] - busy[0] < 0.6 * window:
        return False
    recent = [sample for sample in watch.recorder.timeline.samples if sample.t > now - window]
    # One long call fills outputs that its plan already covers.
    if seen.busy_calls_since_new == 0 and all(s.host <= watch.run.host_promised for s in recent):
        return True
    pool = [sample.pool or 0 for sample in recent]
    return is_flat([sample.host for sample in recent], slack) and is_flat(pool, slack)


def never_settles(watch: Watch) -> str | None:
    if max(watch.seen.compiles.values(), default=0) >= 5 * REPEATED_COMPILES:
        return "It keeps compiling the same function, so its memory has no peak."
    if watch.run.own_programs and watch.seen.busy_calls_since_new:
        growth = growth_of(watch.recorder.timeline) or growth_of(watch.recorder.timeline, "pool")
        if growth and growth.seconds >= _GROWING_SECONDS:
            return "Its memory keeps growing, so it has no peak."
    return None


class Patience:
    """`until`'s condition. It is asked very often, and thinks once a second."""

    def __init__(self, watch: Watch) -> None:
        self._watch, self._next = watch, 0.0
        self.steady = False
        self.gave_up: str | None = None

    def __call__(self) -> bool:
        if self._watch.elapsed >= self._next:
            self._next = self._watch.elapsed + 1
            self.steady, self.gave_up = is_steady(self._watch), never_settles(self._watch)
        return self.steady or bool(self.gave_up)


def estimate_from(
    run: Run, settings: dict[str, Any], env_args: dict[str, Any], card: str | None
) -> Estimate:
    """The larger of what was measured and what the gate saw planned."""
    host = Peak({"measured peak": run.host_peak}, run.phase, "measured")
    largest = max(run.programs, key=lambda p: p.resident + p.plan.added * p.devices, default=None)
    if largest and run.host_promised:
        added = min(largest.plan.added * largest.devices, run.host_promised)
        arrays = min(largest.plan.arguments * largest.devices, run.host_promised - added)
        terms = {
            "held when the program started": run.host_promised - added - arrays,
            "resident arrays": arrays,
            "outputs and scratch": added,
        }
        host = Peak(terms, f"running {largest.name}")
        if run.host_peak > run.host_promised:
            terms["measured beyond any plan"] = run.host_peak - run.host_promised
            host.basis = "measured"
    estimate = Estimate(settings, host, run.programs, env_args, at_least=run.outcome != "ok")
    estimate.idle_heap = run.idle_heap
    if card and run.platform not in (None, "cpu"):
        estimate.card = card
        if run.pool_peak is None and run.pool_promised is None:  # an allocator without statistics
            terms = {"outputs and scratch": estimate.plan_bytes}
        else:
            promised = run.pool_promised or 0
            terms = {"outputs and scratch": max(promised, run.pool_peak or 0)}
        measured = (run.pool_peak or 0) >= terms["outputs and scratch"]
        estimate.pool = Peak(terms, run.phase, "measured" if measured else "planned")
    return estimate
