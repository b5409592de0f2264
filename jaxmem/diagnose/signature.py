"""What a row of the table of log messages is made of."""

from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Literal

Memory = Literal["host", "device", "no", "unknown"]


class Weight(IntEnum):
    """How much a line decides. Among equals, the first in the log is the cause."""

    CONTEXT = auto()  # it decides nothing, but can change the advice
    HINT = auto()
    WARNING = auto()
    SYMPTOM = auto()
    AFTERMATH = auto()  # what follows a failure elsewhere: a launcher's or a peer's error
    STOP = auto()  # someone ended the job
    UNCLEAR = auto()  # an exception that could be the job's or a library's
    OWN = auto()  # a plain error of the job's
    FAILURE = auto()  # the runtime failed, and the line does not say why
    SHORTAGE = auto()  # memory ran out, in general words
    FATAL = auto()
    PROOF = auto()  # the word of whoever did the killing


@dataclass(frozen=True, eq=False)
class Signature:
    code: str
    memory: Memory
    weight: Weight
    # For RE2, without regard to case. Text is compared with all white space removed, since pasted
    # logs are wrapped anywhere; but write a space wherever the message can have one.
    # Named groups fill in `message` and `fix`.
    pattern: str
    message: str = ""
    fix: str = ""
