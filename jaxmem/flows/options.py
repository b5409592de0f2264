"""What a command was asked to do."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ..job.target import Target
from ..record.messages import Choices

DEFAULT_TIMEOUT = 1800.0


@dataclass
class Options:
    target: Target
    choices: Choices = field(default_factory=Choices)
    environ: dict[str, str] = field(default_factory=dict)
    host_memory: str | None = None
    device_memory: str | None = None
    device: str | None = None
    devices: int | None = None
    margin: float = 0.1
    timeout: float | None = None
    out: Path | None = None
    cache: bool = True
    keeps_record: bool = True
    command: list[str] = field(default_factory=list)  # as typed, for the record
    # The options that define the job and its budget, to repeat in a suggested command.
    job_flags: list[str] = field(default_factory=list)
    budget_flags: list[str] = field(default_factory=list)


class Listener(Protocol):
    """Where a flow reports while it works."""

    def status(self, activity: str, detail: str) -> None: ...

    def say(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...
