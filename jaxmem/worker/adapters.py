"""What the child must know of each trainer. Its JAX-free description is in `job/trainers.py`.

Private Brax names used here: each trainer's `_unpmap`.
"""

import contextlib
import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from .hook import TRAINER_MODULES


@dataclass(frozen=True)
class Adapter:
    module: str
    # By the traced function's name: the program's name for users, and its role.
    programs: Mapping[str, tuple[str, str]] = field(default_factory=dict)

    def train(self) -> Callable[..., Any]:
        bridge()
        train = importlib.import_module(self.module).train
        return getattr(train, "unintercepted", train)

    def default_networks(self) -> Callable[..., Any]:
        return inspect.signature(self.train()).parameters["network_factory"].default

    def expected(self, settings: Mapping[str, Any]) -> set[str]:
        """The roles that a capture must see before it is whole."""
        evaluates = settings.get("run_evals", True) and settings.get("num_evals", 1) > 0
        return {"reset", "epoch", *(["evaluation"] if evaluates else [])}

    def compiled_twice(self, settings: Mapping[str, Any]) -> set[str]:
        """Since pmap is made of jit, a first call's arrays are placed unlike the later calls'."""
        import jax

        evals = settings.get("num_evals", 1)
        epochs = max(evals - 1, 1) * max(settings.get("num_resets_per_eval", 0), 1)
        calls = {"training_epoch": epochs, "evaluation": evals}
        return {name for name, n in calls.items() if n > 1 and jax.__version_info__ >= (0, 8)}

    @contextlib.contextmanager
    def on_shapes(self) -> Iterator[None]:
        """Stand-ins for the two steps that handle device buffers themselves."""
        import jax
        import jax.numpy as jnp

        def replicate(tree: Any, devices: Any) -> Any:
            return jax.tree.map(lambda x: jnp.stack([x] * len(devices)), tree)

        def first(tree: Any) -> Any:
            return jax.tree.map(lambda x: x[0], tree)

        with (
            patched(jax, "device_put_replicated", replicate),
            patched(importlib.import_module(self.module), "_unpmap", first),
        ):
            yield


_SHARED = {
    "reset": ("reset", "reset"),
    "training_epoch": ("training_epoch", "epoch"),
    "generate_eval_unroll": ("evaluation", "evaluation"),
}
ADAPTERS = {
    "ppo": Adapter(
        TRAINER_MODULES["ppo"],
        {**_SHARED, "reset_fn_donated_env_state": ("reset between epochs", "reset")},
    ),
    "sac": Adapter(
        TRAINER_MODULES["sac"],
        {
            **_SHARED,
            "init": ("replay buffer set-up", "replay"),
            "prefill_replay_buffer": ("prefill_replay_buffer", "other"),
        },
    ),
}


@contextlib.contextmanager
def patched(owner: Any, name: str, value: Any) -> Iterator[None]:
    missing = object()
    before = vars(owner).get(name, missing)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if before is missing:
            delattr(owner, name)
        else:
            setattr(owner, name, before)


def bridge() -> None:
    """Brax up to 0.14.2 calls `jax.device_put_replicated`, which jax 0.10 removed."""
    import jax
    import numpy as np

    if jax.__version_info__ < (0, 10) or "device_put_replicated" in vars(jax):
        return

    def device_put_replicated(tree: Any, devices: Any) -> Any:
        mesh = jax.sharding.Mesh(np.array(devices), ("i",))
        sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("i"))
        return jax.tree.map(
            lambda x: jax.device_put(jax.numpy.stack([x] * len(devices)), sharding), tree
        )

    jax.device_put_replicated = device_put_replicated
