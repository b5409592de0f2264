"""The GPUs as NVML sees them. A figure that it cannot give is None, never zero."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pynvml

NONE_FOUND = "the NVIDIA driver finds no GPU"
_PROBLEMS = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: "no NVIDIA driver is installed",
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "the NVIDIA driver is not loaded",
    pynvml.NVML_ERROR_NO_PERMISSION: "this user may not open the NVIDIA driver",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "the NVIDIA driver and its library are of different versions; a reboot usually mends that"
    ),
}


@dataclass(frozen=True)
class Gpu:
    index: int
    uuid: str
    name: str
    total: int | None  # as CUDA reports it: without what the driver reserves
    free: int | None
    users: dict[int, int | None] | None  # by process id
    exclusive: bool = False

    @property
    def unified(self) -> bool:
        """Whether it has no memory but the host's, as DGX Spark and Jetson."""
        return bool(re.search(r"\bGB10\b|\bOrin\b|\bThor\b|nvgpu|Tegra", self.name))


@dataclass(frozen=True)
class Survey:
    gpus: list[Gpu]
    problem: str | None = None
    has_driver: bool = True


def survey() -> Survey:
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        problem = _PROBLEMS.get(error.value, f"NVML failed to start (error {error.value})")
        absent = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
        return Survey([], problem, error.value not in absent)
    gpus = [gpu for index in range(count) if (gpu := _describe(index, _first_instance(index)))]
    if len(gpus) < count:
        return Survey(gpus, f"{count - len(gpus)} of {count} GPUs do not answer")
    return Survey(gpus, None if gpus else NONE_FOUND)


def free_now(gpu: Gpu) -> int | None:
    is_slice = gpu.uuid.startswith("MIG-")
    by_uuid, by_index = pynvml.nvmlDeviceGetHandleByUUID, pynvml.nvmlDeviceGetHandleByIndex
    handle = _ask(by_uuid, gpu.uuid) if is_slice else _ask(by_index, gpu.index)
    memory = None if gpu.unified else _ask(pynvml.nvmlDeviceGetMemoryInfo, handle)
    return memory.free if memory else None


def visible(gpus: list[Gpu], setting: str | None) -> list[Gpu]:
    """Those that CUDA_VISIBLE_DEVICES leaves, in CUDA's order. The first bad entry ends the list."""
    if setting is None:
        return gpus
    chosen: list[Gpu] = []
    entries = [entry.strip() for entry in setting.split(",")]
    for entry in entries:
        if entry.startswith("MIG-") and not chosen:
            # The parent card's figures would be wrong for a slice of it.
            instance = _describe(-1, _ask(pynvml.nvmlDeviceGetHandleByUUID, entry))
            return [instance or Gpu(-1, entry, "a MIG instance", None, None, None)]
        if entry.isdecimal() != entries[0].isdecimal():
            break
        by_uuid = entry.startswith("GPU-")
        matches = [
            g for g in gpus if (g.uuid.startswith(entry) if by_uuid else str(g.index) == entry)
        ]
        if len(matches) != 1:
            break
        if matches[0] in chosen:
            return []
        chosen += matches
    return chosen


def _ask(call: Callable[..., Any], subject: Any, **options: Any) -> Any:
    if subject is not None:
        # Not only NVMLError: for a call that an old driver lacks, the binding raises another class.
        with contextlib.suppress(Exception):
            return call(subject, **options)
    return None


def _first_instance(index: int) -> Any:
    """The card's handle; or, if it is split by MIG, that of the instance that CUDA would take."""
    card = _ask(pynvml.nvmlDeviceGetHandleByIndex, index)
    count = _ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, card) or 0
    instances = (
        _ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card, index=n) for n in range(count)
    )
    return next(filter(None, instances), card)


def _describe(index: int, handle: Any) -> Gpu | None:
    if handle is None:
        return None
    detailed = _ask(pynvml.nvmlDeviceGetMemoryInfo, handle, version=pynvml.nvmlMemory_v2)
    memory = detailed or _ask(pynvml.nvmlDeviceGetMemoryInfo, handle)
    users = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
    mode = _ask(pynvml.nvmlDeviceGetComputeMode, handle)
    return Gpu(
        index=index,
        uuid=_ask(pynvml.nvmlDeviceGetUUID, handle) or "",
        name=_ask(pynvml.nvmlDeviceGetName, handle) or f"GPU {index}",
        total=memory.total - (detailed.reserved if detailed else 0) if memory else None,
        free=memory.free if memory else None,
        # Some drivers report 0 for a process in a container.
        users=None if users is None else {user.pid: user.usedGpuMemory or None for user in users},
        exclusive=mode == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS,
    )
