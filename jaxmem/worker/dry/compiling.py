"""Compile each large program for the target, and enter the compiler's heap in the ledger."""

import contextlib
import weakref
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.estimate import Peak
from ...core.phase import Phase
from ...core.plan import Plan
from ...core.program import Program
from ...protocol import Note, ProgramPlanned
from .. import frames, memory
from ..guard.gate import announcing, identify
from ..hlo.executables import plan_of
from ..jaxprs import passed_constants
from ..link import failures
from ..link.channel import send
from ..private import hooks
from ..private.names import compiler, xc
from . import small_programs
from .cache import Identity, StoredPlan
from .heaps import CompilerHeap, KnownHeaps, Taken
from .ledger.book import Compilation
from .lowering import Lowered, by_module
from .programs import read_the_plan
from .stand_in import StandIn
from .state import DryRun, own

# The same plan in half the time, but another heap: only where the heap is known.
CHEAP_CODE = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
_NO_AUTOTUNING = {"xla_gpu_autotune_level": 0}
_WITHOUT_TRITON = (
    "A program did not compile for the absent card with Triton's matrix products, so it was planned"
    " with cuBLAS's. The card's own plan may differ."
)
_LONG = 200  # operations


@dataclass
class Compiled:
    cache: StoredPlan | None
    passed_constants: int
    stored: Program | None = None  # what the cache knew of it
    heap: Taken = (0, 0, 0)
    is_measured: bool = False  # the heap is its own, and not another size's
    tuning_failed: bool = False
    executable: Any = None


def _target_of(*given: Any) -> tuple[Any, list[Any]]:
    options = next(it for it in given if isinstance(it, xc.CompileOptions))
    return options, list(next(it for it in given if isinstance(it, xc.DeviceList)))


class Compiling:
    def __init__(self, run: DryRun) -> None:
        self._run, self._plain = run, hooks.current("compiling")
        self._announced = announcing(self._plain, sizing=True)
        self._heaps = KnownHeaps(run.task.heaps)
        self._alive: weakref.WeakValueDictionary[bytes, Compiled] = weakref.WeakValueDictionary()
        self._executables = small_programs.StoredExecutables(run.task)
        self._heap = CompilerHeap(run.book)

    def install(self) -> None:
        hooks.attach("compiling", lambda _: self.compile)

    def compile(self, backend: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        if own.active:
            return self._plain(backend, module, *args, **kwargs)
        name, _, eager = identify(str(module.operation.attributes["sym_name"]))
        lowered = by_module.get(module)
        with self._run.book.compiling(name) as compilation:
            if lowered and lowered.is_large and self._run.recorder:
                return self._unplanned(name, lowered, backend, module, *args, **kwargs)
            if lowered and lowered.is_large:
                return self._large(compilation, lowered, eager, backend, module, *args, **kwargs)
            executable = self._small(compilation, lowered, backend, module, *args, **kwargs)
        self._heaps.before["small"] += 1
        return executable

    def _small(
        self,
        compilation: Compilation,
        lowered: Lowered | None,
        backend: Any,
        module: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        options, devices = _target_of(*args, *kwargs.values())
        is_alone = bool(lowered and not lowered.calls_python and len(devices) == 1)
        entry = self._executables.entry(module, options, is_alone and backend.platform == "cpu")
        is_long = bool(lowered and lowered.cost.operations > _LONG)
        found = entry.read(waits=is_long)
        # Asking malloc is slow once a large compilation has left its holes.
        asks = found[0][2] if found else is_long or not self._run.book.ledger.start
        idle = memory.idle_heap() if asks else None
        if found:
            load = announcing(
                lambda *_: small_programs.load(backend, found[1], devices, options), True
            )
            if executable := load(backend, module):
                self._heap.replay(compilation, idle, found[0])
                return executable
        if asks:
            self._heap.reuse_idle()
        executable = self._announced(backend, module, *args, **kwargs)
        heap = self._heap.measure(compilation, idle)
        # Runs side by side load the compiler at other points, so their heaps must not be mixed.
        if entry.is_usable and not (self._run.task.follows or self._run.recorder):
            with contextlib.suppress(RuntimeError):  # not every executable can be serialised
                entry.write(heap, backend.serialize_executable(executable))
            memory.take_peak()  # the job would not do that
        return executable

    def _unplanned(
        self, name: str, lowered: Lowered, backend: Any, module: Any, *args: Any, **kwargs: Any
    ) -> Any:
        """A proof needs no plan. JAX still has it compiled if it must know its shardings."""
        options, devices = _target_of(*args, *kwargs.values())
        lowered.compiled = Compiled(None, 0, Program(name, Plan(0, 0, 0, 0)))

        def compile_it() -> Any:
            if self._run.is_card(backend):
                return self._for_card(module, options, devices, lowered)
            return self._plain(backend, module, *args, **kwargs)

        return StandIn(devices, compile_it, lowered)

    def _large(
        self,
        compilation: Compilation,
        lowered: Lowered,
        eager: bool,
        backend: Any,
        module: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        book, name, start = self._run.book, compilation.name, compilation.start
        options, devices = _target_of(*args, *kwargs.values())
        book.ledger.start, idle = book.ledger.start or start, memory.idle_heap()
        constants = sum(c.bytes for c in lowered.contents.constants) if lowered.contents else 0
        key, known = self._heaps.next(name, lowered.cost.operations, constants)
        on_card = self._run.is_card(backend)
        task, identity = self._run.task, Identity.of(module)
        facts = options.env_option_overrides, sorted(self._heaps.before.items())
        cache = StoredPlan(task if len(devices) == 1 else None, identity, *facts)
        compiled = lowered.compiled = Compiled(cache, passed_constants(module))
        # JAX compiles a program again if only the weak types of its arguments have changed.
        digest = identity.digest + options.SerializeAsString()
        twin = self._alive.get(digest) if known or on_card else None
        twin = twin if task.card != "here" else None
        known = known or (list(twin.heap) if twin else None)  # as high as the first: it errs high
        found = cache.restore()
        if found := found if found and (found[1] or known) else None:
            compiled.stored, known, book.ledger.cached = found[0], found[1] or known, True
        elif known and not on_card and not eager:
            options.env_option_overrides = [*options.env_option_overrides, *CHEAP_CODE.items()]
        elif task.card != "here" and not twin:
            known = None
        # JAX keeps the executable for as long as the module lives. But a script that has called
        # `.compile()` itself may ask it for what only a compilation gives.
        is_ahead = any(it.f_code.co_filename.endswith("/stages.py") for it in frames.stack())
        is_asked = found and is_ahead
        weak: Any = (lambda: module) if is_asked else weakref.ref(module)

        def for_target(backend: Any, module: Any) -> Any:
            if on_card:
                return self._for_card(module, options, devices, lowered)
            return self._plain(backend, module, *args, **kwargs)

        executable = StandIn(
            devices, lambda: announcing(for_target, True)(backend, weak()), lowered, cache.answer
        )
        if not known:
            self._heap.reuse_idle()
        if not found:
            compiled.executable = executable.take(twin and twin.executable)
        self._alive[digest] = compiled
        heap = self._heap
        compiled.heap = (
            heap.replay(compilation, idle, known) if known else heap.measure(compilation, idle)
        )
        book.ledger.heaps[key] = list(compiled.heap)
        book.ledger.idle_heap = max(book.ledger.idle_heap, compiled.heap[2])
        compiled.is_measured = not known
        if is_ahead and on_card:
            self._note_ahead(name, executable, lowered)
        return executable if found or on_card else compiled.executable

    def _note_ahead(self, name: str, executable: StandIn, lowered: Lowered) -> None:
        """The job may fail before it calls a program that it has compiled itself."""
        ledger, stored, site = self._run.book.ledger, lowered.compiled.stored, frames.here()
        plan = stored.plan if stored else plan_of(executable.get_compiled_memory_stats())
        peak = Peak({"added": plan.bytes}, Phase("running", name), source=site)
        ledger.ahead = max(ledger.ahead, peak, key=lambda it: it.bytes)
        if not stored:
            stored = Program(name, plan, is_on_a_card=True)
            read_the_plan(self._run, executable, stored, lowered, {})
        if plan.bytes > self._run.task.pool_limit:
            send(ProgramPlanned(replace(stored, site=site, is_on_a_card=True)))

    def _for_card(self, module: Any, options: Any, devices: list[Any], lowered: Lowered) -> Any:
        task, given = self._run.task, list(options.env_option_overrides)
        card_of = dict(zip(devices[0].client.devices(), self._run.cards, strict=False))
        cards = xc.DeviceList(tuple(card_of[device] for device in devices))
        if any(device.process_index for device in devices):  # other ranks' devices have other ids
            ids = np.array([card.id for card in cards]).reshape(options.num_replicas, -1)
            options.device_assignment = xc.DeviceAssignment.create(ids)
        build = getattr(compiler, "backend_compile_and_load", None) or compiler.backend_compile

        def attempt(changes: dict[str, Any]) -> Any:
            options.env_option_overrides = [*given, *changes.items()]
            return build(cards[0].client, module, cards, options, [])

        if task.card == "here" and task.autotune:
            try:
                return attempt({})
            except Exception as error:
                # Autotuning runs kernels at full size, which a job that is too large cannot.
                if not failures.exhausted(error) and "utotun" not in str(error):
                    raise
                lowered.compiled.tuning_failed = True
        try:
            return attempt(_NO_AUTOTUNING)
        except Exception:
            with contextlib.suppress(Exception):
                executable = attempt({**_NO_AUTOTUNING, "xla_gpu_enable_triton_gemm": False})
                send(Note(_WITHOUT_TRITON))
                return executable
            raise
