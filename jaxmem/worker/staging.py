"""Trace a function for the devices that the job would use, present or not."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ..core.errors import BadInput
from ..machine import versions
from .jaxprs import size_of

_jit = jax.jit  # the capture replaces the attribute
_on_one = (
    getattr(jax.sharding, "make_single_device_sharding", None) or jax.sharding.SingleDeviceSharding
)


@dataclass
class Traced:
    jaxpr: Any
    output_tree: Any
    output_paths: list[str]
    output_avals: tuple[Any, ...]
    devices: int
    unbuilt_constants: int
    lower: Callable[[], Any]

    @property
    def output_bytes(self) -> int:
        return sum(map(size_of, self.output_avals))


class Stage:
    def __init__(self, devices: int, target_config: str | None) -> None:
        self.devices = devices
        self.targets = _absent(target_config, devices) if target_config else jax.local_devices()
        self.platform = self.targets[0].platform

    def on_first(self, aval: Any) -> Any:
        return _shape(aval, _on_one(self.targets[0]))

    def trace(
        self, fn: Any, args: dict[str, Any], donate: list[int], mapped: bool, options: Any
    ) -> Traced:
        """Trace `fn` as `jax.pmap` (if `mapped`) or `jax.jit` would.

        It is lowered later, when the enclosing trace has ended, with whatever it closes over from
        that trace as arguments. Only flat lists of shapes are handled: some of Brax's containers
        cannot hold anything but arrays.
        """
        leaves, tree = jax.tree.flatten(list(args.values()))
        found: dict[str, Any] = {}

        def flat(*values: Any) -> list[Any]:
            results = fn(*jax.tree.unflatten(tree, values))
            paths, found["tree"] = jax.tree_util.tree_flatten_with_path(results)
            found["paths"] = [jax.tree_util.keystr(path) for path, _ in paths]
            return [value for _, value in paths]

        staged, count = flat, 1
        sharding = whole = _on_one(self.targets[0])
        if mapped:
            count, axis = leaves[0].shape[0], options.get("axis_name") or "devices"
            mesh = Mesh(np.array(self.targets[:count]), (axis,))
            sharding, whole = (NamedSharding(mesh, PartitionSpec(*on)) for on in ([axis], []))
            staged = _across(flat, mesh, axis)
        shapes = [_shape(jax.typeof(leaf), sharding) for leaf in leaves]
        closed = jax.make_jaxpr(staged)(*shapes)
        unbuilt = [_shape(c.aval, whole) for c in closed.consts if isinstance(c, jax.core.Tracer)]
        # The names reach the compiled module. The order matters too: JAX pairs donated arrays with
        # outputs by position.
        gives = {
            name + jax.tree_util.keystr(path): position in donate
            for position, (name, value) in enumerate(args.items())
            for path, _ in jax.tree_util.tree_flatten_with_path(value)[0]
        }
        named = list(zip(gives, shapes, strict=True))

        def program(donated: Any, kept: Any, constants: Any) -> Any:
            given, rest = {**donated, **kept}, iter(constants)
            consts = [next(rest) if isinstance(c, jax.core.Tracer) else c for c in closed.consts]
            return jax.core.eval_jaxpr(closed.jaxpr, consts, *(given[name] for name in gives))

        def lower() -> Any:
            parts = [OrderedDict(p for p in named if gives[p[0]] == it) for it in (True, False)]
            keep = options.get("keep_unused", False)
            jitted = _jit(program, donate_argnums=0, keep_unused=keep, out_shardings=sharding)
            return jitted.lower(*parts, unbuilt)

        avals = tuple(
            jax.core.ShapedArray(a.shape, a.dtype, weak_type=a.weak_type) for a in closed.out_avals
        )
        unbuilt_bytes = sum(map(size_of, unbuilt))
        return Traced(closed, found["tree"], found["paths"], avals, count, unbuilt_bytes, lower)


def _shape(aval: Any, sharding: Any) -> Any:
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, sharding=sharding, weak_type=aval.weak_type)


def _across(flat: Any, mesh: Any, axis: Any) -> Any:
    """Rebuild a pmap as a shard_map, which can be lowered for an absent device."""

    def on_one(*values: Any) -> list[Any]:
        results = flat(*(jax.lax.squeeze(value, [0]) for value in values))
        return [jax.lax.expand_dims(result, [0]) for result in results]

    spec = PartitionSpec(axis)
    return jax.shard_map(on_one, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)


def _absent(target_config: str, count: int) -> Any:
    from jax.experimental import topologies

    jax.local_devices()  # JAX finds its plugins when it first starts a backend
    try:
        return topologies.get_topology_desc(
            "jaxmem", "cuda", target_config=target_config, topology=f"1x1x{count}"
        ).devices
    except (RuntimeError, NotImplementedError) as error:
        said = f"JAX said: {str(error).splitlines()[0]}"
        if versions.has_cuda(versions.installed()):
            raise BadInput(
                f"The CUDA plugin of jax {jax.__version__} is installed, but its compiler did not"
                f" start. `jaxmem doctor` shows clashing versions. {said}"
            ) from None
        raise BadInput(
            "Planning for a card takes XLA's GPU compiler, which needs no GPU or driver. Install"
            f" jaxmem's `cuda` extra, or: pip install 'jax[cuda12]=={jax.__version__}'. {said}"
        ) from None
