"""How long `jaxmem explain` takes on a log of 1 GiB, and in how much memory."""

import json
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

from .harness import JAXMEM, mib, table, write

TARGET_SECONDS = 20
SIZES = (2**26, 2**30)
CAUSE = "JaxRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 6.50GiB.\n"
END = "subprocess.CalledProcessError: Command 'train' returned non-zero exit status 1.\n"
KINDS = {
    "metrics": "2026-01-02 03:04:05 step {n} loss {x:.4f} td_error {x:.3f} free memory {n} MiB\n",
    "coloured progress bars": "\r\x1b[32m{x:.0%}|████▌     |\x1b[0m {n}/9999999 [01:02, 3.4it/s]",
    "a warning on every line": "[rank3] nefc overflow - please increase njmax to {n}\n",
    "tracebacks": (
        'Traceback (most recent call last):\n  File "eval.py", line 9, in score\n    load(run)\n'
        "RuntimeError: run {n:x} failed\n"
    ),
}


def fill(path, line, size):
    """The cause is in the middle, so that neither end of the log gives the answer."""
    chance = random.Random(0)
    lines = (line.format(n=chance.randrange(10**7), x=chance.random()) for _ in range(20_000))
    block = "".join(lines).encode()
    with open(path, "wb") as file:
        for upto, last in ((size // 2, CAUSE), (size, END)):
            while file.tell() < upto:
                file.write(block)
            file.write(f"\n{last}".encode())


def measure(path):
    started = time.monotonic()
    argv = [*JAXMEM, "explain", "--json", path]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as process:
        answer = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    assert answer["memory"] == "device", answer
    return time.monotonic() - started, usage.ru_maxrss * 1024


def main():
    rows, slowest = [], 0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "train.log")
        for kind, line in KINDS.items():
            peaks = []
            for size in SIZES:
                fill(path, line, size)
                seconds, peak = measure(path)
                peaks.append(mib(peak))
            slowest = max(slowest, seconds)
            rows.append([kind, f"{seconds:.1f}", *peaks])
    write(
        "explain",
        "`jaxmem explain` on a log of 1 GiB",
        "make bench-explain",
        "Each log has one out-of-memory error in its middle, which has to be found, and a launcher's"
        " error at its end. It is read just after it is written. The time is one run of the whole command.",
        table(["the log's lines", "seconds", "peak at 64 MiB, MiB", "peak at 1 GiB, MiB"], rows),
        f"The slowest took {slowest:.1f} s (target: {TARGET_SECONDS} s).",
    )


if __name__ == "__main__":
    main()
