"""Readings of XLA's GPU pool, which preallocation hides from NVML."""

import contextlib
import threading
import time
from typing import Any

from .channel import send

_devices: list[Any] = []
_announced = threading.Event()


def reading(devices: Any) -> dict[str, int | None] | None:
    """Of the fullest device. None on the CPU, and for allocators that keep no statistics."""
    found = [stats for device in devices if (stats := device.memory_stats())]
    if not found:
        return None
    stats = max(found, key=lambda s: s["bytes_in_use"])
    names = {
        "in_use": "bytes_in_use",
        "peak": "peak_bytes_in_use",
        "reserved": "pool_bytes",
        "limit": "bytes_limit",
    }
    return {
        ours: stats[theirs] if stats.get(theirs, -1) >= 0 else None
        for ours, theirs in names.items()
    }


def report() -> None:
    with contextlib.suppress(Exception):
        if current := reading(_devices):
            send("pool", pool=current)


def watch() -> None:
    """Called when the job first compiles, so that jaxmem is never the one to start a backend."""
    import jax

    if _announced.is_set():
        return
    _announced.set()
    devices = jax.local_devices()
    send("backend", platform=devices[0].platform, devices=len(devices))
    if devices[0].platform != "cpu":
        _devices.extend(devices)
        threading.Thread(target=_keep_reporting, daemon=True, name="jaxmem-pool").start()


def _keep_reporting() -> None:
    while True:
        report()
        time.sleep(0.5)
