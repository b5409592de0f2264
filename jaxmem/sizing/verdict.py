"""Hold estimates and trials against a budget."""

from dataclasses import dataclass

from ..core.budget import Budget
from ..core.estimate import Estimate, Peak
from ..core.outcome import Verdict
from ..core.program import Program
from ..record.model import Run

# Estimates err by a few percent, so this close to the budget a trial decides, whatever the margin.
LEAST_MARGIN = 0.05
# Identical runs differ, so no trial proves that the next will stay closer to a limit than this.
# Each of the compiler's threads keeps the most that it ever used, and chance gives them their work:
# the share of that idle heap is from the repeated runs in reports/benchmarks/accuracy.md.
IDLE_HEAP_NOISE = 0.25
BASE_NOISE = 0.02


@dataclass(frozen=True)
class Use:
    """One account: what the job needs, of what it may have."""

    account: str
    needed: int
    limit: int
    origin: str
    fixed: int = 0  # the part that does not come from the job's arrays
    idle_heap: int = 0
    possible_growth: int = 0

    @property
    def share(self) -> float:
        return self.needed / max(self.limit, 1)

    @property
    def noise(self) -> int:
        return int(max(BASE_NOISE * self.fixed, IDLE_HEAP_NOISE * self.idle_heap))

    def allowed(self, margin: float) -> float:
        return max(self.limit - max(margin * self.limit, self.noise + self.possible_growth), 1)


def _arrays(peak: Peak) -> int:
    return peak.terms.get("resident arrays", 0) + peak.terms.get("outputs and scratch", 0)


def uses(estimate: Estimate, budget: Budget, trial: Run | None = None) -> list[Use]:
    """Each account at the larger of estimate and measurement."""
    host = max(estimate.host.bytes, measured_host(trial) if trial else 0)
    fixed = estimate.host.bytes - _arrays(estimate.host)
    doubts = estimate.idle_heap, estimate.possible_growth
    found = [Use("host RAM", host, budget.host.bytes, budget.host.origin, fixed, *doubts)]
    card = budget.device
    if card and estimate.pool:
        pool = max(estimate.pool.bytes, (measured_pool(trial) or 0) if trial else 0)
        fixed = estimate.pool.bytes - _arrays(estimate.pool)
        found.append(Use(f"{card.card} pool", pool, card.pool.bytes, card.pool.origin, fixed))
        if card.free is not None:
            outside = estimate.outside_pool.bytes if estimate.outside_pool else 0
            if trial and trial.outside_peak is not None:
                outside = max(outside, trial.outside_peak - (card.total - card.free))
            origin = "free on the card, for the pool and what lies outside it"
            found.append(Use(card.card, pool + outside, card.free, origin, fixed + outside))
    return found


def tightest(estimate: Estimate, budget: Budget, trial: Run | None = None) -> Use:
    return max(uses(estimate, budget, trial), key=lambda use: use.share)


def load(estimate: Estimate, budget: Budget, margin: float, trial: Run | None = None) -> float:
    """Up to 1, every account leaves the margin free, and room for what no trial can rule out."""
    return max(use.needed / use.allowed(margin) for use in uses(estimate, budget, trial))


def measured_host(trial: Run) -> int:
    return trial.host_peak + trial.host_shortfall


def measured_pool(trial: Run) -> int | None:
    return None if trial.pool_peak is None else trial.pool_peak + trial.pool_shortfall


def by_estimate(estimate: Estimate, budget: Budget) -> Verdict | None:
    """None: a trial has to decide."""
    if tightest(estimate, budget).share > 1 or estimate.at_least:
        return "too-large"
    if load(estimate, budget, max(budget.margin, LEAST_MARGIN)) <= 1 and not estimate.unseen:
        return "fits"
    return None


def by_trial(estimate: Estimate, budget: Budget, trial: Run) -> Verdict:
    if trial.outcome != "ok" or tightest(estimate, budget, trial).share > 1:
        return "too-large"
    return "fits" if load(estimate, budget, 0, trial) <= 1 else "unknown"


def is_squeezed(estimate: Estimate, budget: Budget) -> bool:
    """Whether the pool, claimed whole at the start, leaves too little for what lies outside it."""
    card, outside = budget.device, estimate.outside_pool
    if not (card and outside and card.preallocated) or card.free is None:
        return False
    return card.preallocated + outside.bytes > card.free


def plan_shortfall(full: list[Program], shortened: list[Program]) -> int:
    """How much more the programs take at full length than they did in the trial."""

    def largest(programs: list[Program], measure: str) -> int:
        return max((getattr(p.plan, measure) * p.devices for p in programs), default=0)

    # A trial's programs have other names, so each measure's largest stands for the rest.
    more = [largest(full, measure) - largest(shortened, measure) for measure in ("bytes", "added")]
    return max(0, *more) if shortened else 0


def callback_shortfall(growth: dict[str, list[int]], calls: int) -> int:
    """What callbacks would keep in `calls` more, going by the trial's last. Earlier ones compile."""
    return sum(max(0, seen[-1]) * calls for seen in growth.values() if seen)
