"""The rehearsal: compile a job's programs in its own order, keep them, and run none."""

import contextlib
import gc
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

from ..core.plan import Plan
from ..core.program import ENV_STATE, FAILED_AUTOTUNING, Program, ProgramCall, Rehearsal
from ..core.sizes import KIB, MIB
from ..protocol import Note, NotPlannable, PhaseEntered, PlanRequest, Rehearsed, Task
from . import failures, gate, memory, pool
from .building import BuiltJob
from .cache import Cache
from .capture import Call, Captured, Unplannable, capture
from .channel import channel, send
from .executables import attribute_executable, note_gpu_passes, plan_of
from .jaxprs import (
    Contents,
    buffer_of,
    embeds_constants,
    has_loops,
    listed,
    passed_constants,
    size_of,
    source_of,
)
from .ledger import with_operations
from .staging import Stage, Traced

# The same plan in half the time, but another heap: never for the rehearsal that gives the base.
CHEAP_CODE = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
_NO_AUTOTUNING = {"xla_gpu_autotune_level": 0}
_WITHOUT_TRITON = (
    "A program did not compile for the absent card with Triton's matrix products, so it was planned"
    " with cuBLAS's. The card's own plan may differ."
)
_NOT_REHEARSED = ("progress_fn", "policy_params_fn", "restore_checkpoint_path")
# Settings that the evaluator's programs do not depend on, so that one compilation serves a search.
_NOT_THE_EVALUATORS = (
    "num_envs",
    "batch_size",
    "num_minibatches",
    "unroll_length",
    "max_replay_size",
)
_LARGE_OPERATION = 8 * MIB
NOT_COMPILED = Plan(0, 0, 0, 0)


@dataclass
class Step:
    program: Program
    lowered: Any
    repeated: bool = False
    lowering_heap: int = 0


def answer_requests(built: BuiltJob, task: Task) -> None:
    planner = None
    while isinstance(request := channel().receive(wait=True), PlanRequest):
        planner = planner or Planner(built, task, request)
        try:
            rehearsal = planner.rehearse(request.settings, request.for_heap)
            pool.report()
            send(Rehearsed(rehearsal))
        except Unplannable as error:
            traceback.print_exc()
            send(NotPlannable(str(error)))


class Planner:
    def __init__(self, built: BuiltJob, task: Task, first: PlanRequest) -> None:
        self.built, self.task = built, task
        self.target_config, self.pool_limit = first.target_config, first.pool_limit
        self.stage = Stage(built.devices(), self.target_config)
        self.held = sum(map(size_of, jax.live_arrays()))
        self.earlier = list(gate.requested)
        pool.watch()
        self.for_heap = True
        self._evaluators: dict[str, dict[str, tuple[Traced, Program]]] = {}
        # A hit in JAX's own cache would hide the compiler's heap, which a first run has to pay.
        jax.config.update("jax_enable_compilation_cache", False)
        compilation_cache.reset_cache()  # JAX read that setting when the env first compiled

    def rehearse(self, changes: dict[str, Any], for_heap: bool) -> Rehearsal:
        self.for_heap = for_heap
        built, adapter, task = self.built, self.built.adapter, self.task
        skipped = (*_NOT_REHEARSED, *built.trainer.outputs) if adapter else ()
        settings = {k: v for k, v in {**built.settings, **changes}.items() if k not in skipped}
        roles = built.trainer.expected_roles({**built.defaults, **settings})
        evaluator = self._evaluators.setdefault(
            repr(sorted(item for item in changes.items() if item[0] not in _NOT_THE_EVALUATORS)), {}
        )
        send(PhaseEntered("tracing"))
        known = {name: traced for name, (traced, _) in evaluator.items()}
        captured = capture(
            lambda: built.train(environment=built.env, **settings),
            adapter,
            roles,
            self.stage,
            known,
        )
        twice = built.trainer.compiled_twice(settings, jax.__version_info__)
        fresh = [call for call in captured.calls if call.name not in known]
        steps = [self._step(call, call.name in twice or len(call.typings) > 1) for call in fresh]
        traces = {call.name: call.traced for call in fresh}
        steps[1:1], small, calls = self._eager_steps(captured)
        if not steps:
            raise Unplannable("the trainer ran no program before it first read a result")
        rehearsal = Rehearsal(
            [step.program for step in steps],
            base=0,
            startup_peak=memory.take_peak(),
            start=memory.rss(),
            held=self.held,
            calls=calls,
            earlier=self.earlier,
            embeds_constants=_embeds_constants([step.program for step in steps]),
        )
        repeats = [step.repeated for step in steps]
        # What has been compiled before leaves heap that these compilations reuse.
        warmth = sorted(gate.compilations.items()) if for_heap else None
        operations = [equation.primitive.name for equation in small]
        facts = (warmth, operations, repeats, self.target_config, self.pool_limit, task.autotune)
        cache = Cache(task.cache, [step.lowered for step in steps], facts)
        if not cache.restore(rehearsal):
            self._compile(steps, small, rehearsal)
            if not any(FAILED_AUTOTUNING in program.unseen for program in rehearsal.programs):
                cache.store(rehearsal)
        for program in rehearsal.programs:
            if program.role == "evaluation":
                evaluator[program.name] = traces[program.name], program
        rehearsal.programs += [
            replace(
                evaluator[c.name][1], resident=c.resident, resident_per_device=c.resident_per_device
            )
            for c in captured.calls
            if c.name in known
        ]
        return rehearsal

    def _step(self, call: Call, repeated: bool) -> Step:
        traced, contents = call.traced, Contents(call.traced.jaxpr)
        program = Program(
            call.name,
            NOT_COMPILED,
            call.site,
            call.role,
            traced.devices,
            call.resident,
            call.resident_per_device,
            constants=listed(contents.constants),
            unbuilt_constants=traced.unbuilt_constants,
            unseen=sorted(contents.unseen),
            copied_arguments=call.copied_arguments,
        )
        if call.role == "reset":
            for path, aval in zip(traced.output_paths, traced.output_avals, strict=True):
                leaf = buffer_of(aval, ENV_STATE, f"state{path}")
                leaf.traits += ["weak"] if aval.weak_type else []
                program.state += [leaf] if leaf.bytes >= 64 * KIB else []
        before, lowered = memory.heap_in_use(), traced.lower()
        lowering_heap = memory.heap_in_use() - before
        program.passed_constants = passed_constants(lowered)
        program.copied_constants = min(contents.numpy_bytes, program.passed_constants)
        return Step(program, lowered, repeated, lowering_heap)

    def _eager_steps(self, captured: Captured) -> tuple[list[Step], list[Any], list[ProgramCall]]:
        """What the trainer computes outside its own jits: JAX compiles each such operation.

        The large ones are programs. The small ones count only for the heap that they leave.
        """
        steps: dict[str, Step] = {}
        small, operations = {}, list[tuple[int, Program | None, Any]]()
        for equation, resident, calls_before in captured.eager:
            inputs = [variable.aval for variable in equation.invars]
            size = sum(size_of(v.aval) for v in (*equation.invars, *equation.outvars))
            name = str(equation.params.get("name", equation.primitive.name))
            large = size >= _LARGE_OPERATION or (has_loops(equation) and "threefry" not in name)
            plain = {k: v for k, v in equation.params.items() if isinstance(v, int | str | tuple)}
            key = f"{name} {inputs} {[v.aval for v in equation.outvars]} {plain}"
            if not large:
                small[key] = equation
                operations.append((calls_before, None, equation))
                continue
            if key not in steps:
                try:
                    lowered = self._lower_alone(equation)
                except Exception as error:
                    raise Unplannable(f"{name} cannot be compiled on shapes") from error
                steps[key] = Step(Program(name, NOT_COMPILED, source_of(equation)), lowered)
            program = steps[key].program
            resident = max(resident, sum(map(size_of, inputs)), program.resident)
            program.resident = program.resident_per_device = resident
            operations.append((calls_before, program, equation))
        leaves_heap = self.for_heap and self.stage.platform == "cpu"
        calls = with_operations(captured.ledger, operations)
        return list(steps.values()), list(small.values()) if leaves_heap else [], calls

    def _lower_alone(self, equation: Any) -> Any:
        inputs = [self.stage.on_first(variable.aval) for variable in equation.invars]
        return jax.jit(_alone(equation)).lower(*inputs)

    def _compile(self, steps: list[Step], small: list[Any], rehearsal: Rehearsal) -> None:
        kept, operations = [], []
        memory.take_peak()
        for step in steps:
            program = step.program
            send(PhaseEntered(f"compiling {program.name}"))
            before = memory.heap_in_use()
            kept.append(self._executable(step.lowered, program))
            program.compile_peak = memory.take_peak()
            if step.repeated:
                program.repeat_keeps = max(0, memory.heap_in_use() - before + step.lowering_heap)
                program.repeat_needs = max(0, program.compile_peak - memory.rss())
            program.plan = plan_of(kept[-1].memory_analysis())
            while small:  # after the first program, as in a real run: they reuse the heap it freed
                with contextlib.suppress(Exception):
                    lowered = self._lower_alone(small.pop(0))
                    operations.append((lowered, lowered.compile()))
        rehearsal.base, rehearsal.idle_heap = memory.rss(), memory.idle_heap()
        send(PhaseEntered("reading the plans"))
        for step, executable in zip(steps, kept, strict=True):
            runtime = executable.runtime_executable()
            step.program.attribution = attribute_executable(runtime, step.program)[0]
            if self.stage.platform != "cpu":
                note_gpu_passes(runtime, step.program)
        del kept, operations, executable, runtime
        for step in steps:
            step.lowered = None
        gc.collect()

    def _executable(self, lowered: Any, program: Program) -> Any:
        if self.stage.platform == "cpu":
            return lowered.compile(None if self.for_heap else CHEAP_CODE)
        if self.target_config:
            return _for_an_absent_card(lowered)
        if self.task.autotune:
            try:
                return lowered.compile()
            except Exception as error:
                # Autotuning runs kernels at full size, which a job that is too large cannot.
                if not failures.exhausted(error) and "utotun" not in str(error):
                    raise
                program.unseen.append(FAILED_AUTOTUNING)
        return lowered.compile(_NO_AUTOTUNING)


def _for_an_absent_card(lowered: Any) -> Any:
    try:
        return lowered.compile(_NO_AUTOTUNING)
    except Exception as error:
        first = str(error).splitlines()[0][:300]
    with contextlib.suppress(Exception):
        executable = lowered.compile({**_NO_AUTOTUNING, "xla_gpu_enable_triton_gemm": False})
        send(Note(_WITHOUT_TRITON))
        return executable
    advice = "; jax 0.9 and later can" if jax.__version_info__ < (0, 9) else ""
    raise Unplannable(
        f"jax {jax.__version__} cannot compile it with no card{advice}. XLA said: {first}"
    )


def _embeds_constants(programs: list[Program]) -> bool:
    if any(program.passed_constants for program in programs):
        return False
    return any(program.constants for program in programs) or embeds_constants()


def _alone(equation: Any) -> Callable[..., Any]:
    def operation(*args: Any) -> Any:
        found = equation.primitive.get_bind_params(equation.params)
        functions, params = found if isinstance(found, tuple) else ([], found)
        return equation.primitive.bind(*functions, *args, **params)

    return operation
