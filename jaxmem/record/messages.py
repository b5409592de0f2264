"""What a child and its supervisor say to each other: one JSON object a line, over a socket.

The supervisor opens with a `Task`. The child sends events, each with a `kind`:

    hello      the hook is in; `versions`          no-gate    it could not attach; `reason`
    backend    `platform`, `devices`               phase      `name`
    compile    `name`, `site`                      compiled   `name`, `site`, `seconds`
    program    before a first run; may await a ruling (see `Ruling`)
    attribution  who holds the memory of the last program
    busy       `seconds` spent in the job's own programs, and `calls`, since the last one
    pool       XLA's `in_use`, `peak`, `reserved` and `limit` on the fullest GPU
    progress   `step`, `total`, `reward`           callback   `growth` in bytes across a callback
    described  a `Description`                     rehearsed  a `Rehearsal`, for each `Request`
    unplannable  `reason`                          failed     a `Failure`
    bad-input  `message`                           finished   the trainer returned
"""

from dataclasses import dataclass, field
from typing import Any, Literal

CHANNEL = "JAXMEM_CHANNEL"

# "settle": wait for the programs that are still running, and ask again.
# "explain": send the attribution, then go on.
Ruling = Literal["go", "explain", "settle", "refuse"]


# "observe" is a trial that is not shortened.
Mode = Literal["plan", "trial", "observe", "train"]


@dataclass
class Choices:
    """What the user, or the search, changes in a job."""

    settings: dict[str, Any] = field(default_factory=dict)
    env_args: dict[str, Any] = field(default_factory=dict)
    network: dict[str, Any] = field(default_factory=dict)
    trainer: str | None = None

    def __bool__(self) -> bool:
        return bool(self.settings or self.env_args or self.network)


@dataclass
class Task:
    mode: Mode
    target: dict[str, Any]
    choices: Choices
    target_config: str | None = None  # set to compile for a card that is not here
    pool_limit: int | None = None
    autotune: bool = True
    cache: str | None = None
    policy_path: str | None = None


@dataclass
class Request:
    """Asks a planning child for one more rehearsal."""

    settings: dict[str, Any]
    for_heap: bool  # else only the plans are wanted, which take less time


@dataclass
class Description:
    """A job as its child found it."""

    trainer: str
    settings: dict[str, Any]  # the plain ones that the job gives, and its sizes
    defaults: dict[str, Any]  # the trainer's other plain arguments
    env_args: dict[str, Any]
    env_defaults: dict[str, Any]
    devices: int
    unseen: list[str] = field(default_factory=list)
    fixed_size: str | None = None  # why the env cannot be run at another num_envs


@dataclass
class Failure:
    """An exception that ended the job. `memory` is set only if an allocator raised it."""

    summary: str
    traceback: str
    memory: Literal["host", "device"] | None = None
