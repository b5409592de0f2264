"""The one function that says whether a job fits."""

from dataclasses import dataclass

from ..core.budget import Budget
from ..core.gap import Gap
from ..core.outcome import Verdict
from ..core.sizes import format_size
from ..record.model import Run
from .accounts import Use, uses
from .evidence import Evidence

# Estimates err by a few percent, so this close to the budget a trial decides, whatever the margin.
LEAST_MARGIN = 0.05


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    verdict_with_margin: Verdict  # for a probe, whose answer has to leave the margin free
    reason: str
    uses: list[Use]
    gaps: list[Gap]  # those that are open
    assumed: list[Gap]  # those that --assume-steady closed
    load: float  # up to 1, what was seen leaves the margin free in every account
    wants_trial: bool  # a trial could change the verdict, or replace an assumption

    @property
    def tightest(self) -> Use:
        return _tightest(self.uses)


def judge(evidence: Evidence, budget: Budget) -> Judgement:
    """`fits` only if the evidence is within the budget and has no open gap."""
    accounts = uses(evidence, budget)
    assumed = [gap for gap in evidence.gaps if gap.closed_by_assumption and budget.assume_steady]
    gaps = [gap for gap in evidence.gaps if gap not in assumed and not _has_room(gap, accounts)]
    margin = budget.margin if evidence.trial else max(budget.margin, LEAST_MARGIN)
    load = max(use.load(margin) for use in accounts)
    verdict: Verdict
    if reason := _why_too_large(evidence, accounts):
        verdict = "too-large"
    elif reason := _why_unknown(evidence, accounts, gaps, load):
        verdict = "unknown"
    else:
        verdict, reason = "fits", _why_it_fits(evidence, _tightest(accounts))
    with_margin = verdict
    if any(use.needed > budget.less_margin(use.limit) for use in accounts):
        with_margin = "too-large"
    elif verdict == "fits" and load > 1:
        with_margin = "unknown"
    undecided = verdict == "unknown" or (verdict == "fits" and bool(assumed))
    # A real run is slower than a dry run, so it would get no further.
    is_too_long = any(g.code == "cut-short" and not g.closed_by_trial for g in evidence.gaps)
    wants_trial = undecided and not evidence.trial and not (is_too_long and (gaps or load <= 1))
    return Judgement(verdict, with_margin, reason, accounts, gaps, assumed, load, wants_trial)


def _tightest(accounts: list[Use]) -> Use:
    return max(accounts, key=lambda use: use.share)


def _has_room(gap: Gap, accounts: list[Use]) -> bool:
    if gap.may_save is not None:
        return all(use.share <= 1 for use in accounts)
    own = [use for use in accounts if use.account == gap.account]
    return gap.at_most is not None and bool(own) and own[0].load(0) <= 1


def _why_too_large(evidence: Evidence, accounts: list[Use]) -> str | None:
    trial, use = evidence.trial, _tightest(accounts)
    if evidence.estimate.at_least:
        return _why_it_stopped(evidence.stopped) if evidence.stopped else f"It needs over {use}."
    if trial and not evidence.tried:
        return f"A trial ended as {trial.outcome}: {trial.detail}."
    if all(it.needed - it.may_save <= it.limit for it in accounts):
        return None
    if trial:
        return f"With what a trial showed, the peak at full length is {use}."
    return f"Estimated peak {use}."


def _why_it_stopped(run: Run) -> str:
    if run.purpose == "plan" and run.gated:
        return f"Even with its large programs skipped, the job was {run.outcome}: {run.detail}."
    if run.purpose == "plan":
        return (
            f"The budget is under the process's base: while {run.phase}, before any training,"
            f" {run.detail}. No size can fit."
        )
    if run.outcome == "refused":
        return f"Refused before it could allocate: {run.detail}."
    return f"The job was {run.outcome} while {run.phase}: {run.detail}."


def _why_unknown(
    evidence: Evidence, accounts: list[Use], gaps: list[Gap], load: float
) -> str | None:
    if gaps:
        return f"What was seen needs {_tightest(accounts)}, but not all of the job was seen."
    if not evidence.trial and load > 1:
        return f"Estimated peak {_tightest(accounts)}: too close to tell without a trial."
    use = max(accounts, key=lambda use: use.load(0))
    if use.load(0) > 1:
        return f"Peak {use}, but identical runs differ by up to {format_size(use.noise)}."
    return None


def _why_it_fits(evidence: Evidence, use: Use) -> str:
    if not (trial := evidence.trial):
        return f"Estimated peak {use}."
    measured = trial.host_peak if use.account == "host" else trial.pool_peak
    return f"Peak {use}; a trial measured {format_size(measured)}."
