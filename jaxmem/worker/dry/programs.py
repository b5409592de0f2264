"""Describe a program at its first call."""

import contextlib
from dataclasses import replace
from typing import Any

import jax

from ...core.allowances import FUSED_SCRATCH
from ...core.program import ENV_STATE, FAILED_AUTOTUNING, Program
from ...job.trainers import TRAINERS
from ...protocol import ProgramPlanned
from ...source.lines import place_of
from ...traced.flatten import size_of
from .. import frames
from ..guard.gate import identify, is_called_by_a_library
from ..hlo.executables import attribute_executable, note_gathers, note_gpu_passes, plan_of
from ..jaxprs import buffer_of, listed
from ..private import maps
from . import as_traced
from .arrays import tag_of
from .costs import Cost
from .ledger.book import LISTED
from .lowering import Lowered
from .naming import variables
from .state import DryRun


def describe(run: DryRun, executor: Any, lowered: Lowered | None, args: Any) -> ProgramPlanned:
    executable, book = executor.xla_executable, run.book
    name, site, eager = identify(executor.name)
    name, role = _as_its_trainer_knows_it(name) if not eager else (name, "other")
    compiled = lowered and lowered.compiled
    stored = compiled and compiled.stored
    program = replace(stored or Program(name, plan_of(executable.get_compiled_memory_stats())))
    program.name, program.site, program.role, program.eager = name, site, role, eager
    program.callers = frames.callers()
    program.is_a_librarys = is_called_by_a_library()
    program.devices = len(executable.local_devices())
    on_card = run.is_card(executable.local_devices()[0])
    program.resident_per_device = book.pool if on_card else book.host // program.devices
    program.resident = program.resident_per_device * program.devices
    program.flops, program.follows_a_read = (
        lowered.cost.flops if lowered else 0,
        book.ledger.was_read,
    )
    if not (lowered and lowered.contents and compiled):
        return ProgramPlanned(program)
    program.foreign = lowered.foreign
    program.constants = listed(lowered.contents.constants)
    program.unbuilt_constants, program.passed_constants = lowered.unbuilt, compiled.passed_constants
    program.unseen = sorted(lowered.contents.unseen) + [FAILED_AUTOTUNING] * compiled.tuning_failed
    program.is_on_a_card, program.calls_the_host = on_card, bool(lowered.callbacks)
    program.compile_peak = book.ledger.start + compiled.heap[0]
    if role == "reset":
        results = zip(lowered.result_names, executor.out_handler.out_avals, strict=False)
        program.state = [
            replace(buffer_of(aval, ENV_STATE, f"state{path}"), traits=["weak"] * aval.weak_type)
            for path, aval in results
            if size_of(aval) >= LISTED
        ]
    if not stored:
        known = variables()[0]
        blocks = [next(iter(tag_of(arg).blocks), None) for arg in args]
        names = {n: known[block] for n, block in enumerate(blocks) if block in known}
        read_the_plan(run, executable, program, lowered, names)
    program.may_pack = may_pack(program, lowered.cost)
    buffers = program.attribution.buffers if program.attribution else []
    lines = {*program.callers, *(place_of(frame) for it in buffers for frame in it.stack)}
    program.vmaps = {line: length for line, length in maps.by_line.items() if line in lines}
    return ProgramPlanned(program)


def may_pack(program: Program, cost: Cost) -> int:
    """The most that a library may take for one operation or fusion, outside the plan."""
    if program.is_on_a_card:
        return cost.card_workspace
    has_fusions = cost.has_products and jax.__version_info__ >= (0, 10)
    share = int(FUSED_SCRATCH * program.plan.bytes) * has_fusions
    return max(cost.cpu_workspace, share, program.fused_bytes)


def read_the_plan(
    run: DryRun, executable: Any, program: Program, lowered: Lowered, names: dict[int, str]
) -> None:
    """Fill in what only the compiled program shows, and store it."""
    program.attribution = attribute_executable(executable, program, names)[0]
    with contextlib.suppress(Exception):  # only the words of a finding depend on it
        as_traced.explain(program.attribution, lowered.closed())
    if jax.device_count() > 1:
        note_gathers(executable, program)
    if run.is_card(executable.local_devices()[0]):
        note_gpu_passes(executable, program, run.task.card == "here")
    if not (compiled := lowered.compiled).tuning_failed:
        compiled.cache.store(program, compiled.heap if compiled.is_measured else None)


def _as_its_trainer_knows_it(name: str) -> tuple[str, str]:
    modules = {frame.f_globals.get("__name__") for frame in frames.stack()}
    caller = frames.caller()
    for trainer in TRAINERS.values():
        by_trainer = caller and caller.f_globals["__name__"].startswith(f"{trainer.package}.")
        if trainer.module in modules and by_trainer:
            known = (it for key, it in trainer.programs.items() if key in name)
            return next(known, (name, "other"))
    return name, "other"
