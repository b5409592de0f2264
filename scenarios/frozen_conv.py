"""Pixels drawn in JAX, and a frozen conv encoder inside `reset` and `step`.

Brax vmaps the env, so every env holds the encoder's activations at once. With `chunk=64`, only
64 of them do.
"""

from typing import Any

import jax
import jax.numpy as jnp

import jaxmem

from . import nets
from .cartpole import PPO, RANGE, Cartpole, pose


def draw(scaled_position: jax.Array, resolution: int) -> jax.Array:
    """An RGB image of the cart (red), the pole (green) and the pole's tip (blue)."""
    cart, angle = scaled_position * jnp.array(RANGE[:2])
    axis = (jnp.arange(resolution) + 0.5) / resolution * 2 - 1
    x, z = 2.4 * axis[None, :] - cart, 0.5 - axis[:, None]
    along = x * jnp.sin(angle) + z * jnp.cos(angle)
    across = x * jnp.cos(angle) - z * jnp.sin(angle)
    distances = (
        jnp.maximum(jnp.abs(x) - 0.2, jnp.abs(z) - 0.08),
        jnp.maximum(jnp.abs(across) - 0.04, jnp.abs(along - 0.5) - 0.5),
        jnp.hypot(across, along - 1) - 0.08,
    )
    return jnp.clip(1 - jnp.stack(distances, -1) / 0.15, 0, 1)


class FrozenConv(Cartpole):
    """The policy sees positions through the camera, and velocities directly."""

    def __init__(self, resolution: int = 64, width: int = 32, chunk: int = 0) -> None:
        super().__init__()
        self.weights = nets.widen(nets.load("conv_encoder"), width)
        encoder = nets.ConvEncoder(width)

        def look(position: jax.Array) -> jax.Array:
            return encoder.apply(self.weights, draw(position, resolution))

        self.look = jaxmem.chunked(look, size=chunk) if chunk else look

    def observe(self, physics: Any, info: dict[str, Any]) -> jax.Array:
        position, velocity = jnp.split(pose(physics), 2)
        return jnp.concatenate([self.look(position), velocity])


job = jaxmem.Job(FrozenConv, PPO)
