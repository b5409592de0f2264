"""How to start one watched run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from ..core.budget import Budget
from ..machine import nvml
from ..protocol import Task
from .sandbox import Sandbox

Output = Literal["log", "inherit", "stderr"]


@dataclass
class Launch:
    argv: list[str]
    task: Task
    environ: Mapping[str, str]
    budget: Budget
    gpus: list[nvml.Gpu] = field(default_factory=list)
    output: Output = "log"
    stops: bool = True
    timeout: float | None = None
    explains: bool = False  # whether the gate attributes large programs that it lets through
    refuses: bool = True  # if not, the gate never holds a program up, and only the watchdog guards
    sandbox: Sandbox | None = None

    @property
    def is_sizing(self) -> bool:
        """Whether this is a plan or a trial, and not the user's training."""
        return self.task.mode != "train"
