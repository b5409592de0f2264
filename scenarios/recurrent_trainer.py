"""Recurrent PPO on whole episodes. The env is reset, with new physics, in each training step."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.scipy.stats import norm

DISCOUNT, GAE_LAMBDA, CLIP = 0.95, 0.9, 0.2


class Episodes(NamedTuple):
    """Axes: time, env."""

    obs: jax.Array
    action: jax.Array
    log_prob: jax.Array
    value: jax.Array
    reward: jax.Array
    alive: jax.Array


class Agent(nn.Module):
    hidden: int
    actions: int
    recurrent: bool

    @nn.compact
    def __call__(self, memory: jax.Array, obs: jax.Array) -> tuple[jax.Array, Any]:
        x = nn.tanh(nn.Dense(self.hidden)(obs))
        memory, x = nn.GRUCell(self.hidden)(memory if self.recurrent else 0 * memory, x)
        x = nn.tanh(nn.Dense(self.hidden)(x))
        log_std = self.param("log_std", lambda _: jnp.full(self.actions, -0.7, jnp.float32))
        return memory, (nn.Dense(self.actions)(x), jnp.exp(log_std), nn.Dense(1)(x)[..., 0])


def play(env: Any, agent: Agent, params: Any, length: int, key: jax.Array) -> Episodes:
    """One episode of one env. Steps after its end have `alive` = 0."""
    physics_key, reset_key, action_key = jax.random.split(key, 3)
    env = env.randomised(physics_key)

    def step(carry: Any, key: jax.Array) -> tuple[Any, Episodes]:
        state, memory, alive = carry
        memory, (mean, std, value) = agent.apply(params, memory, state.obs)
        action = mean + std * jax.random.normal(key, mean.shape)
        after = env.step(state, action)
        log_prob = norm.logpdf(action, mean, std).sum(-1)
        seen = Episodes(state.obs * alive, action, log_prob, value, after.reward * alive, alive)
        return (after, memory, alive * (1 - after.done)), seen

    start = (env.reset(reset_key), jnp.zeros(agent.hidden), jnp.ones(()))
    return jax.lax.scan(step, start, jax.random.split(action_key, length))[1]


def advantages(episodes: Episodes) -> jax.Array:
    """GAE. An episode that is cut off by time is valued as its last state was."""
    value = episodes.value * episodes.alive
    following = jnp.concatenate([value[1:], value[-1:]])
    errors = (1 - DISCOUNT) * episodes.reward + DISCOUNT * following - value

    def back(later: jax.Array, error: jax.Array) -> tuple[jax.Array, jax.Array]:
        now = error + DISCOUNT * GAE_LAMBDA * later
        return now, now

    return jax.lax.scan(back, jnp.zeros_like(errors[0]), errors, reverse=True)[1]


def loss(params: Any, agent: Agent, episodes: Episodes, checkpoint: bool) -> jax.Array:
    def step(memory: jax.Array, obs: jax.Array) -> tuple[jax.Array, Any]:
        return agent.apply(params, memory, obs)

    def mean_alive(x: jax.Array) -> jax.Array:
        return jnp.where(episodes.alive > 0, x, 0).sum() / episodes.alive.sum()

    # Without a checkpoint, the backward pass keeps every gate of every step of every episode.
    cell = jax.checkpoint(step, prevent_cse=False) if checkpoint else step
    blank = jnp.zeros((episodes.obs.shape[1], agent.hidden))
    _, (mean, std, value) = jax.lax.scan(cell, blank, episodes.obs)
    log_prob = norm.logpdf(episodes.action, mean, std[:, None]).sum(-1)
    ratio = jnp.exp((log_prob - episodes.log_prob) * episodes.alive)
    advantage = advantages(episodes)
    centred = advantage - mean_alive(advantage)
    scaled = centred / (jnp.sqrt(mean_alive(centred**2)) + 1e-6)
    gain = jnp.minimum(ratio * scaled, jnp.clip(ratio, 1 - CLIP, 1 + CLIP) * scaled)
    return mean_alive(5 * (value - advantage - episodes.value) ** 2 - gain)


def train(
    environment: Any,
    num_timesteps: int,
    num_envs: int,
    episode_length: int = 100,
    *,
    hidden: int = 64,
    num_updates: int = 4,
    learning_rate: float = 3e-3,
    policy: Literal["gru", "feed-forward"] = "gru",
    checkpoint: bool = False,
    keys: Literal["per-env", "wrong-shape"] = "per-env",
    seed: int = 0,
    progress_fn: Callable[[int, dict[str, float]], None] = lambda *_: None,
) -> tuple[Agent, Any, dict[str, float]]:
    """Trains on all local devices, and returns the agent, its parameters and the last metrics."""
    devices = jax.local_device_count()
    if num_envs % devices:
        raise ValueError(f"num_envs ({num_envs}) must be divisible by the devices ({devices})")
    per_device = num_envs // devices
    agent = Agent(hidden, environment.action_size, policy == "gru")
    optimiser = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(learning_rate))

    def initialise(key: jax.Array) -> Any:
        obs = jax.eval_shape(environment.reset, key).obs
        params = agent.init(key, jnp.zeros(hidden), jnp.zeros(obs.shape))
        return params, optimiser.init(params)

    def training_step(learner: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        # The usual slip is to hand vmap the device's one key where it needs one for each env.
        env_keys = jax.random.split(key, per_device) if keys == "per-env" else key
        episodes = jax.vmap(
            lambda key, _: play(environment, agent, learner[0], episode_length, key), out_axes=1
        )(env_keys, jnp.arange(per_device))

        def update(learner: Any, _: None) -> tuple[Any, None]:
            params, moments = learner
            grads = jax.lax.pmean(jax.grad(loss)(params, agent, episodes, checkpoint), "devices")
            changes, moments = optimiser.update(grads, moments)
            return (optax.apply_updates(params, changes), moments), None

        learner = jax.lax.scan(update, learner, length=num_updates)[0]
        return learner, jax.lax.pmean(episodes.reward.sum(0).mean(), "devices")

    step = jax.pmap(training_step, axis_name="devices", donate_argnums=0)
    key = jax.random.PRNGKey(seed)
    learner = jax.pmap(initialise, axis_name="devices")(jnp.stack([key] * devices))
    metrics: dict[str, float] = {}
    batch = num_envs * episode_length
    for done in range(batch, num_timesteps + batch, batch):
        key, step_key = jax.random.split(key)
        learner, reward = step(learner, jax.random.split(step_key, devices))
        metrics = {"eval/episode_reward": float(jax.device_get(reward)[0])}
        progress_fn(done, metrics)
    return agent, jax.tree.map(lambda x: x[0], jax.device_get(learner[0])), metrics
