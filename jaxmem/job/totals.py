"""Env arguments that are totals over all envs, such as Warp's `naconmax`."""

from collections.abc import Mapping
from typing import Any

_BRAX_EVAL_ENVS = 128


def worlds_of(settings: Mapping[str, Any]) -> int:
    """The most envs that are stepped at once. Evaluation uses the same limits as training."""
    counts = [settings.get("num_envs"), settings.get("num_eval_envs", _BRAX_EVAL_ENVS)]
    return max(count for count in [1, *counts] if type(count) is int)


def in_proportion(total: int, worlds: int, new_worlds: int) -> int:
    return -(-total * new_worlds // worlds)
