"""Why did it die? The answer from a log."""

import contextlib
import re
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate, islice

from ..core.errors import BadInput
from ..core.finding import Finding
from ..core.sizes import GIB, format_size, parse_size
from .log_text import lines_of, squeezed
from .signatures import FATAL, HINT, SIGNATURES, SYMPTOM, WARNING, Memory, Signature

_SHOWN = 400
_EXCEPTION = re.compile(r"\s*(?:[\w.]+\.)?[A-Z]\w*(?:Error|Exception)(?::|$)")
_CUES = sorted(
    {cue for signature in SIGNATURES for cue in signature.cue.split()}
    | {"error", "exception", "free"}
)
_FREE = re.compile(r"(?:memoryusage:)(\d+)bytesfree|(\d+)MiB/(\d+)MiB", re.I)
_OWN_ERROR = Signature(
    "job-error", "no", FATAL, "", "", "The job raised an error of its own.", "Read its traceback."
)
_UNSTATED = {
    "size": "the memory that it needed",
    "program": "A program",
    "name": "njmax or naconmax",
    "count": "what the log asks for",
}


@dataclass
class Explanation:
    memory: Memory
    summary: str
    findings: list[Finding] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)


@dataclass
class _Hit:
    signature: Signature
    position: tuple[int, int]
    line: str
    facts: dict[str, str]


@cache
def _compiled(signature: Signature) -> re.Pattern[str]:
    return re.compile(signature.pattern.replace(" ", ""), re.I)


class _Scan:
    """Keeps only the last hit of each signature, so that memory does not grow with the log."""

    def __init__(self) -> None:
        self.hits: dict[Signature, _Hit] = {}
        self.little_free: bool | None = None
        self._pieces = 0

    def read(self, piece: str) -> None:
        self._pieces += 1
        rough = "".join(piece.lower().split())
        if "\\u" not in rough and not any(cue in rough for cue in _CUES):
            return
        lines = lines_of(piece)
        parts = [squeezed(line) for line in lines]
        starts, text = [0, *accumulate(map(len, parts))], "".join(parts)
        lowered = text.lower()
        explained: set[int] = set()
        for signature in SIGNATURES:
            if not any(cue in lowered for cue in signature.cue.split()):
                continue
            for match in _compiled(signature).finditer(text):
                first, last = (
                    bisect_right(starts, at) - 1 for at in (match.start(), match.end() - 1)
                )
                facts = {name: value for name, value in match.groupdict().items() if value}
                if "count" in facts:  # digits of the next line have joined on
                    end = starts[bisect_right(starts, match.start("count"))]
                    facts["count"] = text[match.start("count") : min(end, match.end("count"))]
                if _holds(signature, facts, parts[first]):
                    shown = " ".join(
                        line.strip() for line in lines[first : min(last, first + 3) + 1]
                    )
                    shown = _around(shown, match.start() - starts[first])
                    self._add(_Hit(signature, (self._pieces, first), shown, facts))
                    explained.update(
                        range(first - 3, last + 1) if signature.weight >= FATAL else ()
                    )
        for number, line in enumerate(lines):
            if (
                ("Error" in line or "Exception" in line)
                and number not in explained
                and _EXCEPTION.match(parts[number])
            ):
                self._add(_Hit(_OWN_ERROR, (self._pieces, number), line.strip(), {}))
        for free, used, total in _FREE.findall(text):
            self.little_free = (int(free) if free else (int(total) - int(used)) << 20) < GIB // 2

    def _add(self, hit: _Hit) -> None:
        if before := self.hits.get(hit.signature):
            if "count" in before.facts and int(before.facts["count"]) > int(
                hit.facts.get("count", 0)
            ):
                hit.facts, hit.line = before.facts, before.line
            hit.facts = {**before.facts, **hit.facts}
        self.hits[hit.signature] = hit


def _around(line: str, offset: int) -> str:
    """The part of a very long line where its `offset`-th visible character is."""
    if len(line) <= _SHOWN:
        return line
    visible = (at for at, character in enumerate(line) if not character.isspace())
    start = max(0, next(islice(visible, offset, None), 0) - _SHOWN // 4)
    return line[start : start + _SHOWN]


def _holds(signature: Signature, facts: dict[str, str], line: str) -> bool:
    if "used" in facts:
        return 0.73 <= int(facts["used"]) / max(int(facts["total"]), 1) <= 0.80
    # A traceback quotes source code, which may only mention an error.
    return signature.code != "host-allocation" or not line.startswith(("except", "raise", "#"))


def _bytes(text: str) -> int:
    with contextlib.suppress(BadInput):
        if number := re.fullmatch(r"(\d{1,20})\.?(?:bytes|B)?", text):
            return int(number[1])
        return parse_size(text.replace("kB", "KiB").rstrip("."))
    return 0


def _finding(hit: _Hit) -> Finding:
    facts = {**_UNSTATED, **hit.facts}
    sizes = {name: _bytes(facts[name]) for name in ("size", "limit") if name in hit.facts}
    facts.update({name: format_size(size) for name, size in sizes.items()})
    signature = hit.signature
    message, fix = signature.message.format_map(facts), signature.fix.format_map(facts)
    return Finding(signature.code, message, sizes.get("size", 0), None, fix)


def explain_log(pieces: Iterable[str], exit_status: int | None = None) -> Explanation:
    scan = _Scan()
    for piece in pieces:
        scan.read(piece)
    if exit_status in (137, -9, 9):
        scan.read(f"exit status {exit_status}: SIGKILL")
    hits = sorted(
        scan.hits.values(), key=lambda hit: (hit.signature.weight, hit.position), reverse=True
    )
    if exit_status == 0:
        return Explanation("no", "It ended with status 0, so nothing in the log was fatal.")
    if not hits or (hits[0].signature.weight == HINT and exit_status):
        return _unexplained(exit_status)
    cause = _deciding(hits)
    memory = cause.signature.memory
    if memory == "unknown" and cause.signature.weight == FATAL:
        memory, cause = _by_a_second_fact(cause, hits, scan.little_free)
    if cause.signature.weight == WARNING:
        summary = "The log has warnings about GPU memory, but no fatal error."
        return Explanation("unknown", summary, [_finding(cause)], [cause.line])
    if cause.signature.weight == HINT:
        summary = "Nothing in the log is a shortage of memory."
        return Explanation("no", summary, [_finding(cause)], [cause.line])
    agreeing = [
        h
        for h in hits
        if h is not cause and h.signature.memory == memory and h.signature is not _OWN_ERROR
    ]
    shown = [cause, *agreeing] if memory in ("host", "device") else [cause]
    # What narrows the cause down is told, and what only repeats it is just quoted.
    told = {
        h.signature.code: h for h in reversed(shown) if h is cause or h.signature.weight == SYMPTOM
    }
    findings = sorted(map(_finding, told.values()), key=lambda finding: -finding.bytes)
    lines = [hit.line[:_SHOWN] for hit in sorted(shown, key=lambda hit: hit.position)]
    return Explanation(memory, _finding(cause).message, findings, list(dict.fromkeys(lines)))


def _deciding(hits: list[_Hit]) -> _Hit:
    first = hits[0]
    killed = next((h for h in hits if h.signature.code == "sigkill"), None)
    if first.signature.weight <= FATAL and killed and killed.position > first.position:
        # The job lived on after that error, until it was killed.
        return killed if first.signature.memory == "no" else first
    if first.signature is _OWN_ERROR:
        # Launchers raise an error of their own after the worker's, which is the cause.
        wrapper = re.search(
            r"CalledProcess|ChildFailed|Worker|RayTask|RayActor|BrokenProcess", first.line
        )
        others = [hit for hit in hits[1:] if hit.signature.weight >= SYMPTOM]
        return others[0] if wrapper and others else first
    return first


def _by_a_second_fact(
    cause: _Hit, hits: list[_Hit], little_free: bool | None
) -> tuple[Memory, _Hit]:
    if cause.signature.code == "autotuning":
        short = next((hit for hit in hits if hit.signature.memory == "device"), None)
        return ("device", short) if short else ("unknown", cause)
    if little_free:
        outside = next(
            s for s in SIGNATURES if s.code == "outside-pool" and "CUDA call" in s.message
        )
        return "device", _Hit(outside, cause.position, cause.line, {})
    return ("unknown" if little_free is None else "no"), cause


def _unexplained(exit_status: int | None) -> Explanation:
    crashes = {
        139: "a segmentation fault",
        -11: "a segmentation fault",
        130: "Ctrl-C",
        -2: "Ctrl-C",
    }
    if exit_status in crashes:
        return Explanation(
            "no", f"Status {exit_status} is {crashes[exit_status or 0]}, not a shortage."
        )
    summary = "Nothing in the log says why it ended."
    if exit_status == 1:
        summary += " Under WSL2, status 1 with no message can mean that the whole VM died."
    return Explanation("unknown", f"{summary} Run it again as `jaxmem run -- COMMAND`.")
