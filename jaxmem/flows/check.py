"""`check`: does this exact job fit?"""

from ..core.outcome import Verdict
from ..core.sizes import format_size
from ..sizing import verdict
from .advice import advise_on_plans, advise_on_run, advise_on_setup, nearest_that_fits
from .estimate import require_no_placeholder, require_something_seen
from .options import Listener, Options
from .session import Session
from .sizer import Point, Sizer


def check(options: Options, listener: Listener) -> Session:
    require_no_placeholder(options)
    session = Session("check", options, listener)
    with session.recording() as record, Sizer(session) as sizer:
        try:
            sizer.estimate(Point())
            advise_on_plans(sizer, Point())
            record.verdict, record.reason = _decide(sizer)
            if record.verdict == "too-large":
                record.nearest = nearest_that_fits(sizer)
        finally:
            for run in record.trials[-1:]:
                advise_on_run(session, run)
            advise_on_setup(session)
        if record.nearest:
            changes = [w for n, v in record.nearest.changes.items() for w in ("--set", f"{n}={v}")]
            record.next_command = session.suggest("check", *changes)
        elif record.verdict == "fits" and not session.placement.card:
            record.next_command = session.suggest("run")
    return session


def _decide(sizer: Sizer) -> tuple[Verdict, str]:
    session, estimate = sizer.session, sizer.estimate(Point())
    budget, observed = session.placement.budget, bool(session.record.trials)
    if estimate.at_least:
        return "too-large", why_it_stopped(session)
    early = verdict.by_estimate(estimate, budget)
    use = verdict.tightest(estimate, budget)
    if session.placement.card:
        session.note(
            "Planned, not run: XLA compiled for the card without one. Host RAM is extrapolated."
        )
    if early and not observed:
        return early, f"Estimated peak {against(use)}."
    trial = sizer.trial(Point())
    if trial is None:
        doubt = (
            f"no plan covers {' or '.join(estimate.unseen)}"
            if estimate.unseen
            else "that is within the margin"
        )
        return "unknown", f"Estimated peak {against(use)}, but {doubt}, and no trial can run here."
    if trial.outcome != "ok":
        return "too-large", f"A trial ended as {trial.outcome}: {trial.detail}."
    if observed:
        require_something_seen(session)
    use = verdict.tightest(estimate, budget, trial)
    decided = verdict.by_trial(estimate, budget, trial)
    if decided == "too-large":
        return decided, f"With what a trial showed, the peak at full length is {against(use)}."
    if decided == "unknown":
        return decided, f"Peak {against(use)}, but {too_close(use)}."
    if use.share > 1 - budget.margin:
        session.note(f"It fits, but uses up the {budget.margin:.0%} margin: little else may grow.")
    measured = trial.host_peak if use.account == "host RAM" else trial.pool_peak
    return "fits", f"Peak {against(use)}; a trial measured {format_size(measured)}."


def against(use: verdict.Use) -> str:
    return f"{format_size(use.needed)} of {format_size(use.limit)} ({use.account}, {use.origin})"


def too_close(use: verdict.Use) -> str:
    if use.possible_growth > use.noise:
        return f"it may grow by {format_size(use.possible_growth)} over the whole run"
    return f"identical runs differ by up to {format_size(use.noise)}"


def why_it_stopped(session: Session) -> str:
    run = next(run for run in reversed(session.record.runs) if run.account)
    if run.purpose == "plan":
        return (
            f"The budget is under the process's base: while {run.phase}, before any training,"
            f" {run.detail}. No size can fit."
        )
    if run.outcome == "refused":
        return f"Refused before it could allocate: {run.detail}."
    return f"The job was {run.outcome} while {run.phase}: {run.detail}."
