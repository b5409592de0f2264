"""Motion imitation: follow a clip that `reset` picks at random from a 100 MiB table.

`shared` closes over one table and keeps an index per env. `copied` puts the clip in `state.info`.
`callback` leaves the table in NumPy and fetches frames with a host callback.
"""

from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from brax.envs import training
from brax.envs.base import Env, State, Wrapper

import jaxmem

from .cartpole import PPO, Cartpole, pose

FRAMES, MARKERS = 200, 256


def make_table(clips: int) -> np.ndarray:
    """Markers that sway around a path; the mean over a frame's markers is where the cart should be."""
    rng = np.random.default_rng(0)
    time = np.linspace(0, 8, FRAMES, dtype=np.float32)
    table = rng.standard_normal((clips, FRAMES, MARKERS), dtype=np.float32)
    table *= 0.02
    for clip in table:
        reach, pace = rng.uniform(-0.5, 0.5), rng.uniform(0.5, 1.5)
        clip += (reach * np.sin(pace * time))[:, None]
    return table


class Mocap(Cartpole):
    def __init__(
        self, variant: Literal["shared", "copied", "callback"] = "shared", clips: int = 512
    ) -> None:
        super().__init__()
        self.variant = variant
        table = make_table(clips)
        self.table = table if variant == "callback" else jnp.asarray(table)

    def start_info(self, rng: jax.Array) -> dict[str, Any]:
        rng, pick = jax.random.split(rng)
        index = jax.random.randint(pick, (), 0, len(self.table))
        clip = self.table[index] if self.variant == "copied" else index
        return {"motion": {"rng": rng, "clip": clip, "frame": jnp.zeros((), jnp.int32)}}

    def markers(self, clip: jax.Array, frame: jax.Array) -> jax.Array:
        if self.variant == "copied":
            return clip[frame]
        if self.variant == "shared":
            return self.table[clip, frame]
        shape = jax.ShapeDtypeStruct((MARKERS,), jnp.float32)
        return jax.pure_callback(
            lambda c, f: self.table[np.asarray(c), np.asarray(f)],
            shape,
            clip,
            frame,
            vmap_method="broadcast_all",
        )

    def observe(self, physics: Any, info: dict[str, Any]) -> jax.Array:
        target = self.markers(info["motion"]["clip"], info["motion"]["frame"]).mean()
        return jnp.append(pose(physics), target - pose(physics)[0])

    def step(self, state: State, action: jax.Array) -> State:
        motion = state.info["motion"]
        motion = {**motion, "frame": (motion["frame"] + 1) % FRAMES}
        state = super().step(state.replace(info={**state.info, "motion": motion}), action)
        return state.replace(reward=state.reward * jnp.exp(-2 * jnp.abs(state.obs[-1])))


class RedrawClip(Wrapper):
    """Brax's auto-reset leaves `info` alone, so a finished env would go on with its old clip."""

    def step(self, state: State, action: jax.Array) -> State:
        return jax.vmap(self._redraw)(self.env.step(state, action))

    def _redraw(self, state: State) -> State:
        env, old = self.unwrapped, state.info["motion"]
        new = env.start_info(old["rng"])["motion"]
        motion = jax.tree.map(lambda a, b: jnp.where(state.done, a, b), new, old)
        info = {**state.info, "motion": motion}
        return state.replace(info=info, obs=env.observe(state.pipeline_state, info))


def wrap(env: Env, **options: Any) -> Env:
    return RedrawClip(training.wrap(env, **options))


job = jaxmem.Job(Mocap, {**PPO, "wrap_env_fn": wrap})
