"""A task that takes memory, under random physics, for a trainer that is not Brax's."""

import copy
from typing import Any

import jax
import jax.numpy as jnp
from brax.envs.base import State

import jaxmem

from .cartpole import Cartpole, pose
from .recurrent_trainer import train

CUE_STEPS = 5


class CrossedWires(Cartpole):
    """In half the episodes the motor is wired backwards. Only the first steps show which."""

    def start_info(self, rng: jax.Array) -> dict[str, Any]:
        return {"wiring": jax.random.rademacher(rng, (), jnp.float32), "age": jnp.zeros(())}

    def observe(self, physics: Any, info: dict[str, Any]) -> jax.Array:
        return jnp.append(4 * pose(physics), 2 * info["wiring"] * (info["age"] < CUE_STEPS))

    def step(self, state: State, action: jax.Array) -> State:
        state = state.replace(info={**state.info, "age": state.info["age"] + 1})
        return super().step(state, action * state.info["wiring"])

    def randomised(self, rng: jax.Array) -> "CrossedWires":
        """This env with another motor strength and other masses."""
        gear, mass = jax.random.uniform(rng, (2,), minval=0.8, maxval=1.2)
        env = copy.copy(self)
        env.sys = self.sys.replace(
            actuator_gear=self.sys.actuator_gear * gear, body_mass=self.sys.body_mass * mass
        )
        return env


job = jaxmem.Job(CrossedWires, {"num_timesteps": 1_500_000, "num_envs": 256}, trainer=train)
