from typing import TYPE_CHECKING

from .shared import AsJson, job_command

if TYPE_CHECKING:
    from ..flows.options import Options


@job_command
def check(options: "Options", wants_json: AsJson = False) -> None:
    """Does this exact job fit?

    Exits 0 if so, 3 if not, and 4 if it cannot tell.
    """
    from ..flows import check as flow
    from ..report.progress import Progress
    from .finish import finish, interrupt_on_termination

    interrupt_on_termination()
    with Progress() as progress:
        session = flow.check(options, progress)
    finish(session, wants_json)
