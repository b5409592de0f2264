import time

import jax
import jax.numpy as jnp


@jax.jit
def train_step(state):
    return jnp.sin(state) + 0.1


state, history = jnp.zeros((512, 1024)), []
for _ in range(1000):
    state = train_step(state)
    history.append(state)  # keeps every state
    time.sleep(0.1)
