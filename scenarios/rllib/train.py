"""`shared-encoder`'s choice on Ray RLlib: a frozen encoder in each env, or one for each vector env.

    jaxmem probe --host-memory 4GiB --values 1,2,4,8,16,32,64,128 -- \
        python train.py --encoder per-env --num_envs {num_envs}
"""

import argparse
from typing import Any

import gymnasium as gym
import numpy as np
import ray
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.connector_v2 import ConnectorV2

RAW, FEATURES = 4096, 32
FEATURE_SPACE = gym.spaces.Box(-1, 1, (FEATURES,), np.float32)


def make_encoder() -> Any:
    """A 32 MiB stand-in for a pretrained net. Every copy gets the same weights."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        first, second = torch.nn.Linear(RAW, 2048), torch.nn.Linear(2048, FEATURES)
    net = torch.nn.Sequential(first, torch.nn.Tanh(), second, torch.nn.Tanh()).requires_grad_(False)
    return lambda raw: net(torch.as_tensor(raw)).numpy()


def make_env(config: dict[str, Any]) -> Any:
    def sense(obs: np.ndarray) -> np.ndarray:
        return np.tanh(np.repeat(obs, RAW // 4))

    raw_space = gym.spaces.Box(-1, 1, (RAW,), np.float32)
    env: Any = gym.wrappers.TransformObservation(gym.make("CartPole-v1"), sense, raw_space)
    if config["encoder"] == "per-env":
        env = gym.wrappers.TransformObservation(env, make_encoder(), FEATURE_SPACE)
    return env


class EncodeAll(ConnectorV2):
    """One pass over the newest observation of every env. The episodes keep only the features."""

    def __init__(self) -> None:
        super().__init__()
        self.encode = make_encoder()

    def recompute_output_observation_space(self, *_: Any, **__: Any) -> Any:
        return FEATURE_SPACE

    def __call__(self, *, batch: Any, episodes: Any, **_: Any) -> Any:
        fresh = [episode for episode in episodes if len(episode.get_observations(-1)) == RAW]
        if fresh:
            features = self.encode(np.stack([episode.get_observations(-1) for episode in fresh]))
            for episode, row in zip(fresh, features, strict=True):
                episode.set_observations(new_data=row, at_indices=-1)
                episode.observation_space = FEATURE_SPACE
        return batch


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--encoder", choices=("per-env", "per-vector-env"), required=True)
    parser.add_argument("--num_envs", type=int, default=8)
    parser.add_argument("--iterations", type=int, default=2)
    args = parser.parse_args()
    ray.init(num_cpus=2, include_dashboard=False, object_store_memory=2**27)
    ray.tune.register_env("sensors", make_env)
    config = PPOConfig().environment("sensors", env_config={"encoder": args.encoder})
    config.training(train_batch_size_per_learner=512, num_epochs=1)
    config.env_runners(num_env_runners=1, num_envs_per_env_runner=args.num_envs)
    if args.encoder == "per-vector-env":
        config.env_runners(env_to_module_connector=lambda *_, **__: EncodeAll())
    algorithm = config.build_algo()
    for _ in range(args.iterations):
        print("return", algorithm.train()["env_runners"].get("episode_return_mean"))


if __name__ == "__main__":
    main()
