"""Let a real run get its signals as if jaxmem were not there."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator

import psutil

from .keeper import signals_for_the_job
from .watch import Watch


@contextlib.contextmanager
def held() -> Iterator[None]:
    """Enter it before any thread starts: threads inherit the mask, and must not take a signal."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signals_for_the_job())
    try:
        yield
    finally:
        while signal.sigtimedwait(signals_for_the_job(), 0):
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def forwarder(watch: Watch) -> Callable[[], None]:
    """A function to call often, inside `held`."""
    numbers, process = signals_for_the_job(), watch.process
    waiting: dict[int, float] = {}
    suspending = False

    def forward() -> None:
        nonlocal suspending
        now = time.monotonic()
        while info := signal.sigtimedwait(numbers, 0):
            waiting.setdefault(info.si_signo, now)
            if info.si_signo in (signal.SIGTSTP, signal.SIGCONT):
                suspending = info.si_signo == signal.SIGTSTP
        for number, came in list(waiting.items()):
            if process.pid and now - came > 0.1:
                del waiting[number]
                # If the keeper got it too, it went to the whole group, and the job has it already.
                if process.signalled_at.get(number, 0) < came - 1:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(process.pid, number)
        # The shell takes the terminal back when jaxmem stops, which it does only if the job has.
        if suspending and process.pid and _is_stopped(process.pid):
            suspending = False
            waiting.pop(signal.SIGTSTP, None)
            _take(signal.SIGTSTP)

    return forward


def end_by_interrupt() -> None:
    """A shell ends its loop only for a command that died of SIGINT, not for status 130."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    _take(signal.SIGINT)


def _take(number: signal.Signals) -> None:
    """Let the signal do to this process what it does by default."""
    signal.signal(number, signal.SIG_DFL)
    before = signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _is_stopped(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    except psutil.Error:
        return False
