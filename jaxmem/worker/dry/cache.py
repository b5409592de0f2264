"""Remember what compiling a program gave, keyed on the lowered program itself.

Only what the program determines is stored: a large one's plan and attribution, a small one's
executable, and how far compiling it raised the process. Everything else is measured afresh, so a
hit is never stale. The numbers of its lines are not in the key, and follow the source.
"""

import contextlib
import functools
import hashlib
import json
import os
import platform
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import jax

from ...core.paths import shorten
from ...core.program import Program
from ...core.sizes import MIB
from ...machine import versions
from ...protocol import ProgramPlanned, Task, decode, encode
from ...source.lines import place_of
from ..private.names import passmanager

MAX_BYTES = 256 * MIB
_VARIABLES = ("XLA_", "JAX_", "TF_", "MALLOC_", "LD_PRELOAD", "GLIBC_TUNABLES")
_PLACE = re.compile(rb'loc\("([^"]*)":(\d+):\d+(?: to \d*:\d+)?')
_TEMPORARY = re.compile(rb"jaxmem-notebook-\w+")
_STARTED_IN = os.getcwd()  # a plan names files by their paths from here
target: list[object] = []  # what describes the card
_room = 0  # that this process may still write before it evicts again


@functools.cache
def _installation() -> bytes:
    sources = sorted(Path(__file__).parents[2].rglob("*.py"))  # jaxmem's own reading of a plan
    machine = (platform.node(), platform.machine(), len(os.sched_getaffinity(0)))
    text = repr((versions.installed(), machine)).encode()
    return hashlib.sha256(text + b"".join(source.read_bytes() for source in sources)).digest()


def digest_of(module: Any) -> bytes:
    """Of what a lowered program computes, without its names and lines."""
    digest = hashlib.sha256()
    with module.context:
        bare = module.operation.clone()
        passmanager.PassManager.parse("builtin.module(strip-debuginfo)").run(bare)
        bare.write_bytecode(SimpleNamespace(write=digest.update))
    return digest.digest()


@dataclass
class Identity:
    """What tells one lowered program from another; and apart from that, its lines in order."""

    digest: bytes
    lines: list[str]

    @classmethod
    def of(cls, module: Any) -> "Identity":
        digest, lines = hashlib.sha256(digest_of(module)), list[str]()
        short = functools.cache(lambda path: shorten(path.decode(errors="replace")))
        text = module.operation.get_asm(binary=True, large_elements_limit=4, enable_debug_info=True)
        for place in _PLACE.finditer(text):
            lines.append(f"{short(place[1])}:{int(place[2])}")
        digest.update(_TEMPORARY.sub(b"", _PLACE.sub(rb"\1", text)))
        return cls(digest.digest(), lines)


def _key(digest: bytes, facts: Any) -> str:
    variables = sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES))
    config = sorted((name, str(value)) for name, value in jax.config.values.items())
    rest = repr((facts, variables, config)).encode()
    return hashlib.sha256(_installation() + digest + rest).hexdigest()


class Entry:
    """Any fault of the cache is a miss. Entries are replaced whole, so no lock is needed."""

    def __init__(self, task: Task | None, digest: bytes, facts: Any) -> None:
        self._path: Path | None = None
        self._follows = task and task.follows
        if task and task.cache:
            with contextlib.suppress(Exception):
                self._path = Path(task.cache, _key(digest, (facts, task.autotune)))

    @property
    def is_usable(self) -> bool:
        return self._path is not None

    def _checksum(self, body: bytes) -> bytes:
        return hashlib.sha256(os.fsencode(str(self._path)) + body).hexdigest().encode()

    def read(self, waits: bool = True) -> tuple[Any, bytes] | None:
        """What was written. It `waits` for the run that this one follows."""
        if self._path is None:
            return None
        while waits and self._follows and os.path.exists(self._follows) and not self._path.exists():
            time.sleep(0.02)
        with contextlib.suppress(OSError):
            checksum, _, body = self._path.read_bytes().partition(b"\n")
            if checksum == self._checksum(body):
                self._path.touch()
                head, _, data = body.partition(b"\n")
                return json.loads(head), data
        return None

    def write(self, head: Any, data: bytes) -> None:
        if self._path is None:
            return
        body = json.dumps(head).encode() + b"\n" + data
        whole = self._checksum(body) + b"\n" + body
        with contextlib.suppress(OSError):
            _make_room(self._path.parent, len(whole))
            with tempfile.NamedTemporaryFile(dir=self._path.parent, delete=False) as file:
                file.write(whole)
            os.replace(file.name, self._path)


class StoredPlan:
    """A compilation's heap depends on what was compiled `before` it. Its plan does not."""

    def __init__(self, task: Task | None, identity: Identity, options: Any, before: Any) -> None:
        options, self._lines = repr((options, target, _STARTED_IN)), identity.lines
        self._plan = Entry(task, identity.digest, options)
        self._heap = Entry(task, identity.digest, (options, before))
        self._entry_for = lambda question: Entry(task, identity.digest, (options, question))

    def answer(self, question: str, ask: Callable[[], Any]) -> Any:
        """To what a script asks of a program that it has compiled itself, such as its costs."""
        if found := (entry := self._entry_for(question)).read(waits=False):
            return found[0]
        entry.write(answer := ask(), b"")
        return answer

    def restore(self) -> tuple[Program, list[int]] | None:
        """The heap is empty if it has not been measured at this point of a job."""
        if not (found := self._plan.read()):
            return None
        program = cast(ProgramPlanned, decode(found[1])).program
        _move(program, dict(zip(found[0], self._lines, strict=True)))
        heap = self._heap.read(waits=False)
        return program, heap[0] if heap else []

    def store(self, program: Program, heap: Sequence[int] | None) -> None:
        if heap:
            self._heap.write(heap, b"")
        self._plan.write(self._lines, encode(ProgramPlanned(program)))


def _move(program: Program, lines: dict[str, str]) -> None:
    def moved(frame: str) -> str:
        return lines.get(place := place_of(frame), place) + frame.removeprefix(place)

    found = program.attribution
    for buffer in (*found.buffers, *found.fused) if found else ():
        buffer.source = buffer.source and moved(buffer.source)
        buffer.stack = list(map(moved, buffer.stack))


def _make_room(folder: Path, size: int) -> None:
    """Listing the folder is slow, so it makes room for the next writes too."""
    global _room
    if size > _room:
        _room = max(size, MAX_BYTES // 16)
        entries = [(entry.stat(), entry) for entry in folder.iterdir() if entry.stat().st_size]
        kept = _room
        for stat, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime):
            kept += stat.st_size
            if kept > MAX_BYTES:
                entry.unlink(missing_ok=True)
    _room -= size
