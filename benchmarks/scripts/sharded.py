"""Full-batch matrix factorisation with `shard_map`, compiled ahead of time."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

jax.config.update("jax_num_cpu_devices", 2)
USERS, ITEMS, RANK, STEPS = 24_576, 4096, 32, 12
mesh = Mesh(np.array(jax.devices()), ("users",))
by_user, everywhere = NamedSharding(mesh, P("users")), NamedSharding(mesh, P())


@functools.partial(jax.shard_map, mesh=mesh, in_specs=(P("users"), P(), P("users")), out_specs=P())
def loss_of(users, items, ratings):
    errors = jnp.where(ratings > 0, users @ items.T - ratings, 0)
    return jax.lax.pmean(jnp.mean(errors**2), "users")


def step(users, items, ratings):
    loss, (d_users, d_items) = jax.value_and_grad(loss_of, (0, 1))(users, items, ratings)
    return users - 100 * d_users, items - 100 * d_items, loss


rng = np.random.default_rng(0)
ratings = jax.device_put(rng.integers(0, 6, (USERS, ITEMS), np.int8), by_user).astype(jnp.float32)
users = jax.device_put(rng.random((USERS, RANK), np.float32), by_user)
items = jax.device_put(rng.random((ITEMS, RANK), np.float32), everywhere)
compiled = jax.jit(step, donate_argnums=(0, 1)).lower(users, items, ratings).compile()

losses = []
for _ in range(STEPS):
    users, items, loss = compiled(users, items, ratings)
    losses.append(loss)
print("losses:", np.round(jax.device_get(losses), 3))
