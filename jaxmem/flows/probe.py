"""`probe`: the largest safe value of one setting, and a config that holds it."""

import shlex

from ..core.errors import BadInput
from ..core.sizes import format_size
from ..job.config import Config, dump_config
from ..record.model import Answer
from ..sizing import verdict
from .advice import advise_on_plans, advise_on_run, advise_on_setup, nearest_that_fits
from .axes import Axis, Bounds, answer, find_largest, job_axis, placeholder_axis
from .check import against, too_close, why_it_stopped
from .options import Listener, Options
from .session import Session
from .sizer import Point, Sizer


def probe(options: Options, vary: str | None, bounds: Bounds, listener: Listener) -> Session:
    placeholder = _placeholder(options, vary)
    if bounds.least and bounds.most and bounds.least > bounds.most:
        raise BadInput(f"--min {bounds.least} is above --max {bounds.most}.")
    session = Session("probe", options, listener)
    with session.recording() as record, Sizer(session) as sizer:
        record.varied = placeholder or vary or "num_envs"
        try:
            if placeholder:
                _along(sizer, placeholder_axis(sizer, placeholder, bounds))
            else:
                _probe_job(sizer, record.varied, bounds)
        finally:
            for run in [r for r in record.trials if r.outcome == "ok"][-1:] or record.trials[-1:]:
                advise_on_run(session, run)
            advise_on_setup(session)
    return session


def _placeholder(options: Options, vary: str | None) -> str | None:
    names = options.target.placeholders
    if vary in names or not names:
        return vary if names else None
    if vary:
        raise BadInput(
            f"--vary {vary} leaves the placeholder {{{names[0]}}} unused. Use {{{vary}}}."
        )
    if len(names) > 1:
        raise BadInput(f"Only one value can be varied, and the command has {', '.join(names)}.")
    return names[0]


def _probe_job(sizer: Sizer, name: str, bounds: Bounds) -> None:
    session = sizer.session
    sizer.open(Point())
    if sizer.description:
        _along(sizer, job_axis(sizer, name, bounds))
    elif session.options.target.argv:
        session.record.points.clear()
        raise BadInput(
            "The command never calls Brax's PPO or SAC, so jaxmem needs a placeholder for the value"
            f" to vary, as in: -- {session.options.target.text} --{name} {{{name}}}"
        )
    else:
        session.record.verdict, session.record.reason = "too-large", why_it_stopped(session)


def _along(sizer: Sizer, axis: Axis) -> None:
    session, record = sizer.session, sizer.session.record

    def before_trial(value: int) -> None:
        # The planning child is still there, so a fix's proof costs no new start.
        record.findings = []
        advise_on_plans(sizer, axis.point(value))

    found = find_largest(sizer, axis, before_trial)
    if found.value is None:
        record.findings = []
        _explain_none(sizer, axis)
        return
    point = axis.point(found.value)
    trial = sizer.trial(point) if found.verified else None
    estimate = sizer.estimate(point)
    if trial is None and estimate.unseen:
        record.verdict = "unknown"
        record.nearest = answer(sizer, axis, found.value, estimate, None)
        record.reason = f"No plan covers {' or '.join(estimate.unseen)}, and no trial can run here."
        return
    _require_the_value_to_matter(sizer, axis, found.value)
    record.safe = safe = answer(sizer, axis, found.value, estimate, trial)
    record.verdict = "fits"
    record.reason = against(verdict.tightest(estimate, session.placement.budget, trial))
    _remark(sizer, axis, found.value)
    _write_config(session, safe, point)


def _require_the_value_to_matter(sizer: Sizer, axis: Axis, value: int) -> None:
    points = sizer.session.record.points
    if not axis.point(value).placeholder or value < 8 * axis.start:
        return
    sizes = [point.host.bytes for point in points]
    plans = {tuple(program.plan for program in point.programs) for point in points}
    # Without plans, only a value that no job could bear shows that it was ignored.
    if len(plans) == 1 and (any(plans) or value > 2**29) and max(sizes) < 1.05 * min(sizes):
        raise BadInput(
            f"{{{axis.name}}} is never used: the job is the same at {axis.start} and {value}."
        )


def _remark(sizer: Sizer, axis: Axis, value: int) -> None:
    session = sizer.session
    if axis.name == "batch_size" and sizer.rules.name == "ppo":
        session.note("batch_size and num_envs were scaled together. That changes learning.")
    elif not axis.keeps_learning and not session.options.target.placeholders:
        session.note(f"Changing {axis.name} changes learning.")
    if value != axis.values[-1]:
        return
    settings = sizer.all_settings(axis.point(value))
    batch = settings.get("batch_size", 0) * settings.get("num_minibatches", 0)
    if axis.name == "num_envs" and value == batch:
        session.note(
            f"The batch bounds num_envs, not memory: batch_size * num_minibatches = {batch}."
            " --vary batch_size goes further, and changes learning."
        )
    else:
        session.note(f"{value} is the largest value that was allowed; memory may permit more.")


def _explain_none(sizer: Sizer, axis: Axis) -> None:
    session, record = sizer.session, sizer.session.record
    budget = session.placement.budget
    best = min(record.points, key=lambda point: verdict.tightest(point, budget).share)
    use = verdict.tightest(best, budget)
    record.verdict = "too-large"
    allowed = f"the budget less the margin, {format_size(budget.less_margin(use.limit))}"
    if best.at_least:
        record.reason = why_it_stopped(session)
    elif use.fixed > budget.less_margin(use.limit):
        record.reason = (
            f"The budget is under the process's base: without any arrays it needs"
            f" {format_size(use.fixed)}, which is over {allowed}. No size can fit."
        )
    elif use.allowed(budget.margin) < use.needed <= budget.less_margin(use.limit):
        record.verdict = "unknown"
        record.reason = f"The least that it needs is {against(use)}, but {too_close(use)}."
    elif record.trials and use.share <= 1 - budget.margin:
        last = record.trials[-1]
        measured = last.detail or f"it needs {format_size(verdict.measured_host(last))}"
        record.reason = f"No {axis.name} fits. In a trial of {last.value(axis.name)}, {measured}."
    else:
        record.reason = f"No {axis.name} fits. The least that it needs is {against(use)}."
    value = best.value(axis.name)
    on_axis = type(value) is int and value in axis.values  # a range is slow to search for None
    advise_on_plans(sizer, axis.point(value if on_axis else axis.start))
    if (
        record.verdict == "too-large"
        and not session.options.target.placeholders
        and not best.at_least
    ):
        count = len(record.points)
        record.nearest = nearest_that_fits(sizer, skip=axis.name)
        del record.points[count:]
    if record.nearest:
        record.next_command = session.suggest("probe", "--vary", next(iter(record.nearest.changes)))


def _write_config(session: Session, safe: Answer, point: Point) -> None:
    record, options, needed = session.record, session.options, session.placement.needed
    budget, target = record.budget, options.target
    evidence = {
        "verified": safe.verified,
        "varied": record.varied,
        "device": budget.device.card if budget.device else "cpu",
        "devices": budget.devices,
        "budget": {
            "host_bytes": budget.host.bytes,
            "host_origin": budget.host.origin,
            "device_bytes": budget.device and budget.device.pool.bytes,
            "margin": budget.margin,
        },
        "peaks": {"host_bytes": safe.host_peak_bytes, "device_bytes": safe.device_peak_bytes},
        "versions": record.versions,
    }
    for name, value in point.placeholder.items():
        target = target.filled(name, value)
        safe.command = " ".join(
            [*(f"{k}={shlex.quote(v)}" for k, v in needed.items()), target.text]
        )
    job = session.store.scrub(target.text)
    config = Config(
        safe.settings, safe.env_args, needed, options.choices.network, job, record.trainer, evidence
    )
    session.store.write("safe.yaml", dump_config(config))
    if session.store.folder and "safe.yaml" in session.store.written and not safe.command:
        path = str(session.store.folder / "safe.yaml")
        if not session.placement.card:
            record.next_command = session.suggest("run", "--config", path, job_flags=False)
