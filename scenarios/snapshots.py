"""PPO whose `policy_params_fn` saves every intermediate policy and renders a rollout of it.

`rebuilt` makes a new env and new jits at each call, and keeps each trajectory. `compiled-once`
passes the parameters to one jitted rollout, and keeps nothing.
"""

import tempfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import jax
from brax.io import html, mjcf, model
from brax.mjx import pipeline

import jaxmem

from .cartpole import MODEL, PPO, Cartpole

STEPS = 100


class Filmed(Cartpole):
    def __init__(
        self,
        variant: Literal["rebuilt", "compiled-once"] = "compiled-once",
        folder: str = "snapshots",
    ) -> None:
        super().__init__()
        self.variant, self.folder = variant, Path(folder)
        self.scene = mjcf.loads(MODEL)  # the model as Brax's viewer wants it


def rollout_fn(env: Filmed, make_policy: Callable[..., Any]) -> Callable[[Any], Any]:
    def rollout(params: Any) -> Any:
        policy, key = make_policy(params, deterministic=True), jax.random.PRNGKey(0)

        def step(state: Any, _: None) -> tuple[Any, Any]:
            state = env.step(state, policy(state.obs, key)[0])
            return state, pipeline.init(env.scene, *state.pipeline_state)

        return jax.lax.scan(step, env.reset(key), length=STEPS)[1]

    return jax.jit(rollout)


class Snapshots:
    """Writes `<step>.params`, which `brax.io.model.load_params` reads, and `<step>.html`."""

    def __init__(self, env: Filmed) -> None:
        self.env = env
        self.rollout: Callable[[Any], Any] | None = None
        self.history: list[Any] = []

    @cached_property
    def folder(self) -> Path:
        """A new one for each run, so that a trial never overwrites a real run's policies."""
        self.env.folder.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix="run-", dir=self.env.folder))

    def __call__(self, step: int, make_policy: Callable[..., Any], params: Any) -> None:
        model.save_params(str(self.folder / f"{step}.params"), params)
        if self.env.variant == "rebuilt":
            rollout = rollout_fn(Filmed(), make_policy)
            trajectory = rollout(params)
            self.history.append((rollout, trajectory))
        else:
            self.rollout = self.rollout or rollout_fn(self.env, make_policy)
            # Brax's first parameters differ in placement from its later ones; NumPy's do not.
            trajectory = self.rollout(jax.device_get(params))
        trajectory = jax.device_get(trajectory)
        frames = [jax.tree.map(lambda x, i=i: x[i], trajectory) for i in range(STEPS)]
        html.save(str(self.folder / f"{step}.html"), self.env.scene, frames)


def settings(env: Filmed) -> dict[str, Any]:
    return {**PPO, "num_evals": 11, "policy_params_fn": Snapshots(env)}


job = jaxmem.Job(Filmed, settings)
