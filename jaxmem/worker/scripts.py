"""Take the job from a script's own call of a Brax trainer."""

import functools
import inspect
from types import ModuleType
from typing import Any

from ..core.errors import BadInput
from ..job.job import Job
from .channel import channel, leave, send
from .hook import TRAINER_MODULES


def intercept(module: ModuleType) -> None:
    task = channel().task
    if task is None or task.target["kind"] != "command":
        return
    name = next(name for name, path in TRAINER_MODULES.items() if path == module.__name__)
    send("trainer-imported", name=name)
    if task.mode == "train" and not task.choices:
        return
    train = module.train

    @functools.wraps(train)
    def intercepted(*args: Any, **kwargs: Any) -> Any:
        from .built import build
        from .main import serve

        settings = dict(inspect.signature(train).bind(*args, **kwargs).arguments)
        job = Job(settings.pop("environment"), settings, name)
        if task.mode != "train":
            serve(task, lambda: job)
        try:
            built = build(job, task.choices)
        except BadInput as error:
            send("bad-input", message=str(error))
            leave(2)
        send("described", description=built.describe())
        return train(environment=built.env, **built.settings)

    intercepted.unintercepted = train  # type: ignore[attr-defined]
    module.train = intercepted  # type: ignore[attr-defined]
