"""The system calls that Python has no function for."""

import ctypes
import errno
import os
import struct

libc = ctypes.CDLL(None, use_errno=True)

# Each call's number on x86-64 and on ARM, which lacks the oldest.
_NUMBERS = {
    "seccomp": (317, 277), "connect": (42, 203), "sendto": (44, 206), "sendmsg": (46, 211),
    "sendmmsg": (307, 269), "kill": (62, 129), "tkill": (200, 130), "tgkill": (234, 131),
    "rt_sigqueueinfo": (129, 138), "rt_tgsigqueueinfo": (297, 240), "pidfd_send_signal": (424, 424),
    "io_uring_setup": (425, 425), "openat2": (437, 437), "fchmodat2": (452, 452),
    "setxattrat": (463, 463), "removexattrat": (466, 466), "kcmp": (312, 272),
    "openat": (257, 56), "newfstatat": (262, 79), "statx": (332, 291), "statfs": (137, 43),
    "faccessat": (269, 48), "faccessat2": (439, 439), "readlinkat": (267, 78), "chdir": (80, 49),
    "getdents64": (217, 61), "mkdirat": (258, 34), "unlinkat": (263, 35), "renameat": (264, 38),
    "renameat2": (316, 276), "linkat": (265, 37), "symlinkat": (266, 36), "truncate": (76, 45),
    "fchmodat": (268, 53), "fchmod": (91, 52), "fchownat": (260, 54), "fchown": (93, 55),
    "utimensat": (280, 88), "setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7),
    "getxattr": (191, 8), "lgetxattr": (192, 9), "listxattr": (194, 11), "llistxattr": (195, 12),
    "removexattr": (197, 14), "lremovexattr": (198, 15), "fremovexattr": (199, 16),
    "execve": (59, 221), "open": (2, 0), "creat": (85, 0), "stat": (4, 0), "lstat": (6, 0),
    "access": (21, 0), "readlink": (89, 0), "mkdir": (83, 0), "rmdir": (84, 0), "unlink": (87, 0),
    "rename": (82, 0), "link": (86, 0), "symlink": (88, 0), "chmod": (90, 0), "chown": (92, 0),
    "lchown": (94, 0), "utime": (132, 0), "utimes": (235, 0), "futimesat": (261, 0),
}  # fmt: skip
# The column above, the kernel's name for the architecture, and the size of `struct stat`.
_MACHINES = {"x86_64": (0, 0xC000003E, 144), "aarch64": (1, 0xC00000B7, 128)}
_COLUMN, _ARCHITECTURE, STAT_BYTES = _MACHINES.get(os.uname().machine, (0, 0, 0))
NUMBERS = {name: it[_COLUMN] for name, it in _NUMBERS.items() if it[_COLUMN] and _ARCHITECTURE}

# They would do the same work unseen. Programs fall back on the older calls.
_MISSING = ("io_uring_setup", "openat2", "fchmodat2", "setxattrat", "removexattrat")
_LOAD, _IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _HOLD, _NO_SUCH_CALL = 0x7FFF0000, 0x7FC00000, 0x50000 | errno.ENOSYS
_WITH_LISTENER, _UNINTERRUPTED = 8, 32
_NO_NEW_PRIVILEGES = 38
_ADDRESS_SPACE = 1


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def call(number: int, *words: object) -> int:
    return checked(
        libc.syscall(*(ctypes.c_long(w) if isinstance(w, int) else w for w in (number, *words)))
    )


def have_one_address_space(pid: int, other: int) -> bool:
    """False too where the kernel will not tell, as under Docker's default profile."""
    try:
        return "kcmp" in NUMBERS and call(NUMBERS["kcmp"], pid, other, _ADDRESS_SPACE, 0, 0) == 0
    except OSError:
        return False


def give_up_privileges() -> None:
    checked(libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))))


def hold_calls(names: list[str]) -> int:
    """From now on these calls wait, in this thread and its children. Returns where to answer them."""
    steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _ARCHITECTURE), (_RETURN, 0, 0, _NO_SUCH_CALL)]
    steps.append((_LOAD, 0, 0, 0))
    for name in filter(NUMBERS.get, [*names, *_MISSING]):
        then = [(_RETURN, 0, 0, _NO_SUCH_CALL if name in _MISSING else _HOLD)]
        # With no address it is a plain `send`. This tests the address's length.
        if name == "sendto":
            then = [(_LOAD, 0, 0, 56), (_IF_EQUAL, 0, 1, 0), (_RETURN, 0, 0, _ALLOW), *then]
        steps += [(_IF_EQUAL, 0, len(then), NUMBERS[name]), *then]
    steps.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    try:
        return call(NUMBERS["seccomp"], 1, _WITH_LISTENER | _UNINTERRUPTED, program)
    except OSError:  # before Linux 5.19
        return call(NUMBERS["seccomp"], 1, _WITH_LISTENER, program)


def landlock_version() -> int:
    return max(0, libc.syscall(444, None, 0, 1))


def landlock(writable: list[str] | None, keeps_signals: bool) -> None:
    """Have the kernel refuse every write outside `writable`, and signals to other processes."""
    create, add_rule, restrict, version = 444, 445, 446, landlock_version()
    # Write, remove and make; from version 2 move; from version 3 truncate.
    rights = 0x1FF2 | 0x2000 * (version >= 2) | 0x4000 * (version >= 3)
    handled = struct.pack("QQQ", rights if writable else 0, 0, 2 * keeps_signals)
    rules = call(create, handled, len(handled), 0)
    for path in writable or ():
        own = rights if os.path.isdir(path) else rights & 0x4002
        call(add_rule, rules, 1, struct.pack("=Qi", own, os.open(path, os.O_PATH)), 0)
    call(restrict, rules, 0)
