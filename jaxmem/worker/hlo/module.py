"""Decode what attribution needs of an `HloModuleProto`.

jaxlib ships no class for it, and the hook may not need protobuf. Unlike the text form, its field
numbers are stable, and it holds the stack frames in every supported version.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

# xla.PrimitiveType: name and bytes. The 8-bit floats and the narrower types are not listed.
_TYPES = {
    1: ("bool", 1), 2: ("i8", 1), 3: ("i16", 2), 4: ("i32", 4), 5: ("i64", 8), 6: ("u8", 1),
    7: ("u16", 2), 8: ("u32", 4), 9: ("u64", 8), 10: ("f16", 2), 11: ("f32", 4), 12: ("f64", 8),
    15: ("c64", 8), 16: ("bf16", 2), 17: ("token", 0), 18: ("c128", 16),
}  # fmt: skip
_TUPLE = 13
_LOCAL_ID = 0xFFFFFFFF  # newer versions keep the computation's id in the upper half


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
        shift += 7


class Message:
    """A protobuf message, split into fields by number. Nested ones are left as views."""

    def __init__(self, data: memoryview) -> None:
        self.fields: dict[int, list[Any]] = defaultdict(list)
        at = 0
        while at < len(data):
            tag, at = _varint(data, at)
            if tag & 7 == 0:
                value, at = _varint(data, at)
                self.fields[tag >> 3].append(value)
                continue
            size, at = _varint(data, at) if tag & 7 == 2 else ({1: 8, 5: 4}[tag & 7], at)
            self.fields[tag >> 3].append(data[at : at + size])
            at += size

    def number(self, field: int) -> int:
        return self.fields[field][0] if self.fields[field] else 0

    def numbers(self, field: int) -> list[int]:
        found = []
        for packed in self.fields[field]:
            at = 0
            while not isinstance(packed, int) and at < len(packed):
                value, at = _varint(packed, at)
                found.append(value)
            if isinstance(packed, int):
                found.append(packed)
        return found

    def texts(self, field: int) -> list[str]:
        return [str(view, "utf-8", "replace") for view in self.fields[field]]

    def text(self, field: int) -> str:
        return "".join(self.texts(field))

    def children(self, field: int) -> list["Message"]:
        return [Message(view) for view in self.fields[field]]

    def child(self, field: int) -> "Message":
        return Message(self.fields[field][0] if self.fields[field] else memoryview(b""))


class Array(NamedTuple):
    dtype: str
    dims: list[int]
    bytes: int


class Frame(NamedTuple):
    path: str
    line: int
    function: str


def _shape(message: Message) -> Any:
    """An `Array`, or a list of shapes for a tuple."""
    if message.number(2) == _TUPLE:
        return [_shape(part) for part in message.children(4)]
    dtype, width = _TYPES.get(message.number(2), ("8-bit", 1))
    dims = message.numbers(3)
    return Array(dtype, dims, width * math.prod(dims))


class Instruction:
    def __init__(self, message: Message) -> None:
        self._message = message
        self.name, self.opcode = message.text(1), message.text(2)
        self.id = message.number(35) & _LOCAL_ID
        self.operands = [n & _LOCAL_ID for n in message.numbers(36)]
        self.called = message.numbers(38)
        self.parameter, self.index = message.number(9), message.number(13)

    @cached_property
    def shape(self) -> Any:
        return _shape(self._message.child(3))

    @cached_property
    def metadata(self) -> Message:
        return self._message.child(7)

    @property
    def op_name(self) -> str:
        return self.metadata.text(2)

    @property
    def fusion_kind(self) -> str:
        return self._message.text(11)

    @property
    def is_elementwise_fusion(self) -> bool:
        return self.fusion_kind == "kLoop"

    @property
    def padded_axes(self) -> int:
        axes = self._message.child(15).children(1)
        return sum(bool(axis.number(3) or axis.number(4)) for axis in axes)

    @property
    def call_target(self) -> str:
        return self._message.text(28)

    @property
    def backend_config(self) -> str:
        return self._message.text(43)


@dataclass
class Computation:
    schedule: list[Instruction]
    root: int


class Module:
    def __init__(self, serialized: bytes) -> None:
        module = Message(memoryview(serialized))
        self._raw = {raw.number(5): raw for raw in module.children(3)}
        self._orders = {s.number(1): s.child(2) for s in module.child(7).children(1)}
        self._decoded: dict[int, Computation] = {}
        self.entry = module.number(6)
        if self.entry not in self._orders:
            raise ValueError("the module has no schedule")
        self.donated = {entry.number(2) for entry in module.child(8).children(1)}
        index = module.child(17)
        files, functions = index.texts(1), index.texts(2)
        self.places = [
            Frame(files[p.number(1) - 1], p.number(3), functions[p.number(2) - 1])
            for p in index.children(3)
        ]
        self._frames = [(self.places[f.number(1) - 1], f.number(2)) for f in index.children(4)]

    def computation(self, number: int) -> Computation:
        if number not in self._decoded:
            raw = self._raw[number]
            found = {i.id: i for i in map(Instruction, raw.children(2))}
            order = self._orders[number].numbers(1) if number in self._orders else list(found)
            schedule = [found[n & _LOCAL_ID] for n in order]
            self._decoded[number] = Computation(schedule, raw.number(6) & _LOCAL_ID)
        return self._decoded[number]

    def operations(
        self, number: int | None = None
    ) -> Iterator[tuple[Instruction, list[Instruction]]]:
        """Each operation that runs, with its operands."""
        schedule = self.computation(self.entry if number is None else number).schedule
        by_id = {op.id: op for op in schedule}
        for op in schedule:
            yield op, [by_id[operand] for operand in op.operands]
            if op.opcode in ("while", "conditional", "call", "async-start"):
                for called in op.called:
                    yield from self.operations(called)

    def frames(self, instruction: Instruction) -> list[Frame]:
        """Innermost first. They reach only as far out as the enclosing loop or jit."""
        found: list[Frame] = []
        number = instruction.metadata.number(15)
        while 0 < number <= len(self._frames) and len(found) < 200:
            frame, number = self._frames[number - 1]
            found.append(frame)
        if not found and (path := instruction.metadata.text(3)):
            found.append(Frame(path, instruction.metadata.number(4), ""))
        return found
