"""The errors that users see, each with its exit status."""

import difflib
from collections.abc import Iterable

from .gap import Gap


class JaxmemError(Exception):
    """Base of jaxmem's errors. The message is written for the user."""

    status = 4


class BadInput(JaxmemError, ValueError):
    """A job, setting, size or file that cannot be used as given."""

    status = 2


class DoesNotFit(JaxmemError):
    """The job needs more memory than its budget."""

    status = 3


class CannotTell(JaxmemError):
    """There is no verdict, as when the job fails by itself."""


class NoEvidence(CannotTell):
    """A run ended in a way that says nothing about memory."""

    def __init__(self, message: str, gap: Gap) -> None:
        super().__init__(message)
        self.gap = gap


def unknown(what: str, name: object, choices: Iterable[object]) -> BadInput:
    """The error for a name that is not among `choices`, with the nearest one."""
    names = sorted(map(str, choices))
    by_folded = {choice.lower(): choice for choice in names}
    few = len(names) <= 16
    near = difflib.get_close_matches(str(name).lower(), by_folded, 1, 0.5 if few else 0)
    message = f"Unknown {what} {name!r}."
    if near:
        message += f" Did you mean {by_folded[near[0]]!r}?"
    if few:
        message += f" Choices: {', '.join(names)}." if names else " There are none to choose from."
    return BadInput(message)
