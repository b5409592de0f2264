"""A card that is not here. XLA compiles for its specification, and nothing runs."""

import os
from dataclasses import dataclass, field, replace

from ..core.budget import Budget, GpuAllowances
from ..core.estimate import Estimate
from ..core.sizes import MIB
from ..job.options import Options
from ..machine.cards import Card
from .base import Device
from .pool import CUDA_CONTEXT, CUDA_ON_HOST, pool_budget, whole_card

_NOT_RUN = "Planned, not run: XLA compiled for the card without one. Host RAM is extrapolated."


@dataclass
class AbsentGpu(Device):
    specification: Card = field(kw_only=True)

    is_here = False

    @classmethod
    def of(cls, card: Card, host: Budget, options: Options, choose_fraction: bool) -> "AbsentGpu":
        environ = {**os.environ, **options.environ}
        whole = whole_card(card.name, card.memory_bytes, card.memory_bytes, present=False)
        device, variables = pool_budget(whole, options, environ, choose_fraction)
        needed = {**options.environ, **variables}
        needed.pop("JAX_PLATFORMS", None)
        environ.update(needed, JAX_PLATFORMS="cpu")
        if options.devices:
            environ["JAX_NUM_CPU_DEVICES"] = str(options.devices)
        budget = replace(host, device=device)
        return cls(budget, environ, needed, [_NOT_RUN], specification=card)

    @property
    def allowances(self) -> GpuAllowances:
        return GpuAllowances(self.specification.name, CUDA_ON_HOST, CUDA_CONTEXT, 0.05, 64 * MIB)

    def target_config(self) -> str:
        assert self.budget.device is not None
        return self.specification.target_config(self.budget.device.pool.bytes)

    def why_no_trial(self, estimate: Estimate) -> str:
        return _NOT_RUN
