from typing import TYPE_CHECKING, Annotated

import typer

from .shared import AsJson, job_command

if TYPE_CHECKING:
    from ..job.options import Options


@job_command
def run(
    options: "Options",
    no_stop: Annotated[
        bool, typer.Option("--no-stop", help="Watch and warn, but never stop the job.")
    ] = False,
    wants_json: AsJson = False,
) -> None:
    """Train under guard, with a flight recorder."""
    from ..commands import run as command
    from ..report.progress import Progress
    from ..supervise.signals import end_by_interrupt
    from .finish import finish

    session = command.run(options, not no_stop, wants_json, Progress())
    try:
        finish(session, wants_json, command.exit_status(session.record))
    finally:  # Ctrl-C may also have ended the `tee` that the summary is written to
        if command.was_interrupted(session.record):
            end_by_interrupt()
