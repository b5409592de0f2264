"""Keep this process's writes from the real files, then become a command.

Run by path, with the standard library alone: `python -I -S confine.py SETTINGS COMMAND...`.
SETTINGS is the JSON that `sandbox.py` writes. If the method cannot be applied, nothing is run.
"""

import contextlib
import ctypes
import errno
import json
import os
import re
import shutil
import signal
import stat
import struct
import sys
from collections import deque
from typing import NamedTuple

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 1, 32, 4096, 16384, 1 << 19
# In a user namespace, a remount has to repeat these.
_LOCKED = {"nosuid": 2, "nodev": 4, "noexec": 8}
_NOT_FILES = ("/proc", "/sys", "/dev")
_SHARED_MEMORY = "/dev/shm"
# Each overlay takes a millisecond or so. Beyond these, a folder's unnamed parts stay read-only.
_MOST_OVERLAYS, _MOST_ENTRIES = 200, 64
_MOST_COPIED = 32 << 20
# A mount that cannot be reached, or that another hides, cannot be written to either.
_OUT_OF_REACH = (errno.EACCES, errno.ENOENT, errno.EINVAL, errno.ENOTCONN, errno.ESTALE)
_NO_NEW_PRIVILEGES = 38

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _mount(source: str, target: str, flags: int, kind: str = "", options: str = "") -> None:
    words = [os.fsencode(word) for word in (source, target, kind)]
    _checked(_libc.mount(*words, ctypes.c_ulong(flags), options.encode()))


def _is_within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


class Mount(NamedTuple):
    options: list[str]
    kind: str


def _mounts() -> dict[str, Mount]:
    """By mount point. Those of the kernel's own interfaces are left out."""
    found = {}
    with open("/proc/self/mountinfo", errors="surrogateescape") as file:
        for line in file:
            before, _, after = (part.split(" ") for part in line.partition(" - "))
            point = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), before[4])
            if _is_within(point, _SHARED_MEMORY) or not any(
                _is_within(point, folder) for folder in _NOT_FILES
            ):
                found[point] = Mount(before[5].split(","), after[0])
    return found


def _handle(path: str) -> str:
    """A name for `path` that outlasts mounts on top of it, and needs no quoting."""
    return f"/proc/self/fd/{os.open(path, os.O_PATH)}"


def _enter_namespace() -> bool:
    """Take a private copy of the mounts. True if that needed no user namespace."""
    user, group = os.geteuid(), os.getegid()
    privileged = _libc.unshare(_NEW_MOUNTS) == 0
    if not privileged:
        _checked(_libc.unshare(_NEW_USERS | _NEW_MOUNTS))
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _mount("", "/", _RECURSIVE | _SLAVE)  # from here on, no mount is seen outside
    return privileged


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


def _sockets() -> set[str]:
    with contextlib.suppress(OSError), open("/proc/net/unix", errors="surrogateescape") as file:
        return {path for path in re.findall(r" (/.*)", file.read()) if os.path.exists(path)}
    return set()


class Overlays:
    """Lays a scratch layer over each folder of the read-only mounts."""

    def __init__(self, on_disk: str, in_memory: str, named: list[str], kept: list[str]) -> None:
        privileged = _enter_namespace()
        self._options = "volatile," + ("redirect_dir=on" if privileged else "userxattr")
        self._mounts, self._named, self._count = _mounts(), named, 0
        _make_read_only(self._mounts, [on_disk, in_memory, *kept])
        self._on_disk, self._in_memory = _handle(on_disk), _handle(in_memory)
        # A socket cannot be reached through an overlay.
        self._passed = {path: _handle(path) for path in (*kept, *_sockets())}

    def apply(self, empty_folder: str) -> None:
        self._overlay(empty_folder)  # raises if this kernel or this scratch disk allows none
        waiting = deque(["/", _SHARED_MEMORY])
        while waiting:
            with contextlib.suppress(OSError):  # what cannot be covered stays read-only
                waiting.extend(self._cover(waiting.popleft()))
        for path, handle in self._passed.items():
            with contextlib.suppress(OSError):
                _mount(handle, path, _BIND)

    def _mount_of(self, path: str) -> Mount:
        return self._mounts[max((p for p in self._mounts if _is_within(path, p)), key=len)]

    def _cover(self, folder: str) -> list[str]:
        """Returns the folders that are left to cover. An overlay would hide the mounts beneath it."""
        beneath = [p for p in self._mounts if p != folder and _is_within(p, folder)]
        mount = self._mount_of(folder)
        was_writable = "rw" in mount.options and mount.kind != "autofs"
        if not beneath and folder != "/":
            is_named = any(_is_within(path, folder) for path in self._named)
            if was_writable and (is_named or self._count < _MOST_OVERLAYS):
                self._overlay(folder)
            return []
        paths = [path for path in (*beneath, *self._named) if _is_within(path, folder)]
        names = {os.path.relpath(path, folder).split("/")[0] for path in paths} - {"."}
        with contextlib.suppress(OSError):
            entries = os.listdir(folder) if was_writable else []
            names.update(entries if len(entries) <= _MOST_ENTRIES else [])
            status = os.stat(folder)
            if (
                was_writable
                and folder != "/"
                and (status.st_uid == os.geteuid() or status.st_mode & 2)
            ):
                self._mirror(folder, entries)
        parts = [os.path.join(folder, name) for name in sorted(names)]
        return [
            p for p in parts if p not in _NOT_FILES and os.path.isdir(p) and not os.path.islink(p)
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
        layer = self._new_layer(folder)
        # In a user namespace the kernel cannot copy another user's folder up, so that is done here.
        for path in self._named:
            if path != folder and _is_within(path, folder):
                _make_like(path, f"{layer}/upper/{os.path.relpath(path, folder)}")
        layers = f"lowerdir={_handle(folder)},upperdir={layer}/upper,workdir={layer}/work"
        _mount("jaxmem", folder, 0, "overlay", f"{layers},{self._options}")

    def _mirror(self, folder: str, entries: list[str]) -> None:
        """Replace `folder` with a scratch one that holds its small files, and mounts the rest."""
        upper, room = f"{self._new_layer(folder)}/upper", _MOST_COPIED
        for name in entries:
            real, copy = os.path.join(folder, name), f"{upper}/{name}"
            status = os.lstat(real)
            is_small = stat.S_ISREG(status.st_mode) and status.st_size < room / 4
            if stat.S_ISLNK(status.st_mode) or (is_small and os.access(real, os.R_OK)):
                room -= status.st_size
                shutil.copy2(real, copy, follow_symlinks=False)
                continue
            (os.mkdir if stat.S_ISDIR(status.st_mode) else os.mknod)(copy)
            os.utime(copy, (0, 0))  # not one of the job's writes
            _mount(real, copy, _BIND | _RECURSIVE)
        _mount(upper, folder, _BIND | _RECURSIVE)


def _make_like(real: str, copy: str) -> None:
    if not os.path.isdir(copy):
        _make_like(os.path.dirname(real), os.path.dirname(copy))
        os.mkdir(copy)
        os.chmod(copy, os.stat(real).st_mode | 0o700)


def _landlock(writable: list[str]) -> None:
    """Have the kernel refuse every write outside `writable`."""
    create, add_rule, restrict = 444, 445, 446
    version = _checked(_libc.syscall(create, None, 0, 1))
    # Write, remove and make; from version 2 move; from version 3 truncate.
    rights = 0x1FF2 | (0x2000 if version >= 2 else 0) | (0x4000 if version >= 3 else 0)
    rules = _checked(_libc.syscall(create, struct.pack("Q", rights), ctypes.c_size_t(8), 0))
    for folder in (*writable, *_NOT_FILES):
        rule = struct.pack("=Qi", rights, os.open(folder, os.O_PATH))
        _checked(_libc.syscall(add_rule, rules, 1, rule, 0))
    _checked(_libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    _checked(_libc.syscall(restrict, rules, 0))


def main() -> None:
    settings, command, here = json.loads(sys.argv[1]), sys.argv[2:], os.getcwd()
    on_disk, kept = settings["on_disk"], settings["kept"]
    if settings["method"] == "overlay":
        Overlays(on_disk, settings["in_memory"], settings["named"], kept).apply(f"{on_disk}/tmp")
    elif settings["method"] == "landlock":
        _landlock([on_disk, *kept])
    else:
        _enter_namespace()
        mounts = {p: m for p, m in _mounts().items() if not _is_within(p, _SHARED_MEMORY)}
        _make_read_only(mounts, [on_disk, *kept])
    os.chdir(here)  # the old one lies under the new mounts
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec keeps that
        signal.signal(number, signal.SIG_DFL)
    if command:
        os.execvp(command[0], command)


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"jaxmem: cannot start the job in its sandbox: {error}")
