"""Remember what compiling gave, keyed on the lowered programs themselves.

Only what the programs determine is stored: plans, attributions, and how far compiling raised the
process above where it stood. Everything else is measured afresh, so a hit is never stale.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
import platform
import tempfile
from pathlib import Path
from typing import Any

import jax

from ..core.plan import Plan
from ..core.program import Attribution, Buffer, Rehearsal
from ..core.sizes import MIB
from ..machine import versions

MAX_BYTES = 64 * MIB
_STORED = ("plan", "repeat_keeps", "repeat_needs", "attribution", "autotuning", "rematerialised")
_VARIABLES = ("XLA_", "JAX_", "TF_", "MALLOC_", "LD_PRELOAD", "GLIBC_TUNABLES")


class _Hasher:
    def __init__(self) -> None:
        self.digest = hashlib.sha256()

    def write(self, data: bytes) -> int:
        self.digest.update(data)
        return len(data)


def _key(lowered: list[Any], facts: Any) -> str:
    hasher = _Hasher()
    surroundings = (
        facts,
        versions.installed(),
        sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES)),
        sorted((name, str(value)) for name, value in jax.config.values.items()),
        [device.device_kind for device in jax.local_devices()],
        (platform.node(), platform.machine(), len(os.sched_getaffinity(0)), os.getcwd()),
    )
    hasher.write(repr(surroundings).encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):  # jaxmem's own reading of a plan
        hasher.write(source.read_bytes())
    for program in lowered:
        program.compiler_ir().operation.write_bytecode(hasher)
    return hasher.digest.hexdigest()


def _checksum(body: Any) -> str:
    return hashlib.sha256(json.dumps(body).encode()).hexdigest()


class Cache:
    """Any fault of the cache is a miss. Entries are replaced whole, so no lock is needed."""

    def __init__(self, folder: str | None, lowered: list[Any], facts: Any) -> None:
        self.path: Path | None = None
        if folder:
            with contextlib.suppress(Exception):
                self.path = Path(folder, f"{_key(lowered, facts)}.json")

    def restore(self, rehearsal: Rehearsal) -> bool:
        if self.path is None:
            return False
        try:
            checksum, body = json.loads(self.path.read_bytes())
            if checksum != _checksum([self.path.name, body]):
                return False
        except (OSError, ValueError, TypeError):
            return False
        for program, stored in zip(rehearsal.programs, body["programs"], strict=True):
            program.plan = Plan(**stored["plan"])
            program.repeat_keeps, program.repeat_needs = (
                stored["repeat_keeps"],
                stored["repeat_needs"],
            )
            program.autotuning, program.rematerialised = (
                stored["autotuning"],
                stored["rematerialised"],
            )
            program.compile_peak = rehearsal.start + stored["rise"]
            found = stored["attribution"]
            buffers = [Buffer(**buffer) for buffer in found["buffers"]]
            program.attribution = Attribution(found["groups"], buffers, found["note"])
        rehearsal.base = rehearsal.start + body["rise"]
        rehearsal.idle_heap, rehearsal.cached = body["idle_heap"], True
        with contextlib.suppress(OSError):
            self.path.touch()
        return True

    def store(self, rehearsal: Rehearsal) -> None:
        if self.path is None:
            return
        programs = [
            {name: whole[name] for name in _STORED}
            | {"rise": whole["compile_peak"] - rehearsal.start}
            for whole in map(dataclasses.asdict, rehearsal.programs)
        ]
        rise = rehearsal.base - rehearsal.start
        body = {"rise": rise, "idle_heap": rehearsal.idle_heap, "programs": programs}
        with contextlib.suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=self.path.parent, delete=False) as file:
                json.dump([_checksum([self.path.name, body]), body], file)
            os.replace(file.name, self.path)
            _evict(self.path.parent)


def _evict(folder: Path) -> None:
    entries = [(entry.stat(), entry) for entry in folder.iterdir()]
    kept = 0
    for stat, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime):
        kept += stat.st_size
        if kept > MAX_BYTES:
            entry.unlink(missing_ok=True)
