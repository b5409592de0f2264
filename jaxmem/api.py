"""jaxmem from Python, for scripts and notebooks."""

import functools
import inspect
import io
import pickle
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .core.errors import BadInput, CannotTell, DoesNotFit
from .core.finding import Finding
from .core.plan import Plan
from .job.job import Job

if TYPE_CHECKING:
    from .record.model import Record


@dataclass(frozen=True, repr=False)
class Preflight:
    """A job that fits. The peaks are the larger of estimate and trial, in bytes."""

    verdict: str
    host_peak_bytes: int
    device_peak_bytes: int | None
    findings: list[Finding]
    _record: "Record" = field(compare=False)

    def __repr__(self) -> str:
        return _as_text(self._record)

    def _repr_markdown_(self) -> str:
        from .report import markdown, summary
        from .report.blocks import Section

        return markdown.render("jaxmem preflight", [Section("", summary.summary(self._record))])


def preflight(
    train_fn: Callable[..., Any] | None = None,
    /,
    *,
    host_memory: str | int | None = None,
    device_memory: str | int | None = None,
    device: str | None = None,
    margin: str | float = "10%",
    assume_steady: bool = False,
    allow_writes: bool = False,
    **settings: Any,
) -> Preflight:
    """Check that `train_fn(**settings)` fits, as `jaxmem check` would, without training here.

    `train_fn` is Brax's `ppo.train` (the default) or `sac.train`, any other function, or a
    `functools.partial` of one. Brax's need `environment` among their arguments. The work is done in a
    watched child process, so this process's JAX is left as it is, and the job's writes are thrown
    away unless `allow_writes` is set.

    Raises:
        DoesNotFit: It needs more than the budget.
        CannotTell: It failed by itself, or not all of it was seen.
        BadInput: A setting is unknown or illegal, or the job cannot be copied to a child.
    """
    from .commands.check import check
    from .core.sizes import parse_margin
    from .job.options import Options
    from .job.target import Target
    from .machine.allocator import PREALLOCATE
    from .report.progress import Progress
    from .report.summary import judgement_of

    job = _job_of(train_fn, settings)
    with (
        tempfile.NamedTemporaryFile(prefix="jaxmem-", suffix=".pkl") as file,
        Progress() as progress,
    ):
        _copy_out(job, file)
        options = Options(
            Target("pickle", _name_of(job), file.name),
            # This process may hold most of the card already.
            environ=_jax_configuration() | ({} if device else {PREALLOCATE: "false"}),
            host_memory=_size_text(host_memory),
            device_memory=_size_text(device_memory),
            device=device,
            margin=parse_margin(str(margin)),
            assume_steady=assume_steady,
            allow_writes=allow_writes,
            keeps_record=False,
        )
        record = check(options, progress).record
    if not record.finished:
        raise KeyboardInterrupt
    if record.verdict != "fits" or record.point is None:
        raise (DoesNotFit if record.verdict == "too-large" else CannotTell)(_as_text(record))
    host, *card = judgement_of(record, record.point).uses
    return Preflight("fits", host.needed, card[0].needed if card else None, record.findings, record)


def estimate(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Plan:
    """The plan of `fn(*args, **kwargs)` on the default device. It compiles and runs nothing else.

    Arguments are arrays or `jax.ShapeDtypeStruct`s, in any pytree. A function that is already
    jitted keeps its static and donated arguments.
    """
    import jax

    from .worker.executables import plan_of

    if not callable(fn):
        raise BadInput(f"estimate needs a function, not {fn!r}.")
    staged = fn if hasattr(fn, "lower") else jax.jit(fn)
    return plan_of(staged.lower(*args, **kwargs).compile().memory_analysis())


def _job_of(train_fn: Any, settings: dict[str, Any]) -> Job:
    from .trainers import TRAINERS

    positional: tuple[Any, ...] = ()
    while isinstance(train_fn, functools.partial):
        settings, positional = {**train_fn.keywords, **settings}, (*train_fn.args, *positional)
        train_fn = train_fn.func
    if train_fn is not None and not callable(train_fn):
        raise BadInput("preflight takes the trainer first, and the env as environment=env.")
    trainer = train_fn or "ppo"
    for name, known in TRAINERS.items():
        if trainer is getattr(sys.modules.get(str(known.module)), "train", None):
            trainer = name
    named = (
        dict(inspect.signature(train_fn).bind_partial(*positional).arguments) if positional else {}
    )
    if "environment" in (named := {**named, **settings}):
        if isinstance(trainer, str):
            named.pop("progress_fn", None)  # a notebook's plots must not be drawn by a trial
        return Job(named.pop("environment"), named, trainer)
    if isinstance(trainer, str):
        raise BadInput("preflight needs the env, as in preflight(train_fn, environment=env).")
    return Job(None, settings, functools.partial(trainer, *positional) if positional else trainer)


def _name_of(job: Job) -> str:
    if job.env is not None:
        return type(job.env).__name__
    return getattr(getattr(job.trainer, "func", job.trainer), "__name__", "a function")


def _copy_out(job: Job, file: Any) -> None:
    import cloudpickle

    try:
        pickle.dump(sys.path, file)
        cloudpickle.dump(job, file)
        file.flush()
    except Exception as error:
        raise BadInput(
            f"The job cannot be copied to a child process ({error}). Check the script that builds"
            " it with `jaxmem check -- python train.py`."
        ) from error


def _jax_configuration() -> dict[str, str]:
    """What `jax.config.update` may have changed here that changes a plan."""
    config = getattr(sys.modules.get("jax"), "config", None)
    names = (
        "enable_x64",
        "default_matmul_precision",
        "platforms",
        "default_prng_impl",
        "num_cpu_devices",
    )
    values = {name: getattr(config, f"jax_{name}", None) for name in names}
    return {f"JAX_{name.upper()}": str(v) for name, v in values.items() if v and v != -1}


def _size_text(size: str | int | None) -> str | None:
    return None if size is None else str(size)


def _as_text(record: "Record") -> str:
    from .report import summary, terminal

    text = io.StringIO()
    terminal.show(summary.summary(record), text)
    return text.getvalue().strip()
