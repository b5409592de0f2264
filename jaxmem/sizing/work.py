"""Whether a script still trains at a larger size. Many make `total // size` updates, which can be 0."""

from ..core.gap import Gap
from ..record.model import Run

# A loop that has no steps even at this size is empty for another reason.
SMALL_SIZE = 16
_REMEDY = "Raise the script's total steps, or probe smaller values."


def missing_work(value: int, runs: dict[int, Run], name: str) -> Gap | None:
    """A gap if the run at `value` leaves out work. `runs` are those that went well, by value."""
    run, least = runs[value], min(runs)
    always_empty = runs[least].empty_loops if least <= SMALL_SIZE else []
    for site in run.empty_loops:
        if site not in always_empty:
            what = f"an update at {name} = {value}, where a loop of the script's has no steps"
            return Gap("no-work", "host", what, _REMEDY, site)
    calls = runs[least].calls
    busiest = [program for program, count in calls.items() if count == max(calls.values())]
    for program in busiest if run.completed else []:
        if program not in run.calls:
            what = f"an update at {name} = {value}, where the script never calls {program}"
            return Gap("no-work", "host", what, _REMEDY)
    return None
