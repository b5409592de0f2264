"""Name how a run ended."""

import signal
from dataclasses import dataclass
from typing import Literal

from ..core.outcome import Outcome
from ..core.sizes import format_duration
from ..protocol import Failure
from ..record.model import Run
from .exits import Exit
from .launch import Launch
from .state import JobState
from .watchdog import Alarm

_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)

# Why the supervisor ended a run that had no shortage of memory.
EndedBy = Literal["timeout", "enough", "full disk"]


@dataclass(frozen=True)
class Ending:
    pid: int | None  # the command's own
    status: int | None  # negative for a signal; None if the keeper was killed
    seconds: float
    ended_by: EndedBy | None
    alarm: Alarm | None
    kernel_killed: bool  # the OOM killer struck while it ran
    exits: list[Exit]
    output: str | None  # its last lines


def conclude(run: Run, launch: Launch, state: JobState, ending: Ending) -> None:
    run.seconds, run.status = round(ending.seconds, 2), ending.status
    run.completed = ending.status == 0 and not ending.ended_by
    run.outcome, run.detail = _outcome(run.phase, launch, state, ending)
    if run.outcome in ("refused", "stopped") and ending.alarm:
        run.account, run.by_machine = ending.alarm.account, ending.alarm.by_machine
    elif run.outcome in ("host-oom", "device-oom"):
        run.account = "host" if run.outcome == "host-oom" else "device"
    if run.outcome not in ("ok", "refused", "stopped"):
        failure = _failure(state, ending)
        run.traceback = failure.traceback if failure else ending.output


def _lost(state: JobState, ending: Ending) -> Exit | None:
    """A process that did not do its part. A helper may be asked to stop, or fail if training follows."""
    for ended in ending.exits:
        was_killed = ended.status is None and not ended.by_sigterm
        failed = ended.status and (ended.pid in state.with_jax or ended.pid in state.failures)
        if ended.pid in state.training or was_killed or (failed and ended.at > state.program_at):
            return ended
    return None


def _failure(state: JobState, ending: Ending) -> Failure | None:
    """A helper's exception counts if the job ended right after it, with Python's status for one."""
    lost = _lost(state, ending)
    own = {ending.pid, *state.training, lost and lost.pid}
    failures = list(state.failures.items())
    found = [failure for pid, (failure, _) in failures if pid in own] or [
        failure for _, (failure, t) in failures if ending.status == 1 and ending.seconds - t < 10
    ]
    return found[-1] if found else None


def _outcome(
    phase: str, launch: Launch, state: JobState, ending: Ending
) -> tuple[Outcome, str | None]:
    if ending.alarm and launch.stops:
        return "refused" if state.refusal else "stopped", ending.alarm.reason
    if ending.ended_by == "timeout":
        waited = format_duration(launch.timeout or 0)
        return "timeout", f"it was still {phase} after {waited} (--timeout sets that limit)"
    if ending.ended_by == "full disk":
        return "killed", "its writes nearly filled the sandbox's disk (TMPDIR chooses another)"
    failure, lost = _failure(state, ending), _lost(state, ending)
    seems_well = ending.status == 0 or ending.ended_by == "enough"
    # `python train.py | tee log` ends with status 0 whatever happened, which must not pass a trial.
    if seems_well and not (launch.is_sizing and (failure or lost or ending.kernel_killed)):
        return "ok", None
    if failure:
        by_memory: dict[str | None, Outcome] = {"host": "host-oom", "device": "device-oom"}
        return by_memory.get(failure.memory, "error"), failure.summary
    if seems_well and lost and not ending.kernel_killed:
        if lost.status is not None:
            return "error", f"its process `{lost.command}` exited with status {lost.status}"
        return "killed", f"its process `{lost.command}` was killed or crashed while {phase}"
    if seems_well:
        return "killed", "the kernel's OOM killer ended a process while it ran"
    return _by_status(phase, state, ending)


def _by_status(phase: str, state: JobState, ending: Ending) -> tuple[Outcome, str]:
    if (status := ending.status) is None:
        return "killed", "jaxmem's keeper process was killed"
    # A shell reports its child's signal as 128 + the number.
    number = -status if status < 0 else status - 128 if status - 128 in (*_CRASHES, 9) else 0
    if number == signal.SIGKILL and ending.kernel_killed:
        return "host-oom", "the kernel's OOM killer ended it"
    if not number:
        return "error", state.bad_input or f"it exited with status {status}"
    name = signal.Signals(number).name if number < signal.SIGRTMIN else f"signal {number}"
    if number in _CRASHES:
        return "error", f"it crashed with {name} while {phase}"
    return "killed", f"it was ended by {name} while {phase}; jaxmem did not send it"
