"""What a job needs of each account, beside what the budget gives."""

from dataclasses import dataclass, replace

from ..core.budget import Budget
from ..core.estimate import (
    ADDED,
    AUTOTUNING,
    COPIED_ARGUMENTS,
    QUEUED,
    RESIDENT,
    SLACK,
    UNFILLED,
    Estimate,
    Peak,
)
from ..core.gap import Account
from ..core.program import NUMPY
from ..core.sizes import format_size
from .evidence import Evidence

# Identical runs differ, so no trial proves that the next will stay closer to a limit than this.
# Each of the compiler's threads keeps the most that it ever used, and chance gives them their work:
# the share of that idle heap is from the repeated runs in reports/benchmarks/accuracy.md.
IDLE_HEAP_NOISE = 0.25
BASE_NOISE = 0.02
_HARDLY_QUEUED = 0.1  # of the longest queue


@dataclass(frozen=True)
class Use:
    """One account. "outside-pool" stands for the whole card: the pool and what lies outside it."""

    account: Account
    label: str
    needed: int
    limit: int
    origin: str
    fixed: int = 0  # the part that does not come from the job's arrays
    idle_heap: int = 0
    unseen: int = 0  # the most that the gaps of known size can hold
    may_save: int = 0  # by how much `needed` may be too high

    @property
    def share(self) -> float:
        return self.needed / max(self.limit, 1)

    @property
    def noise(self) -> int:
        return int(max(BASE_NOISE * self.fixed, IDLE_HEAP_NOISE * self.idle_heap))

    def allowed(self, margin: float) -> float:
        """The limit, less the margin or the room for what no trial rules out."""
        return max(self.limit - max(margin * self.limit, self.noise + self.unseen), 1)

    def load(self, margin: float) -> float:
        return self.needed / self.allowed(margin)

    def __str__(self) -> str:
        needed, limit = format_size(self.needed), format_size(self.limit)
        return f"{needed} of {limit} ({self.label}, {self.origin})"


def uses(evidence: Evidence, budget: Budget) -> list[Use]:
    """Each account at the larger of estimate and measurement. Host RAM comes first."""
    estimate, trial, card = evidence.estimate, evidence.trial, budget.device

    def use(account: Account, label: str, needed: int, limit: int, origin: str, fixed: int) -> Use:
        unseen = sum(gap.at_most or 0 for gap in evidence.gaps if gap.account == account)
        idle_heap = estimate.idle_heap if account == "host" else 0
        own = [gap for gap in evidence.gaps if (gap.account == "host") == (account == "host")]
        may_save = sum(gap.may_save or 0 for gap in own)
        return Use(account, label, needed, limit, origin, fixed, idle_heap, unseen, may_save)

    planned, queued = estimate.host.bytes, estimate.host.terms.get(QUEUED, 0)
    # If calls queued at all in a trial, chance decides how many do in the next run.
    hardly_queued = planned - queued * (1 - _HARDLY_QUEUED)
    if trial and evidence.is_verified and trial.host_peak < hardly_queued:
        planned -= queued
    host = max(planned, trial.host_peak + trial.host_shortfall if trial else 0)
    limit = budget.host
    found = [use("host", "host RAM", host, limit.bytes, limit.origin, _fixed(estimate.host))]
    if not (card and estimate.pool):
        return found
    pool, fixed = estimate.pool_needed or estimate.pool.bytes, _fixed(estimate.pool)
    if trial and trial.pool_peak is not None:
        pool = max(pool, trial.pool_peak + trial.pool_shortfall)
    found.append(use("device", f"{card.card} pool", pool, card.pool.bytes, card.pool.origin, fixed))
    outside = estimate.outside_pool.bytes if estimate.outside_pool else 0
    if card.unified:  # what the GPU takes is not in the process's RSS
        taken = max(pool, card.preallocated) + outside
        label, needed = "host RAM, which the GPU shares", host + taken
        found[0] = replace(found[0], label=label, needed=needed, fixed=found[0].fixed + outside)
    elif card.free is not None:
        if trial and trial.outside_peak is not None:
            outside = max(outside, trial.outside_peak - (card.total - card.free))
        origin = "free on the card, for the pool and what lies outside it"
        found.append(
            use("outside-pool", card.card, pool + outside, card.free, origin, fixed + outside)
        )
    return found


def _fixed(peak: Peak) -> int:
    arrays = (RESIDENT, ADDED, COPIED_ARGUMENTS, AUTOTUNING, SLACK, QUEUED, UNFILLED, NUMPY)
    return peak.bytes - sum(peak.terms.get(term, 0) for term in arrays)


def is_squeezed(estimate: Estimate, budget: Budget) -> bool:
    """Whether the pool, claimed whole at the start, leaves too little for what lies outside it."""
    card, outside = budget.device, estimate.outside_pool
    if not (card and outside and card.preallocated) or card.free is None:
        return False
    return card.preallocated + outside.bytes > card.free
