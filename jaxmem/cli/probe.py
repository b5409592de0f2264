from typing import TYPE_CHECKING, Annotated

import typer

from .shared import AsJson, option, sizing_command

if TYPE_CHECKING:
    from ..job.options import Options


def _count(flag: str, help_text: str) -> object:
    return typer.Option(flag, help=help_text, metavar="N", min=1, show_default=False)


@sizing_command
def probe(
    options: "Options",
    vary: Annotated[
        str | None,
        option("What to vary, in the trainer, env or script. Default: the number of envs.", "NAME"),
    ] = None,
    least: Annotated[int | None, _count("--min", "The smallest value to consider.")] = None,
    most: Annotated[int | None, _count("--max", "The largest value to consider.")] = None,
    multiple_of: Annotated[int | None, _count("--multiple-of", "Only multiples of N.")] = None,
    values: Annotated[str | None, option("Only these values.", "N,N,...")] = None,
    wants_json: AsJson = False,
) -> None:
    """Find the largest safe size, and prove it.

    Writes safe.yaml and a report. Exits 3 if no size fits.
    """
    from ..commands import probe as command
    from ..commands.axes import Bounds
    from ..commands.cards import on_each_card
    from ..job.values import parse_counts
    from ..report.progress import Progress
    from .finish import finish, interrupt_on_termination

    bounds = Bounds(least, most, multiple_of, parse_counts(values, "--values") if values else None)
    interrupt_on_termination()
    with Progress() as progress:
        session = on_each_card(
            "probe", options, progress, lambda own, to: command.probe(own, vary, bounds, to)
        )
    finish(session, wants_json)
