"""The flight recorder of one run. Nothing that the disk does can hold up or end the watch."""

import json
import os
import queue
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..core.sizes import KIB
from .timeline import Sample, Timeline

LOG_HEAD = LOG_TAIL = 256 * KIB


def write_whole(path: Path, data: bytes) -> None:
    """A reader finds the old contents or the new, never a part."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with open(temporary, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


class Recorder:
    def __init__(
        self, stem: Path | None, scrub: Callable[[Any], Any], on_fault: Callable[[OSError], None]
    ) -> None:
        self.timeline = Timeline()
        self._scrub, self._on_fault = scrub, on_fault
        self._log, self._lines = (stem and stem.with_suffix(end) for end in (".log", ".jsonl"))
        self._logged = 0
        self._tail = bytearray()
        # (file, bytes, whether they replace it); None ends the writer.
        self._queue: queue.SimpleQueue[tuple[Path | None, bytes, bool] | None] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()

    def sample(self, sample: Sample) -> None:
        self.timeline.samples.append(sample)
        self._append(sample.line())

    def event(self, t: float, kind: str, **fields: Any) -> None:
        event = {"t": round(t, 2), "kind": kind, **self._scrub(fields)}
        self.timeline.events.append(event)
        self._append(json.dumps(event) + "\n")

    def output(self, chunk: bytes) -> None:
        """The log keeps its start and its end."""
        if head := chunk[: max(0, LOG_HEAD - self._logged)]:
            self._queue.put((self._log, head, False))
        self._logged += len(chunk)
        self._tail += chunk
        del self._tail[:-LOG_TAIL]

    def replace(self, path: Path, data: bytes) -> None:
        self._queue.put((path, data, True))

    def tail(self) -> str | None:
        lines = self._tail[-8 * KIB :].decode(errors="replace").strip().splitlines()
        return "\n".join(lines[-30:]) or None

    def close(self) -> None:
        if (beyond := self._logged - LOG_HEAD) > 0:
            gap = f"\n[{beyond - LOG_TAIL} bytes left out]\n" if beyond > LOG_TAIL else ""
            self._queue.put((self._log, gap.encode() + self._tail[-beyond:], False))
        self._queue.put(None)
        self._writer.join(10)

    def _append(self, line: str) -> None:
        whole = self.timeline.compact()
        self._queue.put((self._lines, (self.timeline.text() if whole else line).encode(), whole))

    def _write(self) -> None:
        while item := self._queue.get():
            path, data, whole = item
            if path is None:
                continue
            try:
                if whole:
                    write_whole(path, data)
                    continue
                with open(path, "ab") as file:
                    file.write(data)
                    if self._queue.empty():  # a VM that dies takes the page cache with it
                        file.flush()
                        os.fdatasync(file.fileno())
            except OSError as error:
                self._on_fault(error)
