"""Word a finding from a log, with advice that follows what else the log shows."""

import contextlib
import re

from ..core.errors import BadInput
from ..core.finding import Finding
from ..core.sizes import format_size, parse_size
from ..machine.allocator import OLD_FRACTION, PREALLOCATE
from .log_scan import Hit

_UNSTATED = {
    "size": "the memory that it needed",
    "program": "A program",
    "name": "njmax or naconmax",
    "count": "what the log asks for",
    "space": "on-chip memory",
}
_HIDE = 'Hide the GPU from TensorFlow before it is first used: tf.config.set_visible_devices([], "GPU").'
_PREALLOCATED = {
    "room": "Lower {variable}, so that more of the card is left outside XLA's pool. If it came late"
    " in the run, watch for growth with `jaxmem run`.",
    "share": f"Stop JAX preallocating: set {PREALLOCATE}=false before it starts. If the job has no"
    " JAX, use a smaller batch.",
    "holes": "",
}
_NOT_PREALLOCATED = {
    "room": "Preallocation is off already, so the card is really full: memory outside the pool has"
    " grown or is fragmented. Watch for growth with `jaxmem run`, or use fewer envs.",
    "share": "Preallocation is off already, so the two need more than the card has. Use a smaller"
    " batch or fewer envs, or give each a card of its own.",
    "holes": f" With preallocation off the pool fragments: if it should fit, set {PREALLOCATE}=true.",
}


def finding(hit: Hit, hits: list[Hit]) -> Finding:
    """`hits` are all of the log's."""
    signature = hit.signature
    facts = dict(hit.facts)
    for other in hits:
        if other.signature is signature and other.progress == hit.progress:
            facts = {**other.facts, **facts}  # one failure is often told twice, in more detail
    counted = [other.facts for other in hits if other.facts.get("name", 0) == facts.get("name")]
    facts.update(max(counted, key=lambda other: float(other["count"]), default={}))
    sizes = {name: _bytes(facts[name]) for name in ("size", "limit") if name in facts}
    facts.update({name: format_size(size) for name, size in sizes.items()})
    words = {**_UNSTATED, **_advice(hits), **facts}
    message, fix = signature.message.format_map(words), signature.fix.format_map(words)
    return Finding(signature.code, message, sizes.get("size", 0), None, fix)


def _advice(hits: list[Hit]) -> dict[str, str]:
    known = {name: value for hit in hits for name, value in hit.facts.items()}
    is_off = known.get("preallocate", "").lower() in ("false", "0")
    advice = dict(_NOT_PREALLOCATED if is_off or "platform" in known else _PREALLOCATED)
    if "platform" in known:  # that allocator has no pool
        advice["holes"] = ""
    # JAX refuses to have the fraction under both of its names.
    advice["room"] = advice["room"].format(variable=known.get("variable", OLD_FRACTION))
    return {**advice, "hide": _HIDE}


def _bytes(text: str) -> int:
    with contextlib.suppress(BadInput):
        if number := re.fullmatch(r"(\d{1,20})\.?(?:bytes|B)?", text):
            return int(number[1])
        return parse_size(text.replace("kB", "KiB").rstrip("."))
    return 0
