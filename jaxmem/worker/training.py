"""Really train: briefly for a trial, or to the end for `run`."""

import contextlib
import pickle
from collections.abc import Callable
from typing import Any

from ..job.signature import parameters
from ..record.messages import Task
from . import memory, pool
from .built import Built
from .channel import send


def run(built: Built, task: Task) -> None:
    settings = dict(built.settings)
    if task.mode != "train":
        description = built.describe()
        short = built.rules.shorten({**description.defaults, **description.settings})
        settings.update(
            (task.mode == "trial" and short) or {}, **dict.fromkeys(built.rules.outputs)
        )
        if settings.get("policy_params_fn"):
            settings["policy_params_fn"] = _metered(
                "policy_params_fn", settings["policy_params_fn"]
            )
    if "progress_fn" in parameters(built.train):
        own = settings.get("progress_fn")
        if own and task.mode == "trial":
            own = _metered("progress_fn", own)
        settings["progress_fn"] = _reporting(own, settings.get("num_timesteps"))
    result = built.train(environment=built.env, **settings)
    pool.report()
    send("finished", saved=_save(result, task.policy_path) if task.policy_path else None)


def _reporting(own: Callable[..., None] | None, total: Any) -> Callable[..., None]:
    def progress(step: Any, metrics: Any, *rest: Any) -> None:
        with contextlib.suppress(TypeError, ValueError, AttributeError):
            reward = metrics.get("eval/episode_reward")
            reward = None if reward is None else float(reward)
            send("progress", step=int(step), total=total and int(total), reward=reward)
        if own:
            own(step, metrics, *rest)

    return progress


def _metered(name: str, callback: Callable[..., Any]) -> Callable[..., Any]:
    """A trial makes few callbacks, so what each one keeps is measured, to be scaled up."""

    def call(*args: Any, **kwargs: Any) -> Any:
        import gc

        before = memory.heap_in_use()
        result = callback(*args, **kwargs)
        gc.collect()
        send("callback", name=name, growth=memory.heap_in_use() - before)
        return result

    return call


def _save(result: Any, path: str) -> str | None:
    """Pickled, as `brax.io.model.load_params` reads it. A failure is told, and is not the job's."""
    import jax

    params = result[1] if isinstance(result, tuple) and len(result) == 3 else result
    if params is None:
        return None
    try:
        data = pickle.dumps(jax.device_get(params))
        with open(path, "xb") as file:
            file.write(data)
    except Exception as error:
        send("note", text=f"The policy could not be saved: {error}")
        return None
    return path
