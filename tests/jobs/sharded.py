"""Ways to use every device: `sharded.py WAY [MIB]`. It prints each device's peak."""

import functools
import json
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

devices = jax.devices()
mesh = Mesh(np.array(devices), ("data",))
rows, everywhere = NamedSharding(mesh, P("data")), NamedSharding(mesh, P())
SHAPE = (int([*sys.argv, 256][2]) * 256, 1024)


def ones(sharding, shape=SHAPE):
    return jax.jit(lambda: jnp.ones(shape), out_shardings=sharding)()


def named():
    x, weights = ones(rows), ones(everywhere, (1024, 2048))
    step = jax.jit(lambda x, w: jnp.tanh(x @ w) @ w.T, donate_argnums=0)
    for _ in range(3):
        x = step(x, weights).block_until_ready()


def mapped():
    @jax.jit
    @functools.partial(jax.shard_map, mesh=mesh, in_specs=P("data"), out_specs=P("data"))
    def step(x):
        return jnp.cumsum(jnp.concatenate([x, x**2]), axis=1)

    step(ones(rows)).block_until_ready()


def pmapped():
    x = jax.pmap(lambda n: jnp.full((SHAPE[0] // 4, 1024), n))(np.arange(len(devices), dtype="f4"))
    jax.pmap(lambda x: jnp.sin(x) @ x[:1024].T)(x).block_until_ready()


def whole_first():
    table = jnp.ones(SHAPE)
    jax.device_put(table, rows).block_until_ready()


def uneven():
    last = jax.jit(
        lambda: jnp.ones(SHAPE), out_shardings=jax.sharding.SingleDeviceSharding(devices[-1])
    )
    kept = [ones(rows), last()]
    jnp.tanh(kept[1]).block_until_ready()


def wasteful():
    whole_first()
    embeddings, x = ones(everywhere), ones(rows)
    looked_up = jax.jit(lambda x, table: x * table, out_shardings=everywhere)(x, embeddings)
    looked_up.block_until_ready()


def summed():
    x, weights = ones(rows), ones(everywhere, (1024, 2048))
    jax.jit(jax.grad(lambda w, x: jnp.tanh(x @ w).mean()))(weights, x).block_until_ready()


globals()[sys.argv[1]]()
print(json.dumps([(device.memory_stats() or {}).get("peak_bytes_in_use") for device in devices]))
