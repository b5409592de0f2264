"""Name how a run ended."""

import signal
from typing import TYPE_CHECKING

from ..core.outcome import Outcome
from ..core.sizes import format_duration
from ..record.messages import Failure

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
        failure = _failure(watch)
        run.traceback = failure.traceback if failure else watch.recorder.tail()


def _failure(watch: "Watch") -> Failure | None:
    """A helper's exception counts if the job ended right after it, with Python's status for one."""
    failure, when = watch.seen.helpers_failure or (None, 0.0)
    passed_on = watch.process.status == 1 and watch.elapsed - when < 10
    return watch.seen.failure or (failure if passed_on else None)


def _outcome(watch: "Watch", kernel_killed: bool) -> tuple[Outcome, str | None]:
    seen, status = watch.seen, watch.process.status
    if watch.alarm and watch.launch.stops:
        return "refused" if seen.refusal else "stopped", watch.alarm.reason
    if watch.ended_by == "timeout":
        waited = format_duration(watch.launch.timeout or 0)
        return "timeout", f"it was still {seen.phase} after {waited} (--timeout sets that limit)"
    failure = _failure(watch)
    # `python train.py | tee log` ends with status 0 whatever happened, which must not pass a trial.
    hidden = watch.launch.task.mode != "train" and (failure or kernel_killed)
    if (status == 0 or watch.ended_by == "enough") and not hidden:
        return "ok", None
    if failure:
        by_memory: dict[str | None, Outcome] = {"host": "host-oom", "device": "device-oom"}
        return by_memory.get(failure.memory, "error"), failure.summary
    if status == 0 or watch.ended_by == "enough":
        return "killed", "the kernel's OOM killer ended a process while it ran"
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
