"""Read a log closely: the messages that it holds, and how far the job had got at each."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate, islice
from typing import Any

import re2

from .log_errors import FRAME, exception_at
from .log_text import lines_of, unprefixed
from .signature import Signature, Weight
from .signatures import OWN_ERROR, SIGNATURES

_SHOWN = 400
_PROGRESS = re.compile(
    r"(?i)(?<![a-z])(?:step|epoch|iter|iteration|episode|update|loss|reward)s?\W{1,3}\d|\d ?(?:it/s|s/it)"
)
_COMPLAINT = re.compile(r"(?i)(?<![\w/])(?:error\b(?!\W{1,3}\d)|fail|wandb:)")
_RETRY = re.compile(
    r"(?i)\b(?:retrying|trying (?:again|a smaller)|resuming|restarting|back to cpu)\b"
)


@dataclass
class Hit:
    signature: Signature
    line: str
    facts: dict[str, str] = field(default_factory=dict)
    progress: int = 0  # the lines before it that show the job at work


class Scan:
    def __init__(self) -> None:
        self.hits: list[Hit] = []  # in the log's order
        self.progress = 0

    def read(self, passage: str) -> None:
        lines = lines_of(passage)
        bare = [unprefixed(line) for line in lines]
        quoted = {number for number in range(len(bare)) if _is_source(bare, number)}
        found: dict[int, list[Hit]] = {}
        covered: set[int] = set()
        explained: set[int] = set()
        for span, hit in _matches(lines, bare):
            if span.start not in quoted:
                found.setdefault(span.start, []).append(hit)
                covered.update(span)
                explained.update(span if hit.signature.weight >= Weight.AFTERMATH else ())
        for number, line in enumerate(lines):
            hits = found.get(number, [])
            if number not in quoted and (error := exception_at(bare, number)):
                kind, span = error
                # A row that matches the lines below may be another process's word.
                if explained.isdisjoint(span[:1] if kind is OWN_ERROR else span):
                    hits = [*hits, Hit(kind, line.strip()[:_SHOWN])]
            for hit in hits:
                hit.progress = self.progress
                self.hits.append(hit)
            is_news = not hits and number not in covered and number not in quoted
            works = is_news and _PROGRESS.search(line) and not _COMPLAINT.search(line)
            self.progress += bool(works or _RETRY.search(line))


def _is_source(lines: list[str], number: int) -> bool:
    """A traceback quotes source code, which may only mention an error."""
    line, above = lines[number], lines[number - 1] if number else ""
    if line.lstrip().startswith(("except ", "raise ", "# ")):
        return True
    indent, indent_above = (len(text) - len(text.lstrip()) for text in (line, above))
    return indent > indent_above and bool(FRAME.search(above))


@cache
def _compiled(signature: Signature) -> Any:
    return re2.compile("(?i)" + signature.pattern.replace(" ", ""))


def _matches(lines: list[str], bare: list[str]) -> Iterator[tuple[range, Hit]]:
    """Each match with its lines, in the table's order. Words that one row took are no other's."""
    parts = ["".join(line.split()) for line in bare]
    starts, text = [0, *accumulate(map(len, parts))], "".join(parts)
    taken = bytearray(len(text))
    for signature in SIGNATURES:
        before = -1
        for match in _compiled(signature).finditer(text):
            start, end = match.span()
            if taken.find(1, start, end) >= 0:
                continue
            taken[start:end] = b"\1" * (end - start)
            first, last = (bisect_right(starts, at) - 1 for at in (start, end - 1))
            if last == before:  # once for each line is enough
                continue
            before = last
            facts = {name: value for name, value in match.groupdict().items() if value}
            if "count" in facts:  # digits of the next line have joined on
                at = end - len(facts["count"])
                facts["count"] = text[at : min(end, starts[bisect_right(starts, at)])]
            shown = " ".join(line.strip() for line in lines[first : min(last, first + 3) + 1])
            hit = Hit(signature, _around(shown, start - starts[first]), facts)
            yield range(first, last + 1), hit


def _around(line: str, offset: int) -> str:
    """The part of a long line where its `offset`-th visible character is."""
    if len(line) <= _SHOWN:
        return line
    visible = (at for at, character in enumerate(line) if not character.isspace())
    start = max(0, next(islice(visible, offset, None), 0) - _SHOWN // 4)
    return line[start : start + _SHOWN]
