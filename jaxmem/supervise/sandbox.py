"""Where a plan or a trial writes: a scratch folder that is thrown away. `confine.py` applies it."""

import contextlib
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from ..core.sizes import MIB
from ..worker.writes import WRITABLE

# From the best down. Only an overlay lets the job write; the others refuse, and the last can refuse
# only Python's own writes.
Method = Literal["overlay", "landlock", "read-only", "python"]

_CONFINE = [sys.executable, "-I", "-S", str(Path(__file__).with_name("confine.py"))]
_SHARED_MEMORY = "/dev/shm"
_DISK_RESERVE = 256 * MIB
_MOST_NAMED = 300
# What a write meets in a sandbox. An overlay cannot move a file to another, or copy up that of an
# owner whom its user namespace does not know.
_BY_AN_OVERLAY = re.compile(
    "Read-only file system|Invalid cross-device link|Device or resource busy"
    "|Value too large for defined data type"
)
_BY_THE_OTHERS = re.compile("Read-only file system|Permission denied")
_PATHS = re.compile(r"""'([^']+)'|"([^"]+)"|‘([^’]+)’|(\S*[/.]\w[^\s:\]]*)|(\S+): [A-Z]""")


@dataclass(frozen=True)
class Protection:
    """The best that this machine allows."""

    method: Method
    disk: str  # where the scratch folders go


def find_protection() -> Protection:
    # On tmpfs, the job's checkpoints would take RAM.
    in_ram = {part.mountpoint for part in psutil.disk_partitions(True) if part.fstype == "tmpfs"}
    folders = dict.fromkeys([tempfile.gettempdir(), "/var/tmp", _SHARED_MEMORY])
    disks = sorted((d for d in folders if os.access(d, os.W_OK)), key=lambda disk: disk in in_ram)
    choices = [Protection("overlay", disk) for disk in disks]
    for protection in (
        *choices,
        Protection("landlock", disks[0]),
        Protection("read-only", disks[0]),
    ):
        sandbox = Sandbox(protection, [], [])
        try:
            if subprocess.run(sandbox.command([]), capture_output=True).returncode == 0:
                return protection
        finally:
            sandbox.remove()
    return Protection("python", disks[0])


def named_folders(argv: Iterable[str], environ: Mapping[str, str]) -> list[str]:
    """The folders that a job is likeliest to write to: its own, and those that it is told of."""
    words = [word.rpartition("=")[2] for word in argv]
    values = [value for value in environ.values() if value.startswith("/") and ":" not in value]
    paths = [".", "~", tempfile.gettempdir(), *words, *values]
    found = [_nearest_folder(os.path.expanduser(path)) for path in paths]
    if os.stat(".").st_gid != os.getegid():  # a group's folder, all of which has to be prepared
        found += itertools.islice((folder for folder, _, _ in os.walk(os.getcwd())), _MOST_NAMED)
    return list(dict.fromkeys(found))[:_MOST_NAMED]


def _nearest_folder(path: str) -> str:
    path = os.path.realpath(path.replace("\0", ""))
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    return path


class Sandbox:
    """For one run. `kept` folders stay real and writable."""

    def __init__(self, protection: Protection, named: list[str], kept: list[str]) -> None:
        self.method, self._named, self._kept = protection.method, named, kept
        memory = _SHARED_MEMORY if os.access(_SHARED_MEMORY, os.W_OK) else protection.disk
        self.folders = [
            os.path.realpath(tempfile.mkdtemp(prefix="jaxmem-sandbox-", dir=place))
            for place in (protection.disk, memory)
        ]
        self._temporary = os.path.join(self.folders[0], "tmp")
        os.mkdir(self._temporary)
        self._started = time.time() - 0.02  # a file's time is a little behind the clock
        self._reserve = min(_DISK_RESERVE, shutil.disk_usage(self._temporary).free // 2)

    @property
    def discards_writes(self) -> bool:
        return self.method == "overlay"

    @property
    def environ(self) -> dict[str, str]:
        if self.discards_writes:
            return {}
        # The hook reports a refusal that the job catches, and refuses chmod, which Landlock does not.
        writable = os.pathsep.join([self._temporary, *self._kept, "/dev", "/proc"])
        return {"TMPDIR": self._temporary, WRITABLE: writable}

    def command(self, argv: list[str]) -> list[str]:
        if self.method == "python":
            return argv
        on_disk, in_memory = self.folders
        folders = {"on_disk": on_disk, "in_memory": in_memory, "named": self._named}
        return [
            *_CONFINE,
            json.dumps({"method": self.method, "kept": self._kept, **folders}),
            *argv,
        ]

    def refused_write(self, output: str) -> str | None:
        """The path in the last error of `output` that the sandbox caused: outside, it is writable."""
        refusal = _BY_AN_OVERLAY if self.discards_writes else _BY_THE_OTHERS
        for line in reversed(output.splitlines() if refusal.search(output) else []):
            matches = _PATHS.findall(line[:2000]) if refusal.search(line) else []
            paths = sorted(("".join(groups) for groups in matches), key=lambda p: "/" not in p)
            quoted = ["".join(groups[:3]) for groups in matches if any(groups[:3])]
            for path in quoted[:1] or paths[:1]:
                if os.access(path if os.path.exists(path) else _nearest_folder(path), os.W_OK):
                    return path
        return None

    def is_nearly_full(self) -> bool:
        with contextlib.suppress(OSError):
            return shutil.disk_usage(self.folders[0]).free < self._reserve
        return False

    def written(self) -> Iterator[str]:
        """The files that the job made, changed or removed."""
        for link in (link for root in self.folders for link in Path(root).glob("*/stands-for")):
            upper = link.with_name("upper")
            for folder, _, names in os.walk(upper):
                for file in (Path(folder, name) for name in sorted(names)):
                    if "__pycache__" not in file.parts and file.lstat().st_mtime >= self._started:
                        yield str(link.readlink() / file.relative_to(upper))

    def remove(self) -> None:
        for root in self.folders:
            for folder, names, _ in os.walk(root):
                for path in (Path(folder, name) for name in names):
                    if not path.is_symlink():  # the kernel leaves folders that nobody may enter
                        path.chmod(0o700)
            shutil.rmtree(root, ignore_errors=True)
