"""A real run as its own estimate."""

from typing import Any

from ..core.estimate import ADDED, COPIED_ARGUMENTS, RESIDENT, Estimate, Peak
from ..record.model import Run


def estimate_from(
    run: Run, settings: dict[str, Any], env_args: dict[str, Any], card: str | None
) -> Estimate:
    """The larger of what was measured and what the gate saw planned."""
    host = Peak({"measured peak": run.host_peak}, run.phase, "measured")
    largest = max(run.programs, key=lambda p: p.resident + p.added * p.devices, default=None)
    if largest and run.host_promised:
        added = min(largest.plan.added * largest.devices, run.host_promised)
        copied = min(largest.copied_arguments * largest.devices, run.host_promised - added)
        rest = run.host_promised - added - copied
        arrays = min(largest.plan.arguments * largest.devices - copied, rest)
        terms = {
            "held when the program started": rest - arrays,
            RESIDENT: arrays,
            ADDED: added,
            **({COPIED_ARGUMENTS: copied} if copied else {}),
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
            terms = {ADDED: estimate.plan_bytes}
        else:
            promised = run.pool_promised or 0
            terms = {ADDED: max(promised, run.pool_peak or 0)}
        measured = (run.pool_peak or 0) >= terms[ADDED]
        estimate.pool = Peak(terms, run.phase, "measured" if measured else "planned")
    return estimate
