"""The memory of a whole process tree, cheaply enough to read every few milliseconds."""

import contextlib
import os
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from ..core.sizes import KIB, MIB
from ..machine.cgroups import read, read_table
from .sandbox.kernel import have_one_address_space

_LARGE_PROCESS = 32 * MIB
_TOLERANCE = 0.05  # of a reading, before shared pages are counted again

Table = dict[str, int]


@dataclass(frozen=True)
class Life:
    """When a process was seen, and the most that it held."""

    first_seen: float
    last_seen: float
    peak: int
    mapped_files: int  # mostly libraries, which processes share


class Tree:
    """The descendants of `root`. The root is jaxmem's keeper, and is not counted."""

    def __init__(self, root: int) -> None:
        self.root = root
        self.members: dict[int, psutil.Process] = {}
        self.high_water = 0  # the largest that the kernel has noted for any one process
        self.lives: dict[int, Life] = {}  # of the members that have been large
        self._strangers: set[int] = set()
        self._lenders: dict[int, int] = {}  # the parents of members that may still be in a vfork
        self._newest = ""
        self._shared = 0
        self._counted: dict[int, Table] = {}  # the statuses at the last count of shared pages
        self._recount_at = self._forget_at = 0.0

    def used(self, exact: bool = False) -> int:
        """Resident and swapped bytes, with pages that members share counted once."""
        return self._total(self._read(exact))

    def used_beside(self, pid: int) -> int:
        """What the other members add to the size of one."""
        statuses = self._read(exact=True)
        return self._total(statuses) - _size(statuses.get(pid, {}))

    def _read(self, exact: bool) -> dict[int, Table]:
        self._discover()
        statuses = self._statuses()
        if len(statuses) > 1 and (exact or self._count_is_stale(statuses)):
            self._count_shared(statuses)
            return self._counted
        return statuses

    def _total(self, statuses: dict[int, Table]) -> int:
        sizes = [_size(status) for status in statuses.values()]
        return max([sum(sizes) - self._shared, *sizes, 0])

    def _statuses(self) -> dict[int, Table]:
        """Of the members that have memory of their own."""
        # Until its exec, a child of `subprocess` reports all of its parent's memory.
        self._lenders = {p: up for p, up in self._lenders.items() if have_one_address_space(p, up)}
        statuses = {}
        for pid in self.members.keys() - self._lenders:
            status = read_table(Path(f"/proc/{pid}/status"))
            if "VmRSS" in status:
                statuses[pid] = status
                self._note_life(pid, status)
            elif not status:
                del self.members[pid]
        return statuses

    def _note_life(self, pid: int, status: Table) -> None:
        # gVisor has no VmHWM. There the readings, and the keeper's `wait4`, give the peak.
        known = self.lives.get(pid)
        now, before = time.monotonic(), known.peak if known else 0
        peak = max(status.get("VmHWM", 0) * KIB, _size(status), before)
        self.high_water = max(self.high_water, peak)
        if peak >= _LARGE_PROCESS and (known or len(self.lives) < 1000):
            born = known.first_seen if known else now
            self.lives[pid] = Life(born, now, peak, status.get("RssFile", 0) * KIB)

    def beside(self, pid: int) -> set[int]:
        """The members that are neither `pid`, nor above or below it, nor reading its output."""

        def lineage(member: int | None) -> set[int]:
            return {member, *lineage(_parent(member))} if member and member != self.root else set()

        output = _pipe(pid, 1)
        return {
            other
            for other in self.members.keys() - lineage(pid)
            if pid not in lineage(other) and not (output and _pipe(other, 0) == output)
        }

    def mappings(self) -> int:
        return max((read(Path(f"/proc/{pid}/maps")).count("\n") for pid in self.members), default=0)

    def signal(self, number: int) -> None:
        self._discover()
        for process in self.members.values():
            # psutil checks that the pid has not been given to someone else.
            with contextlib.suppress(psutil.Error):
                process.send_signal(number)

    def adopt_orphans(self, variable: str, value: str) -> None:
        """Once the root is gone, only their environment tells its descendants from strangers."""
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process.environ().get(variable) == value:
                    self.members[process.pid] = process

    def _count_is_stale(self, statuses: dict[int, Table]) -> bool:
        if statuses.keys() != self._counted.keys() or time.monotonic() >= self._recount_at:
            return True
        return _overlap(statuses) - _overlap(self._counted) > _TOLERANCE * self._total(statuses)

    def _count_shared(self, before: dict[int, Table]) -> None:
        """The kernel walks every page for this, so it is given a small share of the time."""
        started = time.monotonic()
        rollups = {pid: read_table(Path(f"/proc/{pid}/smaps_rollup")) for pid in before}
        # Members end, free and map during the walk. Only what one held throughout is in the count.
        after = self._statuses()
        self._counted, leaving = {}, 0
        for pid in before.keys() & after:
            status = min(before[pid], after[pid], key=_size)
            # munmap takes a region out of smaps at once, and out of the status page by page.
            resident = min(status["VmRSS"], rollups[pid].get("Rss", status["VmRSS"]))
            self._counted[pid] = {**status, "VmRSS": resident}
            leaving += (status["VmRSS"] - resident) * KIB
        tables = [rollups[pid] for pid in self._counted]
        shared = sum(t.get("Rss", 0) - t.get("Pss", 0) for t in tables)
        # Strangers that map the same libraries lower Pss too, and may be gone in the next run.
        if all("Pss_File" in t for t in tables):
            files = max((status.get("RssFile", 0) for status in self._counted.values()), default=0)
            shared -= max(0, files - sum(t["Pss_File"] for t in tables))
        self._shared = max(0, shared) * KIB
        is_settled = leaving <= _TOLERANCE * self._total(self._counted)
        pause = max(0.2, 50 * (time.monotonic() - started)) if is_settled else 0
        self._recount_at = started + pause

    def _discover(self) -> None:
        # The last field of loadavg is the newest pid: while it stands, nothing has started.
        newest = read(Path("/proc/loadavg")).rpartition(" ")[2]
        if time.monotonic() >= self._forget_at:  # pids are reused, and some sandboxes fake loadavg
            self._strangers, self._forget_at = set(), time.monotonic() + 5
        elif newest == self._newest and newest.strip() not in ("", "0"):
            return
        self._newest = newest
        running = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        parents = {pid: _parent(pid) for pid in running - self._strangers - self.members.keys()}
        while ours := [p for p, up in parents.items() if up == self.root or up in self.members]:
            for pid in ours:
                self._lenders[pid] = parents.pop(pid) or 0
                with contextlib.suppress(psutil.Error):
                    self.members[pid] = psutil.Process(pid)
        # One whose parent has just died is looked at again: the keeper may have adopted it.
        settled = {pid for pid, up in parents.items() if up in running or up == 0}
        self._strangers = (self._strangers & running) | settled


def _size(status: Table) -> int:
    return (status.get("VmRSS", 0) + status.get("VmSwap", 0)) * KIB


def _overlap(statuses: dict[int, Table]) -> int:
    """The most that members can share without a fork: files and shared memory."""
    mapped = [status.get("RssFile", 0) + status.get("RssShmem", 0) for status in statuses.values()]
    return (sum(mapped) - max(mapped)) * KIB


def _pipe(pid: int, descriptor: int) -> str | None:
    with contextlib.suppress(OSError):
        if (name := os.readlink(f"/proc/{pid}/fd/{descriptor}")).startswith("pipe:"):
            return name
    return None


def descends_from(pid: int, root: int) -> bool:
    parent = _parent(pid)
    return parent == root or bool(parent and descends_from(parent, root))


def _parent(pid: int) -> int | None:
    fields = read(Path(f"/proc/{pid}/stat")).rpartition(")")[2].split()
    return int(fields[1]) if len(fields) > 1 else None
