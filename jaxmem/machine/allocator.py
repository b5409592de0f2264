"""What JAX's allocator variables really do, by version."""

import re
from collections.abc import Mapping

from ..core.budget import Limit
from ..core.errors import BadInput

FRACTION = "XLA_CLIENT_MEM_FRACTION"
OLD_FRACTION = "XLA_PYTHON_CLIENT_MEM_FRACTION"
PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
ALLOCATOR = "XLA_PYTHON_CLIENT_ALLOCATOR"
DEFAULT_FRACTION = 0.75

Environ = Mapping[str, str]
Version = tuple[int, ...]

_SINCE = {
    "default": (0,),
    "bfc": (0,),
    "platform": (0,),
    "cuda_async": (0,),
    "vmm": (0, 10),
    "address": (0, 11),
}


def fraction_variable(environ: Environ) -> str:
    """The name to set: JAX falls back to the CPU if it finds both."""
    return FRACTION if environ.get(FRACTION) else OLD_FRACTION


def preallocates(environ: Environ) -> bool:
    return environ.get(PREALLOCATE) not in ("false", "False", "0")


def mistakes(environ: Environ, jax: Version) -> list[tuple[str, str]]:
    """Settings that make JAX drop the GPU with only a log line, each with its fix."""
    found = []
    if environ.get(FRACTION) and environ.get(OLD_FRACTION):
        found.append((f"Both {FRACTION} and {OLD_FRACTION} are set.", f"Unset {OLD_FRACTION}."))
    name = fraction_variable(environ)
    if environ.get(name) and _fraction(environ) is None:
        found.append((f"{name}={environ[name]} is not a fraction.", "Write it like 0.8."))
    kind = environ.get(ALLOCATOR, "default").lower()
    if kind not in _SINCE or jax < _SINCE[kind]:
        choices = ", ".join(name for name, since in _SINCE.items() if jax >= since)
        found.append((f"{ALLOCATOR}={kind} is unknown to this JAX.", f"Use one of {choices}."))
    return [(f"{what} JAX would fall back to the CPU.", fix) for what, fix in found]


def surprises(environ: Environ, jax: Version) -> list[tuple[str, str]]:
    """Settings that do not do what they seem to, each with its fix."""
    found = []
    written = environ.get(PREALLOCATE, "")
    if preallocates(environ) and written.strip().lower() in ("false", "no", "off"):
        found.append(
            (f"{PREALLOCATE}={written} leaves preallocation on.", "Write exactly `false`.")
        )
    if not preallocates(environ) and _fraction(environ) is None:
        what = "With preallocation off, the pool still stops at 75% of the card."
        found.append((what, f"Set {OLD_FRACTION} to use more."))
    if (_fraction(environ) or 0) > 0.95:
        what = "The fraction leaves almost nothing for CUDA's context, its libraries and Warp."
        found.append((what, f"Lower {fraction_variable(environ)} to 0.9 or less."))
    if "TF_GPU_ALLOCATOR" in environ:
        found.append(
            ("TF_GPU_ALLOCATOR has no known effect on JAX.", f"Set {ALLOCATOR}=cuda_async.")
        )
    if environ.get(ALLOCATOR, "").lower() == "platform" and jax[:3] in ((0, 10, 1), (0, 10, 2)):
        what = f"In this JAX, {ALLOCATOR}=platform is a pool that never frees."
        found.append((what, "Use cuda_async, or `address` from jax 0.11."))
    if environ.get("TF_FORCE_UNIFIED_MEMORY", "").lower() in ("true", "1"):
        what = "TF_FORCE_UNIFIED_MEMORY spills into host RAM, and cannot oversubscribe on WSL2."
        found.append((what, "Unset it, and size the job for the card."))
    return found


def pool_limit(total: int, environ: Environ, jax: Version) -> Limit:
    """The most that XLA may hand out on a card of `total` bytes."""
    for what, fix in mistakes(environ, jax):
        raise BadInput(f"{what} {fix}")
    kind = environ.get(ALLOCATOR, "default").lower()
    really_a_pool = kind == "platform" and jax[:3] in ((0, 10, 1), (0, 10, 2))
    if kind in ("platform", "address", "cuda_async") and not really_a_pool:
        return Limit(total, f"the whole card, with the {kind} allocator")
    policy = re.search(
        r"memory_fraction_policy=(\d*\.?\d+)(\+|-\d*\.?\d+)?", environ.get("XLA_FLAGS", "")
    )
    if policy and jax >= (0, 12):
        cap = 1.0 if policy[2] == "+" else abs(float(policy[2] or policy[1]))
        return Limit(int(total * min(cap, 1)), "set by --xla_gpu_memory_fraction_policy")
    fraction = _fraction(environ)
    if fraction is not None:
        origin = f"{fraction:.0%} of the card, set by {fraction_variable(environ)}"
        return Limit(int(total * min(fraction, 1)), origin)
    if jax >= (0, 12) and preallocates(environ):
        return Limit(total, "the whole card, to which this JAX's pool grows")
    return Limit(int(total * DEFAULT_FRACTION), "75% of the card, JAX's default")


def _fraction(environ: Environ) -> float | None:
    try:
        fraction = float(environ.get(fraction_variable(environ), ""))
    except ValueError:
        return None
    return fraction if 0 < fraction < 100 else None


def claimed_at_start(total: int, environ: Environ) -> int:
    pooled = environ.get(ALLOCATOR, "default").lower() in ("default", "bfc")
    share = min(_fraction(environ) or DEFAULT_FRACTION, 1)
    return int(total * share) if pooled and preallocates(environ) else 0
