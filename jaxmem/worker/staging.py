"""Trace a function for the devices that the job would use, present or not."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, SingleDeviceSharding

from ..core.errors import BadInput
from .jaxprs import size_of

_jit = jax.jit  # the capture replaces the attribute


@dataclass
class Traced:
    jaxpr: Any
    outputs: Any  # a tree of shapes
    output_avals: tuple[Any, ...]
    devices: int
    unbuilt_constants: int
    lower: Callable[[], Any]

    @property
    def output_bytes(self) -> int:
        return sum(map(size_of, self.output_avals))

    def unflatten(self, leaves: Any) -> Any:
        return jax.tree.unflatten(jax.tree.structure(self.outputs), leaves)


class Stage:
    def __init__(self, devices: int, target_config: str | None) -> None:
        self.devices = devices
        self.targets = _absent(target_config, devices) if target_config else jax.local_devices()
        self.platform = self.targets[0].platform

    def on_first(self, aval: Any) -> Any:
        return _shape(aval, SingleDeviceSharding(self.targets[0]))

    def trace(
        self, fn: Any, args: "OrderedDict[str, Any]", donate: list[int], mapped: bool, options: Any
    ) -> Traced:
        """Trace `fn` as `jax.pmap` (if `mapped`) or `jax.jit` would. It is lowered later, when the
        enclosing trace has ended, with whatever it closes over from that trace as arguments."""
        count, sharding = 1, SingleDeviceSharding(self.targets[0])
        whole = sharding
        if mapped:
            count = jax.tree.leaves(args)[0].shape[0]
            axis = options.get("axis_name") or "devices"
            mesh = Mesh(np.array(self.targets[:count]), (axis,))
            sharding, whole = (NamedSharding(mesh, PartitionSpec(*on)) for on in ([axis], []))
            fn = _across(fn, mesh, axis)
        shapes = jax.tree.map(lambda x: _shape(jax.typeof(x), sharding), args)
        closed, outputs = jax.make_jaxpr(fn, return_shape=True)(*shapes.values())
        unbuilt = [c for c in closed.consts if isinstance(c, jax.core.Tracer)]
        unbuilt_shapes = [_shape(c.aval, whole) for c in unbuilt]
        names = list(args)

        def program(donated: Any, kept: Any, constants: Any) -> Any:
            given, stand_ins = {**donated, **kept}, iter(constants)
            consts = [
                next(stand_ins) if isinstance(c, jax.core.Tracer) else c for c in closed.consts
            ]
            flat = jax.tree.leaves([given[name] for name in names])
            return jax.core.eval_jaxpr(closed.jaxpr, consts, *flat)

        def lower() -> Any:
            # Ordered, because JAX pairs donated arrays with outputs by position.
            parts = [
                OrderedDict((n, shapes[n]) for i, n in enumerate(names) if (i in donate) == gives)
                for gives in (True, False)
            ]
            keep_unused = options.get("keep_unused", False)
            jitted = _jit(
                program, donate_argnums=0, keep_unused=keep_unused, out_shardings=sharding
            )
            return jitted.lower(*parts, unbuilt_shapes)

        avals = tuple(
            jax.core.ShapedArray(a.shape, a.dtype, weak_type=a.weak_type) for a in closed.out_avals
        )
        return Traced(closed, outputs, avals, count, sum(map(size_of, unbuilt)), lower)


def _shape(aval: Any, sharding: Any) -> Any:
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, sharding=sharding, weak_type=aval.weak_type)


def _across(fn: Any, mesh: Any, axis: Any) -> Any:
    """What `jax.pmap` is made of, which unlike it can be lowered for an absent device."""

    def on_one(*args: Any) -> Any:
        result = fn(*jax.tree.map(lambda x: jax.lax.squeeze(x, [0]), args))
        return jax.tree.map(lambda x: jax.lax.expand_dims(x, [0]), result)

    spec = PartitionSpec(axis)
    return jax.shard_map(on_one, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)


def _absent(target_config: str, count: int) -> Any:
    from jax.experimental import topologies

    try:
        return topologies.get_topology_desc(
            "jaxmem", "cuda", target_config=target_config, topology=f"1x1x{count}"
        ).devices
    except (RuntimeError, NotImplementedError) as error:
        raise BadInput(
            "Planning for a card needs XLA's GPU compiler, which needs no GPU or driver. In the job's"
            f" environment, run: pip install 'jax[cuda12]=={jax.__version__}' (jaxmem's `cuda` extra)."
            f" JAX said: {str(error).splitlines()[0]}"
        ) from None
