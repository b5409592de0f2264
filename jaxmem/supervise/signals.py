"""Let a real run get its signals as if jaxmem were not there."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator

from .watch import Watch


def forwarded() -> list[signal.Signals]:
    return [signal.Signals[f"SIG{name}"] for name in ("INT", "QUIT", "TERM", "HUP", "USR1", "USR2")]


@contextlib.contextmanager
def held() -> Iterator[None]:
    """Enter it before any thread starts: threads inherit the mask, and must not take a signal."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, forwarded())
    try:
        yield
    finally:
        while signal.sigtimedwait(forwarded(), 0):
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def forwarder(watch: Watch) -> Callable[[], None]:
    """A function to call often, inside `held`."""
    numbers, process = forwarded(), watch.process
    waiting: dict[int, float] = {}

    def forward() -> None:
        now = time.monotonic()
        while info := signal.sigtimedwait(numbers, 0):
            waiting.setdefault(info.si_signo, now)
        for number, came in list(waiting.items()):
            if process.pid and now - came > 0.1:
                del waiting[number]
                # If the keeper got it too, it went to the whole group, and the job has it already.
                if process.signalled_at.get(number, 0) < came - 1:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(process.pid, number)

    return forward
