"""This process's own memory."""

import contextlib
import ctypes
import re
import resource
import sys

from ..core.sizes import GIB

# Python's small objects are not malloc's. They take 16 to 512 bytes; a dict or a tuple about this.
_PYTHON_OBJECT = 64


def _status(name: str) -> int:
    with open("/proc/self/status") as file:
        found = re.search(rf"{name}:\s+(\d+)", file.read())
    return int(found[1]) * 1024 if found else 0


def rss() -> int:
    return _status("VmRSS") + _status("VmSwap")


def take_peak() -> int:
    """The high-water mark since the last call, or since the start where it cannot be reset."""
    # gVisor has neither VmHWM nor clear_refs. Elsewhere ru_maxrss may be the parent's.
    peak = max(_status("VmHWM") or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, rss())
    with contextlib.suppress(OSError), open("/proc/self/clear_refs", "w") as file:
        file.write("5")
    return peak


class _MallInfo(ctypes.Structure):
    _fields_ = (("words", ctypes.c_size_t * 10),)


def _malloc_info() -> list[int] | None:
    """None before glibc 2.33."""
    query = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if query is None:
        return None
    query.restype = _MallInfo
    return list(query().words)


def heap_in_use() -> int:
    """What malloc has handed out. Unlike RSS, it shows growth into heap that was freed earlier."""
    words = _malloc_info()
    return words[4] + words[7] if words else rss()  # hblkhd + uordblks


def python_objects() -> int:
    return _PYTHON_OBJECT * sys.getallocatedblocks()


def untouched() -> int:
    """What malloc has handed out and nothing has written to yet, such as a new `np.zeros`."""
    words = _malloc_info()
    held = words[0] + words[4] + python_objects() if words else 0  # arena + hblkhd
    return max(0, held - (_status("RssAnon") or _status("VmRSS")) - _status("VmSwap"))


def idle_heap() -> int:
    """What was freed, and malloc has not given back. Where it cannot say, a usual share of RSS."""
    words = _malloc_info()
    return words[8] if words else min(rss() // 3, GIB)  # fordblks
