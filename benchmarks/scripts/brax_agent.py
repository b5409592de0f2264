"""Train with one of Brax's agents that jaxmem knows nothing of: `python brax_agent.py apg|es|ars`."""

import functools
import sys

import brax_compat
from brax import envs
from brax.training.agents.apg import networks as apg_networks
from brax.training.agents.apg import train as apg
from brax.training.agents.ars import train as ars
from brax.training.agents.es import networks as es_networks
from brax.training.agents.es import train as es

brax_compat.restore()
TRAINERS = {
    "apg": functools.partial(
        apg.train,
        policy_updates=2,
        num_envs=8192,
        horizon_length=32,
        episode_length=32,
        network_factory=functools.partial(
            apg_networks.make_apg_networks, hidden_layer_sizes=(128, 128)
        ),
    ),
    "es": functools.partial(
        es.train,
        num_timesteps=30_000,
        population_size=512,
        episode_length=20,
        network_factory=functools.partial(
            es_networks.make_es_networks, hidden_layer_sizes=(256, 256)
        ),
    ),
    "ars": functools.partial(
        ars.train, num_timesteps=60_000_000, number_of_directions=32_768, episode_length=500
    ),
}


def progress(step, metrics):
    print(f"{step}: reward {metrics['eval/episode_reward']:.2f}")


# The one env that loads on every version of MuJoCo, and that APG can differentiate.
env = envs.get_environment("fast")
TRAINERS[sys.argv[1]](env, num_evals=2, normalize_observations=True, progress_fn=progress)
