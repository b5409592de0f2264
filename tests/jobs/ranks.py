"""Data-parallel regression: `ranks.py ADDRESS COUNT INDEX [GREEDY_RANK]`."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

ROWS, WIDTH, STEPS = 16_384, 1024, 3  # 64 MiB on each rank
address, count, index, greedy = [*sys.argv[1:], None][:4]
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize(
    address,
    int(count),
    int(index),
    cluster_detection_method="deactivate",
    coordinator_bind_address=address,
)
assert (jax.process_count(), jax.process_index()) == (int(count), int(index))
mesh = Mesh(np.array(jax.devices()), ("data",))
weights = jax.device_put(np.zeros(WIDTH, np.float32), NamedSharding(mesh, P()))
count_of_steps = jax.device_put(np.int32(0), NamedSharding(mesh, P()))


@jax.jit
def step(weights, steps, x):
    gradient = jax.grad(lambda w: jnp.mean((x @ w - 1) ** 2))(weights)
    return weights - 1e-4 * gradient, steps + 1


batch = jax.make_array_from_process_local_data(
    NamedSharding(mesh, P("data")), np.ones((ROWS, WIDTH), np.float32)
)
assert batch.shape == (ROWS * int(count), WIDTH)
while count_of_steps < STEPS:
    weights, count_of_steps = step(weights, count_of_steps, batch)
if greedy == index:
    jnp.ones(2**28).block_until_ready()  # 1 GiB
multihost_utils.sync_global_devices("done")
