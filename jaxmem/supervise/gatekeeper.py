"""The gate's rule: may this program run?"""

from dataclasses import dataclass
from typing import Literal

from ..core.budget import Budget
from ..core.program import Program
from ..core.sizes import format_size
from ..protocol import PoolReading, ProgramReady
from .watchdog import Reading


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


def demands(ready: ProgramReady, reading: Reading, headroom: int, budget: Budget) -> list[Demand]:
    """What the program asks of each account whose state is known. No margin applies."""
    added, card = ready.program.added, budget.device
    if ready.on_host:
        return [Demand("host", "host RAM", ready.pending + added * ready.program.devices, headroom)]
    found, pool = [], ready.pool or PoolReading()
    limits = [n for n in (pool.limit, card and card.pool.bytes) if n]
    in_use, reserved = pool.in_use, pool.reserved
    if limits and in_use is not None:
        # The script may have set its own fraction, so its allocator's word comes first.
        stated = card is not None and "--device-memory" in card.pool.origin
        limit = min(limits) if stated else limits[0]
        found.append(Demand("device", "in XLA's pool", added, limit - in_use))
    if reading.card_free is not None:
        # The pool takes from the card what it does not hold yet; constants never come from it.
        spare = reserved - in_use if reserved and in_use is not None else 0
        growth = max(0, added - spare) if reserved or not ready.pool else 0
        found.append(Demand("device", "on the card", growth + ready.code_bytes, reading.card_free))
    return found
