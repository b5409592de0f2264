"""A private view of the files, in which writes go to a scratch layer or are refused."""

import contextlib
import ctypes
import errno
import os
import re
import shutil
import stat
from collections import deque
from typing import NamedTuple

from ...core.paths import is_within
from .kernel import checked, libc

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE = 1, 32, 4096, 16384
_PRIVATE, _SLAVE = 1 << 18, 1 << 19
# In a user namespace, a remount has to repeat these.
_LOCKED = {"nosuid": 2, "nodev": 4, "noexec": 8}
NOT_FILES = ("/proc", "/sys", "/dev")
SHARED_MEMORY = "/dev/shm"
SCRATCH_PREFIX = "jaxmem-sandbox-"
# Under an overlay, GPFS is reported to panic the kernel, and Lustre refuses one. So only these get one.
_SAFE_UNDER_AN_OVERLAY = (
    "ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs", "tmpfs", "overlay", "9p", "virtiofs",
)  # fmt: skip
# Each overlay takes a millisecond or so. Beyond these, a folder's unnamed parts stay read-only.
_MOST_OVERLAYS, _MOST_ENTRIES = 200, 64
_MOST_COPIED, _MOST_MIRRORED = 32 << 20, 5000
# A mount that cannot be reached, or that another hides, cannot be written to either.
_OUT_OF_REACH = (errno.EACCES, errno.ENOENT, errno.EINVAL, errno.ENOTCONN, errno.ESTALE)


def _mount(source: str, target: str, flags: int, kind: str = "", options: str = "") -> None:
    words = [os.fsencode(word) for word in (source, target, kind)]
    checked(libc.mount(*words, ctypes.c_ulong(flags), options.encode()))


class Mount(NamedTuple):
    options: list[str]
    kind: str
    is_part: bool  # of its file system, as a single file is

    @property
    def takes_an_overlay(self) -> bool:
        return self.kind in _SAFE_UNDER_AN_OVERLAY


def read_mounts() -> dict[str, Mount]:
    """By mount point. Those of the kernel's own interfaces are left out."""
    found = {}
    with open("/proc/self/mountinfo", errors="surrogateescape") as file:
        for line in file:
            before, _, after = (part.split(" ") for part in line.partition(" - "))
            point = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), before[4])
            if is_within(point, SHARED_MEMORY) or not any(
                is_within(point, folder) for folder in NOT_FILES
            ):
                found[point] = Mount(before[5].split(","), after[0], before[3] != "/")
    return found


def mount_of(path: str, mounts: dict[str, Mount]) -> tuple[str, Mount]:
    point = max((it for it in mounts if is_within(path, it)), key=len)
    return point, mounts[point]


def uncovered(mounts: dict[str, Mount]) -> set[str]:
    """The points of the disks that the job could write to, and that get no overlay."""
    others = {point: it for point, it in mounts.items() if not it.takes_an_overlay}
    return {
        point
        for point, it in others.items()
        if it.kind == "autofs" or ("rw" in it.options and it.kind != "nsfs")
    }


def _handle(path: str) -> str:
    """A name for `path` that outlasts mounts on top of it, and needs no quoting."""
    return f"/proc/self/fd/{os.open(path, os.O_PATH)}"


def enter_namespace() -> bool:
    """Take a private copy of the mounts. True if that needed no user namespace."""
    user, group = os.geteuid(), os.getegid()
    privileged = libc.unshare(_NEW_MOUNTS) == 0
    if not privileged:
        checked(libc.unshare(_NEW_USERS | _NEW_MOUNTS))
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _mount("", "/", _RECURSIVE | _SLAVE)  # from here on, no mount is seen outside
    return privileged


def shut_out_later_mounts(but_automounted: bool) -> None:
    """A disk that is mounted later would come in writable. The broker can take an automounter's."""
    for point, mount in read_mounts().items():
        if not (but_automounted and mount.kind == "autofs"):
            try:
                _mount("", point, _PRIVATE)
            except OSError as error:
                if error.errno not in _OUT_OF_REACH:
                    raise


def _make_read_only(mounts: dict[str, Mount], but: list[str]) -> None:
    for folder in but:
        _mount(folder, folder, _BIND)
    for point, mount in mounts.items():
        if "rw" in mount.options and mount.kind != "autofs" and point not in but:
            flags = sum(_LOCKED.get(option, 0) for option in mount.options)
            try:
                _mount("", point, _REMOUNT | _BIND | _READ_ONLY | flags)
            except OSError as error:
                if error.errno not in _OUT_OF_REACH:
                    raise


def refuse_writes(but: list[str]) -> None:
    _make_read_only(read_mounts(), but)


def outside_sockets() -> dict[str, str]:
    """A handle for each that has a path. A container gets its host's as mounts."""
    listed = []
    with contextlib.suppress(OSError), open("/proc/net/unix", errors="surrogateescape") as file:
        listed = re.findall(r" (/.*)", file.read())
    found = {}
    for path in {
        *listed,
        *(point for point, it in read_mounts().items() if it.kind != "autofs" and it.is_part),
    }:
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK(os.stat(path).st_mode):
                found[path] = _handle(path)
    return found


def bind(source: str, target: str) -> None:
    """What cannot be bound cannot be reached either."""
    with contextlib.suppress(OSError):
        _mount(source, target, _BIND)


class Overlays:
    """Lays a scratch layer over each folder of the read-only mounts."""

    def __init__(
        self, scratch: list[str], named: list[str], kept: list[str], has_broker: bool
    ) -> None:
        self._mounts, self._named, self._count, self._options = read_mounts(), named, 0, ""
        self._room = _MOST_COPIED
        _make_read_only(self._mounts, [*scratch, *kept])
        self._on_disk, self._in_memory = map(_handle, scratch)
        self._kept, self._has_broker = {path: _handle(path) for path in kept}, has_broker

    def apply(self, empty_folder: str, privileged: bool) -> None:
        self._choose_options(empty_folder, privileged)
        waiting = deque(["/", SHARED_MEMORY])
        while waiting:
            with contextlib.suppress(OSError):  # what cannot be covered stays read-only
                waiting.extend(self._cover(waiting.popleft()))
        for path, handle in self._kept.items():
            bind(handle, path)

    def _choose_options(self, empty_folder: str, privileged: bool) -> None:
        """Root of a container may not redirect, and gVisor knows no `volatile`. Raises if none works."""
        choices = [",volatile,redirect_dir=on"] * privileged + [
            ",volatile,userxattr",
            ",userxattr",
            "",
        ]
        for options in choices:
            self._options = options
            try:
                return self._overlay(empty_folder)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.EPERM) or not options:
                    raise

    def _mount_of(self, path: str) -> Mount:
        return mount_of(path, self._mounts)[1]

    def _cover(self, folder: str) -> list[str]:
        """Returns the folders that are left to cover. An overlay would hide the mounts beneath it."""
        beneath = [p for p in self._mounts if p != folder and is_within(p, folder)]
        mount = self._mount_of(folder)
        was_writable = "rw" in mount.options and mount.kind != "autofs"
        is_named = any(is_within(path, folder) for path in self._named)
        if not beneath and folder != "/" and mount.takes_an_overlay:
            if was_writable and (is_named or self._count < _MOST_OVERLAYS):
                self._overlay(folder)
            # Before 2.34, glibc's semaphores need to find a tmpfs there.
            if folder == SHARED_MEMORY:
                self._mirror(folder, os.listdir(folder))
            return []
        # On any other disk the broker takes the writes. Without one, a mirror takes new files.
        if not mount.takes_an_overlay:
            is_near = any(is_within(folder, path) for path in self._named if path != "/")
            was_writable &= not self._has_broker and (is_named or is_near)
            was_writable &= folder in self._named or self._count < _MOST_OVERLAYS
        paths = [path for path in (*beneath, *self._named) if is_within(path, folder)]
        names = {os.path.relpath(path, folder).split("/")[0] for path in paths} - {"."}
        with contextlib.suppress(OSError):
            entries = os.listdir(folder) if was_writable else []
            names.update(entries if len(entries) <= _MOST_ENTRIES else [])
            status = os.stat(folder)
            is_the_users = status.st_uid == os.geteuid() or status.st_mode & 2
            if was_writable and folder != "/" and is_the_users and len(entries) <= _MOST_MIRRORED:
                self._mirror(folder, entries)
        parts = [os.path.join(folder, name) for name in sorted(names)]
        return [
            p for p in parts if p not in NOT_FILES and os.path.isdir(p) and not os.path.islink(p)
        ]

    def _new_layer(self, folder: str) -> str:
        """A scratch folder that stands for `folder`. What was in RAM stays in RAM."""
        scratch = self._in_memory if self._mount_of(folder).kind == "tmpfs" else self._on_disk
        self._count += 1
        layer = f"{scratch}/{self._count}"
        os.makedirs(f"{layer}/work")
        os.symlink(folder, f"{layer}/stands-for")
        _make_like(folder, f"{layer}/upper")
        return layer

    def _overlay(self, folder: str) -> None:
        if not self._mount_of(folder).takes_an_overlay:
            raise OSError(errno.ENOTSUP, f"{folder} is on a disk that takes no overlay")
        layer = self._new_layer(folder)
        # In a user namespace the kernel cannot copy another user's folder up, so that is done here.
        for path in self._named:
            if path != folder and is_within(path, folder):
                _make_like(path, f"{layer}/upper/{os.path.relpath(path, folder)}")
        layers = f"lowerdir={_handle(folder)},upperdir={layer}/upper,workdir={layer}/work"
        _mount("jaxmem", folder, 0, "overlay", layers + self._options)

    def _mirror(self, folder: str, entries: list[str]) -> None:
        """Replace `folder` with a scratch one that holds its small files, and mounts the rest."""
        upper, is_shared = f"{self._new_layer(folder)}/upper", folder == SHARED_MEMORY
        for name in (it for it in entries if not (is_shared and it.startswith(SCRATCH_PREFIX))):
            with contextlib.suppress(FileNotFoundError):  # it has gone meanwhile
                self._stand_in(os.path.join(folder, name), f"{upper}/{name}")
        _mount(upper, folder, _BIND | _RECURSIVE)

    def _stand_in(self, real: str, copy: str) -> None:
        status = os.lstat(real)
        is_small = stat.S_ISREG(status.st_mode) and status.st_size < self._room / 4
        if stat.S_ISLNK(status.st_mode) or (is_small and os.access(real, os.R_OK)):
            self._room -= status.st_size
            shutil.copy2(real, copy, follow_symlinks=False)
            return
        (os.mkdir if stat.S_ISDIR(status.st_mode) else os.mknod)(copy)
        os.utime(copy, (0, 0))  # not one of the job's writes
        _mount(real, copy, _BIND | _RECURSIVE)


def _make_like(real: str, copy: str) -> None:
    if not os.path.isdir(copy):
        _make_like(os.path.dirname(real), os.path.dirname(copy))
        os.mkdir(copy)
        os.chmod(copy, os.stat(real).st_mode | 0o700)
