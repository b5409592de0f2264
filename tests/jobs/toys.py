"""Envs without physics, which compile in seconds. Each argument adds one kind of memory."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from brax.envs.base import Env, State

import jaxmem


class Camera(nn.Module):
    @nn.compact
    def __call__(self, x):
        image = jnp.sin(x * jnp.arange(64 * 64 * 2.0).reshape(64, 64, 2))
        features = nn.Conv(32, (3, 3))(image)  # the line that holds the memory
        return nn.Conv(1, (4, 4), strides=4)(features).mean()


class Toy(Env):
    action_size = 1
    backend = "none"

    def __init__(
        self,
        obs: int = 4,
        conv: bool = False,
        state_kib: int = 0,
        weak: bool = False,
        table_mib: int = 0,
        copy_row: bool = False,
    ):
        self.obs, self.state_size, self.weak, self.copy_row = obs, state_kib * 256, weak, copy_row
        self.camera = Camera().init(jax.random.PRNGKey(0), 0.0) if conv else None
        rows = np.random.default_rng(0).random((table_mib * 16, 16384), np.float32)
        self.table = jnp.asarray(rows) if table_mib else None

    @property
    def observation_size(self):
        return self.obs

    def observe(self, x):
        if self.camera:
            x = x + Camera().apply(self.camera, x)
        if self.table is not None:
            x = x + self.table[(x * 100).astype(int) % len(self.table), (x * 999).astype(int)]
        return jnp.sin(x * jnp.arange(1.0, self.obs + 1))

    def reset(self, rng):
        x, info = jax.random.uniform(rng), {}
        if self.state_size:
            info["history"] = jnp.full(self.state_size, 0.5, None if self.weak else jnp.float32)
        if self.copy_row:
            info["row"] = self.table[(x * len(self.table)).astype(int)]
        return State(x, self.observe(x), jnp.zeros(()), jnp.zeros(()), {}, info)

    def step(self, state, action):
        x = 0.9 * state.pipeline_state + 0.1 * action[0]
        info = {**state.info}
        if self.state_size:
            info["history"] = 0.9 * info["history"] + x
        return state.replace(pipeline_state=x, obs=self.observe(x), reward=-(x**2), info=info)


def small_networks(obs_size, action_size, preprocess_observations_fn, width=8):
    from brax.training.agents.ppo.networks import make_ppo_networks

    return make_ppo_networks(obs_size, action_size, preprocess_observations_fn, (width,), (width,))


SETTINGS = {
    "num_timesteps": 100_000,
    "episode_length": 4,
    "num_envs": 256,
    "num_eval_envs": 4,
    "batch_size": 1024,
    "num_minibatches": 4,
    "unroll_length": 2,
    "num_updates_per_batch": 1,
    "network_factory": small_networks,
}

job = jaxmem.Job(Toy, SETTINGS)


class Modelled(Toy):
    sys = np.ones(16384, np.float32)

    def observe(self, x):
        return super().observe(x * self.sys[(x * 9).astype(int)])


def randomise(sys, rng):
    return jax.vmap(lambda key: sys * jax.random.uniform(key, sys.shape))(rng), 0


randomised = jaxmem.Job(Modelled, {**SETTINGS, "randomization_fn": randomise})
