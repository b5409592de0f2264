"""Pretrain the frozen nets from a fixed seed: `python -m jaxmem.scenarios.pretrain`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import serialization

from . import frozen_conv, frozen_mlp, nets, shared_encoder
from .cartpole import sense

Recover = Callable[[Any, jax.Array], jax.Array]


def fit(name: str, weights: Any, recover: Recover, size: int, steps: int) -> None:
    """Train until `recover(weights, x)` gives back x, for `size` values in [-1, 1]."""
    optimiser = optax.adam(optax.cosine_decay_schedule(1e-2, steps))

    def error(weights: Any, key: jax.Array) -> jax.Array:
        x = jax.random.uniform(key, (64, size), minval=-1, maxval=1)
        return jnp.mean(jnp.square(jax.vmap(recover, (None, 0))(weights, x) - x))

    @jax.jit
    def update(weights: Any, moments: Any, key: jax.Array) -> tuple[Any, Any]:
        changes, moments = optimiser.update(jax.grad(error)(weights, key), moments)
        return optax.apply_updates(weights, changes), moments

    *keys, held_out = jax.random.split(jax.random.PRNGKey(1), steps + 1)
    moments = optimiser.init(weights)
    for key in keys:
        weights, moments = update(weights, moments, key)
    stored = jax.tree.map(lambda leaf: np.asarray(leaf, np.float16), weights)
    (nets.WEIGHTS / f"{name}.msgpack").write_bytes(serialization.msgpack_serialize(stored))
    print(f"{name}: held-out RMS error {error(nets.load(name), held_out) ** 0.5:.4f}")


def main() -> None:
    key = jax.random.PRNGKey(0)
    features, command, conv = nets.Mlp(4), nets.Mlp(1), nets.ConvEncoder(nets.PRETRAINED_WIDTH)
    small, large = frozen_mlp.SENSOR_SIZE, shared_encoder.SENSOR_SIZE

    def extract(weights: Any, x: jax.Array) -> jax.Array:
        return features.apply(weights, sense(x, small))

    def drive(weights: Any, x: jax.Array) -> jax.Array:
        return frozen_mlp.motor(command.apply(weights, x))

    def encode(weights: Any, x: jax.Array) -> jax.Array:
        return shared_encoder.encode(weights, sense(x, large))

    def look(weights: Any, x: jax.Array) -> jax.Array:
        # Scored by the worse of two resolutions, so that neither can make up for the other.
        low, high = (conv.apply(weights, frozen_conv.draw(x, size)) for size in (32, 64))
        return jnp.where(jnp.abs(low - x) > jnp.abs(high - x), low, high)

    fit("extractor", features.init(key, jnp.zeros(small)), extract, 4, 4000)
    fit("post_processor", command.init(key, jnp.zeros(1)), drive, 1, 4000)
    fit("wide_encoder", features.init(key, jnp.zeros(large)), encode, 4, 4000)
    fit("conv_encoder", conv.init(key, jnp.zeros((32, 32, 3))), look, 2, 1500)


if __name__ == "__main__":
    main()
