"""The jobs whose true peak is held against jaxmem's estimate."""

from dataclasses import dataclass, field

TOY = "tests.jobs.toys:job"
# Two epochs of two steps, for a batch of 4096 rollouts of 5 steps.
SHORT = {"num_timesteps": 81_920, "num_evals": 3}
SMALL = {
    "num_timesteps": 20_480,
    "num_evals": 3,
    "num_envs": 1024,
    "batch_size": 256,
    "num_minibatches": 4,
    "unroll_length": 5,
    "num_updates_per_batch": 1,
    "episode_length": 20,
}
TOY_SHORT = {"num_timesteps": 32_768, "num_evals": 3}
LONG_EPISODES = {
    "episode_length": 1000,
    "num_envs": 512,
    "num_timesteps": 1_024_000,
    "num_updates": 2,
}


@dataclass(frozen=True)
class Case:
    name: str
    job: str
    settings: dict = field(default_factory=dict)
    env_args: dict = field(default_factory=dict)
    trainer: str | None = None
    in_callbacks: bool = False  # its memory is where no plan can see it

    @property
    def words(self):
        words = [self.job, *(["--trainer", self.trainer] if self.trainer else [])]
        for flag, values in (("--set", self.settings), ("--env-arg", self.env_args)):
            words += [word for name, v in values.items() for word in (flag, f"{name}={v}")]
        return words

    @property
    def is_full_length(self):
        return "num_timesteps" not in self.settings


CASES = [
    Case("frozen-mlp", "frozen-mlp"),
    Case("frozen-mlp, 256 envs", "frozen-mlp", {**SHORT, "num_envs": 256}),
    Case("frozen-mlp, 32768 envs", "frozen-mlp", {**SHORT, "num_envs": 32768, "batch_size": 2048, "num_updates_per_batch": 1}),
    Case("frozen-conv", "frozen-conv"),
    Case("frozen-conv, 256 envs", "frozen-conv", {**SMALL, "num_envs": 256, "unroll_length": 2, "num_timesteps": 8192}),
    Case("frozen-conv, 4096 envs", "frozen-conv", {**SMALL, "num_envs": 4096, "batch_size": 1024, "unroll_length": 2}),
    Case("frozen-conv, 9216 envs", "frozen-conv", {**SMALL, "num_envs": 9216, "batch_size": 2304, "unroll_length": 2}),
    Case("snapshots, compiled-once", "snapshots"),
    Case("snapshots, rebuilt", "snapshots", {"num_timesteps": 102_400, "num_evals": 6}, {"variant": "rebuilt"}, in_callbacks=True),
    Case("shared-encoder, batched", "shared-encoder"),
    Case("shared-encoder, per-env", "shared-encoder", SHORT, {"variant": "per-env"}),
    Case("shared-encoder, in-policy", "shared-encoder", SHORT, {"variant": "in-policy"}),
    Case("mocap, shared", "mocap"),
    Case("mocap, copied", "mocap", SHORT, {"variant": "copied"}),
    Case("mocap, callback", "mocap", SHORT, {"variant": "callback"}),
    Case("recurrent-ppo, gru", "recurrent-ppo"),
    Case("recurrent-ppo, feed-forward", "recurrent-ppo", {"policy": "feed-forward"}),
    Case("recurrent-ppo, 1000 steps", "recurrent-ppo", LONG_EPISODES),
    Case("recurrent-ppo, 1000 steps, checkpoint", "recurrent-ppo", {**LONG_EPISODES, "checkpoint": True}),
    *(
        Case(f"brax inverted_pendulum, {backend}", "brax:inverted_pendulum", SMALL, {"backend": backend})
        for backend in ("generalized", "spring", "positional", "mjx")
    ),
    Case("playground CartpoleBalance", "playground:CartpoleBalance", {**SMALL, "num_resets_per_eval": 1}),
    Case("playground PendulumSwingup", "playground:PendulumSwingup", {**SMALL, "num_resets_per_eval": 0}),
    Case("SAC, a buffer that wraps", TOY,
         {"num_timesteps": 36_864, "num_evals": 3, "num_envs": 2048, "max_replay_size": 32_768, "grad_updates_per_step": 1},
         {"obs": 2048}, trainer="sac"),
    Case("wide observations, 2048 envs", TOY, {**TOY_SHORT, "num_envs": 2048}, {"obs": 8192}),
    Case("wide observations, 1024 envs", TOY, {**TOY_SHORT, "num_envs": 1024}, {"obs": 8192}),
    Case("16 envs, 2048 eval envs", TOY, {**TOY_SHORT, "num_envs": 16, "num_eval_envs": 2048}, {"state_kib": 256}),
    *(Case(f"closed-over table, {size} MiB", TOY, TOY_SHORT, {"table_mib": size}) for size in (100, 400)),
    *(
        Case(f"frozen MLP, {16 * layers} MiB", "benchmarks.jobs:wide_mlp", {"num_timesteps": 2048, "num_evals": 3}, {"layers": layers})
        for layers in (6, 24)
    ),
    Case("weakly typed state, 512 MiB", TOY, {**TOY_SHORT, "num_envs": 2048}, {"state_kib": 256, "weak": True}),
    Case("a callback that keeps trajectories", "benchmarks.jobs:hoarder", {"num_timesteps": 163_840, "num_evals": 11}, in_callbacks=True),
]  # fmt: skip
