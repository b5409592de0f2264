"""The moment when JAX starts its backends, and reads the allocator's variables for good.

Private JAX names used here: `xla_bridge.backends`.
"""

import os
from typing import Any

from ..machine import allocator
from ..protocol import AllocatorSettings, Task
from .channel import send


def watch_backends(task: Task) -> None:
    from jax._src import xla_bridge

    backends = xla_bridge.backends

    def first_call() -> Any:
        xla_bridge.backends = backends
        _before_backends(task)
        return backends()

    xla_bridge.backends = first_call


def _before_backends(task: Task) -> None:
    import jax

    settled = allocator.reconciled(os.environ, task.variables)
    for name in allocator.VARIABLES:
        if name in settled:
            os.environ[name] = settled[name]
        else:
            os.environ.pop(name, None)
    if task.card_is_absent:  # whatever the script asks for, there is only the CPU to start
        jax.config.update("jax_platforms", "cpu")
    send(AllocatorSettings(settled))
