"""What watching costs, and how far a job can overshoot. Run it on an idle machine."""

import statistics
import subprocess
import sys
import time

import psutil

from jaxmem.core.sizes import GIB

from .harness import JAXMEM, jaxmem, mib, scratch, table, write

TRAIN = """
import sys, time, jax, jax.numpy as jnp
step = jax.jit(lambda x: jnp.tanh(x @ x) / 9)
x, started = jnp.ones((256, 256)), time.monotonic()
print(flush=True)
for _ in range(20_000):
    x = step(x).block_until_ready()
print(time.monotonic() - started, flush=True)
sys.stdin.read()  # so that jaxmem is still there to be read
"""
# Every core touches new pages as fast as it can. It ends by itself at 4 GiB.
HOG = """
import os, threading, numpy as np
kept, cores = [], os.cpu_count()
def grow():
    kept.extend(np.ones(2**23) for _ in range(64 // cores))
for _ in range(cores):
    threading.Thread(target=grow).start()
"""


def train(watched):
    """Wall seconds in all and in the loop; and jaxmem's own CPU seconds and memory."""
    argv = [*([*JAXMEM, "run", "--"] if watched else []), sys.executable, "-c", TRAIN]
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with scratch() as where:
        started = time.monotonic()
        process = psutil.Popen(argv, **streams, **where)
        process.stdout.readline()
        before = sum(process.cpu_times()[:2])
        loop = float(process.stdout.readline())
        cpu = (sum(process.cpu_times()[:2]) - before) / loop
        memory = sum(p.memory_info().rss for p in [process, *process.children()])
        process.communicate()
    return time.monotonic() - started, loop, cpu, memory


def main():
    pairs = [(train(False), train(True)) for _ in range(3)]
    bare, watched = (
        [statistics.median(c) for c in zip(*side, strict=True)] for side in zip(*pairs, strict=True)
    )
    loops = [pair[0][1] for pair in pairs]
    overshoots = []
    for limit in (GIB, 2 * GIB):
        runs = [
            jaxmem("run", "--host-memory", limit, "--", sys.executable, "-c", HOG) for _ in range(5)
        ]
        assert all(run.json["outcome"] == "stopped" for run in runs)
        overshoots.append(
            [mib(limit), f"{max(r.json['host_peak_bytes'] for r in runs) / limit - 1:.1%}"]
        )
    write(
        "watch",
        "The cost of watching",
        "make bench-watch",
        "A jitted loop of 20,000 steps, bare and under `jaxmem run`, in turns; medians of 3.",
        table(
            ["", "bare", "watched", "change"],
            [
                [name, f"{bare[i]:.2f}", f"{watched[i]:.2f}", f"{watched[i] / bare[i] - 1:+.1%}"]
                for i, name in ((1, "the loop, s"), (0, "the whole command, s"))
            ],
        ),
        f"The bare loop alone ranged from {min(loops):.2f} to {max(loops):.2f} s. While it runs, the supervisor"
        f" uses {watched[2]:.1%} of one core (target: 2% of wall time). The supervisor and its keeper hold"
        f" {mib(watched[3])} MiB of RSS (target: 60).",
        "## Overshoot",
        "A NumPy job that touches new pages on every core; the worst of 5 runs (target: 5%).",
        table(["limit, MiB", "high-water mark above it"], overshoots),
    )


if __name__ == "__main__":
    main()
