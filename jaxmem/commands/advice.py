"""Findings for a record, with each fix that is a setting planned again to show what it saves."""

from collections.abc import Sequence
from dataclasses import replace

from ..core.errors import BadInput, CannotTell
from ..core.estimate import Estimate, spell
from ..core.finding import Finding
from ..core.sizes import format_size
from ..diagnose.plan_rules import Diagnosis, SizedJob, diagnose_plans
from ..diagnose.run_rules import diagnose_run
from ..machine.versions import clashes
from ..measure.measurer import Size
from ..record.model import Answer, Run
from ..sizing.evidence import Evidence
from ..trainers import trainer_named
from ..trainers.base import Trainer
from .axes import Bounds, job_axis
from .largest import answer, find_largest
from .session import Session
from .sizer import Sizer

_SAME_LEARNING = "Learning stays the same."


def add_findings(session: Session, found: list[Finding]) -> None:
    record = session.record
    by_code = {finding.code: finding for finding in [*found, *record.findings]}
    record.findings = sorted(by_code.values(), key=lambda finding: -finding.bytes)


def advise_on_plans(sizer: Sizer, size: Size) -> None:
    session, estimate = sizer.session, sizer.estimate(size).estimate
    session.record.focus = next(i for i, it in enumerate(session.record.points) if it is estimate)
    job = SizedJob(estimate, session.device.budget, sizer.describe(size).trainer)
    add_findings(session, [_proven(sizer, size, diagnosis) for diagnosis in diagnose_plans(job)])


def advise_on_run(session: Session, run: Run) -> None:
    timeline, budget = session.timelines[run.name], session.device.budget
    add_findings(session, diagnose_run(run, timeline, budget, session.host.max_mappings()))


def advise_on_setup(session: Session) -> None:
    """What holds whatever the size: clashing versions, and WSL's limit."""
    record, topics = session.record, []
    traceback = (record.failed_run and record.failed_run.traceback) or ""
    if trainer_named(record.trainer).package == "brax" or "device_put_replicated" in traceback:
        topics.append("brax")
    topics += ["positional"] if "MjModel" in traceback else []
    topics += ["warp"] if "warp" in traceback else []
    topics += ["cuda", "wsl" if session.host.is_wsl else ""] if session.device.gpus else []
    add_findings(session, clashes(record.versions, " ".join(topics)))
    short = record.verdict == "too-large" or any(run.account == "host" for run in record.runs)
    if session.host.is_wsl and not record.budget.stated and (short or record.kind == "probe"):
        session.note(session.host.wsl_advice())


def nearest_that_fits(sizer: Sizer, skip: str | None = None) -> Answer | None:
    """One setting, lowered as little as possible. Those that leave learning alone come first."""
    facts, given = sizer.describe(Size()), sizer.estimate(Size())
    if facts.description is None or facts.description.fixed_size or given.estimate.at_least:
        return None
    budget, settings = sizer.session.device.budget, facts.all_settings(Size())
    if any(use.fixed > budget.less_margin(use.limit) for use in sizer.judge(given).uses):
        return None
    if any(_overrules_its_estimate(sizer, evidence) for _, evidence in sizer.seen.values()):
        return None
    levers = facts.trainer.levers or [name for name in ("num_envs",) if name in settings]
    for name in _by_promise(levers, given.estimate, facts.trainer):
        if name == skip:
            continue
        axis = job_axis(sizer, name, Bounds())
        axis = replace(axis, values=Bounds(most=axis.start).narrow(axis.values, name))
        try:
            value = find_largest(sizer, axis)
        except CannotTell as error:  # the verdict on the job as it was given stands
            sizer.session.note(f"No smaller {name} could be planned. {error}")
            return None
        if value is not None and value != axis.start:
            return answer(sizer, axis, value)
    return None


def _overrules_its_estimate(sizer: Sizer, evidence: Evidence) -> bool:
    """Then the memory is where plans do not see it, and they cannot name a size that fits."""
    planned, tried = sizer.judge(Evidence(evidence.estimate)), sizer.judge(evidence)
    return planned.load <= 1 and tried.verdict == "too-large"


def _by_promise(levers: Sequence[str], given: Estimate, trainer: Trainer) -> list[str]:
    """Leaves out the settings that no large group grows with, since each costs compilations."""
    sizes = [
        p.attribution.groups for p in given.programs if p.attribution and not p.attribution.note
    ]
    if not sizes or not trainer.grows_with:
        return list(levers)
    large = {
        group for groups in sizes for group, size in groups.items() if size >= given.plan_bytes / 5
    }
    named = " ".join(trainer.grows_with.get(group, "num_envs") for group in large - {"packing"})
    promising = [name for name in levers if name in named.replace(",", " ").split()]
    return promising + [
        name for name in ("batch_size",) if name in levers and name not in promising
    ]


def _proven(sizer: Sizer, size: Size, diagnosis: Diagnosis) -> Finding:
    finding, remedy, facts = diagnosis.finding, diagnosis.remedy, sizer.describe(size)
    before = sizer.estimate(size).estimate
    if not remedy or facts.description is None or before.at_least:
        return finding
    cured = replace(size, settings={**size.settings, **remedy})
    try:
        facts.validate(cured)
    except BadInput:
        return finding
    try:
        after = sizer.measurer.estimate(cured).estimate  # not one of the record's sizes
    except CannotTell as error:
        sizer.session.note(f"The job could not be planned with {spell(remedy)}. {error}")
        return finding
    saved = (before.pool or before.host).bytes - (after.pool or after.host).bytes
    if saved <= 0 or after.at_least:
        return finding
    same = all(name in facts.trainer.keeps_learning for name in remedy)
    effect = _SAME_LEARNING if same else "That changes learning."
    proof = f"Planned again with {spell(remedy)}, the peak is {format_size(saved)} lower. {effect}"
    return replace(finding, fix=f"{finding.fix} {proof}")
