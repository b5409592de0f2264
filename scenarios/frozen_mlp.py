"""A frozen feature extractor and a frozen action post-processor inside the env."""

from typing import Any

import jax

import jaxmem

from . import nets
from .cartpole import PPO, Cartpole, pose, sense

SENSOR_SIZE = 64


def motor(command: jax.Array) -> jax.Array:
    """A motor that is weak near zero. The post-processor has learnt to undo that."""
    return 0.3 * command + 0.7 * command**3


class FrozenMlp(Cartpole):
    def __init__(self) -> None:
        super().__init__()
        self.weights = {name: nets.load(name) for name in ("extractor", "post_processor")}

    def observe(self, physics: Any, info: dict[str, Any]) -> jax.Array:
        return nets.Mlp(4).apply(self.weights["extractor"], sense(pose(physics), SENSOR_SIZE))

    def actuate(self, action: jax.Array) -> jax.Array:
        return motor(nets.Mlp(1).apply(self.weights["post_processor"], action))


job = jaxmem.Job(FrozenMlp, PPO)
