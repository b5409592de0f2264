"""Run the real trainer on shapes alone, and collect the programs that it would run.

The trainer is traced as one function. `jax.jit` and `jax.pmap` are wrapped meanwhile, so that a
call at its top level is traced once, noted, and answered with placeholders.

Private JAX names used here: `core.get_opaque_trace_state`.
"""

import contextlib
import functools
import inspect
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src.core import get_opaque_trace_state
from jax.extend.core import Primitive

from ..core.program import ProgramCall
from . import frames
from .adapters import Adapter, patched
from .jaxprs import size_of
from .ledger import Ledger
from .staging import Stage, Traced

_placeholders = Primitive("jaxmem_placeholders")
_placeholders.multiple_results = True
_placeholders.def_abstract_eval(lambda *, avals: avals)

_READS_A_VALUE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


class Unplannable(Exception):
    """The job cannot be traced on shapes. That says nothing about whether it runs."""


class _Enough(BaseException):
    pass


@dataclass
class Call:
    """One distinct program, with the most that was resident at any of its calls."""

    name: str
    role: str
    site: str | None
    traced: Traced
    resident: int = 0
    resident_per_device: int = 0
    copied_arguments: int = 0
    count: int = 0
    # Which arguments were weakly typed. JAX compiles for each pattern, to the same plan.
    typings: set[tuple[bool, ...]] = field(default_factory=set)


class Eager(NamedTuple):
    """What the trainer computes outside its own jits."""

    equation: Any
    resident: int
    calls_before: int


@dataclass
class Captured:
    calls: list[Call]
    eager: list[Eager]
    ledger: list[ProgramCall]


def capture(
    train: Callable[[], Any],
    adapter: Adapter | None,
    roles: set[str],
    stage: Stage,
    known: dict[str, Traced],
) -> Captured:
    """`roles` must all be seen. `known` programs, by name, are not traced again."""
    recorder = _Recorder(adapter, roles, stage, known)
    outer = jax.make_jaxpr(lambda: recorder.run(train))()
    eager, resident, calls = [], 0, 0
    for equation in outer.eqns:
        if equation.primitive is _placeholders:
            resident, calls = recorder.left_behind[calls], calls + 1
        else:
            eager.append(Eager(equation, resident, calls))
    return Captured(list(recorder.calls.values()), eager, recorder.ledger.calls)


class _Recorder:
    def __init__(
        self, adapter: Adapter | None, roles: set[str], stage: Stage, known: dict[str, Traced]
    ) -> None:
        self.adapter, self.roles, self.stage, self.known = adapter, roles, stage, known
        self.calls: dict[Any, Call] = {}
        self.left_behind: list[int] = []
        self.ledger = Ledger(stage.devices)
        self._donated: dict[int, Any] = {}
        self._top: Any = None
        self._tracing = False
        self._tracer: type = object

    def run(self, train: Callable[[], Any]) -> None:
        self._top = get_opaque_trace_state(convention="nnx")
        self._tracer = type(jax.numpy.zeros(()) + 0)
        with contextlib.ExitStack() as stack:
            stack.enter_context(patched(jax, "jit", self._wrapping(jax.jit, mapped=False)))
            stack.enter_context(patched(jax, "pmap", self._wrapping(jax.pmap, mapped=True)))
            if self.adapter:
                stack.enter_context(self.adapter.on_shapes())
                stack.enter_context(self._invented_values(self._tracer))
            try:
                train()
            except _Enough:
                pass
            except Exception as error:
                if self._tracing and not isinstance(error, _READS_A_VALUE) and _by_the_job(error):
                    raise  # inside a program, where a real run has only shapes too
                # Anything else may be the doing of the placeholders; only a real run can tell.
                if self.adapter or not self.calls or self._tracing:
                    raise Unplannable(f"{type(error).__name__}: {error}".splitlines()[0]) from error
        if missing := self.roles - {call.role for call in self.calls.values()}:
            raise Unplannable(f"this Brax ran no {' or '.join(sorted(missing))} program")

    @contextlib.contextmanager
    def _invented_values(self, tracer: type) -> Iterator[None]:
        """Brax reads results only to log and to assert, so any answer gets it to its next program.
        A user's trainer is never given one: it might save it."""
        answers: dict[str, Callable[..., Any]] = {
            "__bool__": lambda _: True,
            "__int__": lambda _: 0,
            "__float__": lambda _: 0.0,
            "__array__": lambda x, *_, **__: np.ones((1,) * x.ndim, x.dtype),
            "block_until_ready": lambda x: x,
        }

        def answering(name: str, real: Any) -> Callable[..., Any]:
            def method(value: Any, *args: Any, **kwargs: Any) -> Any:
                caller = frames.caller()
                while caller and "/numpy/" in caller.f_code.co_filename:
                    caller = caller.f_back
                by_brax = caller is not None and "/brax/training/" in caller.f_code.co_filename
                if by_brax and not self._tracing:
                    return answers[name](value, *args, **kwargs)
                return real.__get__(value, tracer)(*args, **kwargs)

            return method

        with contextlib.ExitStack() as stack:
            for name in answers:
                real = inspect.getattr_static(tracer, name, property(_no_such_method))
                stack.enter_context(patched(tracer, name, answering(name, real)))
            yield

    def _wrapping(self, transform: Any, mapped: bool) -> Callable[..., Any]:
        understood = {"axis_name", "donate_argnums", "keep_unused"}

        def wrap(*given: Any, **options: Any) -> Any:
            real = transform(*given, **options)
            if len(given) != 1 or options.keys() - understood or self._tracing:
                return real  # it is planned among the trainer's own operations
            fn = given[0]

            @functools.wraps(real)
            def call(*args: Any, **kwargs: Any) -> Any:
                if kwargs or self._tracing or get_opaque_trace_state(convention="nnx") != self._top:
                    return real(*args, **kwargs)
                return self._call(fn, args, mapped, options)

            return call

        return wrap

    def _call(self, fn: Any, args: tuple[Any, ...], mapped: bool, options: dict[str, Any]) -> Any:
        leaves, structure = jax.tree.flatten(args)
        types = [jax.typeof(leaf) for leaf in leaves]
        key = (fn, mapped, structure, tuple((t.shape, t.dtype) for t in types))
        donated = [int(n) for n in np.atleast_1d(options.get("donate_argnums", ()))]
        if key not in self.calls:
            name, role = self._name(fn)
            site, traced = frames.site(frames.caller()), self.known.get(name)
            self._tracing = True  # stays set if the trace fails, which tells whose failure it is
            traced = traced or self.stage.trace(fn, _by_name(fn, args), donated, mapped, options)
            self._tracing = False
            self.calls[key] = Call(name, role, site, traced)
        call = self.calls[key]
        call.count += 1
        from_numpy = [
            t for leaf, t in zip(leaves, types, strict=True) if isinstance(leaf, np.ndarray)
        ]
        copied = sum(map(size_of, from_numpy)) // call.traced.devices
        call.copied_arguments = max(call.copied_arguments, copied)
        call.typings.add(tuple(t.weak_type for t in types))
        alive = _reachable(leaves, self._tracer, self._donated)
        resident = self._note_resident(call, alive)
        self.ledger.begin(call.name, call.site, alive)
        given_up = {id(x): x for index in donated for x in jax.tree.leaves(args[index])}
        self._donated.update(given_up)
        freed = sum(map(size_of, given_up.values()))
        self.left_behind.append(resident - freed + call.traced.output_bytes)
        outputs = _placeholders.bind(avals=call.traced.output_avals)
        self.ledger.end(outputs, list(given_up.values()))
        if self._has_enough(call):
            raise _Enough
        return jax.tree.unflatten(call.traced.output_tree, outputs)

    def _name(self, fn: Any) -> tuple[str, str]:
        own = getattr(fn, "__name__", None) or getattr(fn, "func", type(fn)).__name__
        name, role = (self.adapter.trainer.programs if self.adapter else {}).get(
            own, (own, "other")
        )
        by_evaluator = any(f.f_code.co_filename.endswith("acting.py") for f in frames.stack())
        return (
            ("evaluation reset", "evaluation") if role == "reset" and by_evaluator else (name, role)
        )

    def _note_resident(self, call: Call, alive: list[Any]) -> int:
        count = self.stage.devices
        resident = sum(map(size_of, alive))
        spread = sum(size_of(x) for x in alive if x.shape[:1] == (count,))
        call.resident = max(call.resident, resident)
        on_first = resident - spread + spread // count
        call.resident_per_device = max(call.resident_per_device, on_first)
        return resident

    def _has_enough(self, call: Call) -> bool:
        if self.adapter is None:
            return call.count >= 50
        seen = {c.role for c in self.calls.values() if c.name != "evaluation reset"}
        return call.role == "epoch" and call.count >= 3 and seen >= self.roles


def _by_the_job(error: Exception) -> bool:
    """Whether it arose in the traced function, and not in jaxmem's staging of it."""
    paths = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    inner = [
        path for path in paths if path.startswith(frames.OWN_FOLDER) or not frames.is_plumbing(path)
    ]
    return not inner[-1].startswith(frames.OWN_FOLDER)


def _no_such_method(_: Any) -> Any:
    raise AttributeError("a traced array has no such method")


def _by_name(fn: Any, args: tuple[Any, ...]) -> dict[str, Any]:
    names: list[str] = []
    with contextlib.suppress(TypeError, ValueError):
        names = list(inspect.signature(fn).parameters)
    if len(names) < len(args):
        names = [f"argument_{index}" for index in range(len(args))]
    return dict(zip(names, args, strict=False))


def _reachable(arguments: list[Any], tracer: type, dead: dict[int, Any]) -> list[Any]:
    """The placeholders that the trainer's frames still refer to: in a real run, live arrays."""
    pending: list[tuple[Any, int]] = [(argument, 0) for argument in arguments]
    for frame in frames.stack():
        if frame.f_code is _Recorder.run.__code__:
            break
        if not frames.is_plumbing(frame.f_code.co_filename):
            pending += [(value, 0) for value in frame.f_locals.values()]
    found, visited = [], set(dead)
    while pending:
        value, depth = pending.pop()
        if id(value) in visited or depth > 12 or callable(value) or inspect.ismodule(value):
            continue
        visited.add(id(value))
        if isinstance(value, tracer):
            found.append(value)
        elif isinstance(value, dict | list | tuple):
            parts = value.values() if isinstance(value, dict) else value
            pending += [(part, depth + 1) for part in parts] if len(value) < 10_000 else []
        elif not isinstance(value, jax.Array | np.ndarray) and hasattr(value, "__dict__"):
            pending += [(part, depth + 1) for part in vars(value).values()]
    return found
