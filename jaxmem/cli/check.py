from typing import TYPE_CHECKING

from .shared import AsJson, sizing_command

if TYPE_CHECKING:
    from ..job.options import Options


@sizing_command
def check(options: "Options", wants_json: AsJson = False) -> None:
    """Does this exact job fit?

    Exits 0 if so, 3 if not, and 4 if it cannot tell. With --device A,B,C it finds the
    smallest card that fits, and exits 0 if there is one.
    """
    from ..commands import check as command
    from ..commands.cards import on_each_card
    from ..report.progress import Progress
    from .finish import finish, interrupt_on_termination

    interrupt_on_termination()
    with Progress() as progress:
        session = on_each_card("check", options, progress, command.check)
    finish(session, wants_json)
