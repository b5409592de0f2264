"""What `--chunk` does for `frozen-conv`, as it is written."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from .harness import jaxmem, mib, scratch, table, write

BUDGET, CHUNK, TIMED_ENVS = ("--host-memory", "3GiB"), 64, 1024
# A batch that admits many envs, in few steps so that training is short.
JOB = (
    "frozen-conv",
    "--set=batch_size=2048",
    "--set=unroll_length=1",
    "--set=num_timesteps=32768",
    "--set=num_updates_per_batch=1",
    "--set=num_evals=1",
    "--set=episode_length=8",
)
TIMING = f"""
import json, statistics, time, jax
from brax.envs import training
from jaxmem.scenarios.frozen_conv import FrozenConv
env = training.wrap(FrozenConv())
state = jax.jit(env.reset)(jax.random.split(jax.random.PRNGKey(0), {TIMED_ENVS}))
step, actions, times = jax.jit(env.step), jax.numpy.zeros(({TIMED_ENVS}, 1)), []
for _ in range(6):
    started = time.monotonic()
    jax.block_until_ready(step(state, actions))
    times.append(time.monotonic() - started)
print(json.dumps({TIMED_ENVS} / statistics.median(times[1:])))
"""


def steps_per_second(flags):
    argv = [sys.executable, "-m", "jaxmem", "run", *flags, "--", sys.executable, "-c", TIMING]
    with scratch() as where:
        done = subprocess.run(argv, capture_output=True, text=True, check=True, **where)
    return json.loads(done.stdout.splitlines()[-1])


def largest_trained(flags):
    """The probe's answer, and the peak of a whole training from its `safe.yaml` alone."""
    with tempfile.TemporaryDirectory() as folder:
        probed = jaxmem("probe", *JOB, *flags, *BUDGET, folder=folder).json
        assert probed["safe"]["verified"]
        config = Path(probed["record"], "safe.yaml")
        trained = jaxmem("run", JOB[0], "--config", config, *BUDGET, folder=folder).json
    assert trained["outcome"] == "ok"
    return trained["settings"]["num_envs"], trained["host_peak_bytes"]


def main():
    both = ([], ["--chunk", str(CHUNK)])
    sizes, speeds = list(map(largest_trained, both)), list(map(steps_per_second, both))
    rows = [
        [chunk, f"{envs:,}", mib(peak), f"{speed:,.0f}"]
        for chunk, (envs, peak), speed in zip(("none", CHUNK), sizes, speeds, strict=True)
    ]
    write(
        "chunked",
        "`--chunk` on `frozen-conv`",
        "make bench-chunked",
        f"The env is not edited. The size is `jaxmem probe`'s verified answer under {BUDGET[1]}, with"
        " a batch that admits at most 32,768 envs. The peak is that of `jaxmem run` from its"
        " `safe.yaml`, for one update. The speed is that of the wrapped env's `step` at"
        f" {TIMED_ENVS:,} envs, the median of 5 calls.",
        table(["chunk", "num_envs trained", "measured peak, MiB", "steps/s"], rows),
        f"It trains {sizes[1][0] / sizes[0][0]:.0f} times the envs (target: 32), at"
        f" {speeds[1] / speeds[0]:.2f} times the speed.",
    )


if __name__ == "__main__":
    main()
