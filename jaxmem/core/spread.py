"""How a job's arrays lie on several devices."""

from dataclasses import dataclass, field

from .program import Buffer


@dataclass
class Spread:
    """Bytes are those on one device."""

    among: int = 1  # the most devices that one array lies on, other ranks' included
    peaks: list[int] = field(default_factory=list)  # of each card's pool
    # The most that sharding would save on arrays that several devices hold, and the largest.
    copied: int = 0
    replicated: list[Buffer] = field(default_factory=list)
    built_whole: list[Buffer] = field(default_factory=list)  # on one device, and then sharded
