from typing import TYPE_CHECKING, Annotated

from .shared import AsJson, job_command, option

if TYPE_CHECKING:
    from ..flows.options import Options


@job_command
def estimate(
    options: "Options",
    num_envs: Annotated[
        str | None, option("The sizes to plan. Default: the job's own.", "N,N,...")
    ] = None,
    wants_json: AsJson = False,
) -> None:
    """Compile only: the memory at each size, and where it goes."""
    from ..flows import estimate as flow
    from ..job.values import parse_counts
    from ..report.progress import Progress
    from .finish import finish, interrupt_on_termination

    sizes = [] if num_envs is None else parse_counts(num_envs, "--num-envs")
    interrupt_on_termination()
    with Progress() as progress:
        session = flow.estimate(options, sizes, progress)
    finish(session, wants_json)
