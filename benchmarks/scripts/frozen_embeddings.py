"""A linear probe on a closed-over table of embeddings, with its steps in a `scan`."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

WORDS, WIDTH, BATCH, LENGTH, EPOCHS, STEPS = 100_000, 256, 2048, 64, 4, 10
table = jnp.asarray(np.random.default_rng(0).standard_normal((WORDS, WIDTH), np.float32))
optimiser = optax.adam(1e-2)


def loss_of(params, words):
    vectors = table[words]
    pooled = jnp.einsum("bl,blw->bw", jax.nn.softmax(vectors @ params["query"]), vectors)
    labels = vectors[..., 0].mean(-1) > 0
    return optax.sigmoid_binary_cross_entropy(pooled @ params["head"], labels).mean()


def train_step(state, key):
    params, opt_state = state
    words = jax.random.randint(key, (BATCH, LENGTH), 0, WORDS)
    loss, grads = jax.value_and_grad(loss_of)(params, words)
    updates, opt_state = optimiser.update(grads, opt_state)
    return (optax.apply_updates(params, updates), opt_state), loss


@jax.jit
def train_epoch(state, key):
    state, losses = jax.lax.scan(train_step, state, jax.random.split(key, STEPS))
    jax.debug.print("loss {}", losses.mean())
    return state, losses.mean()


params = {"query": jnp.zeros(WIDTH), "head": jnp.zeros(WIDTH)}
state, best = (params, optimiser.init(params)), jnp.inf
for key in jax.random.split(jax.random.key(0), EPOCHS):
    state, loss = train_epoch(state, key)
    if loss < best:
        best = loss
        np.savez("best.npz", **state[0])
