"""The child of a named job: `python -m jaxmem.worker.main`."""

import traceback
from collections.abc import Callable
from typing import NoReturn

from ..core.errors import BadInput
from ..job.job import Job
from ..protocol import InputRejected, PhaseEntered, Task
from . import failures
from .building import build
from .channel import channel, leave, send
from .loading import load


def serve(task: Task, get_job: Callable[[], Job]) -> NoReturn:
    """Do the task and end the process, so that a script goes no further than its trainer."""
    from . import planning, training

    try:
        send(PhaseEntered("building the env"))
        built = build(get_job(), task.choices)
        send(built.describe())
        if task.mode == "plan":
            planning.answer_requests(built, task)
        else:
            training.run(built, task)
    except BadInput as error:
        send(InputRejected(str(error)))
        leave(2)
    except Exception as error:
        failures.report(error)
        traceback.print_exc()
        leave(1)
    leave(0)


def main() -> None:
    task = channel().task
    if task is None:
        raise SystemExit("This module is started by the jaxmem command.")
    send(PhaseEntered("importing"))
    serve(task, lambda: load(task.target, task.choices))


if __name__ == "__main__":
    main()
