"""Show each XLA program to the supervisor before it first runs."""

import atexit
import builtins
import contextlib
import faulthandler
import linecache
import math
import os
import re
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ... import protocol as said
from ...core.paths import is_installed
from ...core.program import HOST_CALLBACKS, Program
from ...core.sizes import MIB
from ...machine import versions
from .. import frames, memory
from ..hlo.executables import attribute_executable, plan_of
from ..link.channel import channel, leave, send
from ..private import hooks, maps
from . import pool, regions
from .activity import Activity, is_ready, report_loops
from .signatures import signature_of

# A smaller program cannot decide anything, so the job does not wait for a ruling on it.
_WORTH_ASKING = MIB
_SHARED_ALIGNMENT = 64  # on the CPU, XLA reads a NumPy array in place only if it is aligned so
_ANONYMOUS = re.compile(r"_?fun|<lambda>|_lambda_?|[<_]unnamed.*|wrapped|parallel computation")


def attach(home: str) -> None:
    task = channel().task
    if task is None:
        return
    send(said.JaxImported(versions.installed(), sys.executable, _import_path(), home))
    sizing = task.mode != "train"
    try:
        if task.mode != "plan":
            hooks.attach("calls", Gate(Activity() if sizing else None).guarding)
            hooks.attach("compiling", lambda plain: announcing(plain, sizing))
        if sizing:
            keep_whole_stacks()
            report_loops()
            maps.watch()
            # Or the calls of a program from `.lower().compile()` would not be counted.
            hooks.attach("calls ahead of time", lambda _: lambda *_, **__: None)
    except Exception as error:
        send(said.GateFailed(f"{type(error).__name__}: {error}"))
    if sizing:
        faulthandler.register(signal.SIGUSR2, sys.__stderr__ or 2, all_threads=False)


def _import_path() -> str:
    """Without the script's own folder, where a `random.py` of its own may lie."""
    return os.pathsep.join(it for it in sys.path[1:] if os.path.isabs(it))


def keep_whole_stacks() -> None:
    """An operation's stack must reach from deep in a library out to the user's line."""
    import jax

    jax.config.update("jax_traceback_in_locations_limit", 100)


def identify(name: str) -> tuple[str, str | None, bool]:
    """The function's name, its call site, and whether it is eager."""
    caller = frames.caller()
    name = re.sub(r"^(?:jit|pmap)[(_](.*?)\)?$", r"\1", name.strip('"'))
    own = caller and getattr(caller.f_globals.get(name), "__module__", None)  # a `solve`, say
    eager = _is_eager(name) and (not own or own.startswith("jax"))
    if caller and _ANONYMOUS.fullmatch(name):  # as every pmap is; its caller has a word for it
        line = linecache.getline(caller.f_code.co_filename, caller.f_lineno)
        called = re.findall(r"(?:jit|pmap)\((?!lambda)(\w+)|(?<![\w.])(?:self\.)?(\w+)\(", line)
        names = (it for it in map("".join, called) if not hasattr(builtins, it))
        name = next(names, "an unnamed function")
    has_own_line = any(frames.is_the_users(path) for path, _ in frames.lines())
    return name, frames.here() if has_own_line else frames.site(caller), eager


def is_called_by_a_library() -> bool:
    return bool((caller := frames.caller()) and is_installed(caller.f_code.co_filename))


def _is_eager(name: str) -> bool:
    """Whether the program is one of JAX's own operations, and not a function of the job."""
    import jax

    spaces = (jax.numpy, jax.lax, jax.random, jax.nn, jax.numpy.linalg)
    bare = name.lstrip("_")
    return bare not in ("scan", "while") and (
        any(hasattr(space, bare) or hasattr(space, f"{bare}_p") for space in spaces)
        or bare.startswith(("threefry", "reduce_", "multi_slice", "unstack", "identity"))
        or any(frame.f_code.co_name == "apply_primitive" for frame in frames.stack())
    )


def announcing(compile_module: Callable[..., Any], sizing: bool) -> Callable[..., Any]:
    def announce(backend: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        name, site, eager, signature = "a program", None, True, {}
        with contextlib.suppress(Exception):
            pool.watch()
            name, site, eager = identify(str(module.operation.attributes["sym_name"]))
            signature = signature_of(module)
        send(said.CompileStarted(name, site, eager))
        started = time.monotonic()
        try:
            return compile_module(backend, module, *args, **kwargs)
        finally:
            seconds = time.monotonic() - started
            idle = memory.idle_heap() if sizing and not eager else 0
            send(said.CompileEnded(name, site, eager, seconds, idle, signature))

    return announce


@dataclass
class _Seen:
    """Kept on the executable itself, so that the mark goes when it does."""

    label: str | None  # None for one of JAX's own operations
    has_effects: bool
    keepalive: Any


class Gate:
    """With an `activity`, it also counts every call of the job's own programs."""

    def __init__(self, activity: Activity | None) -> None:
        self.activity = activity
        self.broken = False

    def guarding(self, execute: Callable[..., Any]) -> Callable[..., Any]:
        def call(program: Any, *args: Any) -> Any:
            if not self.broken and not isinstance(getattr(program, "keepalive", None), _Seen):
                try:
                    _admit(program, args)
                except Exception as error:  # the gate's own failure must never end a job
                    self.broken = True
                    send(said.GateFailed(f"{type(error).__name__}: {error}"))
            if self.broken or not self.activity or not program.keepalive.label:
                return execute(program, *args)
            program.has_unordered_effects = program.keepalive.has_effects
            try:
                return self.activity.call(program.keepalive.label, lambda: execute(program, *args))
            finally:
                # JAX's C++ fast path, which would hide the repeat calls, skips programs with effects.
                program.has_unordered_effects = True

        return call


def _admit(executor: Any, args: Any) -> None:
    """Show a program to the supervisor, and do as it rules."""
    import jax

    executable = executor.xla_executable
    name, site, eager = identify(executor.name)
    label = None if eager else f"{name} at {site}"
    executor.keepalive = _Seen(label, executor.has_unordered_effects, executor.keepalive)
    stats, devices = executable.get_compiled_memory_stats(), executable.local_devices()
    on_host = devices[0].platform == "cpu"
    used = [arg for position, arg in enumerate(args) if position in executor.kept_var_idx]
    program = Program(name, plan_of(stats), site, devices=len(devices), eager=eager)
    program.is_a_librarys, program.is_on_a_card = is_called_by_a_library(), not on_host
    program.copied_arguments = min(numpy_copies(used, on_host), program.plan.arguments)
    if executor.has_host_callbacks:
        program.unseen.append(HOST_CALLBACKS)
    ready = said.ProgramReady(
        program,
        on_host,
        waits=program.added >= _WORTH_ASKING,
        # Dispatch is asynchronous, and waiting here would change the job's memory.
        pending=sum(arg.nbytes for arg in used if on_host and not is_ready(arg)),
        code_bytes=max(0, stats.generated_code_size_in_bytes),
        pool=pool.reading(devices),
        visible_devices=os.environ.get("CUDA_VISIBLE_DEVICES"),
        ordinals=[device.local_hardware_id for device in devices],
    )
    if not ready.waits:
        send(ready)
        return
    if ready.pool and ready.pool.reserved is not None:
        ready.regions = regions.layout(pool.fullest(devices))
        ready.requests = _requests(executor, used, program)
    ruling = channel().ask(ready)
    if ruling == said.Ruling("settle"):
        waited = _wait_for(jax.live_arrays())
        ready = replace(ready, pending=0, settled=True, has_waited=waited)
        layout = ready.regions and regions.layout(pool.fullest(devices))
        ruling = channel().ask(replace(ready, pool=pool.reading(devices), regions=layout))
    if ruling in (said.Ruling("refuse"), said.Ruling("explain")):
        send(said.Attributed(*attribute_executable(executable, program)))
    if ruling == said.Ruling("refuse"):
        leave(3)


def _requests(executor: Any, args: list[Any], program: Program) -> list[int]:
    """What a call asks of the pool: copies of NumPy arguments, outputs by size, and its scratch."""
    handler, aliased, fresh = executor.out_handler, program.plan.aliased, []
    outputs = map(_shard_bytes, handler.out_avals, handler.out_shardings or ())
    twins = Counter(_shard_bytes(arg, getattr(arg, "sharding", None)) for arg in args)
    for size in sorted(outputs, reverse=True):
        if twins[size] > 0 and size <= aliased:  # it may take a donated argument's place
            twins[size] -= 1
            aliased -= size
        else:
            fresh.append(size)
    if aliased >= _WORTH_ASKING:  # the guess was wrong, so keep what cannot be in such a place
        fresh = [size for size in fresh if size not in twins]
    copies = [numpy_copies([arg], on_host=False) // program.devices for arg in args]
    return [size for size in (*copies, *fresh, program.plan.scratch) if size]


def _shard_bytes(array: Any, sharding: Any) -> int:
    """On one device; nothing for an array that is kept on the host."""
    with contextlib.suppress(Exception):  # a token, or a pmap's own kind of sharding
        if sharding.memory_kind != "pinned_host":
            return int(math.prod(sharding.shard_shape(array.shape)) * array.dtype.itemsize)
    return 0


def numpy_copies(args: list[Any], on_host: bool) -> int:
    """The bytes that a call allocates to bring its NumPy arguments to the device."""
    import jax
    import numpy as np

    copied = 0
    for arg in args:
        if not isinstance(arg, jax.Array) and hasattr(arg, "__array__"):
            array = np.asarray(arg)
            dtype = jax.dtypes.canonicalize_dtype(array.dtype)
            as_it_is = dtype == array.dtype and array.flags.c_contiguous
            if not (on_host and as_it_is and array.ctypes.data % _SHARED_ALIGNMENT == 0):
                copied += array.size * dtype.itemsize
    return copied


def _wait_for(arrays: Any) -> bool:
    """False if all were ready."""
    unready = [array for array in arrays if not is_ready(array)]
    for array in unready:
        # A failed or deleted array is for the job to find, at its own line.
        with contextlib.suppress(Exception):
            array.block_until_ready()
    before = math.inf
    while before > (before := memory.rss()):  # XLA frees the scratch after the results are ready
        time.sleep(0.05)
    return bool(unready)


atexit.register(pool.report)
