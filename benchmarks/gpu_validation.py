"""Hold jaxmem's GPU figures against a real card: `python -m benchmarks.gpu_validation`.

With `--rehearse` the same steps run on the CPU, host RAM standing in for the pool. That tests this
script, and says nothing of a GPU.
"""

import argparse
import os
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from jaxmem import BadInput
from jaxmem.machine import nvml
from jaxmem.machine.cards import catalogue, find_card

from .harness import jaxmem, mib, table, write

SIZES = {"frozen-conv": (256, 1024, 2048), "frozen-mlp": (4096, 16384, 32768)}
POOL = "2GiB"
ON_DEVICE, WITHOUT = 0.05, 0.10


def short(most):
    """Two epochs of two steps, with a batch that admits `most` envs."""
    settings = {
        "batch_size": most // 4,
        "num_minibatches": 4,
        "unroll_length": 2,
        "num_timesteps": 8 * most,
        "num_evals": 3,
        "episode_length": 10,
    }
    return [f"--set={name}={value}" for name, value in settings.items()]


def nearest_card(gpu):
    try:
        return find_card(gpu.name)
    except BadInput:
        named = [c for c in catalogue() if c.key[:4] in re.sub(r"\W", "", gpu.name.lower())]
        return min(named or catalogue(), key=lambda card: abs(card.memory_bytes - gpu.total))


def planned(point):
    """The pool that is planned, less the allowance for workspace; host RAM on the CPU."""
    terms = (point.pool or point.host).terms
    return sum(size for name, size in terms.items() if not (point.pool and "allowance" in name))


def plans(job, sizes, device):
    words = [job, *short(max(sizes)), "--num-envs", ",".join(map(str, sizes)), *device]
    return {p.settings["num_envs"]: planned(p) for p in jaxmem("estimate", *words).record.points}


def measure(job, size, sizes, here):
    run = jaxmem("run", job, *short(max(sizes)), f"--set=num_envs={size}", *here).record.runs[0]
    assert run.outcome == "ok", run.detail
    return run.pool_peak or run.host_peak, run.outside_peak


def under_a_small_pool(limit, most):
    job = ["frozen-conv", *short(most), "--set=num_envs=512", *limit]
    safe = jaxmem("probe", *job).json["safe"]
    size = safe["settings"]["num_envs"]
    outcomes = [
        jaxmem("run", *job, f"--set=num_envs={n}").json["outcome"] for n in (size, 4 * size)
    ]
    return size, safe["verified"], *outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true")
    rehearse, survey, started = parser.parse_args().rehearse, nvml.survey(), time.monotonic()
    if not rehearse and not survey.gpus:
        sys.exit(f"No GPU: {survey.problem}. --rehearse runs the same steps on the CPU.")
    if rehearse:
        sizes, workers = {"frozen-conv": (256,)}, 1
        here = absent = ["--device=cpu"]
        limit = [*here, f"--host-memory={POOL}"]
    else:
        # Each job has its own small pool, so that several share the card.
        gpu = survey.gpus[0]
        sizes, workers = SIZES, max(1, min(8, gpu.free // (6 * 2**30), os.cpu_count() // 2))
        here = ["--devices=1", "--device-memory=4GiB"]
        absent = [f"--device={nearest_card(gpu).key}", "--device-memory=4GiB"]
        limit = ["--devices=1", f"--device-memory={POOL}"]
    with ThreadPoolExecutor(workers) as pool:
        small = pool.submit(under_a_small_pool, limit, 2048 if rehearse else 8192)
        planned_by = {
            job: [pool.submit(plans, job, s, on) for on in (absent, here)]
            for job, s in sizes.items()
        }
        runs = {
            (job, n): pool.submit(measure, job, n, s, here) for job, s in sizes.items() for n in s
        }
    rows, worst = [], [0.0, 0.0]
    for (job, size), run in runs.items():
        (peak, outside), row = run.result(), [f"{job}, {size} envs"]
        for side, found in enumerate(planned_by[job]):
            error = found.result()[size] / peak - 1
            worst[side] = max(worst[side], abs(error))
            row.append(f"{mib(found.result()[size])} ({error:+.1%})")
        rows.append([*row, mib(peak), "unknown" if outside is None else mib(outside)])
    size, verified, at_size, larger = small.result()
    passed = (
        worst[0] <= WITHOUT
        and worst[1] <= ON_DEVICE
        and verified
        and (at_size, larger) == ("ok", "refused")
    )
    write(
        "gpu-validation-rehearsal" if rehearse else "gpu-validation",
        "GPU validation, rehearsed on the CPU" if rehearse else f"GPU validation on {gpu.name}",
        f"python -m benchmarks.gpu_validation{' --rehearse' * rehearse}",
        "No GPU was used. Both plans are the CPU's, and the peak is host RSS."
        if rehearse
        else f"Without a device, the plans are for `{absent[0]}`. The peak is `peak_bytes_in_use`. NVML's"
        f" figure is the card's use less this job's pool, with {workers} jobs sharing the card.",
        table(
            [
                "MiB",
                "plan without a device",
                "plan on the device",
                "peak",
                "NVML, outside the pool",
            ],
            rows,
        ),
        f"Worst error: {worst[0]:.1%} without a device (target {WITHOUT:.0%}), {worst[1]:.1%} on it (target"
        f" {ON_DEVICE:.0%}). Under {POOL}, the probe chose {size} envs: that run was `{at_size}`, and one four"
        f" times as large was `{larger}`. {'Passed' if passed else 'FAILED'} in {time.monotonic() - started:.0f} s.",
    )
    sys.exit(not passed)


if __name__ == "__main__":
    main()
