"""Let a real run get its signals as if jaxmem were not there."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterator

from .watch import Watch

_SI_KERNEL = 0x80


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
    numbers = forwarded()

    def forward() -> None:
        while watch.process.pid and (info := signal.sigtimedwait(numbers, 0)):
            # The terminal sends Ctrl-C to the whole group, so the job has it already.
            if info.si_code != _SI_KERNEL or info.si_signo == signal.SIGHUP:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(watch.process.pid, info.si_signo)

    return forward
