"""Regression with `pmap`, on every device there is: two, on a CPU."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax

jax.config.update("jax_num_cpu_devices", 2)
WIDTHS, BATCH, STEPS = (64, 512, 128, 1), 131_072, 8
devices = jax.local_device_count()
optimiser = optax.adam(1e-3)


@jax.pmap
def init(key):
    keys = jax.random.split(key, len(WIDTHS) - 1)
    layers = zip(keys, WIDTHS[:-1], WIDTHS[1:], strict=True)
    params = [jax.random.normal(k, (m, n)) / m**0.5 for k, m, n in layers]
    return params, optimiser.init(params)


def loss_of(params, x, y):
    for weights in params[:-1]:
        x = jnp.tanh(x @ weights)
    return jnp.mean((x @ params[-1] - y) ** 2)


@functools.partial(jax.pmap, axis_name="batch", donate_argnums=(0, 1))
def train_step(params, opt_state, x, y):
    loss, grads = jax.lax.pmean(jax.value_and_grad(loss_of)(params, x, y), "batch")
    updates, opt_state = optimiser.update(grads, opt_state)
    return optax.apply_updates(params, updates), opt_state, loss


rng = np.random.default_rng(0)
params, opt_state = init(jnp.stack([jax.random.PRNGKey(0)] * devices))
for step in range(STEPS):
    x = rng.standard_normal((devices, BATCH // devices, WIDTHS[0]), np.float32)
    params, opt_state, loss = train_step(params, opt_state, x, np.sin(x[..., :1]))
    assert jnp.isfinite(loss).all()
    print(f"step {step}: loss {loss[0]:.4f}")
