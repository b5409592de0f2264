"""The physics and the PPO settings that the scenarios share: a pole on a cart, in MJX."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
from brax.envs.base import Env, State
from mujoco import mjx

MODEL = """
<mujoco model="cartpole">
  <option timestep="0.04" iterations="1" ls_iterations="1">
    <flag constraint="disable" eulerdamp="disable"/>
  </option>
  <default><geom contype="0" conaffinity="0"/></default>
  <worldbody>
    <body name="cart" pos="0 0 0.2">
      <joint name="slide" type="slide" axis="1 0 0"/>
      <geom type="box" size="0.2 0.1 0.08" mass="1"/>
      <body name="pole">
        <joint name="hinge" type="hinge" axis="0 1 0"/>
        <geom type="capsule" fromto="0 0 0 0 0 1" size="0.04" mass="0.1"/>
      </body>
    </body>
  </worldbody>
  <actuator><motor joint="slide" gear="10" ctrlrange="-1 1" ctrllimited="true"/></actuator>
</mujoco>
"""

# Cart position, pole angle and their velocities. An episode ends beyond the first two.
RANGE = (1.5, 0.6, 3.0, 4.0)

PPO = {
    "num_timesteps": 400_000,
    "num_evals": 6,
    "episode_length": 100,
    "num_envs": 1024,
    "num_eval_envs": 32,
    "batch_size": 256,
    "num_minibatches": 16,
    "unroll_length": 5,
    "num_updates_per_batch": 4,
    "learning_rate": 1e-3,
    "discounting": 0.95,
    "entropy_cost": 1e-3,
    "reward_scaling": 0.2,
}


class Physics(NamedTuple):
    """All that a model without constraints carries from step to step. Keeping no more of
    `mjx.Data` lets XLA drop the rest, which shortens compilation several times over."""

    qpos: jax.Array
    qvel: jax.Array


def pose(physics: Any) -> jax.Array:
    """Positions and velocities, each scaled to about [-1, 1]."""
    return jnp.concatenate([physics.qpos, physics.qvel]) / jnp.array(RANGE)


def sense(scaled_pose: jax.Array, size: int) -> jax.Array:
    """A raw reading of `size` values: a row of tuned cells for each coordinate."""
    centres = jnp.linspace(-1.2, 1.2, size // 4)
    return jnp.exp(-jnp.square((scaled_pose[:, None] - centres) / 0.3)).ravel()


class Cartpole(Env):
    """Keep the pole up, for one point a step. Subclasses change what is seen and done."""

    def __init__(self) -> None:
        self.sys = mjx.put_model(mujoco.MjModel.from_xml_string(MODEL))
        self._blank = mjx.make_data(self.sys)

    @property
    def action_size(self) -> int:
        return 1

    @property
    def observation_size(self) -> int:
        return jax.eval_shape(self.reset, jax.random.PRNGKey(0)).obs.shape[-1]

    @property
    def backend(self) -> str:
        return "mjx"

    def start_info(self, rng: jax.Array) -> dict[str, Any]:
        return {}

    def observe(self, physics: Any, info: dict[str, Any]) -> jax.Array:
        return pose(physics)

    def actuate(self, action: jax.Array) -> jax.Array:
        return action

    def reset(self, rng: jax.Array) -> State:
        physics_key, info_key = jax.random.split(rng)
        start = jax.random.uniform(physics_key, (2, 2), minval=-0.1, maxval=0.1)
        physics = Physics(*start)
        info = self.start_info(info_key)
        zero = jnp.zeros(())
        return State(physics, self.observe(physics, info), zero, zero, {}, info)

    def step(self, state: State, action: jax.Array) -> State:
        data = self._blank.replace(**state.pipeline_state._asdict(), ctrl=self.actuate(action))
        data = mjx.step(self.sys, data)
        physics = Physics(data.qpos, data.qvel)
        done = jnp.any(jnp.abs(pose(physics)[:2]) > 1).astype(jnp.float32)
        obs = self.observe(physics, state.info)
        return state.replace(pipeline_state=physics, obs=obs, reward=1 - done, done=done)
