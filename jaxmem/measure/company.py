"""Work that runs beside the command's own, while the machine has cores and RAM to spare.

It only saves time. Once RAM runs short it is abandoned, and done again alone if it is still wanted.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, Generic, TypeVar

import psutil

from ..machine.host import Host

T = TypeVar("T")
_MOST_CORES = 8
_running: dict[threading.Thread, "Beside[Any]"] = {}


class Abandoned(Exception):
    """Raised within work that has to stop."""


class Beside(Generic[T]):
    def __init__(self, work: Callable[[], T]) -> None:
        self._work, self._outcome = work, Future[T]()
        self._thread: threading.Thread | None = None
        self.least_room, self.is_wanted, self.is_awaited = 0, True, False

    def start(self, is_a_guess: bool, needs: int = 0) -> bool:
        """A guess may be wasted, and so takes only a core that is idle. It `needs` that much RAM."""
        cores, room = sorted(os.sched_getaffinity(0))[:_MOST_CORES], Host().room()
        if len(cores) < 2 or len(_running) >= len(cores) - is_a_guess or needs > room / 2:
            return False
        if is_a_guess and _idle_cores() < 0.5:
            return False
        self.least_room = room // 2
        self._thread = threading.Thread(target=self._run, name="jaxmem-beside")
        _running[self._thread] = self
        self._thread.start()
        return True

    def _run(self) -> None:
        if not self._outcome.set_running_or_notify_cancel():
            return
        try:
            try:
                result = self._work()
            finally:
                del _running[threading.current_thread()]
            self._outcome.set_result(result)
        except BaseException as error:
            self._outcome.set_exception(error)

    def if_done(self) -> T | None:
        """Wait for it. None if it was never started, or abandoned."""
        self.wait()
        is_done = self._thread and not isinstance(self._outcome.exception(), Abandoned)
        return self._outcome.result() if is_done else None

    def wait(self) -> None:
        self.is_awaited = True
        while self._thread and not self._outcome.done():
            wait([self._outcome], 0.1)
            require_leave()

    def abandon(self) -> T | None:
        """Returns its result, if it was done already."""
        self.is_wanted = False
        # Not `join`: Ctrl-C may have come before the thread started, or during an earlier one.
        if self._thread and self._outcome.cancel():
            _running.pop(self._thread, None)
        elif self._thread and not self._outcome.exception():
            return self._outcome.result()
        return None


def _idle_cores() -> float:
    busy, own = psutil.cpu_percent(0.05, percpu=True), os.sched_getaffinity(0)
    return sum(1 - share / 100 for core, share in enumerate(busy) if core in own)


def require_leave(room: int | None = None) -> None:
    """Raise if this thread's work may not go on. `room` is the RAM that the machine has left."""
    own = _running.get(threading.current_thread())
    if own and not (own.is_wanted and (room is None or room >= own.least_room)):
        raise Abandoned


def is_in_the_background() -> bool:
    own = _running.get(threading.current_thread())
    return bool(own and not own.is_awaited)


def side_by_side(works: list[Callable[[], object]]) -> None:
    """Each is done when this returns, and may have been begun twice."""
    others = [Beside(lambda work=work: [work()]) for work in works[1:]]  # type: ignore[misc]
    try:
        for other in others:
            other.start(is_a_guess=False)
        works[0]()
        left = [work for work, it in zip(works[1:], others, strict=True) if not it.if_done()]
        were_all_left = len(left) == len(others)
    finally:
        for other in others:
            other.abandon()
    if left and not were_all_left:
        return side_by_side(left)
    for work in left:
        work()
