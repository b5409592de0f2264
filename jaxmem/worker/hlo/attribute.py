"""Name the arrays at a program's peak in the user's terms."""

import itertools
import linecache
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from ...core import program as groups
from ...core.paths import shorten
from ...core.program import Attribution, Buffer, Program, merged
from ...core.sizes import KIB
from ..frames import is_library, is_plumbing, is_the_users, stack, user_line
from ..private import maps
from .fusions import fused_values
from .grouping import PHYSICS, WRAPPERS, group_of, group_of_argument, layer_of, trains_an_agent
from .liveness import Liveness, Value
from .module import Frame, Instruction, Module

_LISTED = 48
_SCALAR = 16  # bytes
_CONTACTS = re.compile(r"collision|constraint|solver|contact|efc_")
_PRODUCT = re.compile(r"(conv_general_dilated|dot_general)$")
_GRADIENT = re.compile(r"grad(_fn)?\(")
_MADE = (groups.GRADIENTS, groups.OUTPUTS, groups.INTERMEDIATES)
_SOLVERS_LOOP = re.compile("/equinox/internal/_loop/")  # as Diffrax, Optimistix and Lineax use
_RECOMPUTED = "checkpoint/"


def attribute(
    serialized: bytes, program: Program, names: dict[int, str]
) -> tuple[Attribution, list[Buffer]]:
    """`names` has the variables that hold the arguments, where they are known."""
    module = Module(serialized)
    liveness = Liveness(module)
    namer = _Namer(module, program, names, serialized, liveness.results)
    alive = sorted(liveness.at_peak(), key=lambda v: -v.array.bytes)
    # A result has its room from the start of the call, whenever it is written.
    unwritten = [] if program.plan.aliased else liveness.results
    buffers, left = [], program.plan.bytes
    for value in dict.fromkeys([*alive, *unwritten]):
        # XLA shares more than this walk sees; never show more than the plan holds.
        if 0 < value.array.bytes <= left:
            left -= value.array.bytes
            buffers.append(namer.describe(value))
    weights = {it.type for it in buffers if it.group == groups.MODEL}
    for buffer in buffers:  # their new values
        if buffer.type in weights and "result" in buffer.traits and buffer.group in _MADE:
            buffer.group = groups.MODEL
    totals = Counter({groups.PACKING: left})
    for buffer in buffers:
        totals[buffer.group] += buffer.bytes
    alike = merged(buffers, lambda b: (b.label, b.type, b.stacked_at, *b.stack, *b.traits))
    rest = (
        replace(b, label="smaller arrays", shape=[], dtype="", stacked_at=0, traits=[])
        for b in alike[_LISTED:]
        if "argument" not in b.traits
    )
    attribution = Attribution(
        {group: size for group, size in totals.most_common() if size},
        alike[:_LISTED] + merged(rest, lambda _: ())[:_LISTED],
        undonated=_undonated(module, liveness),
        files=namer.files,
    )
    if not program.is_on_a_card:
        fused = map(namer.describe, fused_values(module))
        attribution.fused = merged(fused, lambda b: (b.label, b.type))
    constants = []
    for op, users in liveness.constants.items():
        if not isinstance(op.shape, list) and op.shape.bytes >= 4 * KIB:
            (dtype, dims, size), line = op.shape, user_line(f[:2] for f in namer.frames(users))
            constants.append(Buffer(size, dims, dtype, groups.CONSTANTS, "constant", line))
    return attribution, constants


def _undonated(module: Module, liveness: Liveness) -> list[Buffer]:
    """The arguments whose places a result could take, by the names that the function gives them."""
    wanted = Counter(str(value.array) for value in liveness.results)
    schedule, found = module.computation(module.entry).schedule, []
    given = [op for op in schedule if op.opcode == "parameter" and not isinstance(op.shape, list)]
    for op in sorted(given, key=lambda op: (op.parameter not in module.donated, op.parameter)):
        if wanted[str(op.shape)] > 0:
            wanted[str(op.shape)] -= 1
            if op.parameter not in module.donated and op.shape.bytes >= 4 * KIB:
                name = re.match(r"(args\[\d+\]|\w*)", op.op_name)
                dtype, dims, size = op.shape
                found.append(Buffer(size, dims, dtype, groups.ARGUMENTS, name[0] if name else ""))
    return merged(found, lambda b: (b.label, b.type))[:_LISTED]


class _Namer:
    def __init__(
        self,
        module: Module,
        program: Program,
        names: dict[int, str],
        serialized: bytes,
        results: list[Value],
    ) -> None:
        self.files: dict[str, str] = {}
        self._module, self._program, self._names = module, program, names
        self._is_rl = trains_an_agent(module.places)
        self._checkpoints = _RECOMPUTED.encode() in serialized
        self._sums_gradients = b"/add_any" in serialized
        self._running = [Frame(f.f_code.co_filename, f.f_lineno, f.f_code.co_name) for f in stack()]
        self._callers = {(frame.path, frame.function) for frame in self._running}
        self._is_in_a_vmap = any(frame.function == "vmap_f" for frame in self._running)
        is_optimising = any("/optax/" in frame.path for frame in module.places)
        self._optimised = {str(it.array) for it in results if is_optimising}
        self._found: dict[object, bool] = {}

    def frames(self, ops: Iterable[Instruction]) -> list[Frame]:
        return [frame for op in ops for frame in self._module.frames(op)]

    def describe(self, value: Value) -> Buffer:
        buffer = Buffer(value.array.bytes, value.array.dims, value.array.dtype)
        role = self._program.role
        origin, op = self._origin(value)
        loop = next(iter(value.carried_by), None)
        if loop and op.opcode != "parameter":
            trips = re.search(r'known_trip_count":\{"n":"(\d+)', loop.backend_config)
            starts_blank = all(v.array.bytes <= _SCALAR for v in origin.made_from)
            if trips and starts_blank and int(trips[1]) in buffer.shape[:2] and trips[1] != "1":
                buffer.stacked_at = 1 + sum(outer.opcode == "while" for outer in value.loops)
                buffer.steps = int(trips[1])
            op = loop if buffer.stacked_at or not op.op_name else op
        buffer.traits += ["result"] * value.is_result
        if op.opcode == "parameter" and not origin.loops:
            self._as_an_argument(buffer, op, is_copy=origin is not value)
            if origin is not value and value.is_result and buffer.group == groups.ARGUMENTS:
                buffer.group = groups.OUTPUTS
        else:
            self._as_made(buffer, value, origin, op)
        if buffer.group == groups.CONSTANTS:
            buffer.label = "a closed-over array"
        elif role == "evaluation":
            buffer.group = groups.EVALUATION
        elif role == "reset" and value.is_result:
            buffer.group = groups.ENV_STATE
        elif role == "replay":
            buffer.group = groups.REPLAY
        return buffer

    def _as_an_argument(self, buffer: Buffer, op: Instruction, is_copy: bool) -> None:
        name = self._names.get(op.parameter, op.op_name.replace("\\", ""))
        buffer.label = name or "an argument"
        buffer.group = group_of_argument(name, self._is_rl, str(op.shape) in self._optimised)
        buffer.traits += ["copy" if is_copy else "argument"]
        buffer.traits += ["contacts"] if _CONTACTS.search(name) else []

    def _as_made(self, buffer: Buffer, value: Value, origin: Value, op: Instruction) -> None:
        name, frames = op.op_name.replace("\\", ""), self.frames((op, *origin.loops))
        # A residual is stacked by one loop, and read by another that runs backwards.
        passes = value.carried_by[:2] if buffer.stacked_at else []
        if "jit(main)" in name and self._is_an_unmarked_gradient(frames, passes):
            name = f"jvp()/{name}"
        # An operation's frames may end at its loop, and so short of the user's line.
        outer = self._running * any(is_the_users(frame.path) for frame in self._running)
        leading = frames and [*frames, *outer]
        buffer.source, buffer.stack = user_line(f[:2] for f in leading), self._stack(frames)
        buffer.called = self._called(leading)
        name = f"vmap()/{name}" if self._is_in_a_vmap else name
        length = maps.length_in(buffer.shape) if "vmap(" in name else 0
        buffer.mapped = length or 0
        operation = "stacked by a scan" if buffer.stacked_at else name.rpartition("/")[2]
        buffer.label = layer_of(name) or operation or op.opcode
        makers = [name, *(before.maker.op_name for before in origin.made_from)]
        is_product = any(map(_PRODUCT.search, makers))
        buffer.group = group_of(buffer, frames, name, is_product, self._is_rl)
        physics = [frame.path for frame in frames if PHYSICS.search(frame.path)]
        through_physics = len(passes) == 2 and all(self._runs(it, "physics") for it in passes)
        traits = {
            "vmapped": length != 0 and "vmap(" in name.partition("jvp(")[0],  # outside a gradient
            "jacobian": maps.of_a_jacobian.get(buffer.mapped),
            "gradient": "jvp(" in name,
            "backward": "transpose(jvp(" in name,
            "contacts": any(_CONTACTS.search(path.rpartition("/")[2]) for path in physics),
            "simulator-gradient": through_physics or ("jvp(" in name and bool(physics)),
            "checkpointed": self._checkpoints
            and "jvp(" in name
            and (not passes or self._runs(passes[-1], _RECOMPUTED)),
            "kept-by-a-solver": any(_SOLVERS_LOOP.search(frame.path) for frame in frames),
            "wrapped": any(WRAPPERS.search(frame.path) for frame in frames),
            "chunked": any(frame.path.endswith("jaxmem/worker/chunking.py") for frame in frames),
            "bytes": buffer.dtype in ("f32", "f64")
            and any(
                (v.array.dtype, v.array.dims) == ("u8", buffer.shape) for v in origin.made_from
            ),
        }
        buffer.traits += [trait for trait, holds in traits.items() if holds]
        if traits["simulator-gradient"]:
            buffer.group = groups.PHYSICS

    def _is_an_unmarked_gradient(self, frames: list[Frame], passes: list[Instruction]) -> bool:
        """Early JAX marks a gradient's operations only within a named scope or a loop."""
        if passes:
            return len(passes) == 2 and self._runs(passes[1], "transpose(jvp(while", depth=0)
        lines = (linecache.getline(frame.path, frame.line) for frame in frames)
        return not self._is_rl and (self._sums_gradients or any(map(_GRADIENT.search, lines)))

    def _called(self, frames: list[Frame]) -> str | None:
        """The outermost frame within the user's innermost. The frameworks' do not count."""
        inside = list(itertools.takewhile(lambda it: not is_the_users(it.path), frames))
        found = [it for it in inside if not (is_plumbing(it.path) or is_library(it.path))]
        if not found or inside == frames:
            return None
        path, line, function = found[-1]
        self.files[shorten(path)] = path
        return f"{shorten(path)}:{line} in {function}"

    def _stack(self, frames: list[Frame]) -> list[str]:
        """The user's frames inside the program, outermost first."""
        own = [f for f in dict.fromkeys(frames) if not (is_plumbing(f.path) or is_library(f.path))]
        self.files.update({shorten(frame.path): frame.path for frame in own})
        named = [(f.path, f.line, f.function.rpartition(".")[2]) for f in reversed(own)]
        return [
            f"{shorten(path)}:{line} in {function or '?'}"
            for path, line, function in named
            if (path, function) not in self._callers
        ]

    def _origin(self, value: Value) -> tuple[Value, Instruction]:
        """Copies have no name, and an activation function is better named by the layer before it."""
        for _ in range(20):
            op = value.maker
            if op.opcode == "fusion" and not op.op_name:
                inside = [i for i in self._module.computation(op.called[0]).schedule if i.op_name]
                op = inside[-1] if inside else op
            before = [v for v in value.made_from if v.array.bytes == value.array.bytes]
            layer = layer_of(op.op_name)
            earlier = layer_of(value.overwrites.maker.op_name) if value.overwrites else ""
            if layer and earlier.startswith(f"{layer}/") and value.overwrites:
                value = value.overwrites
            elif before and (not op.op_name or value.maker.opcode == "copy"):
                value = before[0]
            else:
                break
        if not op.op_name and op.opcode != "parameter" and not value.carried_by:
            # XLA made it up, as it does to split a reduction. It belongs to what it is made from.
            made = [v for v in value.made_from if v.maker.opcode != "parameter"]
            op = max(made, key=lambda v: v.array.bytes).maker if made else op
        return value, op

    def _runs(self, loop: Instruction, what: str, depth: int = 3) -> bool:
        """Whether a loop's body has physics, or an operation with `what` in its name."""

        def is_it(op: Instruction) -> bool:
            if what == "physics":
                return any(PHYSICS.search(frame.path) for frame in self._module.frames(op))
            return what in op.op_name

        if (loop, what) not in self._found:
            ops = self._module.computation(loop.called[0]).schedule
            inner = (op for op in ops if depth > 0 and op.opcode in ("while", "call"))
            is_within = (self._runs(op, what, depth - 1) for op in inner)
            self._found[loop, what] = any(map(is_it, ops)) or any(is_within)
        return self._found[loop, what]
