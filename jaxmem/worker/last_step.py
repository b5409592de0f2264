"""Whether a script's call of its trainer is the last thing that its process does."""

import dis
import re
import threading
from types import FrameType

from . import frames

# Steps that only pass a result on or put it away.
_IDLE = re.compile(
    "NOP|POP_TOP|EXTENDED_ARG|UNPACK_|BUILD_TUPLE|LOAD_(CONST|FAST)|STORE_(FAST|NAME|GLOBAL|DEREF)"
)
# These call a function again and again, with no loop that the bytecode would show.
_LOOPS = {"map", "starmap", "filter", "reduce", "accumulate", "sorted", "sort", "min", "max"}


def is_last_step() -> bool:
    """False wherever there is doubt, which only costs a trial."""
    others = [t for t in threading.enumerate() if t is not threading.current_thread()]
    callers = [f for f in frames.stack() if not f.f_code.co_filename.startswith(frames.OWN_FOLDER)]
    return all(thread.name.startswith("jaxmem") for thread in others) and all(
        frame.f_globals.get("__name__") == "runpy" or _only_returns(frame) for frame in callers
    )


def _only_returns(frame: FrameType) -> bool:
    """Whether the frame does nothing but return, after the call that it is in."""
    if _LOOPS.intersection(frame.f_code.co_names):
        return False
    steps = list(dis.get_instructions(frame.f_code))
    current = [step for step in steps if step.offset <= frame.f_lasti][-1]
    rest = steps[steps.index(current) + 1 + (current.opname == "PRECALL") :]
    skip_to = 0
    for step in rest:
        if step.offset < skip_to:
            continue
        if step.opname in ("RETURN_VALUE", "RETURN_CONST"):
            return True
        if step.opname == "JUMP_FORWARD":
            skip_to = step.argval
        elif not _IDLE.match(step.opname):
            return False
    return False
