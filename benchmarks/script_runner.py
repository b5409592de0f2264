"""Run a script as Python would, and note what it took: `python script_runner.py OUT SCRIPT ARGS...`.

It leaves importing JAX to the script, which may have variables to set first.
"""

import builtins
import json
import os
import re
import runpy
import sys
import time
from pathlib import Path

SPANS = []  # of imports, tracing, lowering and compilation
plain_import, depth, listening = builtins.__import__, 0, False


def on_duration(event, seconds, **_):
    if event.startswith("/jax/core/compile/"):
        now = time.monotonic()
        SPANS.append((now - seconds, now))


def timed_import(*args, **kwargs):
    global depth, listening
    started = time.monotonic()
    depth += 1
    try:
        return plain_import(*args, **kwargs)
    finally:
        depth -= 1
        if not depth and time.monotonic() - started > 1e-3:
            SPANS.append((started, time.monotonic()))
            if not listening and "jax" in sys.modules:
                listening = True
                sys.modules["jax"].monitoring.register_event_duration_secs_listener(on_duration)


def covered(spans):
    """The seconds inside any span. They nest: tracing one function traces those that it calls."""
    total = reached = 0
    for start, end in sorted(spans):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def save(path):
    host = int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    stats = sys.modules["jax"].local_devices()[0].memory_stats() or {}
    taken = {"host": host, "pool": stats.get("peak_bytes_in_use"), "preparing": covered(SPANS)}
    Path(path).write_text(json.dumps(taken))


if __name__ == "__main__":
    out, sys.argv = os.path.abspath(sys.argv[1]), sys.argv[2:]
    sys.path[0] = os.path.dirname(sys.argv[0])
    builtins.__import__ = timed_import
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        save(out)
