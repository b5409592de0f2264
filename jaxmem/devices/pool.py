"""The budget of XLA's pool on a card, present or absent."""

import math
from dataclasses import replace

from ..core.budget import DeviceBudget, Limit
from ..core.errors import BadInput
from ..core.sizes import GIB, format_size, parse_size
from ..job.options import Options
from ..machine import allocator, versions

# Allowances. Neither has been measured on a GPU.
CUDA_ON_HOST = int(1.5 * GIB)
CUDA_CONTEXT = int(0.75 * GIB)


def pool_budget(
    card: DeviceBudget, options: Options, environ: dict[str, str], choose_fraction: bool
) -> tuple[DeviceBudget, dict[str, str]]:
    """`card` with its pool, and the variables that give the job that pool."""
    jax = versions.number(versions.installed(), "jax")
    name, total, free = card.card, card.total, card.free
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
    needed = {} if fraction is None else {allocator.fraction_variable(environ): str(fraction)}
    claimed = allocator.claimed_at_start(total, {**environ, **needed})
    return replace(card, pool=pool, preallocated=claimed), needed


def whole_card(name: str, total: int, free: int | None, present: bool) -> DeviceBudget:
    return DeviceBudget(name, total, Limit(total, "the whole card"), free, present)
