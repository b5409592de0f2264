"""The values in a library's fusion are a gap for the verdict. A cause or a cure must see them as arrays."""

from dataclasses import replace

from ..core.budget import Budget
from ..core.estimate import Estimate
from ..core.phase import Phase


def as_if_stored(estimate: Estimate, budget: Budget) -> Estimate:
    """The same estimate, unless they outweigh their program's plan, and make a peak that is too high."""
    program = max(estimate.programs, key=lambda it: it.fused_bytes * it.devices, default=None)
    if not (program and program.attribution and program.fused_bytes > program.plan.bytes):
        return estimate
    added = (program.plan.added + program.fused_bytes) * program.devices
    host = estimate.host.with_terms({"added": added})
    if host.bytes <= max(estimate.host.bytes, budget.less_margin(budget.host.bytes)):
        return estimate
    found = program.attribution
    buffers = sorted([*found.buffers, *found.fused], key=lambda it: -it.bytes)
    stored = replace(
        program,
        plan=replace(program.plan, scratch=program.plan.scratch + program.fused_bytes),
        attribution=replace(found, buffers=buffers, fused=[]),
    )
    return replace(
        estimate,
        host=replace(host, phase=Phase("running", program.name), source=program.site),
        programs=[stored if it is program else it for it in estimate.programs],
    )
