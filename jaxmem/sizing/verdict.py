"""Hold estimates and trials against a budget."""

from dataclasses import dataclass

from ..core.budget import Budget
from ..core.estimate import Estimate, Peak
from ..core.outcome import Verdict
from ..core.program import Program
from ..record.model import Run

# Estimates err by a few percent, so this close to the budget a trial decides, whatever the margin.
LEAST_MARGIN = 0.05
# The compiler's heap differs by about this share between identical runs, so no trial proves more.
BASE_NOISE = 0.02


@dataclass(frozen=True)
class Use:
    """One account: what the job needs, of what it may have."""

    account: str
    needed: int
    limit: int
    origin: str
    fixed: int = 0  # the part that does not come from the job's arrays

    @property
    def share(self) -> float:
        return self.needed / max(self.limit, 1)


def _arrays(peak: Peak) -> int:
    return peak.terms.get("resident arrays", 0) + peak.terms.get("outputs and scratch", 0)


def uses(estimate: Estimate, budget: Budget, trial: Run | None = None) -> list[Use]:
    """Each account at the larger of estimate and measurement."""
    host = max(estimate.host.bytes, measured_host(trial) if trial else 0)
    fixed = estimate.host.bytes - _arrays(estimate.host)
    found = [Use("host RAM", host, budget.host.bytes, budget.host.origin, fixed)]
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


def measured_host(trial: Run) -> int:
    return trial.host_peak + trial.host_shortfall


def measured_pool(trial: Run) -> int | None:
    return None if trial.pool_peak is None else trial.pool_peak + trial.pool_shortfall


def by_estimate(estimate: Estimate, budget: Budget) -> Verdict | None:
    """None: a trial has to decide."""
    share = tightest(estimate, budget).share
    if share > 1 or estimate.at_least:
        return "too-large"
    if share <= 1 - max(budget.margin, LEAST_MARGIN) and not estimate.unseen:
        return "fits"
    return None


def by_trial(estimate: Estimate, budget: Budget, trial: Run) -> Verdict:
    use = tightest(estimate, budget, trial)
    if trial.outcome != "ok" or use.share > 1:
        return "too-large"
    return "unknown" if use.needed + BASE_NOISE * use.fixed > use.limit else "fits"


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
    """What callbacks would keep over all `calls`, going by the trial's last. Earlier ones compile."""
    return sum(max(0, seen[-1]) * max(0, calls - len(seen)) for seen in growth.values() if seen)
