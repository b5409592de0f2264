"""What a run did not show."""

import math
from collections.abc import Iterator
from dataclasses import replace

from ..core.estimate import Estimate
from ..core.gap import Account, Gap, unplanned
from ..core.sizes import MIB, format_duration, format_size
from ..devices.base import Device
from ..sizing.accounts import is_squeezed
from ..sizing.growth import growth_of
from ..supervise.watch import Watch

_LET_IT_END = "Let it run to its end with --timeout, as in --timeout 2h"
_OR_ASSUME = "if the rest needs no more, add --assume-steady"
_JUST_STARTED = 2.0  # seconds; it may not have got as far as importing JAX
_NOTABLE = 16 * MIB


def _accounts(device: Device) -> list[Account]:
    return ["host", "device"] if device.card else ["host"]


def after_a_refused_write(path: str) -> Gap:
    what = f"what the job does when it can write {path}, which the sandbox refused"
    return Gap(
        "write-refused", "host", what, "Add --allow-writes to let it change your real files."
    )


def gaps_of_plan(watch: Watch, estimate: Estimate, device: Device) -> Iterator[Gap]:
    """A planning child stops at the first call of a trainer."""
    if is_squeezed(estimate, device.budget):
        what = "whether CUDA has room beside the preallocated pool"
        yield unplanned("not-planned", "outside-pool", what)
    if path := watch.state.refused_write:
        yield after_a_refused_write(path)
    if any(ended.status is None for ended in watch.abnormal_exits):
        yield unplanned(
            "process-lost", "host", "a process that was killed before the trainer began"
        )
    if not watch.state.trainer_calls:
        return
    (pid, call), *others = watch.state.trainer_calls
    if others:
        yield unplanned("side-by-side", "host", "the command's other trainer", others[0][1].site)
    earlier = max(watch.run.programs, key=lambda program: program.plan.bytes, default=None)
    if not device.is_here and earlier and earlier.plan.bytes > (estimate.device_bytes or 0):
        what = f"what {earlier.name}, which runs before the trainer, takes on the card"
        yield unplanned("not-planned", "device", what, earlier.site)
    # A launcher or a helper may have more to start.
    if not call.is_last_step or pid != watch.process.pid or len(watch.monitor.tree.members) > 1:
        what = "what the command does beside and after its first call of a trainer"
        remedy = f"Check it on the machine that will run it; or, {_OR_ASSUME}."
        for account in _accounts(device):
            yield Gap("cut-short", account, what, remedy, call.site, True, True)


def gaps_of_trial(watch: Watch, device: Device, steady: bool) -> Iterator[Gap]:
    """`watch` has ended with no shortage. `steady` says that its memory was flat at the end."""
    run, state, left = watch.run, watch.state, watch.process.left_running
    if state.refused_write:  # it caught the error, and may have skipped work
        yield after_a_refused_write(state.refused_write)
    if not run.gated:
        what = "any XLA program of the job's, so nothing is known of its plans"
        remedy = "The job has to use JAX, on Python 3.10 or later, started without -I, -E or -S."
        yield Gap("no-programs", _accounts(device)[-1], what, remedy)
    if not run.completed:
        yield from _cut_short(watch, device, steady)
    elif any(pid in state.with_jax or age < _JUST_STARTED for pid, age in left.items()):
        what = "the rest of a process that the command left running"
        remedy = "Make the command wait for it."
        yield Gap("cut-short", "host", what, remedy, state.last_site)
    yield from _side_by_side(watch, device)


def _cut_short(watch: Watch, device: Device, steady: bool) -> Iterator[Gap]:
    run, state = watch.run, watch.state
    what = f"what the job does after {format_duration(run.seconds)}, when it was stopped"
    if growth := growth_of(watch.recorder.timeline):
        trend = f"was growing by {format_size(growth.rate * 60)} a minute"
    else:
        trend = "was flat" if steady else "had not settled"
    steady = steady and not growth
    remedy = f"Its memory {trend}. {_LET_IT_END}" + (f"; or, {_OR_ASSUME}." if steady else ".")
    for account in _accounts(device):
        yield Gap("cut-short", account, what, remedy, state.last_site, closed_by_assumption=steady)
    # One long call has yet to write its outputs, which its plan covers.
    planned = max(0, run.host_promised - run.host_peak)
    if (untouched := sum(state.untouched.values()) - planned) >= _NOTABLE:
        what = f"up to {format_size(untouched)} of buffers that are reserved and not filled yet"
        yield Gap(
            "may-grow", "host", what, f"{_LET_IT_END}, or raise the budget.", at_most=untouched
        )


def _side_by_side(watch: Watch, device: Device) -> Iterator[Gap]:
    """Processes that train at the same time may reach their peaks together in another run."""
    state = watch.state
    lives = {pid: life for pid, life in watch.monitor.tree.lives.items() if pid in state.training}
    if state.trainer_had_company and state.trainer_peer and state.trainer_peer.pid in lives:
        pid = state.trainer_peer.pid  # at full length it outlasts what the others go on to start
        lives[pid] = replace(lives[pid], last_seen=math.inf)
    groups = [
        {pid: it for pid, it in lives.items() if it.first_seen <= life.first_seen <= it.last_seen}
        for life in lives.values()
    ]
    if not (groups := [group for group in groups if len(group) > 1]):
        return
    alone = "Size each by itself, with its share of the memory."
    if state.trainer_peer and any(state.trainer_peer.pid in group for group in groups):
        what = "the trainers side by side at full length; the first one was shortened"
        yield Gap("side-by-side", "host", what, alone)
    elif device.card:
        yield Gap(
            "side-by-side", "device", "the sum of the pools of processes that share a card", alone
        )
    together = max(
        sum(life.peak - life.mapped_files for life in group.values())
        + max(life.mapped_files for life in group.values())
        for group in groups
    )
    if (more := together - watch.run.host_peak) > 0:
        what = f"its processes at their peaks together, which would take {format_size(together)}"
        remedy = "Run them one after another, or raise the budget."
        yield Gap("side-by-side", "host", what, remedy, at_most=more)
