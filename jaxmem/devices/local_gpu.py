"""The GPUs of this machine."""

import os
from dataclasses import dataclass, replace

from ..core.budget import Budget, DeviceBudget, GpuAllowances, Limit
from ..core.errors import BadInput, CannotTell
from ..core.estimate import Estimate
from ..core.sizes import format_size, parse_size
from ..job.options import Options
from ..machine import nvml, versions
from .base import Device
from .pool import CUDA_CONTEXT, CUDA_ON_HOST, pool_budget, whole_card


@dataclass
class LocalGpu(Device):
    pool_is_stated: bool = False

    @classmethod
    def of(
        cls, gpus: list[nvml.Gpu], host: Budget, options: Options, choose_fraction: bool
    ) -> "LocalGpu":
        environ, needed = {**os.environ, **options.environ}, dict(options.environ)
        if options.devices:
            gpus = gpus[: options.devices]
            needed["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.uuid for gpu in gpus)
        least = min(gpus, key=lambda gpu: gpu.free or 0)
        if least.total is not None:
            whole = whole_card(least.name, least.total, least.free, present=True)
            card, variables = pool_budget(whole, options, environ, choose_fraction)
            needed.update(variables)
        elif options.device_memory:
            stated = Limit(parse_size(options.device_memory), "set by --device-memory")
            card = DeviceBudget(least.name, stated.bytes, stated, None, True)
        else:
            raise BadInput(
                f"NVML cannot tell the memory of {least.name}. State it with --device-memory."
            )
        budget = replace(host, device=card, devices=len(gpus))
        return cls(budget, {**environ, **needed}, needed, [], gpus, bool(options.device_memory))

    @property
    def allowances(self) -> GpuAllowances:
        # The planning child has started CUDA, so its size holds part of CUDA's share already.
        return GpuAllowances(self.card or "", CUDA_ON_HOST // 2, CUDA_CONTEXT)

    def adopt_pool(self, limit: int | None) -> None:
        """A script can set the allocator's variables itself, so its pool has the last word."""
        card = self.budget.device
        if not card or not limit or abs(limit / card.pool.bytes - 1) < 0.001:
            return
        if limit < card.pool.bytes or not self.pool_is_stated:
            card = replace(card, pool=Limit(limit, "as the job's allocator reports it"))
            self.budget = replace(self.budget, device=card)

    def require_platform(self, platform: str | None) -> None:
        if platform == "cpu":
            raise CannotTell(
                f"The job fell back to the CPU, although a GPU ({self.gpus[0].name}) is visible."
                " `jaxmem doctor` may say why; --device cpu sizes it for the CPU."
            )

    def why_no_trial(self, estimate: Estimate) -> str | None:
        card, pool = self.budget.device, estimate.device_bytes or 0
        whole = pool + (estimate.outside_pool.bytes if estimate.outside_pool else 0)
        free = [now for gpu in self.gpus if (now := nvml.free_now(gpu)) is not None]
        if (card and pool > card.pool.bytes) or whole > min(free, default=whole):
            return "Planned, not run: a trial is predicted to overflow the card."
        return super().why_no_trial(estimate)


def usable_gpus(options: Options, sizing: bool) -> tuple[list[nvml.Gpu], list[str]]:
    """The GPUs that the job would use; or none, with a note if the machine has some."""
    survey, environ = nvml.survey(), {**os.environ, **options.environ}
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
        if broken and sizing:
            raise BadInput(f"The GPU cannot be used: {why}. To size for the CPU, add --device cpu.")
        note = f"No GPU is used: {why}. These figures are the CPU's."
        return [], [note] if survey.has_driver else []
    if options.devices and options.devices > len(gpus):
        raise BadInput(
            f"--devices {options.devices} asks for more than the {len(gpus)} visible. To plan for"
            " more, name the card too, as in --device h100."
        )
    for gpu in gpus[: options.devices] if sizing else []:
        taken = gpu.exclusive and gpu.users
        if taken or (gpu.free is not None and gpu.free < CUDA_CONTEXT):
            users = ", ".join(map(str, gpu.users or [])) or "unknown"
            raise BadInput(
                f"GPU {gpu.index} ({gpu.name}) is busy: {format_size(gpu.free)} free, used by process"
                f" {users}. Wait, or choose another with CUDA_VISIBLE_DEVICES."
            )
    return gpus, []


def _with_own_use_free(gpu: nvml.Gpu) -> nvml.Gpu:
    """`preflight` runs in the process that will train, whose pool is the job's to use."""
    own = (gpu.users or {}).get(os.getpid())
    return replace(gpu, free=gpu.free + own) if own and gpu.free is not None else gpu
