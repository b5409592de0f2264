"""What JAX is given for a large program, which never runs."""

import contextlib
import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ..private.names import xc
from .lowering import Lowered


class StandIn:
    """Takes the place of a CPU executable. Whatever else is asked of it, the real one answers."""

    fingerprint = None

    def __init__(
        self,
        devices: list[Any],
        compile_it: Callable[[], Any],
        lowered: Lowered,
        answer: Callable[[str, Callable[[], Any]], Any] = lambda _, ask: ask(),
    ) -> None:
        """`answer` may remember what an earlier compilation was asked, by the question's name."""
        self._answer = answer
        self._devices, self._compile, self._real = devices, compile_it, None
        self._flops = lowered.cost.flops
        self._given, self._kinds = lowered.shardings, lowered.memory_kinds

    def get_parameter_shardings(self) -> Any:
        return self._shardings[0]

    def get_output_shardings(self) -> Any:
        return self._shardings[1]

    @functools.cached_property
    def _shardings(self) -> list[Any]:
        told = [self.real.get_parameter_shardings(), self.real.get_output_shardings()]
        return told if any(told) or len(self._devices) == 1 else self._given.of(self.real)

    def get_output_memory_kinds(self) -> list[list[str]]:
        if set(self._kinds[1]) <= {"device"}:
            raise AttributeError  # JAX then takes the usual ones
        return [self._kinds[1]]

    def get_compiled_memory_stats(self) -> Any:
        if self._real:
            self._answer("memory", self._sizes)
            return self._real.get_compiled_memory_stats()
        return SimpleNamespace(**self._answer("memory", self._sizes))

    def _sizes(self) -> dict[str, int]:
        stats = self.real.get_compiled_memory_stats()
        return {name: getattr(stats, name) for name in dir(stats) if name.endswith("_in_bytes")}

    def cost_analysis(self) -> Any:
        return self._answer("costs", self._costs)

    def _costs(self) -> Any:
        """With no card, the GPU's compiler gives none."""
        with contextlib.suppress(RuntimeError):
            if found := self.real.cost_analysis():
                return found
        found = xc._xla.hlo_module_cost_analysis(
            self._devices[0].client, self.real.hlo_modules()[0]
        )
        return {**found, "flops": self._flops}  # the CPU's count knows no cuBLAS

    def local_devices(self) -> list[Any]:
        return [it for it in self._devices if it.process_index == it.client.process_index()]

    @property
    def real(self) -> Any:
        return self.take(None)

    def take(self, same: Any) -> Any:
        """The real executable. `same` is one that was compiled from the same program."""
        self._real = self._real or same or self._compile()
        return self._real

    def __getattr__(self, name: str) -> Any:
        # With no layouts or memory kinds, JAX takes the CPU's usual ones.
        if name == "real" or name.endswith(("_layouts", "_memory_kinds")):
            raise AttributeError(name)
        return getattr(self.real, name)
