"""Apply fixes to a job with no edit: run its envs in chunks, and donate arguments."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from ..job.options import Choices
from ..protocol import EnvChunked, InputRejected, WrappersImported
from .channel import leave, send
from .loading import warp_contacts

# Every class in these whose name ends so batches an env with `jax.vmap`.
_WRAPPER_MODULES = ("brax.envs.wrappers.training", "mujoco_playground._src.wrapper")
_BATCHES = "VmapWrapper"


def apply(choices: Choices) -> dict[str, Callable[[types.ModuleType], None]]:
    """Call it once JAX is imported. Returns what is to be done as other modules are."""
    for function, names in choices.donate.items():
        _donate(function, names)
    if not choices.chunk:
        return {}
    return dict.fromkeys(_WRAPPER_MODULES, functools.partial(_chunk_wrappers, choices.chunk))


def _chunk_wrappers(size: int, module: types.ModuleType) -> None:
    send(WrappersImported())
    for name, wrapper in vars(module).items():
        if name.endswith(_BATCHES) and wrapper.__module__ == module.__name__:
            for method in {"reset", "step"} & vars(wrapper).keys():
                setattr(wrapper, method, _in_chunks(vars(wrapper)[method], size))


class _ChunkingJax:
    """`jax`, but for a `vmap` that takes `size` items at a time."""

    def __init__(self, size: int) -> None:
        self._size = size

    def __getattr__(self, name: str) -> Any:
        import jax

        return getattr(jax, name)

    def vmap(self, fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        import jax

        from .chunking import chunked

        send(EnvChunked())
        return jax.vmap(chunked(fn, self._size), *args, **kwargs)


def _in_chunks(method: Any, size: int) -> Callable[..., Any]:
    """The wrapper's own code runs, whatever its version. Only its `jax` is another."""
    names = {**method.__globals__, "jax": _ChunkingJax(size)}
    rebuilt = types.FunctionType(
        method.__code__, names, None, method.__defaults__, method.__closure__
    )

    @functools.wraps(method)
    def call(wrapper: Any, *args: Any, **kwargs: Any) -> Any:
        if why := why_not_in_chunks(wrapper.env):
            send(InputRejected(f"--chunk cannot be applied: {why}. Leave it out."))
            leave(2)
        return rebuilt(wrapper, *args, **kwargs)

    return call


def why_not_in_chunks(env: Any) -> str | None:
    env = getattr(env, "unwrapped", env)
    parts = list(getattr(env, "__dict__", {}).values())
    # MJX's model says which implementation it is for.
    impls = [getattr(part, "impl", None) for part in parts]
    if warp_contacts(env) or any(getattr(impl, "value", None) == "warp" for impl in impls):
        return "the env runs on Warp, whose buffers are for all envs together"
    kinds = [f"{type(part).__module__}.{type(part).__name__}" for part in parts]
    if any(word in kind for kind in kinds for word in ("madrona", "BatchRender", "RenderContext")):
        return "the env has a batched renderer, which draws all envs at once"
    return None


def _donate(function: str, names: list[str]) -> None:
    """Have `jax.jit` and `jax.pmap` donate these arguments of the function, or of a lambda."""
    import jax

    def donating(transform: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(transform)
        def call(*args: Any, **options: Any) -> Any:
            if not args:  # as `@jax.jit(static_argnums=0)`
                return functools.partial(call, **options)
            own_name = getattr(getattr(args[0], "func", args[0]), "__name__", None)
            if own_name in (function, "<lambda>"):
                _add_donation(list(inspect.signature(args[0]).parameters), names, options)
            return transform(*args, **options)

        return call

    jax.jit, jax.pmap = donating(jax.jit), donating(jax.pmap)


def _add_donation(parameters: list[str], names: list[str], options: dict[str, Any]) -> None:
    if set(names) <= set(parameters):
        key = "donate_argnames" if options.get("donate_argnames") else "donate_argnums"
        more = names if key == "donate_argnames" else map(parameters.index, names)
        given = options.get(key)
        options[key] = (*([given] if isinstance(given, int | str) else given or ()), *more)
