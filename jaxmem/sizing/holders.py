"""Who holds a job's peak: its arrays, and the buffers of the program that is running then."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

from ..core.budget import Budget
from ..core.estimate import Estimate, Peak
from ..core.program import INTERMEDIATES, QUEUED, Buffer, Program
from .accounts import uses
from .evidence import Evidence


@dataclass
class Holders:
    estimate: Estimate
    peak: Peak

    @classmethod
    def of(cls, estimate: Estimate, budget: Budget) -> "Holders":
        """Of the pool's peak, unless it is host RAM that runs out first."""
        host, *card = uses(Evidence(estimate), budget)
        is_host = not card or host.share > max(1, card[0].share)
        if is_host or not estimate.pool:
            return cls(estimate, estimate.host)
        # Autotuning can be turned off, so it is no cause while training is too large as well.
        is_over_anyway = estimate.pool_needed_untuned > card[0].limit
        return cls(estimate, (is_over_anyway and estimate.pool_untuned) or estimate.pool)

    @cached_property
    def program(self) -> Program | None:
        peak, programs = self.peak, self.estimate.programs
        if not peak.terms.keys() & {"added", "autotuning"}:
            return None
        named = [p for p in programs if peak.phase.program == p.name]
        if not named and peak.source:  # a dry run's peak, at a call that is too small to be kept
            return None
        added = peak.of("added")
        return min(
            named or programs,
            key=lambda p: abs(p.plan.added * self._copies(p) - added) if added else -p.plan.bytes,
            default=None,
        )

    def _copies(self, program: Program) -> int:
        """A plan is for each device, and the CPU's devices share one RAM."""
        return program.devices if self.peak is self.estimate.host else 1

    @cached_property
    def made(self) -> list[Buffer]:
        """What the running program has made, largest first."""
        program = self.program
        if not (program and program.attribution):
            return []
        found, left = [], program.plan.added
        for buffer in program.attribution.buffers:
            # The rest has taken the place of a donated argument, which is counted as resident.
            if "argument" not in buffer.traits and (size := min(buffer.bytes, left)):
                left -= size
                # An eager operation is compiled once, and so has the line of its first use.
                is_the_calls = program.eager or "copy" in buffer.traits
                source = self.call if is_the_calls else buffer.source
                found.append(replace(buffer, bytes=size * self._copies(program), source=source))
                if program.eager:
                    found[-1].label, found[-1].stack = program.name, []
        return found

    @cached_property
    def held(self) -> list[Buffer]:
        """The job's arrays. Of a real run, only the program's arguments are known."""
        if self.peak.source or not (self.program and self.program.attribution):
            return self.peak.residents
        given = (b for b in self.program.attribution.buffers if "argument" in b.traits)
        return [replace(buffer, source=self.call) for buffer in given]

    @property
    def call(self) -> str | None:
        return self.peak.source or (self.program.site if self.program else None)

    @cached_property
    def buffers(self) -> list[Buffer]:
        found, queued = [*self.made, *self.held], self.peak.of("queued")
        # Python may have gone on while an earlier call runs, and holds its scratch.
        own = self.program.plan.added * self._copies(self.program) if self.program else 0
        more = queued + self.peak.of("added") - own if queued else 0
        earlier = [p for p in self.estimate.programs if own < p.plan.scratch <= own + more]
        if slow := max(earlier, key=lambda program: program.plan.scratch, default=None):
            label, size = f"the scratch of {slow.name}, which still runs", slow.plan.scratch - own
            found.append(Buffer(size, [], "", INTERMEDIATES, label, slow.site))
            queued = min(queued, more - size)
        if queued:
            label = "arguments of calls that wait their turn"
            found.append(Buffer(queued, [], "", QUEUED, label, self.call))
        return sorted(found, key=lambda buffer: -buffer.bytes)

    @property
    def by_line(self) -> Counter[str]:
        return lines_of(self.buffers)

    @property
    def share_without_a_line(self) -> float:
        """Of the peak's arrays. The process's base and the compiler's heap have no line to get."""
        arrays = self.peak.of("resident", "added", "copied", "queued", "numpy")
        return max(0.0, 1 - self.by_line.total() / arrays) if arrays else 0.0


def lines_of(buffers: list[Buffer]) -> Counter[str]:
    lines: Counter[str] = Counter()
    for buffer in buffers:
        if buffer.source:
            lines[buffer.source] += buffer.bytes
    return lines


def by_growth(holders: Holders, size: int) -> tuple[int, int]:
    """The bytes that lack an axis of that size, and those that have two. It only guides a search.

    An intermediate value may have the axis in any form, so it is always taken to grow.
    """
    lasting = [*holders.held, *(it for it in holders.made if "result" in it.traits)]
    steady = sum(it.bytes for it in lasting if it.shape and all(n % size for n in it.shape))
    if steady >= 0.9 * sum(it.bytes for it in holders.buffers):
        steady = 0  # the size goes by another length
    return steady, sum(it.bytes for it in holders.made if is_square(it.axes or it.shape, size))


def is_square(shape: list[int], size: int) -> bool:
    """As attention's scores are. A batch is often as long as a layer or an image's side by chance."""
    places = [n for n, length in enumerate(shape) if length == size > 1]
    return len(shape) > 2 and places in ([0, 1], [len(shape) - 2, len(shape) - 1])
