"""The search along an axis, over real evidence."""

import contextlib
import math
from collections.abc import Callable

from ..record.model import Answer
from ..sizing.accounts import Use
from ..sizing.judge import LEAST_MARGIN
from ..sizing.search import Load, search
from .axes import Axis
from .limits import Limits, ValuesChanged
from .sizer import Sizer


def find_largest(
    sizer: Sizer, axis: Axis, before_trial: Callable[[int], None] | None = None
) -> int | None:
    """The largest value of which what was seen leaves the margin free. The caller has it judged.

    It goes by estimates alone if there is no `before_trial`.
    """
    device, limits = sizer.session.device, Limits(sizer, axis)
    margin = device.budget.margin
    if before_trial is None or not device.is_here:
        margin = max(margin, LEAST_MARGIN)

    def estimate(value: int) -> Load:
        evidence = limits.estimate(value)
        if limits.lacks_work(value, evidence):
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
        if (evidence.trial and not evidence.tried) or limits.lacks_work(value, evidence):
            return math.inf
        return sizer.judge(evidence).load

    while True:
        with contextlib.suppress(ValuesChanged):
            return search(limits.values, axis.start, estimate, trial, list(limits.legal))


def _growth_left(use: Use) -> float:
    return (use.limit - use.fixed) / max(use.needed - use.fixed, 1)


def answer(sizer: Sizer, axis: Axis, value: int) -> Answer:
    size = axis.size(value)
    evidence = sizer.estimate(size)
    judgement = sizer.judge(evidence)
    host, *device = judgement.uses
    return Answer(
        evidence.estimate.settings,
        evidence.estimate.env_args,
        evidence.is_verified and not judgement.gaps,
        host.needed,
        device[0].needed if device else None,
        {axis.name: value, **size.changes},
        axis.keeps_learning,
        has_gaps=bool(judgement.gaps),
    )
