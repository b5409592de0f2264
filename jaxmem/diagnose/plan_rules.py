"""Findings that a job's plans show. Each rule is one function, listed in `RULES`."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from ..core import program as groups
from ..core.budget import Budget
from ..core.estimate import BASE, Estimate
from ..core.finding import Finding
from ..core.program import Buffer, Program
from ..core.sizes import KIB, MIB, format_size
from ..machine.allocator import OLD_FRACTION
from ..sizing.accounts import is_squeezed
from ..trainers.base import Trainer
from .pool_advice import STOP_AUTOTUNING, against_fragmentation

NOTABLE = 64 * MIB
# Every job has a rollout, contacts and an evaluator; they are findings only when they dominate.
DOMINANT = 256 * MIB


@dataclass(frozen=True)
class Diagnosis:
    finding: Finding
    # Settings that should cure it. The command plans again with them, to show what they save.
    remedy: dict[str, Any] | None = None


@dataclass(frozen=True)
class SizedJob:
    estimate: Estimate
    budget: Budget
    trainer: Trainer

    @property
    def settings(self) -> dict[str, Any]:
        return self.estimate.settings

    def notable(self, size: int) -> bool:
        return size >= max(NOTABLE, self.estimate.plan_bytes / 5)

    def dominant(self, size: int) -> bool:
        peak = self.estimate.pool or self.estimate.host
        return size >= max(DOMINANT, peak.bytes / 4)

    def heaviest(self, wanted: Callable[[Buffer], bool]) -> tuple[int, list[Buffer]]:
        """The wanted buffers, largest first, of the program that has most of them."""
        lists = [p.attribution.buffers for p in self.estimate.programs if p.attribution]
        chosen = ([buffer for buffer in buffers if wanted(buffer)] for buffers in lists)
        found = max(chosen, key=lambda some: sum(b.bytes for b in some), default=[])
        return sum(buffer.bytes for buffer in found), found

    def with_role(self, role: str) -> list[Program]:
        return [program for program in self.estimate.programs if program.role == role]

    def state(self) -> list[Buffer]:
        resets = self.with_role("reset")
        return sorted(resets[0].state, key=lambda leaf: -leaf.bytes) if resets else []

    def with_advice(self, finding: Finding, group: str) -> Diagnosis:
        advice = self.trainer.advice(group, self.settings)
        message, fix = finding.message + advice.detail, advice.fix or finding.fix
        return Diagnosis(replace(finding, message=message, fix=fix), advice.settings)

    def each_env(self, size: int) -> str:
        envs = self.settings.get("num_envs")
        return f", {format_size(size * self.budget.devices / envs)} for each env" if envs else ""


def _names(buffers: list[Buffer]) -> str:
    large = [b.label for b in buffers if b.bytes >= buffers[0].bytes / 10]
    return " and ".join(list(dict.fromkeys(large))[:3])


def _source(buffers: list[Buffer]) -> str | None:
    return next((buffer.source for buffer in buffers if buffer.source), None)


def per_env_activations(job: SizedJob) -> Iterator[Diagnosis]:
    size, found = job.heaviest(lambda b: b.group == groups.ENV_NETWORKS)
    what = "A network inside the env holds {} of activations"
    if not job.notable(size):  # a renderer or a hand-written net has the same cure
        size, found = job.heaviest(lambda b: b.group == groups.ENV_CODE)
        what, size = "The env's own code holds {} of intermediate values", size * job.dominant(size)
    if job.notable(size):
        message = (
            f"{what.format(format_size(size))}"
            f"{job.each_env(size)}: {_names(found)}, the largest {found[0].type}."
        )
        fix = "Wrap the call in jaxmem.chunked(fn, size=64). Learning stays the same."
        yield Diagnosis(Finding("per-env-activations", message, size, _source(found), fix))


def replicated_state(job: SizedJob) -> Iterator[Diagnosis]:
    """State whose shape in each env is that of a constant, or of one row of a constant."""
    constants = [c for program in job.with_role("reset") for c in program.constants]
    copies = [
        (leaf, constant)
        for leaf in job.state()
        for constant in constants
        if len(leaf.shape) > 2
        and leaf.shape[2:] in (constant.shape, constant.shape[1:])
        and leaf.bytes / math.prod(leaf.shape[:2]) >= 4 * KIB
        and ".info" in leaf.label
        and "first_" not in leaf.label
    ]
    leaves = list({leaf.label: leaf for leaf, _ in copies}.values())
    size = sum(leaf.bytes for leaf in leaves)
    if size >= NOTABLE:
        message = (
            f"Every env carries its own copy of shared data: {_names(leaves)} is {format_size(size)}"
            f"{job.each_env(size // job.budget.devices)}, and a step may hold it several times."
        )
        fix = (
            "Keep one copy on the env object and, if envs differ, an index in state.info."
            " Learning stays the same."
        )
        yield Diagnosis(Finding("replicated-state", message, size, copies[0][1].source, fix))


def captured_constant(job: SizedJob) -> Iterator[Diagnosis]:
    programs = job.estimate.programs
    program = max(programs, key=lambda p: p.constant_bytes + p.unbuilt_constants, default=None)
    size = program.constant_bytes + program.unbuilt_constants if program else 0
    if program is None or size < NOTABLE:
        return
    largest = max(program.constants, key=lambda c: c.bytes, default=None)
    what = f"the largest {largest.type}" if largest else "the randomised model"
    message = f"{program.name} closes over {format_size(size)} of arrays, {what}."
    cost = max(p.compile_peak for p in programs) - job.estimate.process_start
    if job.estimate.embeds_constants and cost > size:
        message += (
            " This JAX embeds them in each program, and the host copies them: compiling raised it"
            f" by {format_size(cost)}, {cost / size:.0f} times their size."
        )
    else:
        message += " They are stored once, and not for each env."
        cost = size
    fix = (
        "Pass them as arguments, store them in a narrower type, or keep them in NumPy behind"
        " jax.pure_callback."
    )
    if job.estimate.embeds_constants or size >= 4 * DOMINANT:
        yield Diagnosis(
            Finding("captured-constant", message, cost, largest.source if largest else None, fix)
        )


def rollout_buffer(job: SizedJob) -> Iterator[Diagnosis]:
    size, found = job.heaviest(lambda b: b.group == groups.ROLLOUT)
    if not job.dominant(size):
        return
    message = f"The rollout and its copies hold {format_size(size)}, the largest {found[0].type}."
    fix = "Encode or narrow the observations inside the env, or collect fewer steps for an update."
    finding = Finding("rollout-buffer", message, size, _source(found), fix)
    yield job.with_advice(finding, groups.ROLLOUT)


def replay_buffer(job: SizedJob) -> Iterator[Diagnosis]:
    size, found = job.heaviest(lambda b: b.group == groups.REPLAY)
    if not job.dominant(size):
        return
    message = f"The replay buffer and its copies hold {format_size(size)}."
    fix = "Set a smaller max_replay_size; num_envs makes no difference."
    finding = Finding("replay-buffer", message, size, _source(found), fix)
    yield job.with_advice(finding, groups.REPLAY)


def grows_with_steps(job: SizedJob) -> Iterator[Diagnosis]:
    size, found = job.heaviest(lambda b: b.group == groups.RESULTS)
    if not job.notable(size):
        return
    message = (
        f"The outermost loop stacks a result at every step: {format_size(size)}, the largest"
        f" {found[0].type}. It grows with the length of the run, so a short test does not show it."
    )
    fix = "Reduce the metrics inside the loop, or run the loop in several shorter calls."
    finding = Finding("grows-with-steps", message, size, _source(found), fix)
    yield job.with_advice(finding, groups.RESULTS)


def evaluator_peak(job: SizedJob) -> Iterator[Diagnosis]:
    evaluator = max(job.with_role("evaluation"), key=lambda p: p.plan.bytes, default=None)
    training = max((p.plan.bytes for p in job.with_role("epoch")), default=0)
    if (
        evaluator is None
        or evaluator.plan.bytes <= training
        or not job.dominant(evaluator.plan.bytes)
    ):
        return
    size, envs = evaluator.plan.bytes, job.settings["num_eval_envs"]
    message = (
        f"Evaluation, with {envs} envs, takes {format_size(size)}; training takes"
        f" {format_size(training)}."
    )
    source = _source(evaluator.attribution.buffers) if evaluator.attribution else None
    finding = Finding(
        "evaluator-peak", message, size, source or evaluator.site, "Lower num_eval_envs."
    )
    yield Diagnosis(
        finding, {"num_eval_envs": max(1, min(envs // 2, job.settings["num_envs"], 128))}
    )


def weak_typed_state(job: SizedJob) -> Iterator[Diagnosis]:
    weak = [leaf for leaf in job.state() if "weak" in leaf.traits]
    size = sum(leaf.bytes for leaf in weak)
    if size >= NOTABLE:
        message = (
            f"{_names(weak)} is weakly typed, so Brax copies its {format_size(size)} before training"
            " while the original is still held."
        )
        fix = "Give it a dtype, as in jnp.full(shape, 0.5, jnp.float32). Learning stays the same."
        made = [b for p in job.with_role("reset") if p.attribution for b in p.attribution.buffers]
        source = _source(
            [b for b in made if math.prod(b.shape) * job.budget.devices == math.prod(weak[0].shape)]
        )
        yield Diagnosis(Finding("weak-typed-state", message, size, source, fix))


def mjx_contacts(job: SizedJob) -> Iterator[Diagnosis]:
    size, found = job.heaviest(lambda b: "contacts" in b.traits)
    if job.dominant(size):
        message = (
            f"MJX's contacts and constraints hold {format_size(size)}{job.each_env(size)}, the largest"
            f" {found[0].type}. MJX reserves room for every pair of geoms that could ever touch."
        )
        fix = (
            "Exclude pairs with contype and conaffinity, use primitives in place of meshes, or cap"
            " max_geom_pairs and max_contact_points in the model's <custom> section."
        )
        yield Diagnosis(Finding("mjx-contacts", message, size, _source(found), fix))


def simulator_gradients(job: SizedJob) -> Iterator[Diagnosis]:
    size, found = job.heaviest(lambda b: "simulator-gradient" in b.traits)
    if job.notable(size):
        message = (
            f"Gradients through the simulator keep {format_size(size)} or more of every step's"
            " intermediate values. That grows with the horizon times the envs."
        )
        fix = "Wrap the step in jax.checkpoint, which leaves learning the same, or shorten the horizon."
        yield Diagnosis(Finding("simulator-gradients", message, size, _source(found), fix))


def compile_peak(job: SizedJob) -> Iterator[Diagnosis]:
    estimate, host = job.estimate, job.estimate.host
    above = host.bytes - estimate.running_peak
    if host.phase.startswith("compiling") and BASE not in host.terms and above >= 2 * DOMINANT:
        message = (
            f"The host's peak comes while {host.phase}, {format_size(above)} above what training"
            " needs. Fewer envs will not lower it."
        )
        fix = "Close over fewer arrays, and use lax.scan in place of unrolled Python loops."
        site = next((p.site for p in estimate.programs if host.phase.endswith(p.name)), None)
        yield Diagnosis(Finding("compile-peak", message, above, site, fix))


def training_metrics(job: SizedJob) -> Iterator[Diagnosis]:
    if (size := job.estimate.possible_growth) >= DOMINANT:
        message = (
            "With log_training_metrics, Brax compiles anew for each number of episodes that end"
            f" within a step, and keeps the code: up to {format_size(size)} over this run."
        )
        fix = "Set log_training_metrics=False. Learning stays the same."
        yield Diagnosis(Finding("recompilation", message, size, None, fix))


def outside_pool(job: SizedJob) -> Iterator[Diagnosis]:
    card, outside = job.budget.device, job.estimate.outside_pool
    if card is None or outside is None or card.free is None:
        return
    left = card.free - card.preallocated
    if is_squeezed(job.estimate, job.budget):
        message = (
            f"XLA's pool would take {format_size(card.preallocated)} at the start and leave"
            f" {format_size(max(left, 0))}, where CUDA and the constants need about"
            f" {format_size(outside.bytes)}."
        )
        fraction = max(0.05, math.floor((card.free - outside.bytes) / card.total * 100) / 100)
        fix = f"Lower the fraction: {OLD_FRACTION}={fraction}. Learning stays the same."
        yield Diagnosis(Finding("outside-pool", message, outside.bytes, None, fix))


def autotuning(job: SizedJob) -> Iterator[Diagnosis]:
    estimate, card = job.estimate, job.budget.device
    saved = estimate.pool_needed - estimate.pool_needed_untuned
    if card and saved > 0 and estimate.pool_needed > job.budget.less_margin(card.pool.bytes):
        program = max(estimate.programs, key=lambda p: max(map(sum, p.autotuning), default=0))
        message = (
            f"While it compiles {program.name}, XLA tries out kernels at full size. That takes a pool"
            f" of about {format_size(estimate.pool_needed)}, and the training itself"
            f" {format_size(estimate.pool_needed_untuned)}."
        )
        yield Diagnosis(Finding("autotuning", message, saved, program.site, STOP_AUTOTUNING))


def pool_fragmentation(job: SizedJob) -> Iterator[Diagnosis]:
    estimate, card = job.estimate, job.budget.device
    if card is None or estimate.pool is None:
        return
    lost = estimate.pool_needed - estimate.pool.bytes
    if job.notable(lost) and estimate.pool_needed > job.budget.less_margin(card.pool.bytes):
        message = (
            f"At most {format_size(estimate.pool.bytes)} is in use at once, but each array needs one"
            f" piece of the pool. With its holes, that takes {format_size(estimate.pool_needed)}."
        )
        site = estimate.largest.site if estimate.largest else None
        fix = against_fragmentation(card)
        yield Diagnosis(Finding("pool-fragmentation", message, lost, site, fix))


RULES = (
    per_env_activations,
    replicated_state,
    captured_constant,
    rollout_buffer,
    replay_buffer,
    grows_with_steps,
    evaluator_peak,
    weak_typed_state,
    mjx_contacts,
    simulator_gradients,
    compile_peak,
    training_metrics,
    outside_pool,
    autotuning,
    pool_fragmentation,
)


def diagnose_plans(job: SizedJob) -> list[Diagnosis]:
    return [diagnosis for rule in RULES for diagnosis in rule(job)]
