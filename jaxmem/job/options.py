"""What a command was asked to do."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .target import Target


@dataclass
class Choices:
    """What the user, or the search, changes in a job."""

    settings: dict[str, Any] = field(default_factory=dict)
    env_args: dict[str, Any] = field(default_factory=dict)
    network: dict[str, Any] = field(default_factory=dict)
    trainer: str | None = None
    script: dict[str, Any] = field(default_factory=dict)  # those that are in the target already
    words: dict[str, str] = field(default_factory=dict)  # how a config spelled its values
    chunk: int | None = None  # run the env this many at a time
    donate: dict[str, list[str]] = field(default_factory=dict)  # by function; only for a proof

    def __bool__(self) -> bool:
        return bool(self.settings or self.env_args or self.network)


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
    assume_steady: bool = False
    allow_writes: bool = False
    out: Path | None = None
    cache: bool = True
    keeps_record: bool = True
    command: list[str] = field(default_factory=list)  # as typed, for the record
    # The options that define the job and its budget, to repeat in a suggested command.
    job_flags: list[str] = field(default_factory=list)
    budget_flags: list[str] = field(default_factory=list)

    @property
    def cards(self) -> list[str]:
        """The names given to --device."""
        return [name.strip() for name in (self.device or "").split(",") if name.strip()]
