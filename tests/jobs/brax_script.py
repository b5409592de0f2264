"""A user's script: `python brax_script.py ppo|sac|wrapped`."""

import functools
import sys
from pathlib import Path

import toys
from brax.envs import training
from brax.training.agents.ppo.train import train as ppo_train
from brax.training.agents.sac import train as sac

env, steps = toys.Toy(state_kib=256), []
if sys.argv[1] == "sac":
    train_fn = functools.partial(sac.train, num_timesteps=10**9, episode_length=4, num_evals=1000)
elif sys.argv[1] == "wrapped":
    env = training.wrap(env, episode_length=4)
    train_fn = functools.partial(ppo_train, **toys.SETTINGS, wrap_env=False)
else:
    train_fn = functools.partial(
        ppo_train,
        **{**toys.SETTINGS, "num_timesteps": 10**8},
        policy_params_fn=lambda step, *_: steps.append(step),
        save_checkpoint_path=Path("checkpoints").resolve(),
    )
train_fn(environment=env)
Path("trained").touch()
