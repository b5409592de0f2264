"""A named cause of memory use."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Proof:
    """The planned peak without a fix and with it. `how` is what was applied."""

    before_bytes: int
    after_bytes: int
    how: str


@dataclass(frozen=True)
class Finding:
    """`code` is stable; `source` is `file.py:line`, where one is known.

    `proof` is None where the fix was not planned.
    """

    code: str
    message: str
    bytes: int
    source: str | None
    fix: str
    proof: Proof | None = None
