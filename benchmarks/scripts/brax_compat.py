"""Brax up to 0.14.2 calls `jax.device_put_replicated`, which jax 0.10 removed."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def replicate(tree, devices):
    by_device = NamedSharding(Mesh(np.array(devices), ("i",)), PartitionSpec("i"))
    return jax.tree.map(lambda x: jax.device_put(jnp.stack([x] * len(devices)), by_device), tree)


def restore():
    if jax.__version_info__ >= (0, 10):
        jax.device_put_replicated = replicate
