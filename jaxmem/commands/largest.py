"""The search along an axis, over real evidence."""

import contextlib
import math
from collections.abc import Callable

from ..core.errors import BadInput, CannotTell
from ..record.model import Answer, Run
from ..sizing.accounts import Use
from ..sizing.evidence import Evidence
from ..sizing.judge import LEAST_MARGIN
from ..sizing.search import Load, search
from ..sizing.work import SMALL_SIZE, missing_work
from .axes import Axis
from .sizer import Sizer


def find_largest(
    sizer: Sizer, axis: Axis, before_trial: Callable[[int], None] | None = None
) -> int | None:
    """The largest value of which what was seen leaves the margin free. The caller has it judged.

    It goes by estimates alone if there is no `before_trial`.
    """
    device, work = sizer.session.device, _WorkCheck(sizer, axis)
    margin = device.budget.margin
    if before_trial is None or not device.is_here:
        margin = max(margin, LEAST_MARGIN)

    def estimate(value: int) -> Load:
        evidence = sizer.estimate(axis.size(value))
        if work.is_missing(value, evidence):
            return Load(math.inf)
        judgement, found = sizer.judge(evidence), evidence.estimate
        if found.at_least and judgement.tightest.share <= 1.05:  # how far over is unknown
            return Load(math.inf, 0 if found.programs else math.inf)
        # Of the accounts, the one that growth would fill first guides the first guess.
        over = [use for use in judgement.uses if use.load(margin) > 1]
        use = (
            max(over, key=lambda use: use.share) if over else min(judgement.uses, key=_growth_left)
        )
        return Load(*(size / use.allowed(margin) for size in (use.needed, use.fixed, use.noise)))

    def trial(value: int) -> float | None:
        if before_trial is None:
            return None
        before_trial(value)
        evidence = sizer.trial(axis.size(value))
        if (evidence.trial and not evidence.tried) or work.is_missing(value, evidence):
            return math.inf
        return sizer.judge(evidence).load

    return search(axis.values, axis.start, estimate, trial)


def _growth_left(use: Use) -> float:
    return (use.limit - use.fixed) / max(use.needed - use.fixed, 1)


class _WorkCheck:
    """Gives a gap to a size at which the job leaves out its updates."""

    def __init__(self, sizer: Sizer, axis: Axis) -> None:
        self._sizer, self._axis = sizer, axis
        self._runs: dict[int, Run] = {}
        self._asked = False

    def is_missing(self, value: int, evidence: Evidence) -> bool:
        sizer, axis, run = self._sizer, self._axis, _whole_run(evidence)
        # A known trainer rounds its updates up.
        if not run or sizer.describe(axis.size(value)).trainer.module:
            return False
        if value not in self._runs:
            self._runs[value], small = run, min(axis.values[0], SMALL_SIZE)
            all_are_large = axis.size(value).placeholder and axis.values[0] > SMALL_SIZE
            if run.empty_loops or all_are_large:
                self._add_reference(small)
            evidence.estimate.add_gaps(
                [*filter(None, [missing_work(value, self._runs, axis.name)])]
            )
        return any(gap.code == "no-work" for gap in evidence.estimate.gaps)

    def _add_reference(self, value: int) -> None:
        """A small size shows what work there is. It may be illegal, and is none of the record's."""
        if value in self._runs or self._asked:
            return
        self._asked, record = True, self._sizer.session.record
        count = len(record.runs)
        with contextlib.suppress(CannotTell, BadInput):
            if run := _whole_run(self._sizer.measurer.estimate(self._axis.size(value))):
                self._runs[value] = run
        for run in record.runs[count:] if value not in self._axis.values else []:
            run.purpose = "plan"


def _whole_run(evidence: Evidence) -> Run | None:
    run = evidence.dry_run or evidence.trial
    return run if run and run.outcome == "ok" else None


def answer(sizer: Sizer, axis: Axis, value: int) -> Answer:
    size = axis.size(value)
    evidence = sizer.estimate(size)
    judgement = sizer.judge(evidence)
    host, *device = judgement.uses
    return Answer(
        evidence.estimate.settings,
        evidence.estimate.env_args,
        evidence.tried and not judgement.gaps,
        host.needed,
        device[0].needed if device else None,
        {axis.name: value, **size.changes},
        axis.keeps_learning,
        has_gaps=bool(judgement.gaps),
    )
