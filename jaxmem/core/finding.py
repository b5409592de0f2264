"""A named cause of memory use."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """`code` is stable; `source` is `file.py:line`, where one is known."""

    code: str
    message: str
    bytes: int
    source: str | None
    fix: str
