"""Call one large program many times: `python long_loop.py LEAVES STEPS`. It is never really run."""

import sys

import jax
import jax.numpy as jnp

leaves, steps = map(int, sys.argv[1:])


@jax.jit
def step(state):
    return [jnp.tanh(x @ x) for x in state]


state = [jnp.ones((4096, 4096)) for _ in range(leaves)]
for _ in range(steps):
    state = step(state)
jax.block_until_ready(state)
