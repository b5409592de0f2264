"""Whose error is a Python exception in a log: the job's, the runtime's, or a consequence?"""

import re

from .signature import Signature
from .signatures import FOLLOWS, OWN_ERROR, RUNTIME_FAILURE, SPEAKS_OF_MEMORY, UNCLEAR_ERROR

FRAME = re.compile(r'File "(?P<file>[^"]{0,300})", line \d+')
_NAME = r"(?P<name>(?:\w+\.){0,9}(?:[A-Z_]\w{0,60})?(?:Error|Exception)|StopIteration)"
_AT_START = re.compile(rf"\s*(?:E\s+)?{_NAME}(?::(?!\s*[-\d.e]+\s*$)|\s*$)")
_ANYWHERE = re.compile(rf"(?<=\s){_NAME}(?::|\s*$)")
_PLAIN = re.compile(
    r"(?:Key|Index|Lookup|Value|Type|Attribute|Name|UnboundLocal|Assertion|Import|ModuleNotFound"
    r"|Syntax|Indentation|ZeroDivision|FloatingPoint|Overflow|Recursion|NotImplemented|Unicode\w+"
    r"|FileNotFound|FileExists|IsADirectory|NotADirectory|Permission)Error|StopIteration"
    r"|(?:jax|flax|chex|brax|hydra|omegaconf|absl|argparse|tyro|json|yaml|_?pickle|dataclasses|gym\w*"
    r"|pydantic\w*|numpy)\.(?!.*RuntimeError).*|\w*(?:Tracer|Concretization|Shape)\w*"
)
_RUNTIME_NAME = re.compile(r"XlaRuntime|JaxRuntime|errors_impl|SystemError|(?i:cuda|nccl)")
_STATUS = re.compile(r"\b(?:INTERNAL|UNKNOWN|UNAVAILABLE|ABORTED|[A-Z]+_(?:EX\w+ED|PRECONDITION)):")
_RUNTIME = re.compile(r"(?i)cuda|cudnn|cublas|nccl|\b(?:xla|gpu|tpu|hbm|vram|warp|llvm)\b")
_MEMORY = re.compile(r"(?i)memory|alloc|exhausted|\b(?:oom|enomem|hbm|vram)\b")
_MISTAKE = re.compile(r"(?i)\bshapes?\b|\bnan\b|INVALID_ARGUMENT|has been deleted|size mismatch")
_WORKER = re.compile(
    r"(?i)\b(?:worker|child|subprocess|process|rank|actor|trial|command)\b.{0,80}?"
    r"\b(?:fail|die|exit|crash|terminat|lost|dead)"
)
_LIBRARY = re.compile(r"-packages[/\\]|[/\\]lib[/\\]python|^<frozen")
_FRAME_LINES = 6  # a frame, its source and the marks under it
_MESSAGE_LINES = 4
_LONGEST_TRACEBACK = 100


def exception_at(lines: list[str], number: int) -> tuple[Signature, range] | None:
    """What the exception on that line is, if there is one, and the lines of its message."""
    line = lines[number]
    if "Error" not in line and "Exception" not in line and "StopIteration" not in line:
        return None
    above = lines[max(0, number - _FRAME_LINES) : number]
    frames = [(at, frame) for at, text in enumerate(above) if (frame := FRAME.search(text))]
    # Under a traceback it can stand behind any prefix.
    found = _AT_START.match(line) or (_ANYWHERE.search(line, 0, 300) if frames else None)
    if not found or re.search(r"\b(?:except|raise)\s", line[: found.start("name")]):
        return None
    end = number + 1
    while end < min(len(lines), number + _MESSAGE_LINES) and _continues(lines[end]):
        end += 1
    name, text = found["name"], " ".join([line[found.end() :], *lines[number + 1 : end]])[:2000]
    if _is_ignored(lines, number):
        return FOLLOWS, range(number, end)
    in_library = raised_by_job = False
    if frames:
        at, frame = frames[-1]
        in_library = bool(_LIBRARY.search(frame["file"]))
        raised_by_job = not in_library and "raise " in "".join(above[at + 1 : at + 2])
    return _whose(name, text, in_library, raised_by_job), range(number, end)


def _is_ignored(lines: list[str], number: int) -> bool:
    """Python prints the errors of finalizers as it shuts down, after whatever ended the job."""
    for at in range(number - 1, max(0, number - _LONGEST_TRACEBACK), -1):
        if "Traceback" in lines[at]:
            return "Exception ignored" in lines[at - 1]
        if "Error" in lines[at]:
            break
    return False


def _continues(line: str) -> bool:
    return bool(line.strip()) and "Traceback" not in line and not _AT_START.match(line)


def _whose(name: str, text: str, in_library: bool, raised_by_job: bool) -> Signature:
    by_runtime = _RUNTIME_NAME.search(name) or _STATUS.search(text)
    is_plain = _PLAIN.fullmatch(name) and not by_runtime
    if _MEMORY.search(f"{name} {text}"):
        # These two can report a shortage. A missing key that is called "memory" is still a mistake.
        could_report = name in ("ValueError", "AssertionError")
        if not is_plain or (could_report and (in_library or _RUNTIME.search(text))):
            return SPEAKS_OF_MEMORY
    if is_plain:
        return OWN_ERROR
    if by_runtime or _RUNTIME.search(text):
        return OWN_ERROR if "INVALID_ARGUMENT" in text and "shape" in text else RUNTIME_FAILURE
    if _WORKER.search(text) or (name == "EOFError" and "input" not in text):
        return FOLLOWS
    return OWN_ERROR if raised_by_job or _MISTAKE.search(text) else UNCLEAR_ERROR
