from typing import TYPE_CHECKING, Annotated

from .shared import AsJson, option, sizing_command

if TYPE_CHECKING:
    from ..job.options import Options


@sizing_command
def estimate(
    options: "Options",
    num_envs: Annotated[
        str | None, option("The sizes to plan. Default: the job's own.", "N,N,...")
    ] = None,
    wants_json: AsJson = False,
) -> None:
    """Compile only: the memory at each size, and where it goes."""
    from ..commands import estimate as command
    from ..job.values import parse_counts
    from ..report.progress import Progress
    from .finish import finish, interrupt_on_termination

    sizes = [] if num_envs is None else parse_counts(num_envs, "--num-envs")
    interrupt_on_termination()
    with Progress() as progress:
        session = command.estimate(options, sizes, progress)
    finish(session, wants_json)
