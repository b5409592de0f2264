"""The public description of something to train."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Job:
    """An env, a trainer and the trainer's settings.

    Attributes:
        env: An env factory, an env class or an env. A factory is called with `env_args`.
        settings: The trainer's keyword arguments, callables included; or a function that
            takes the built env and returns them.
        trainer: "ppo" or "sac" for Brax's, or your own function, which is called as
            `trainer(environment=env, **settings)`.
        env_args: Keyword arguments of the env factory.
    """

    env: Any
    settings: Mapping[str, Any] | Callable[[Any], Mapping[str, Any]] = field(default_factory=dict)
    trainer: str | Callable[..., Any] = "ppo"
    env_args: Mapping[str, Any] = field(default_factory=dict)
