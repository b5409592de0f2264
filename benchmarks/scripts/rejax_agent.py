"""Train several seeds at once with rejax: `python rejax_agent.py ppo|dqn SEEDS`."""

import sys

import jax
import rejax

CONFIGS = {
    "ppo": {
        "num_envs": 2048,
        "num_steps": 64,
        "num_epochs": 1,
        "num_minibatches": 2,
        "total_timesteps": 262_144,
        "eval_freq": 131_072,
    },
    "dqn": {"num_envs": 16, "buffer_size": 4_000_000, "total_timesteps": 512, "eval_freq": 256},
}

name, seeds = sys.argv[1], int(sys.argv[2])
algorithm = rejax.get_algo(name).create(env="CartPole-v1", **CONFIGS[name])
keys = jax.random.split(jax.random.PRNGKey(0), seeds)
state, (lengths, returns) = jax.jit(jax.vmap(algorithm.train))(keys)
print(f"mean return {returns[:, -1].mean():.1f}")
