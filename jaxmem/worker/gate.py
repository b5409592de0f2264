"""Show each XLA program to the supervisor before it first runs.

Private JAX names used here: `pxla.ExecuteReplicated` and `compiler.compile_or_get_cached`.
"""

import atexit
import contextlib
import faulthandler
import linecache
import os
import re
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from ..core.program import Program
from ..core.sizes import MIB
from ..machine import versions
from . import frames, memory, pool
from .channel import channel, leave, send
from .executables import attribute_executable, plan_of

# A smaller program cannot decide anything, so the job does not wait for a ruling on it.
_WORTH_ASKING = MIB
_ANONYMOUS = re.compile(r"_?fun|<lambda>|_lambda_?|[<_]unnamed.*|wrapped|parallel computation")

compilations: Counter[str] = Counter()  # by name, while a job is being sized


def attach() -> None:
    task = channel().task
    if task is None:
        return
    send("hello", versions=versions.installed())
    sizing = task.mode != "train"
    try:
        from jax._src import compiler
        from jax._src.interpreters import pxla

        Gate(observing=sizing).install(pxla.ExecuteReplicated)
        compiler.compile_or_get_cached = _announcing(compiler.compile_or_get_cached, sizing)
        if sizing:
            keep_whole_stacks()
    except Exception as error:
        send("no-gate", reason=f"{type(error).__name__}: {error}")
    if sizing:
        faulthandler.register(signal.SIGUSR2, sys.__stderr__ or 2, all_threads=False)


def keep_whole_stacks() -> None:
    """An operation's stack must reach from deep in a library out to the user's line."""
    import jax

    jax.config.update("jax_traceback_in_locations_limit", 100)


def _identify(name: str) -> tuple[str, str | None, bool]:
    """The function's name, its call site, and whether it is eager."""
    caller = frames.caller()
    name = re.sub(r"^(?:jit|pmap)[(_](.*?)\)?$", r"\1", name.strip('"'))
    eager = _is_eager(name)
    if caller and _ANONYMOUS.fullmatch(name):  # as every pmap is; its caller has a word for it
        line = linecache.getline(caller.f_code.co_filename, caller.f_lineno)
        called = re.search(r"(?:jit|pmap)\((?!lambda)(\w+)|(?<![\w.])(?:self\.)?(\w+)\(", line)
        name = (called[1] or called[2]) if called else "an unnamed function"
    return name, frames.site(caller), eager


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


def _announcing(compile_module: Callable[..., Any], sizing: bool) -> Callable[..., Any]:
    def announce(backend: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        name, site, eager = "a program", None, True
        with contextlib.suppress(Exception):
            pool.watch()
            name, site, eager = _identify(str(module.operation.attributes["sym_name"]))
        compilations.update([name] if sizing else [])
        send("compile", name=name, site=site, eager=eager)
        started = time.monotonic()
        try:
            return compile_module(backend, module, *args, **kwargs)
        finally:
            seconds = time.monotonic() - started
            idle = memory.idle_heap() if sizing and not eager else 0
            send("compiled", name=name, site=site, eager=eager, seconds=seconds, idle_heap=idle)

    return announce


class _Seen:
    """Kept on the executable itself, so that the mark goes when it does."""

    def __init__(self, eager: bool, has_effects: bool, keepalive: Any) -> None:
        self.eager, self.has_effects, self.keepalive = eager, has_effects, keepalive


class Gate:
    """While `observing`, it also times every call, which shows when a script is really training."""

    def __init__(self, observing: bool) -> None:
        self.observing = observing
        self.broken = False
        self._running = self._calls = 0
        self._reporter: threading.Thread | None = None

    def install(self, executor: Any) -> None:
        execute = executor.__call__

        def call(program: Any, *args: Any) -> Any:
            if not self.broken and not isinstance(program.keepalive, _Seen):
                try:
                    self._admit(program, args)
                except Exception as error:  # the gate's own failure must never end a job
                    self.broken = True
                    send("no-gate", reason=f"{type(error).__name__}: {error}")
            if self.broken or not self.observing or program.keepalive.eager:
                return execute(program, *args)
            return self._timed(execute, program, args)

        executor.keepalive  # noqa: B018 - fail now if this JAX is of another shape
        executor.__call__ = call

    def _admit(self, executor: Any, args: Any) -> None:
        import jax

        executable = executor.xla_executable
        name, site, eager = _identify(executor.name)
        executor.keepalive = _Seen(eager, executor.has_unordered_effects, executor.keepalive)
        stats, devices = executable.get_compiled_memory_stats(), executable.local_devices()
        program = Program(name, plan_of(stats), site, devices=len(devices))
        if executor.has_host_callbacks:
            program.unseen.append("host callbacks")
        on_host = devices[0].platform == "cpu"
        fields = {
            "program": program,
            "eager": eager,
            "on_host": on_host,
            "cards": [
                os.environ.get("CUDA_VISIBLE_DEVICES"),
                [d.local_hardware_id for d in devices],
            ],
            "code": max(0, stats.generated_code_size_in_bytes),
        }
        if program.plan.added < _WORTH_ASKING:
            send("program", **fields, pool=pool.reading(devices))
            return
        # Dispatch is asynchronous: what earlier programs have yet to write is not resident.
        _wait_for(args)
        ruling = channel().ask("program", **fields, pool=pool.reading(devices), settled=False)
        if ruling == "settle":
            _wait_for(jax.live_arrays())
            ruling = channel().ask("program", **fields, pool=pool.reading(devices), settled=True)
        if ruling in ("refuse", "explain"):
            attribution, constants = attribute_executable(executable, program)
            send("attribution", attribution=attribution, constants=constants)
        if ruling == "refuse":
            leave(3)

    def _timed(self, execute: Any, executor: Any, args: Any) -> Any:
        if not self._reporter:
            self._reporter = threading.Thread(target=self._report, daemon=True, name="jaxmem")
            self._reporter.start()
        self._running += 1
        executor.has_unordered_effects = executor.keepalive.has_effects
        try:
            results = execute(executor, *args)
            _wait_for(results)
            return results
        finally:
            # JAX's C++ fast path, which would hide the repeat calls, skips programs with effects.
            executor.has_unordered_effects = True
            self._running -= 1
            self._calls += 1

    def _report(self) -> None:
        while True:
            calls = self._calls
            time.sleep(0.5)
            if self._running or self._calls > calls:
                send("busy", calls=self._calls - calls)


def _wait_for(arrays: Any) -> None:
    for array in arrays:
        # A failed or deleted array is for the job to find, at its own line.
        with contextlib.suppress(Exception):
            array.block_until_ready()


atexit.register(pool.report)
