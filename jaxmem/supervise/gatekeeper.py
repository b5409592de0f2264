"""The gate's rule: may this program run?"""

from dataclasses import dataclass
from typing import Any, Literal

from ..core.budget import DeviceBudget
from ..core.program import Program
from ..core.sizes import format_size
from .watchdog import Reading, Watchdog


@dataclass(frozen=True)
class Demand:
    account: Literal["host", "device"]
    where: str
    needed: int
    free: int

    @property
    def fits(self) -> bool:
        return self.needed <= self.free

    def explain(self, program: Program) -> str:
        site = f" (called at {program.site})" if program.site else ""
        return (
            f"{program.name}{site} needs {format_size(self.needed)} more {self.where},"
            f" and {format_size(max(self.free, 0))} is free"
        )


def demands(
    program: Program,
    event: dict[str, Any],
    reading: Reading,
    watchdog: Watchdog,
    card: DeviceBudget | None,
) -> list[Demand]:
    """What the program asks of each account whose state is known. No margin applies."""
    added = program.plan.added
    if event["on_host"]:
        return [Demand("host", "host RAM", added * program.devices, watchdog.headroom(reading))]
    found, pool = [], event["pool"] or {}
    limits = [n for n in (pool.get("limit"), card and card.pool.bytes) if n]
    in_use, reserved = pool.get("in_use"), pool.get("reserved")
    if limits and in_use is not None:
        # The script may have set its own fraction, so its allocator's word comes first.
        stated = card is not None and "--device-memory" in card.pool.origin
        limit = min(limits) if stated else limits[0]
        found.append(Demand("device", "in XLA's pool", added, limit - in_use))
    if reading.card_free is not None:
        # The pool takes from the card what it does not hold yet; constants never come from it.
        spare = reserved - in_use if reserved and in_use is not None else 0
        growth = max(0, added - spare) if reserved or not pool else 0
        found.append(Demand("device", "on the card", growth + event["code"], reading.card_free))
    return found
