"""Benchmark jobs that the tests' toy env does not already make."""

import jax.numpy as jnp
import numpy as np

import jaxmem
from tests.jobs import toys


class WideMlp(toys.Toy):
    """A frozen MLP of 16 MiB a layer. The weights are random, since XLA merges equal arrays."""

    def __init__(self, layers: int = 6):
        super().__init__()
        rng = np.random.default_rng(0)
        self.layers = [
            jnp.asarray(rng.standard_normal((2048, 2048), np.float32) / 45) for _ in range(layers)
        ]

    def observe(self, x):
        hidden = jnp.sin(x * jnp.arange(2048.0))
        for weights in self.layers:
            hidden = jnp.tanh(hidden @ weights)
        return hidden[:4]


kept = []


def keep_a_trajectory(*_):
    kept.append(np.random.default_rng(0).random(2**23))


wide_mlp = jaxmem.Job(WideMlp, {**toys.SETTINGS, "batch_size": 64})
hoarder = jaxmem.Job(toys.Toy, {**toys.SETTINGS, "policy_params_fn": keep_a_trajectory})
