"""Large raw observations and a frozen encoder, in three places that give the same features.

`per-env` copies the weights into each env's state. `in-policy` stores raw observations in the
rollout and encodes them again at each update. `batched` makes one pass over all envs.
"""

from typing import Any, Literal

import jax
from brax.envs import training
from brax.envs.base import Env, State, Wrapper
from brax.training.agents.ppo.networks import make_ppo_networks

import jaxmem

from . import nets
from .cartpole import PPO, Cartpole, pose, sense

SENSOR_SIZE = 2048
FEATURES = 4


def encode(weights: Any, raw: jax.Array) -> jax.Array:
    # Scaled so that the first layer's sum over 2048 cells stays in tanh's range.
    return nets.Mlp(FEATURES).apply(weights, raw / 16)


class RawSensors(Cartpole):
    def __init__(self, variant: Literal["per-env", "in-policy", "batched"] = "batched") -> None:
        super().__init__()
        self.variant = variant
        self.weights = nets.load("wide_encoder")

    def start_info(self, rng: jax.Array) -> dict[str, Any]:
        return {"encoder": self.weights} if self.variant == "per-env" else {}

    def observe(self, physics: Any, info: dict[str, Any]) -> jax.Array:
        raw = sense(pose(physics), SENSOR_SIZE)
        return encode(info["encoder"], raw) if self.variant == "per-env" else raw


class EncodeBatch(Wrapper):
    """Goes around the vmapped env, so that the encoder sees all envs as one batch."""

    def reset(self, rng: jax.Array) -> State:
        return self._encoded(self.env.reset(rng))

    def step(self, state: State, action: jax.Array) -> State:
        return self._encoded(self.env.step(state, action))

    def _encoded(self, state: State) -> State:
        return state.replace(obs=encode(self.weights, state.obs))


def wrap_batched(env: Env, episode_length: int, action_repeat: int, **_: Any) -> Env:
    batch = EncodeBatch(training.VmapWrapper(env))
    return training.AutoResetWrapper(training.EpisodeWrapper(batch, episode_length, action_repeat))


def settings(env: RawSensors) -> dict[str, Any]:
    def encoding_networks(raw_size: Any, action_size: int, **_: Any) -> Any:
        return make_ppo_networks(FEATURES, action_size, lambda raw, _: encode(env.weights, raw))

    if env.variant == "in-policy":
        return {**PPO, "network_factory": encoding_networks}
    return {**PPO, "wrap_env_fn": wrap_batched} if env.variant == "batched" else PPO


job = jaxmem.Job(RawSensors, settings)
