"""Turn a log, however it was saved, into plain text, a bounded piece at a time."""

import codecs
import gzip
import io
import json
import re
import unicodedata
import zlib
from collections.abc import Iterator
from typing import Any

from ..core.errors import BadInput

_PIECE = 1 << 16
_LONGEST_LINE = 4096  # a longer one is wrapped, so that a match in it costs no more

_ESCAPES = re.compile(r"(?:\x1b|\\u001[bB]|\\x1b|\\033|\^\[)\[[0-?]*[@-~]|\x1b\][^\x07\n]*\x07")
_NOTEBOOK = re.compile(r'(?:\\n)?",?[ \t]*$|^[ \t]*"(?=.*",?$)', re.M)
_PREFIX = re.compile(
    r"^(?:[ \t]*(?:\[[^\]\n'=]{0,60}\]:?|\([^)\n]{0,40}pid=[^)\n]{0,40}\)"
    r"|\d{4}-\d\d-\d\d[T ][\d:.,]+(?:Z|[+-][\d:]+)?:?"
    r"|\d\d:\d\d:\d\d[.,\d]*|\d{1,4}:(?= )|[a-z][\w.-]{0,30} +\|(?= )|>+))+",
    re.M,
)


def pieces(stream: Any, name: str) -> Iterator[str]:
    """The text of a binary stream, in pieces."""
    try:
        yield from _pieces(io.BufferedReader(stream), name)
    except (OSError, zlib.error) as error:
        raise BadInput(f"Cannot read {name}: {error}.") from None


def _pieces(source: Any, name: str) -> Iterator[str]:
    stream = gzip.GzipFile(fileobj=source) if source.peek(2)[:2] == b"\x1f\x8b" else source
    raw = _read(stream)
    decoder = codecs.getincrementaldecoder(json.detect_encoding(raw))("replace")
    seen_text = False
    while raw:
        text = decoder.decode(raw)
        if not seen_text:
            sample = text[:4096].strip("\0")  # a crash can leave a run of zeros in a real log
            if len(re.findall(r"[\0-\x06\x0e-\x1a\ufffd]", sample)) > len(sample) / 10:
                raise BadInput(f"{name} is not a text log.")
            seen_text = bool(text.strip("\0 \t\r\n"))
        yield text
        raw = _read(stream)
    if not seen_text:
        raise BadInput(f"{name} is empty.")


def _read(stream: io.BufferedIOBase) -> bytes:
    """A gzip file that was cut off is read as far as it goes."""
    found = bytearray()
    try:
        while len(found) < _PIECE and (more := stream.read1(_PIECE)):
            found += more
    except EOFError:
        pass
    return bytes(found)


def lines_of(passage: str) -> list[str]:
    text = unicodedata.normalize("NFC", passage).replace("\u2019", "'")
    text = _ESCAPES.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    # A notebook keeps its output as JSON strings.
    if re.search(r'\\n"|"(?:text|traceback)": \[', text):
        text = _NOTEBOOK.sub("", text).replace("\\n", "\n").replace('\\"', '"')
        text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda m: chr(int(m[1], 16)), text)
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # JSON's pairs
    return [
        line[start : start + _LONGEST_LINE]
        for line in text.split("\n")
        for start in range(0, len(line) or 1, _LONGEST_LINE)
    ]


def unprefixed(line: str) -> str:
    """Without time stamps and a launcher's prefixes."""
    return _PREFIX.sub("", line)
