"""A user's script: roll out a toy env through each of Brax's wrappers, and print what it saw."""

import functools
import json
import re

import jax
import jax.numpy as jnp
import toys
from brax.envs import training

ENVS = 42  # no multiple of the chunk


class Smooth(toys.Toy):
    """The toy's own camera multiplies its input by thousands, and any rounding with it."""

    sys = jnp.ones(8)

    def observe(self, x):
        features = jnp.sin(x * self.sys[0] * jnp.linspace(0, 1, 64 * 64 * 32).reshape(64, 64, 32))
        return super().observe(x + features[::16, ::16].mean())


def unroll(env, keys):
    def step(state, action):
        state = env.step(state, action * state.obs[:, :1])
        return state, (state.obs, state.done)

    # Gentle actions: strong feedback would make rounding grow from step to step.
    return jax.lax.scan(step, env.reset(keys), jnp.arange(5.0) / 8)[1]


keys = jax.random.split(jax.random.PRNGKey(0), ENVS)
randomise = functools.partial(toys.randomise, rng=keys)
envs = {
    "randomised": training.wrap(Smooth(), 3, randomization_fn=randomise),
    "evaluated": training.EvalWrapper(training.wrap(Smooth(state_kib=1), 3)),
}
seen = {}
for kind, env in envs.items():
    lowered = jax.jit(functools.partial(unroll, env)).lower(keys)
    obs, done = lowered.compile()(keys)
    # Not the plan's scratch: some versions of XLA fuse the toy's features away.
    at_once = max(map(int, re.findall(r"<(\d+)x(?:1x)?64x64x32xf32>", lowered.as_text())))
    seen[kind] = {"obs": obs.tolist(), "done": done.tolist(), "at_once": at_once}
print(json.dumps(seen))
