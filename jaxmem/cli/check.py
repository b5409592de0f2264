from typing import TYPE_CHECKING

from .shared import AsJson, sizing_command

if TYPE_CHECKING:
    from ..job.options import Options


@sizing_command
def check(options: "Options", wants_json: AsJson = False) -> None:
    """Does this exact job fit?

    Exits 0 if so, 3 if not, and 4 if it cannot tell.
    """
    from ..commands import check as command
    from ..report.progress import Progress
    from .finish import finish, interrupt_on_termination

    interrupt_on_termination()
    with Progress() as progress:
        session = command.check(options, progress)
    finish(session, wants_json)
