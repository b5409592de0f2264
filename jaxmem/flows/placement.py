"""Where the job would run: its budget, its devices, and the environment that puts it there."""

import math
import os
from dataclasses import dataclass, field, replace

from ..core.budget import Budget, DeviceBudget, Limit
from ..core.errors import BadInput
from ..core.sizes import format_size, parse_size
from ..machine import allocator, nvml, versions
from ..machine.cards import Card, find_card
from ..machine.host import SLURM_GRANT, Host
from ..sizing.model import CUDA_CONTEXT
from .options import Options


@dataclass
class Placement:
    budget: Budget
    environ: dict[str, str]  # the children's
    needed: dict[str, str]  # what the user has to set too, to get the same
    gpus: list[nvml.Gpu] = field(default_factory=list)
    card: Card | None = None  # only compiled for
    notes: list[str] = field(default_factory=list)


def place(options: Options, card_name: str | None, kind: str) -> Placement:
    host = Host()
    machine = host.available()
    limit = machine
    if options.host_memory:
        limit = Limit(parse_size(options.host_memory, machine.bytes), "set by --host-memory")
    if options.devices is not None and not 1 <= options.devices <= 256:
        raise BadInput(f"--devices takes a number from 1 to 256, not {options.devices}.")
    environ, needed = {**os.environ, **options.environ}, dict(options.environ)
    notes: list[str] = []
    card, gpus, device = None, [], None
    if card_name and card_name.lower() not in ("cpu", "gpu", "cuda"):
        card = find_card(card_name)
        sizes: tuple[str, int | None, int | None] = (
            card.name,
            card.memory_bytes,
            card.memory_bytes,
        )
        environ["JAX_PLATFORMS"] = "cpu"
    elif card_name and card_name.lower() == "cpu":
        environ["JAX_PLATFORMS"] = needed["JAX_PLATFORMS"] = "cpu"
    else:
        gpus = _usable_gpus(options, environ, notes, kind)
        if gpus:
            least = min(gpus, key=lambda gpu: gpu.free or 0)
            sizes = (least.name, least.total, least.free)
            if options.devices:
                gpus = gpus[: options.devices]
                needed["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.uuid for gpu in gpus)
    if card or gpus:
        device = _device_budget(*sizes, options, environ, needed, kind == "probe", bool(gpus))
    elif options.device_memory:
        raise BadInput(
            "--device-memory needs a GPU, or a card to plan for, as in --device rtx4090."
        )
    if options.devices and not gpus:
        environ["JAX_NUM_CPU_DEVICES"] = str(options.devices)
        if not card:
            needed["JAX_NUM_CPU_DEVICES"] = str(options.devices)
    count = len(gpus) or options.devices or 1
    budget = Budget(
        limit,
        machine,
        options.margin,
        device,
        count,
        bool(options.host_memory) or machine.origin == SLURM_GRANT,
    )
    if card:
        needed.pop("JAX_PLATFORMS", None)
    return Placement(budget, {**environ, **needed}, needed, gpus, card, notes)


def _usable_gpus(
    options: Options, environ: dict[str, str], notes: list[str], kind: str
) -> list[nvml.Gpu]:
    survey = nvml.survey()
    setting = environ.get("CUDA_VISIBLE_DEVICES")
    gpus, why = [_with_own_use_free(g) for g in nvml.visible(survey.gpus, setting)], survey.problem
    if survey.gpus and not gpus:
        why = f"CUDA_VISIBLE_DEVICES={setting!r} hides every GPU"
    elif gpus and environ.get("JAX_PLATFORMS", "").split(",")[0] == "cpu":
        gpus, why = [], "JAX_PLATFORMS=cpu is set"
    elif gpus and not options.target.argv and not versions.has_cuda(versions.installed()):
        gpus, why = [], "this JAX has no CUDA support; pip install 'jax[cuda12]'"
    if not gpus:
        if options.device or options.device_memory:
            raise BadInput(
                f"No GPU can be used: {why}. To plan for one, name it: --device rtx4090."
            )
        # A user's training is never held up; but they must not be given the CPU's figures unasked.
        broken = survey.has_driver and not survey.gpus and survey.problem != nvml.NONE_FOUND
        if broken and kind != "run":
            raise BadInput(f"The GPU cannot be used: {why}. To size for the CPU, add --device cpu.")
        if survey.has_driver:
            notes.append(f"No GPU is used: {why}. These figures are the CPU's.")
        return []
    if options.devices and options.devices > len(gpus):
        raise BadInput(
            f"--devices {options.devices} asks for more than the {len(gpus)} visible. To plan for"
            " more, name the card too, as in --device h100."
        )
    for gpu in gpus[: options.devices] if kind != "run" else []:
        taken = gpu.exclusive and gpu.users
        if taken or (gpu.free is not None and gpu.free < CUDA_CONTEXT):
            users = ", ".join(map(str, gpu.users or [])) or "unknown"
            raise BadInput(
                f"GPU {gpu.index} ({gpu.name}) is busy: {format_size(gpu.free)} free, used by process"
                f" {users}. Wait, or choose another with CUDA_VISIBLE_DEVICES."
            )
    return gpus


def _with_own_use_free(gpu: nvml.Gpu) -> nvml.Gpu:
    """`preflight` runs in the process that will train, whose pool is the job's to use."""
    own = (gpu.users or {}).get(os.getpid())
    return replace(gpu, free=gpu.free + own) if own and gpu.free is not None else gpu


def _device_budget(
    name: str,
    total: int | None,
    free: int | None,
    options: Options,
    environ: dict[str, str],
    needed: dict[str, str],
    choose_fraction: bool,
    present: bool,
) -> DeviceBudget:
    jax = versions.number(versions.installed(), "jax")
    if total is None:
        if not options.device_memory:
            raise BadInput(f"NVML cannot tell the memory of {name}. State it with --device-memory.")
        stated = Limit(parse_size(options.device_memory), "set by --device-memory")
        return DeviceBudget(name, stated.bytes, stated, None, present)
    pool = allocator.pool_limit(total, environ, jax)
    room = (total if free is None else free) - 2 * CUDA_CONTEXT
    fraction = None
    if options.device_memory:
        size = parse_size(options.device_memory, total)
        if size > total:
            raise BadInput(
                f"--device-memory {options.device_memory} is more than the {name}'s"
                f" {format_size(total)}. To plan for a larger card, name it with --device."
            )
        fraction, pool = math.ceil(size / total * 1e4) / 1e4, Limit(size, "set by --device-memory")
    elif choose_fraction:
        fraction = max(
            0.01, min(round(pool.bytes / total, 4), math.floor(room / total * 100) / 100)
        )
        if fraction < round(pool.bytes / total, 4):
            origin = f"{fraction:.0%} of the card, which leaves room outside the pool"
            pool = Limit(int(total * fraction), origin)
    if fraction is not None:
        needed[allocator.fraction_variable(environ)] = str(fraction)
    claimed = allocator.claimed_at_start(total, {**environ, **needed})
    return DeviceBudget(name, total, pool, free, present, claimed)
