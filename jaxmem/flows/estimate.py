"""`estimate`: the memory of a job at each size, on each card."""

from ..core.errors import BadInput, CannotTell
from ..job.trainers import TRAINERS
from ..sizing import verdict
from .advice import advise_on_plans, advise_on_run, advise_on_setup
from .options import Listener, Options
from .session import Session
from .sizer import Point, Sizer


def estimate(options: Options, num_envs: list[int], listener: Listener) -> Session:
    placeholders = options.target.placeholders
    if placeholders == ["num_envs"] and num_envs:
        points = [Point(placeholder={"num_envs": n}) for n in num_envs]
    else:
        require_no_placeholder(options)
        points = [Point({"num_envs": n}) for n in num_envs] or [Point()]
        if num_envs and not options.target.argv:  # the job's own size need not be legal
            options.choices.settings["num_envs"] = num_envs[0]
    session = Session("estimate", options, listener)
    with session.recording() as record:
        record.varied = "num_envs" if num_envs else None
        try:
            for placement in session.placements:
                session.placement = placement
                _on_one_card(session, points)
        finally:
            advise_on_setup(session)
        if any(point.at_least and not point.programs for point in record.points):
            record.verdict, record.reason = "too-large", record.runs[-1].detail
        sized = record.trainer is not None
        record.next_command = (
            session.suggest("probe") if sized and len(session.cards) == 1 else None
        )
    return session


def _on_one_card(session: Session, points: list[Point]) -> None:
    budget, record = session.placement.budget, session.record
    if budget.device and len(session.cards) > 1:
        record.cards[budget.device.card] = budget
    if session.placement.card:
        session.note(
            "Planned, not run: XLA compiled for the card without one. Host RAM is extrapolated."
        )
    with Sizer(session) as sizer:
        sizer.open(points[0] if points[0].placeholder else Point())
        if sizer.description is None and session.options.target.argv and points[0].settings:
            raise BadInput(
                "--num-envs cannot be applied: the command never calls Brax's PPO or SAC. Put"
                " {num_envs} where the script takes it."
            )
        if sizer.description is None and not points[0].placeholder:
            points = [Point()]
        for point in points:
            sizer.validate(point if not point.placeholder else Point())
        for point in points:
            sizer.estimate(point)
        if session.placement is session.placements[0]:
            largest = max(points, key=lambda p: verdict.tightest(sizer.estimate(p), budget).share)
            advise_on_plans(sizer, largest)
    for run in record.trials[-1:]:
        advise_on_run(session, run)
        require_something_seen(session)


def require_no_placeholder(options: Options) -> None:
    """Other braces are the command's own, as in `runs/{seed}`."""
    sizes = {name for trainer in TRAINERS.values() for name in trainer.sizes}
    for name in sizes.intersection(options.target.placeholders):
        if "-c" not in options.target.argv:  # inline code may be formatting a string
            raise BadInput(
                f"The placeholder {{{name}}} would never be filled in. Give a value in its place,"
                " or let `jaxmem probe` find one."
            )


def require_something_seen(session: Session) -> None:
    run = session.record.trials[-1]
    if run.outcome == "ok" and not (run.gated and (run.own_programs or run.programs)):
        raise CannotTell(
            "No XLA program of the job's was seen, so nothing is known of its plans. The hook needs"
            " Python 3.10 or later, started without -I, -E or -S."
        )
