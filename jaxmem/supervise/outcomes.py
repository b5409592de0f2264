"""Name how a run ended."""

import signal
from typing import TYPE_CHECKING

from ..core.outcome import Outcome
from ..core.sizes import format_duration

if TYPE_CHECKING:
    from .watch import Watch

_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)


def conclude(watch: "Watch", kernel_killed: bool) -> None:
    run, process = watch.run, watch.process
    run.seconds, run.status, run.phase = round(watch.elapsed, 2), process.status, watch.seen.phase
    run.host_peak = max(run.host_peak, process.high_water)
    run.completed = process.status == 0 and not watch.ended_by
    run.outcome, run.detail = _outcome(watch, kernel_killed)
    if run.outcome in ("refused", "stopped") and watch.alarm:
        run.account, run.by_machine = watch.alarm.account, watch.alarm.by_machine
    elif run.outcome in ("host-oom", "device-oom"):
        run.account = "host" if run.outcome == "host-oom" else "device"
    if run.outcome not in ("ok", "refused", "stopped"):
        run.traceback = (
            watch.seen.failure.traceback if watch.seen.failure else watch.recorder.tail()
        )


def _outcome(watch: "Watch", kernel_killed: bool) -> tuple[Outcome, str | None]:
    seen, status = watch.seen, watch.process.status
    if watch.alarm and watch.launch.stops:
        return "refused" if seen.refusal else "stopped", watch.alarm.reason
    if watch.ended_by == "timeout":
        waited = format_duration(watch.launch.timeout or 0)
        return "timeout", f"it was still {seen.phase} after {waited} (--timeout sets that limit)"
    if status == 0 or (watch.ended_by == "enough" and not seen.failure):
        return "ok", None
    if seen.failure:
        by_memory: dict[str | None, Outcome] = {"host": "host-oom", "device": "device-oom"}
        return by_memory.get(seen.failure.memory, "error"), seen.failure.summary
    if status is None:
        return "killed", "jaxmem's keeper process was killed"
    # A shell reports its child's signal as 128 + the number.
    number = -status if status < 0 else status - 128 if status - 128 in (*_CRASHES, 9) else 0
    if number == signal.SIGKILL and kernel_killed:
        return "host-oom", "the kernel's OOM killer ended it"
    if not number:
        return "error", seen.bad_input or f"it exited with status {status}"
    name = signal.Signals(number).name if number < signal.SIGRTMIN else f"signal {number}"
    if number in _CRASHES:
        return "error", f"it crashed with {name} while {seen.phase}"
    return "killed", f"it was ended by {name} while {seen.phase}; jaxmem did not send it"
