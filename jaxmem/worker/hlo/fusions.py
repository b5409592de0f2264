"""The values inside a fusion that XLA hands to a library of the CPU. They are in no plan.

The library may compute them a part at a time, or store them whole. Nothing tells which.
`make bench-fusions` holds this bound against real runs.
"""

from collections import defaultdict
from collections.abc import Iterator

from .liveness import Value, leaves, total
from .module import Computation, Instruction, Module

_VIEWS = ("bitcast", "broadcast", "reshape")
_MIXING = ("convolution", "dot", "reduce", "reduce-window", "transpose")


def fused_values(module: Module) -> list[Value]:
    """Those that the largest fusion may store. The library keeps some after their last use."""
    import jax

    if jax.__version_info__ < (0, 10):  # the library gets single reductions, and stores nothing
        return []
    ops = (op for op, _ in module.operations() if op.fusion_kind == "kCustom")
    fusions = (module.computation(op.called[0]) for op in ops)
    return max(([*_stored(it), *_copies(it)] for it in fusions), key=total, default=[])


def _stored(fusion: Computation) -> Iterator[Value]:
    """All but those that go straight from one elementwise operation into the next."""
    readers: dict[int, set[Instruction]] = defaultdict(set)
    for op in fusion.schedule:
        for operand in op.operands:
            readers[operand].add(op)
    for op in fusion.schedule:
        if op.opcode in (*_VIEWS, "parameter", "constant") or op.id == fusion.root:
            continue
        around = {op.opcode, *(it.opcode for it in readers[op.id])}
        if len(readers[op.id]) > 1 or not around.isdisjoint((*_VIEWS, *_MIXING)):
            yield from (Value(array, op, (), 0, 0) for array in leaves(op.shape))


def _copies(fusion: Computation) -> Iterator[Value]:
    """A product packs its second operand. A window copies its input for each axis that it pads."""
    shapes = {op.id: op.shape for op in fusion.schedule}
    for op in fusion.schedule:
        copied = op.operands[1:2] if op.opcode == "dot" else op.operands[:1] * op.padded_axes
        yield from (Value(shapes[operand], op, (), 0, 0) for operand in copied)
