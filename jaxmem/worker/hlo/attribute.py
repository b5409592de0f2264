"""Name the arrays at a program's peak in the user's terms."""

import re
from collections import Counter
from functools import lru_cache

from ...core import program as groups
from ...core.program import Attribution, Buffer, Program
from ...core.sizes import KIB
from ..frames import user_line
from .liveness import Liveness, Value
from .module import Frame, Instruction, Module

_LISTED = 48
_PHYSICS = re.compile(r"/mujoco/mjx/|/brax/(generalized|spring|positional|mjx)/|/brax/contact\.py")
_CONTACTS = re.compile(r"collision|constraint|solver|contact|efc_")
_LEARNER = re.compile(r"/optax/|/brax/training/(.*(losses|networks|gradients|distribution)|acme)")
_ENV_CALL = re.compile(r"(^|\.)(step|reset)(_env)?$")
# Flax names a layer `Conv_0`; a name of the user's own follows the module's class, as in `Net/fc`.
_LAYER = re.compile(r"(?:[A-Z]\w*\)*/)+(?:[a-z]\w*/)?")
_PRODUCT = re.compile(r"(conv_general_dilated|dot_general)$")
_ARGUMENTS = (
    (r"buffer|replay", groups.REPLAY),
    (r"training_state|train_state|learner|params|opt_state", groups.LEARNER),
    (r"state", groups.ENV_STATE),
)


def attribute(
    serialized: bytes, program: Program, names: dict[int, str]
) -> tuple[Attribution, list[Buffer]]:
    """`names` has the variables that hold the arguments, where they are known."""
    module = Module(serialized)
    liveness = Liveness(module)
    merged: dict[tuple[object, ...], Buffer] = {}
    left = program.plan.bytes
    for value in sorted(liveness.at_peak(), key=lambda v: -v.array.bytes):
        # XLA shares more than this walk sees; never show more than the plan holds.
        if not 0 < value.array.bytes <= left:
            continue
        left -= value.array.bytes
        buffer = _describe(module, value, program.role, names)
        key = (buffer.group, buffer.label, buffer.source, buffer.type, buffer.stacked_at)
        if (twin := merged.setdefault(key, buffer)) is not buffer:
            twin.bytes, twin.count = twin.bytes + buffer.bytes, twin.count + 1
    totals = Counter({groups.PACKING: left})
    for buffer in merged.values():
        totals[buffer.group] += buffer.bytes
    largest = sorted(merged.values(), key=lambda b: -b.bytes)[:_LISTED]
    constants = [
        Buffer(
            op.shape.bytes,
            op.shape.dims,
            op.shape.dtype,
            groups.CONSTANTS,
            "constant",
            _source(module, users),
        )
        for op, users in liveness.constants.items()
        if not isinstance(op.shape, list) and op.shape.bytes >= 4 * KIB
    ]
    _steps_physics.cache_clear()  # it holds the module
    return Attribution({g: size for g, size in totals.most_common() if size}, largest), constants


def _frames(module: Module, ops: tuple[Instruction, ...]) -> list[Frame]:
    return [frame for op in ops for frame in module.frames(op)]


def _source(module: Module, ops: tuple[Instruction, ...]) -> str | None:
    return user_line(frame[:2] for frame in _frames(module, ops))


def _layer(op_name: str) -> str:
    found = _LAYER.findall(op_name)
    parts = [part.rstrip(")") for part in found[-1].split("/") if part] if found else []
    return "/".join(part for part in parts if part not in ("while", "body", "cond"))


def _origin(module: Module, value: Value) -> tuple[Value, Instruction]:
    """Copies have no name, and an activation function is better named by the layer before it."""
    for _ in range(20):
        op = value.maker
        if op.opcode == "fusion" and not op.op_name:
            inside = [i for i in module.computation(op.called[0]).schedule if i.op_name]
            op = inside[-1] if inside else op
        before = [v for v in value.made_from if v.array.bytes == value.array.bytes]
        layer = _layer(op.op_name)
        earlier = _layer(value.overwrites.maker.op_name) if value.overwrites else ""
        if layer and earlier.startswith(f"{layer}/") and value.overwrites:
            value = value.overwrites
        elif before and (not op.op_name or value.maker.opcode == "copy"):
            value = before[0]
        else:
            break
    return value, op


def _describe(module: Module, value: Value, role: str, names: dict[int, str]) -> Buffer:
    buffer = Buffer(value.array.bytes, value.array.dims, value.array.dtype)
    origin, op = _origin(module, value)
    name = op.op_name.replace("\\", "")
    loop = next(iter(value.carried_by), None)
    trips = re.search(r'known_trip_count":\{"n":"(\d+)', loop.backend_config) if loop else None
    starts_blank = not origin.made_from and op.opcode != "parameter"
    if (
        loop
        and trips
        and starts_blank
        and int(trips[1]) in value.array.dims[:2]
        and trips[1] != "1"
    ):
        buffer.stacked_at = 1 + sum(outer.opcode == "while" for outer in value.loops)
        op, name = loop, loop.op_name
    elif loop and not name and op.opcode != "parameter":
        op, name = loop, loop.op_name
    if value.is_result:
        buffer.traits.append("result")
    if op.opcode == "parameter" and not origin.loops:
        name = names.get(op.parameter, name)
        buffer.label = name or "an argument"
        head = re.split(r"\W", buffer.label)[0]
        known = (group for pattern, group in _ARGUMENTS if re.search(pattern, head))
        buffer.group = next(known, groups.ARGUMENTS if name else groups.CONSTANTS)
        if _CONTACTS.search(buffer.label):
            buffer.traits.append("contacts")
    else:
        frames = _frames(module, (op, *origin.loops))
        buffer.source = user_line(frame[:2] for frame in frames)
        operation = "stacked by a scan" if buffer.stacked_at else name.rpartition("/")[2]
        buffer.label = _layer(name) or operation or op.opcode
        makers = [name, *(before.maker.op_name for before in origin.made_from)]
        buffer.group = _group(buffer, frames, name, any(map(_PRODUCT.search, makers)))
        paths = [frame.path for frame in frames if _PHYSICS.search(frame.path)]
        if any(_CONTACTS.search(path.rpartition("/")[2]) for path in paths):
            buffer.traits.append("contacts")
        # A residual is stacked by one loop over the physics, and read by another that runs backwards.
        passes = value.carried_by[:2] if buffer.stacked_at else []
        is_residual = len(passes) == 2 and all(_steps_physics(module, each) for each in passes)
        if is_residual or ("jvp(" in name and paths):
            buffer.traits.append("simulator-gradient")
            buffer.group = groups.PHYSICS
    if buffer.group == groups.CONSTANTS:
        buffer.label = "a closed-over array"
    elif role == "evaluation":
        buffer.group = groups.EVALUATION
    elif role == "reset" and value.is_result:
        buffer.group = groups.ENV_STATE
    elif role == "replay":
        buffer.group = groups.REPLAY
    return buffer


@lru_cache(maxsize=64)
def _steps_physics(module: Module, loop: Instruction, depth: int = 3) -> bool:
    return any(
        any(_PHYSICS.search(frame.path) for frame in module.frames(op))
        or (depth > 0 and op.opcode in ("while", "call") and _steps_physics(module, op, depth - 1))
        for op in module.computation(loop.called[0]).schedule
    )


def _group(buffer: Buffer, frames: list[Frame], op_name: str, is_product: bool) -> str:
    paths = " ".join(frame.path for frame in frames)
    in_env = "/wrapper" in paths or any(_ENV_CALL.search(frame.function) for frame in frames)
    if _PHYSICS.search(paths):
        return groups.PHYSICS
    if "replay_buffers.py" in paths:
        return groups.REPLAY
    if in_env:
        if _layer(op_name) or is_product:
            return groups.ENV_NETWORKS
        return groups.ENV_STATE if frames and "/wrapper" in frames[0].path else groups.ENV_CODE
    if _LEARNER.search(paths) and "running_statistics" not in paths:
        return groups.LEARNER
    if "jvp(" in op_name or _layer(op_name):
        return groups.LEARNER
    if buffer.stacked_at == 1 and ("result" in buffer.traits or "/brax/training/" in paths):
        return groups.RESULTS
    if "/brax/training/" in paths or buffer.stacked_at:
        return groups.ROLLOUT
    return groups.OTHER_CODE if frames else groups.UNATTRIBUTED
