"""Attach to JAX and Brax when the job imports them, and not before."""

import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

TRAINER_MODULES = {
    "ppo": "brax.training.agents.ppo.train",
    "sac": "brax.training.agents.sac.train",
}


class AfterImport:
    """A `sys.meta_path` finder that calls back once a module has been executed."""

    def __init__(self, actions: dict[str, Callable[[ModuleType], None]]) -> None:
        self.actions = actions

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.actions:
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec: Any = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        if spec is None or not hasattr(spec.loader, "exec_module"):
            return spec
        execute = spec.loader.exec_module

        def execute_then_act(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name and name in self.actions:
                self.actions.pop(name)(module)

        spec.loader.exec_module = execute_then_act
        return spec


def _on_jax(_: ModuleType) -> None:
    from . import gate

    gate.attach()


def _on_trainer(module: ModuleType) -> None:
    from . import scripts

    scripts.intercept(module)


def _report_uncaught() -> None:
    previous = sys.excepthook

    def report(kind: Any, error: BaseException, traceback: Any) -> None:
        try:
            from . import failures

            failures.report(error)
        finally:
            previous(kind, error, traceback)

    sys.excepthook = report


def install() -> None:
    if "JAXMEM_CHANNEL" in os.environ:
        actions = dict.fromkeys(TRAINER_MODULES.values(), _on_trainer)
        sys.meta_path.insert(0, AfterImport({"jax": _on_jax, **actions}))
        _report_uncaught()
