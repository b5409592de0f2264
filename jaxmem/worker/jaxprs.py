"""What a traced program shows that its plan does not: constants, callbacks and Warp."""

import math
from collections.abc import Iterator
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from ..core.program import CONSTANTS, Buffer
from ..core.sizes import KIB
from .frames import user_line

_SMALLEST_LISTED = 4 * KIB


def size_of(array: Any) -> int:
    return math.prod(array.shape) * array.dtype.itemsize if hasattr(array, "shape") else 0


def buffer_of(array: Any, group: str, label: str, source: str | None = None) -> Buffer:
    dtype = str(array.dtype).replace("float", "f").replace("uint", "u").replace("int", "i")
    return Buffer(size_of(array), list(array.shape), dtype, group, label, source)


def _inner(equation: Any) -> Iterator[Any]:
    for value in equation.params.values():
        for item in value if isinstance(value, tuple | list) else [value]:
            if isinstance(item, ClosedJaxpr | Jaxpr):
                yield item


def has_loops(equation: Any) -> bool:
    return equation.primitive.name in ("scan", "while") or any(
        has_loops(inside) for jaxpr in _inner(equation) for inside in jaxpr.eqns
    )


def source_of(equation: Any) -> str | None:
    traceback = equation.source_info.traceback
    return user_line((f.file_name, f.line_num) for f in traceback.frames) if traceback else None


def _first_reader(jaxpr: Any, variable: Any) -> str | None:
    """The line that reads a constant, followed down through the loops that pass it on."""
    for equation in jaxpr.eqns:
        for position, operand in enumerate(equation.invars):
            if operand is variable:
                return _reader_within(equation, position)
    return None


def _reader_within(equation: Any, position: int) -> str | None:
    for inner in _inner(equation):
        body = getattr(inner, "jaxpr", inner)
        at = position - (len(equation.invars) - len(body.invars))
        if 0 <= at < len(body.invars) and (line := _first_reader(body, body.invars[at])):
            return line
    return source_of(equation)


class Contents:
    def __init__(self, closed: Any) -> None:
        self.constants: list[Buffer] = []
        self.numpy_bytes = 0
        self.unseen: set[str] = set()
        self._visited: set[int] = set()
        self._visit(closed)
        self.constants.sort(key=lambda constant: -constant.bytes)

    def _visit(self, closed: Any) -> None:
        jaxpr = getattr(closed, "jaxpr", closed)
        if id(closed) in self._visited:
            return
        self._visited.add(id(closed))
        for variable, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=False):
            if self._is_new(value):
                self._add(value, _first_reader(jaxpr, variable))
        for equation in jaxpr.eqns:
            for position, operand in enumerate(equation.invars):
                if isinstance(operand, Literal) and self._is_new(operand.val):
                    self._add(operand.val, _reader_within(equation, position))
            name = equation.primitive.name
            if name in ("pure_callback", "io_callback", "debug_callback", "buffer_callback"):
                self.unseen.add("host callbacks")
            elif name == "ffi_call":
                self.unseen.add("Warp's or another library's own allocations")
            for inner in _inner(equation):
                self._visit(inner)

    def _is_new(self, value: Any) -> bool:
        if size_of(value) < _SMALLEST_LISTED or isinstance(value, jax.core.Tracer):
            return False
        identity = id(getattr(value, "val", value))  # JAX wraps a NumPy array anew at each use
        new = identity not in self._visited
        self._visited.add(identity)
        return new

    def _add(self, value: Any, source: str | None) -> None:
        self.constants.append(buffer_of(value, CONSTANTS, "constant", source))
        self.numpy_bytes += 0 if isinstance(value, jax.Array) else size_of(value)
