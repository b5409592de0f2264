"""A small program really runs. Loading its executable takes a tenth of the time of compiling it."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ...protocol import Task
from ..private.names import xc
from .cache import Entry, digest_of

# A process's first compilations also load the compiler, which is no part of their own heaps.
_WARM_UP = 3
_MOST_REPEATS = 2  # a job that keeps compiling one program has to show what that leaks


class StoredExecutables:
    def __init__(self, task: Task) -> None:
        self._task, self._compiled = task, Counter[bytes]()

    def entry(self, module: Any, options: Any, may_be_stored: bool) -> Entry:
        if not may_be_stored:
            return Entry(None, b"", None)
        self._compiled[digest := digest_of(module)] += 1
        may_be_stored = len(self._compiled) > _WARM_UP and self._compiled[digest] <= _MOST_REPEATS
        facts = options.SerializeAsString(), self._compiled[digest]
        return Entry(self._task if may_be_stored else None, digest, facts)


def load(backend: Any, data: bytes, devices: list[Any], options: Any) -> Any:
    """None if XLA refuses it."""
    with contextlib.suppress(RuntimeError), _without_the_loaders_log():
        return backend.deserialize_executable(data, xc.DeviceList(tuple(devices)), options)
    return None


@contextlib.contextmanager
def _without_the_loaders_log() -> Iterator[None]:
    """XLA 0.9 logs an error about CPU features for every executable, even of this very machine."""
    with open(os.dup(2), "wb") as stderr, open(os.memfd_create("stderr"), "r+b") as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)
            held.seek(0)
            stderr.writelines(line for line in held if b"cpu_aot_loader" not in line)
