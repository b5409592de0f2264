"""From the options to a device."""

import os
from dataclasses import replace

from ...core.budget import Budget, Limit, Origin
from ...core.errors import BadInput
from ...core.sizes import parse_size
from ...job.options import Options
from ..cards import find_card
from ..host import Host
from .absent_gpu import AbsentGpu
from .base import Device
from .local_gpu import LocalGpu, usable_gpus


def choose_device(options: Options, name: str | None) -> Device:
    """`name` is one of those given to --device. With none, a visible GPU comes before the CPU."""
    budget, kind = _host_budget(options), (name or "gpu").lower()
    if name and kind not in ("cpu", "gpu", "cuda"):
        # The job will run elsewhere, so how busy this machine is says nothing.
        if not budget.stated:
            budget = replace(budget, host=Host().installed(), stated=True)
        return AbsentGpu.of(find_card(name), budget, options)
    gpus, notes = ([], []) if kind == "cpu" else usable_gpus(options)
    if gpus:
        return LocalGpu.of(gpus, budget, options)
    if options.device_memory:
        raise BadInput("--device-memory needs a GPU, or a card to plan for: --device rtx4090.")
    needed = dict(options.environ)
    if kind == "cpu":
        needed["JAX_PLATFORMS"] = "cpu"
    if options.devices:
        needed["JAX_NUM_CPU_DEVICES"] = str(options.devices)
    return Device(budget, {**os.environ, **needed}, needed, notes)


def _host_budget(options: Options) -> Budget:
    host = Host()
    machine = host.available()
    limit = share = host.share() if host.rank else machine
    if options.host_memory:
        limit = Limit(parse_size(options.host_memory, share.bytes), Origin("host-flag"))
    if options.devices is not None and not 1 <= options.devices <= 256:
        raise BadInput(f"--devices takes a number from 1 to 256, not {options.devices}.")
    is_shared = bool(host.rank and host.rank.on_node > 1)
    return Budget(
        limit,
        machine,
        options.margin,
        devices=options.devices or 1,
        stated=bool(options.host_memory) or machine.origin.kind == "slurm" or is_shared,
        assume_steady=options.assume_steady,
    )
