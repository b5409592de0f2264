"""The frozen networks, and their weights as `pretrain.py` leaves them."""

from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import serialization

WEIGHTS = Path(__file__).parent / "weights"
PRETRAINED_WIDTH = 8


class Mlp(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return nn.Dense(self.outputs)(nn.tanh(nn.Dense(32)(x)))


class ConvEncoder(nn.Module):
    """Reads the cart's position and the pole's angle from an image of any resolution."""

    width: int

    @nn.compact
    def __call__(self, pixels: jax.Array) -> jax.Array:
        x = nn.relu(nn.Conv(self.width, (3, 3))(pixels))
        x = nn.Conv(self.width, (3, 3), strides=2)(x)
        # Each channel's centre of mass is a keypoint, which does not depend on the resolution.
        mass = nn.relu(x) + 1e-6
        axis = (jnp.arange(len(mass)) + 0.5) / len(mass) * 2 - 1
        columns, rows = mass.sum(0), mass.sum(1)
        keypoints = jnp.stack([axis @ columns, axis @ rows], -1) / rows.sum(0)[:, None]
        return Mlp(2)(4 * keypoints.ravel())


def load(name: str) -> Any:
    stored = serialization.msgpack_restore((WEIGHTS / f"{name}.msgpack").read_bytes())
    return jax.tree.map(lambda leaf: leaf.astype(np.float32), stored)


def widen(weights: Any, width: int) -> Any:
    """The conv encoder at any greater width: channels repeat and share their outgoing weights,
    so the function stays the pretrained one while the memory is that of a wide net."""
    if width < PRETRAINED_WIDTH:
        raise ValueError(f"width must be at least {PRETRAINED_WIDTH}, not {width}")
    source = np.arange(width) % PRETRAINED_WIDTH
    share = (1 / np.bincount(source)[source]).astype(np.float32)
    layers = jax.tree.map(np.copy, weights["params"])
    for conv in (layers["Conv_0"], layers["Conv_1"]):
        conv.update(kernel=conv["kernel"][..., source], bias=conv["bias"][source])
    layers["Conv_1"]["kernel"] = layers["Conv_1"]["kernel"][:, :, source] * share[:, None]
    head = layers["Mlp_0"]["Dense_1"]  # Flax numbers layers as they are made: this is the first
    by_channel = head["kernel"].reshape(PRETRAINED_WIDTH, 2, -1)[source] * share[:, None, None]
    head["kernel"] = by_channel.reshape(2 * width, -1)
    return {"params": layers}
