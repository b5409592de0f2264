"""Really train: briefly for a trial, or to the end for `run`."""

import contextlib
import gc
import pickle
from collections.abc import Callable
from typing import Any

from ..job.signature import parameters
from ..protocol import CallbackEnded, Note, Progress, Task, TrainerReturned
from . import memory, pool
from .building import BuiltJob
from .channel import send


def run(built: BuiltJob, task: Task) -> Any:
    settings = dict(built.settings)
    if task.mode != "train":
        description = built.describe()
        short = built.trainer.shorten({**description.defaults, **description.settings})
        settings.update((task.mode == "trial" and short) or {})
        if not task.writes_are_discarded:
            settings.update(dict.fromkeys(built.trainer.outputs))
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
    send(TrainerReturned(bool(task.policy_path and _save(result, task.policy_path))))
    return result


def _reporting(own: Callable[..., None] | None, total: Any) -> Callable[..., None]:
    def progress(step: Any, metrics: Any, *rest: Any) -> None:
        with contextlib.suppress(TypeError, ValueError, AttributeError):
            reward = metrics.get("eval/episode_reward")
            reward = None if reward is None else float(reward)
            send(Progress(int(step), total and int(total), reward))
        if own:
            own(step, metrics, *rest)

    return progress


def _metered(name: str, callback: Callable[..., Any]) -> Callable[..., Any]:
    """A trial makes few callbacks, so what each one keeps is measured, to be scaled up."""

    def call(*args: Any, **kwargs: Any) -> Any:
        import jax

        def copy(leaf: Any) -> Any:
            is_array = isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)
            return jax.device_put(leaf, may_alias=False).block_until_ready() if is_array else leaf

        jax.block_until_ready(args)
        before = _held()
        # It is given copies, or keeping its arguments would look like keeping nothing.
        result = callback(*jax.tree.map(copy, args), **kwargs)
        host, device = (now - then for now, then in zip(_held(), before, strict=True))
        send(CallbackEnded(name, host, device))
        return result

    return call


def _held() -> tuple[int, int]:
    """Bytes in use on the host, and in arrays on other devices."""
    import jax

    gc.collect()
    arrays = jax.live_arrays() if jax.default_backend() != "cpu" else []
    host = memory.heap_in_use() + memory.python_objects()
    return host, sum(array.nbytes for array in arrays)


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
        send(Note(f"The policy could not be saved: {error}"))
        return None
    return path
