"""What `jaxmem.chunked` does for `frozen-conv`."""

import statistics
import time

import jax
import jax.numpy as jnp
from jaxmem.scenarios.frozen_conv import FrozenConv

from .harness import jaxmem, mib, table, write

ENVS, CHUNKS = 4096, (0, 64)


def steps_per_second():
    steps, times = {}, {chunk: [] for chunk in CHUNKS}
    for chunk in CHUNKS:
        env = FrozenConv(chunk=chunk)
        state = jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.PRNGKey(0), ENVS))
        steps[chunk] = jax.jit(jax.vmap(env.step))
        jax.block_until_ready(steps[chunk](state, jnp.zeros((ENVS, 1))))
    for _ in range(5):
        for chunk, step in steps.items():
            started = time.monotonic()
            jax.block_until_ready(step(state, jnp.zeros((ENVS, 1))))
            times[chunk].append(time.monotonic() - started)
    return {chunk: ENVS / statistics.median(seconds) for chunk, seconds in times.items()}


def main():
    speed, rows, plans = steps_per_second(), [], []
    for chunk in CHUNKS:
        job = ["frozen-conv", "--env-arg", f"chunk={chunk}"]
        plans.append(jaxmem("estimate", *job, "--num-envs", ENVS).json["points"][0]["plan_bytes"])
        # A batch that admits many envs, in few steps so that the trial is short.
        wide = [
            "--set=batch_size=2048",
            "--set=unroll_length=1",
            "--set=num_timesteps=65536",
            "--set=num_updates_per_batch=1",
        ]
        safe = jaxmem("probe", *job, *wide, "--host-memory", "3GiB").json["safe"]
        assert safe["verified"]
        rows.append(
            [
                chunk or "none",
                mib(plans[-1]),
                f"{speed[chunk]:,.0f}",
                safe["settings"]["num_envs"],
                mib(safe["host_peak_bytes"]),
            ]
        )
    write(
        "chunked",
        "`jaxmem.chunked` on `frozen-conv`",
        "make bench-chunked",
        f"The plan and the speed are at {ENVS} envs; the speed is that of the vmapped `env.step`, the median of 5"
        " calls in turns. The safe size is `jaxmem probe`'s verified answer under 3 GiB, with a batch that"
        " admits at most 32,768 envs.",
        table(["chunk", "plan, MiB", "steps/s", "safe num_envs", "its peak, MiB"], rows),
        f"The plan is {plans[0] / plans[1]:.0f} times smaller (target: 30), at"
        f" {speed[64] / speed[0]:.2f} times the speed (aim: 0.9 or more).",
    )


if __name__ == "__main__":
    main()
