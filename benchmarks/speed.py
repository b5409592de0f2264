"""jaxmem's time beside that of doubling and bisecting with real runs. Run it on an idle machine."""

import subprocess
import tempfile
import time
from dataclasses import replace

import psutil

from jaxmem.core.sizes import GIB

from .cases import TOY, Case
from .harness import JAXMEM, jaxmem, mib, plain_command, scratch, table, write

BUDGET, MARGIN = 3 * GIB, 0.1
CONV = Case("conv", TOY, {"num_envs": 256, "batch_size": 64}, {"conv": True})
MJX = ["frozen-mlp"]


def real_run(envs):
    """Whether two epochs of two steps stay within the budget less the margin, and the seconds."""
    settings = {
        "num_envs": envs,
        "batch_size": envs // 4,
        "num_timesteps": 8 * envs,
        "num_evals": 3,
    }
    started, fits = time.monotonic(), True
    with scratch() as where:
        quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        process = psutil.Popen(plain_command(replace(CONV, settings=settings)), **quiet, **where)
        while process.poll() is None:
            if process.memory_info().rss > BUDGET * (1 - MARGIN):
                fits = False
                process.kill()
            time.sleep(0.02)
    assert not fits or process.returncode == 0
    return fits, time.monotonic() - started


def baseline():
    low, high, times = 0, None, []
    while high is None or high > 1.03 * low:
        envs = (2 * low or 16) if high is None else (low + high) // 8 * 4
        fits, seconds = real_run(envs)
        low, high = (envs, high) if fits else (low, envs)
        times.append(seconds)
    return low, times


def seconds_of(*words):
    times = []
    for _ in range(5):
        started = time.monotonic()
        subprocess.run([*JAXMEM, *words], input=b"Killed\n", capture_output=True, check=True)
        times.append(time.monotonic() - started)
    return sorted(times)[2]


def main():
    probe = jaxmem(
        "probe", *CONV.words, "--vary", "batch_size", "--host-memory", BUDGET, "--no-cache"
    )
    ours, trial = probe.json["safe"]["settings"]["num_envs"], probe.record.trials[-1].seconds
    theirs, times = baseline()
    checks = []
    for envs in (256, 2**20):
        sizes = ["--set", f"num_envs={envs}", "--set", f"batch_size={envs // 4}"]
        done = jaxmem(
            "check", TOY, "--env-arg", "conv=true", *sizes, "--host-memory", "2TiB", "--no-cache"
        )
        assert not done.record.trials
        checks.append(
            [
                f"{envs:,}",
                f"{done.seconds:.1f}",
                mib(done.record.runs[0].host_peak),
                mib(done.json["points"][0]["plan_bytes"]),
            ]
        )
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (jaxmem("check", *MJX, XDG_CACHE_HOME=cache) for _ in range(2))
    assert warm.record.point.cached
    quick = [
        [" ".join(words), f"{seconds_of(*words):.2f}"]
        for words in (["--help"], ["list"], ["explain", "-"])
    ]
    write(
        "speed",
        "Speed",
        "make bench-speed",
        "## Probe",
        "A toy env with a frozen conv net, under 3 GiB less 10%, with batch and envs scaled together. The"
        " baseline doubles from 16 envs and bisects to 3%, with a fresh process for each run, which is"
        " killed as soon as it is over. One measurement each.",
        table(
            ["", "answer, num_envs", "real runs", "seconds"],
            [
                ["baseline", theirs, len(times), f"{sum(times):.0f}"],
                [
                    "cold `probe --vary batch_size`",
                    ours,
                    len(probe.record.trials),
                    f"{probe.seconds:.0f}",
                ],
            ],
        ),
        f"The probe is {sum(times) / probe.seconds:.1f} times as fast (target: 5), and its answer differs by"
        f" {ours / theirs - 1:+.1%} (target: 5%). It takes {probe.seconds / trial:.1f} times its own trial of"
        f" {trial:.0f} s (aim: 2.5), with {len(probe.record.points)} sizes planned in"
        f" {probe.record.runs[0].seconds:.0f} s.",
        "## Check",
        f"Cold, on the same env, with no trial. The baseline's real run of 256 envs took {times[4]:.1f} s.",
        table(["num_envs", "seconds", "peak of the planning child, MiB", "plan, MiB"], checks),
        f"On `frozen-mlp` (MJX), a cold check takes {cold.seconds:.1f} s. Repeated, it compiles none of the"
        f" job's programs and takes {warm.seconds:.1f} s: {cold.seconds / warm.seconds:.1f} times as fast"
        " (target: 2). What remains is importing, tracing and lowering, which the cache's key needs.",
        "## Start-up",
        table(["command", "seconds, median of 5 (target: 1)"], quick),
    )


if __name__ == "__main__":
    main()
