"""Choose the few parts of a long log that are worth reading closely.

One pass of RE2 says which messages each piece holds. Only the first and the last piece with each
message are kept, and the log's end, so memory and the close reading do not grow with the log.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import re2

from .signatures import SIGNATURES

_END_PIECES = 16
_LEAD = 4096  # no message is longer, so one that straddles two pieces is whole in the second
_SPACE = r"(?:\\s|\\x1b\\[[0-9;]*m)*"
_EXCEPTION = r"(?-i:Error|Exception) [:(]"


class _Piece(NamedTuple):
    number: int
    lead: str  # the end of the piece before
    text: str


@cache
def _messages() -> re2.Set:
    options = re2.Options()
    options.case_sensitive, options.max_mem = False, 32 << 20
    messages = re2.Set.SearchSet(options)
    for pattern in (_EXCEPTION, *(signature.pattern for signature in SIGNATURES)):
        # Counted gaps would multiply the automaton's states. The close reading counts them.
        messages.Add(re.sub(" ", _SPACE, re.sub(r"\.\{0,\d+\}\?", ".*", pattern)))
    messages.Compile()
    return messages


def passages(pieces: Iterable[str]) -> Iterator[str]:
    """The kept pieces in their order, with neighbours joined."""
    first: dict[int, _Piece] = {}
    last: dict[int, _Piece] = {}
    end: deque[_Piece] = deque(maxlen=_END_PIECES)
    for number, text in enumerate(pieces):
        if len(end) == _END_PIECES:
            leaving = end[0]
            for message in _messages().Match(leaving.lead + leaving.text) or ():
                first.setdefault(message, leaving)
                last[message] = leaving
        end.append(_Piece(number, end[-1].text[-_LEAD:] if end else "", text))
    parts: list[str] = []
    following = -1
    for piece in sorted({*first.values(), *last.values(), *end}):
        if piece.number != following:
            yield "".join(parts)
            parts = [piece.lead]
        parts.append(piece.text)
        following = piece.number + 1
    yield "".join(parts)
