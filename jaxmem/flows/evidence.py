"""Whether a run can be made here, and whether it says anything about memory."""

from ..core.errors import CannotTell
from ..core.estimate import Estimate
from ..core.outcome import OUT_OF_MEMORY
from ..core.sizes import format_size
from ..machine import nvml
from ..record.model import Run
from ..sizing import verdict
from .session import Session


def require_a_device_here(session: Session) -> None:
    if card := session.placement.card:
        raise CannotTell(
            f"This job has to run to be sized, and the {card.name} is not here. Only Brax's"
            " trainers and a jaxmem.Job can be planned for an absent card."
        )


def require_an_answer(session: Session, run: Run) -> None:
    """The job's own failure is no answer about memory, and ends the command."""
    budget = session.placement.budget
    if run.outcome != "ok" and run.outcome not in OUT_OF_MEMORY:
        how = "The job failed by itself" if run.outcome == "error" else "The job gave no answer"
        raise CannotTell(f"{how}: {run.detail}")
    require_the_right_device(session, run)
    beyond = budget.host.bytes > budget.machine.bytes * 1.05
    within = max(run.host_peak, run.host_promised) <= budget.host.bytes
    if run.account == "host" and within and (beyond or (run.by_machine and budget.stated)):
        raise CannotTell(f"This machine has less memory than the budget: {run.detail}.")


def require_the_right_device(session: Session, run: Run) -> None:
    placement = session.placement
    if placement.gpus and run.platform == "cpu":
        raise CannotTell(
            f"The job fell back to the CPU, although a GPU ({placement.gpus[0].name}) is visible."
            " `jaxmem doctor` may say why; --device cpu sizes it for the CPU."
        )
    if run.platform not in (None, "cpu") and not placement.gpus:
        raise CannotTell(
            f"The job runs on a {run.platform} device whose memory jaxmem cannot read."
        )


def why_no_trial(session: Session, estimate: Estimate) -> str | None:
    placement = session.placement
    if placement.card:
        return f"Planned, not run: the {placement.card.name} is not here."
    available = session.host.available().bytes
    if estimate.host.bytes > available:
        return f"Planned, not run: this machine has only {format_size(available)} available."
    free = [now for gpu in placement.gpus if (now := nvml.free_now(gpu)) is not None]
    on_card = verdict.uses(estimate, placement.budget)[1:]
    if any(use.share > 1 or use.needed > min(free, default=use.needed) for use in on_card):
        return "Planned, not run: a trial is predicted to overflow the card."
    return None
