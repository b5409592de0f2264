"""A small transformer: the corpus on the device, a donated state, and steps counted in the state."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.training.train_state import TrainState

VOCABULARY, WIDTH, LENGTH, BATCH, STEPS = 8192, 128, 256, 24, 6


class Transformer(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        x = nn.Embed(VOCABULARY, WIDTH)(tokens) + nn.Embed(LENGTH, WIDTH)(jnp.arange(LENGTH))
        mask = nn.make_causal_mask(tokens)
        for _ in range(2):
            x += nn.MultiHeadDotProductAttention(num_heads=4)(nn.LayerNorm()(x), mask=mask)
            x += nn.Dense(WIDTH)(nn.gelu(nn.Dense(4 * WIDTH)(nn.LayerNorm()(x))))
        return nn.Dense(VOCABULARY)(x)


@functools.partial(jax.jit, donate_argnums=0)
def train_step(state, corpus, key):
    key = jax.random.fold_in(key, state.step)
    starts = jax.random.randint(key, (BATCH, 1), 0, len(corpus) - LENGTH - 1)
    tokens = corpus[starts + jnp.arange(LENGTH + 1)]

    def loss_of(params):
        logits = state.apply_fn(params, tokens[:, :-1])
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

    loss, grads = jax.value_and_grad(loss_of)(state.params)
    return state.apply_gradients(grads=grads), loss


corpus = jax.device_put(np.random.default_rng(0).integers(0, VOCABULARY, 50_000_000, np.int32))
model, key = Transformer(), jax.random.key(0)
params = jax.jit(model.init)(key, jnp.zeros((1, LENGTH), jnp.int32))
optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(3e-4))
state = TrainState.create(apply_fn=model.apply, params=params, tx=optimiser)

while int(state.step) < STEPS:
    state, loss = train_step(state, corpus, key)
    assert np.isfinite(float(loss)), "training diverged"
    print(f"step {int(state.step)}: loss {float(loss):.3f}")
