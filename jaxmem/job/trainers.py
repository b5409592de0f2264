"""What each trainer's settings mean, without JAX. Its adapter is in `worker/adapters.py`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from ..core import program as groups
from ..core.errors import BadInput, unknown
from ..core.sizes import MIB

Settings = Mapping[str, Any]
LARGEST = 2**30
# Two epochs. A job that has only one gets only one, since the second is compiled anew.
_TRIAL_EVALS = 3
_LOGGER_KEEPS = 11 * MIB  # measured with brax 0.14.2 on jax 0.9.2


class Trainer:
    """A user's own trainer, about which little is known. Brax's trainers refine it."""

    name = "custom"
    preset: ClassVar[Settings] = {}
    # Always reported, even at the trainer's default, and whole numbers of at least 1.
    sizes: tuple[str, ...] = ("num_envs",)
    # The name of the program that trains.
    epoch: str | None = None
    # Where a trial must not write.
    outputs: tuple[str, ...] = ()
    grows_with: ClassVar[Mapping[str, str]] = {}
    keeps_learning: tuple[str, ...] = ("num_eval_envs",)
    # What to try, in order, when no value of the varied setting fits.
    levers: tuple[str, ...] = ()

    def validate(self, settings: Settings, devices: int) -> None:
        for name in self.sizes:
            value = settings.get(name, 1)
            if type(value) is not int or value < 1:
                raise BadInput(f"{name} must be a whole number of at least 1, not {value!r}.")
        if settings.get("num_envs", devices) % devices:
            raise self._illegal_envs(settings, devices, f"is not divisible by {devices} devices")

    def legal(self, name: str, settings: Settings, devices: int) -> Sequence[int]:
        """The values that `name` may take, in rising order."""
        step = devices if name == "num_envs" else 1
        return range(step, LARGEST, step)

    def vary(self, name: str, value: int, settings: Settings, devices: int) -> dict[str, Any]:
        """The settings that change when `name` is set to `value`."""
        return {name: value}

    def shorten(self, settings: Settings) -> dict[str, Any] | None:
        """The changes that make a trial of the job; None if it has to run unshortened."""
        return None

    def callbacks_left(self, settings: Settings) -> int:
        """How many more times the whole job calls each callback than its trial does."""
        return max(settings.get("num_evals", 1) - _TRIAL_EVALS, 0)

    def possible_growth(self, settings: Settings) -> int:
        """The most that the trainer itself may leak over the run, too slowly for a trial to show."""
        return 0

    def _illegal_envs(self, settings: Settings, devices: int, why: str) -> BadInput:
        asked = settings["num_envs"]
        legal = self.legal("num_envs", settings, devices)[: asked + 1]
        if not legal:
            return BadInput(f"num_envs = {asked} {why}, and no value is legal with this batch.")
        nearest = min(
            legal[-3:] if isinstance(legal, range) else legal, key=lambda n: abs(n - asked)
        )
        return BadInput(f"num_envs = {asked} {why}. The nearest legal value is {nearest}.")


class BraxTrainer(Trainer):
    epoch = "training_epoch"

    def validate(self, settings: Settings, devices: int) -> None:
        for name in ("num_timesteps", "episode_length"):
            if settings.get(name) is None and settings.get("wrap_env", True):
                raise BadInput(f"The job has no {name}. Give one, as in --set {name}=1000.")
        length = settings.get("num_timesteps")
        if isinstance(length, bool) or not isinstance(length, int | float) or length < 1:
            raise BadInput(f"num_timesteps must be at least 1, not {length!r}.")
        for name in ("num_evals", "num_resets_per_eval", "min_replay_size"):
            if settings.get(name, 0) < 0:
                raise BadInput(f"{name} must not be negative.")
        super().validate(settings, devices)


class Ppo(BraxTrainer):
    name = "ppo"
    preset: ClassVar[Settings] = {
        "num_timesteps": 10_000_000,
        "num_evals": 10,
        "episode_length": 1000,
        "num_envs": 2048,
        "batch_size": 256,
        "num_minibatches": 32,
        "unroll_length": 5,
        "num_updates_per_batch": 4,
        "normalize_observations": True,
        "learning_rate": 3e-4,
        "entropy_cost": 1e-2,
        "discounting": 0.97,
    }
    sizes = (
        "num_envs",
        "batch_size",
        "num_minibatches",
        "unroll_length",
        "num_eval_envs",
        "action_repeat",
    )
    outputs = ("save_checkpoint_path",)
    grows_with: ClassVar[Mapping[str, str]] = {
        groups.ENV_STATE: "num_envs",
        groups.ENV_CODE: "num_envs",
        groups.PHYSICS: "num_envs",
        groups.ENV_NETWORKS: "num_envs",
        groups.ROLLOUT: "batch_size * num_minibatches * unroll_length",
        groups.LEARNER: "batch_size * unroll_length, and the networks",
        groups.EVALUATION: "num_eval_envs",
    }
    keeps_learning = ("num_envs", "num_eval_envs", "num_evals")
    levers = ("num_envs", "num_eval_envs", "batch_size", "unroll_length")

    def validate(self, settings: Settings, devices: int) -> None:
        super().validate(settings, devices)
        batch = _batch(settings)
        if batch % settings["num_envs"]:
            why = f"does not divide batch_size * num_minibatches = {batch}"
            raise self._illegal_envs(settings, devices, why)
        if settings["batch_size"] % devices:
            near = max(1, round(settings["batch_size"] / devices)) * devices
            raise BadInput(
                f"batch_size = {settings['batch_size']} is not divisible by {devices} devices."
                f" The nearest legal value is {near}."
            )

    def legal(self, name: str, settings: Settings, devices: int) -> Sequence[int]:
        envs, batch = settings["num_envs"], _batch(settings)
        if name == "num_envs":
            return [n for n in _divisors(batch) if n % devices == 0]
        if name == "batch_size":
            # num_envs keeps its ratio to the batch, and has to stay whole on each device.
            size = settings["batch_size"]
            step = math.lcm(devices, size * devices // math.gcd(envs, size * devices))
        elif name == "num_minibatches":
            step = envs // math.gcd(envs, settings["batch_size"])
        else:
            step = 1
        return range(step, LARGEST, step)

    def vary(self, name: str, value: int, settings: Settings, devices: int) -> dict[str, Any]:
        if name != "batch_size":
            return {name: value}
        return {name: value, "num_envs": settings["num_envs"] * value // settings["batch_size"]}

    def shorten(self, settings: Settings) -> dict[str, Any]:
        step = _batch(settings) * settings["unroll_length"] * settings["action_repeat"]
        resets, evals = settings.get("num_resets_per_eval", 0), settings.get("num_evals", 1)
        epochs = max(evals - 1, 1) * max(resets, 1)
        steps = min(2, math.ceil(settings["num_timesteps"] / (epochs * step)))
        short = {"num_timesteps": min(2, epochs) * steps * step}
        short["num_evals"] = min(evals, _TRIAL_EVALS)
        # More passes over a batch repeat the same loop body, and would be most of the trial's time.
        short["num_updates_per_batch"] = min(2, settings["num_updates_per_batch"])
        if resets:
            short["num_resets_per_eval"] = 1 if evals >= _TRIAL_EVALS else min(2, resets)
        return short

    def possible_growth(self, settings: Settings) -> int:
        """Brax's logger compiles anew for each number of episodes that end within a step."""
        if not settings.get("log_training_metrics"):
            return 0
        transitions = _batch(settings) * settings["unroll_length"]
        steps = math.ceil(settings["num_timesteps"] / (transitions * settings["action_repeat"]))
        return min(steps, transitions) * _LOGGER_KEEPS


class Sac(BraxTrainer):
    name = "sac"
    preset: ClassVar[Settings] = {
        "num_timesteps": 1_000_000,
        "num_evals": 10,
        "episode_length": 1000,
        "num_envs": 128,
        "batch_size": 256,
        "min_replay_size": 8192,
        "max_replay_size": 1_048_576,
        "grad_updates_per_step": 8,
        "normalize_observations": True,
        "learning_rate": 6e-4,
        "discounting": 0.97,
    }
    sizes = ("num_envs", "batch_size", "grad_updates_per_step", "num_eval_envs", "action_repeat")
    outputs = ("checkpoint_logdir",)
    grows_with: ClassVar[Mapping[str, str]] = {
        **Ppo.grows_with,
        groups.ROLLOUT: "num_envs",
        groups.REPLAY: "max_replay_size",
        groups.LEARNER: "batch_size * grad_updates_per_step, and the networks",
    }
    keeps_learning = ("num_eval_envs", "num_evals")
    levers = ("max_replay_size", "num_envs", "num_eval_envs", "batch_size")

    def validate(self, settings: Settings, devices: int) -> None:
        super().validate(settings, devices)
        if settings.get("min_replay_size", 0) >= settings["num_timesteps"]:
            raise BadInput("min_replay_size must be less than num_timesteps.")
        if replay_size(settings) < _least_replay(settings):
            raise BadInput(
                f"max_replay_size = {replay_size(settings)} must hold num_envs and"
                f" min_replay_size. The nearest legal value is {_least_replay(settings)}."
            )

    def legal(self, name: str, settings: Settings, devices: int) -> Sequence[int]:
        if name == "num_envs":
            room = min(replay_size(settings), int(settings["num_timesteps"]) // 2)
            return range(devices, room + 1, devices)
        if name == "max_replay_size":
            return range(_least_replay(settings), 2**40)
        return super().legal(name, settings, devices)

    def shorten(self, settings: Settings) -> dict[str, Any]:
        step = settings["num_envs"] * settings["action_repeat"]
        prefill = min(2, math.ceil(settings.get("min_replay_size", 0) / settings["num_envs"]))
        return {
            "max_replay_size": replay_size(settings),
            "min_replay_size": min(settings.get("min_replay_size", 0), 2 * settings["num_envs"]),
            "num_timesteps": (prefill + 4) * step,
            "num_evals": min(settings.get("num_evals", 1), _TRIAL_EVALS),
        }


def replay_size(settings: Settings) -> int:
    """Brax sizes the buffer by the whole run unless it is told otherwise."""
    return int(settings.get("max_replay_size") or settings["num_timesteps"])


def _least_replay(settings: Settings) -> int:
    return max(settings["num_envs"], settings.get("min_replay_size", 0))


def _batch(settings: Settings) -> int:
    return settings["batch_size"] * settings["num_minibatches"]


def _divisors(number: int) -> list[int]:
    low = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted({*low, *(number // n for n in low)})


TRAINERS: dict[str, Trainer] = {trainer.name: trainer for trainer in (Ppo(), Sac())}


def trainer_named(name: str) -> Trainer:
    if name == Trainer.name:
        return Trainer()
    if name not in TRAINERS:
        raise unknown("trainer", name, TRAINERS)
    return TRAINERS[name]
