"""Remember what compiling a program gave, keyed on the lowered program itself.

Only what the program determines is stored: its plan, its attribution, and how far compiling it
raised the process. Everything else is measured afresh, so a hit is never stale.
"""

import contextlib
import functools
import hashlib
import os
import platform
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jax

from ...core.program import Program
from ...core.sizes import MIB
from ...machine import versions
from ...protocol import ProgramPlanned, Task, decode, encode

MAX_BYTES = 64 * MIB
_VARIABLES = ("XLA_", "JAX_", "TF_", "MALLOC_", "LD_PRELOAD", "GLIBC_TUNABLES")
target: list[object] = []  # what describes the card


@functools.cache
def _installation() -> bytes:
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))  # jaxmem's own reading of a plan
    machine = (platform.node(), platform.machine(), len(os.sched_getaffinity(0)), os.getcwd())
    text = repr((versions.installed(), machine, target)).encode()
    return hashlib.sha256(text + b"".join(source.read_bytes() for source in sources)).digest()


def digest_of(module: Any) -> bytes:
    digest = hashlib.sha256()
    module.operation.write_bytecode(SimpleNamespace(write=digest.update))
    return digest.digest()


def _key(digest: bytes, facts: Any) -> str:
    variables = sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES))
    config = sorted((name, str(value)) for name, value in jax.config.values.items())
    rest = repr((facts, variables, config)).encode()
    return hashlib.sha256(_installation() + digest + rest).hexdigest()


class Cache:
    """Any fault of the cache is a miss. Entries are replaced whole, so no lock is needed."""

    def __init__(self, task: Task | None, digest: bytes, facts: Any) -> None:
        self.is_exact = False  # the heap was measured, and not taken from another size
        self._path: Path | None = None
        if task and task.cache:
            with contextlib.suppress(Exception):
                self._path = Path(task.cache, f"{_key(digest, (facts, task.autotune))}.json")

    def _checksum(self, body: bytes) -> bytes:
        return hashlib.sha256(os.fsencode(str(self._path)) + body).hexdigest().encode()

    def restore(self) -> tuple[Program, list[int]] | None:
        with contextlib.suppress(OSError):
            checksum, _, body = (self._path.read_bytes() if self._path else b"").partition(b"\n")
            if self._path and checksum == self._checksum(body):
                self._path.touch()
                entry: Any = decode(body)
                return entry.program, entry.heap
        return None

    def store(self, entry: ProgramPlanned) -> None:
        if self._path is None or not self.is_exact:
            return
        with contextlib.suppress(OSError):
            with tempfile.NamedTemporaryFile(dir=self._path.parent, delete=False) as file:
                file.write(self._checksum(body := encode(entry)) + b"\n" + body)
            os.replace(file.name, self._path)
            _evict(self._path.parent)


def _evict(folder: Path) -> None:
    entries = [(entry.stat(), entry) for entry in folder.iterdir()]
    kept = 0
    for stat, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime):
        kept += stat.st_size
        if kept > MAX_BYTES:
            entry.unlink(missing_ok=True)
