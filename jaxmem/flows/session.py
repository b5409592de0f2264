"""One command's record, and the children that it starts."""

import contextlib
import dataclasses
import datetime
import shlex
from collections.abc import Iterator
from typing import Any, Literal

import platformdirs

from .. import __version__
from ..core.budget import Limit
from ..core.errors import BadInput, CannotTell
from ..core.sizes import format_size
from ..job.config import ENVIRON_PREFIXES
from ..job.target import Target
from ..machine import versions
from ..machine.host import Host, require_linux
from ..record.messages import Choices, Mode, Task
from ..record.model import Record, Run
from ..record.privacy import Scrubber
from ..record.store import Store
from ..record.timeline import Timeline
from ..supervise.process import WORKER
from ..supervise.watch import Launch, Watch
from .options import DEFAULT_TIMEOUT, Listener, Options
from .placement import place

Kind = Literal["estimate", "check", "probe", "run"]


class Session:
    def __init__(self, kind: Kind, options: Options, listener: Listener) -> None:
        require_linux()
        self.options, self.listener, self.host = options, listener, Host()
        self.cards: list[str | None] = [*options.device.split(",")] if options.device else [None]
        if len(self.cards) > 1 and kind != "estimate":
            raise BadInput("Only `jaxmem estimate` compares several cards. Name one.")
        self.placements = [place(options, card, kind) for card in self.cards]
        self.placement = self.placements[0]
        self.activity = ""
        self.timelines: dict[str, Timeline] = {}
        environ = self.placement.environ
        self.record = Record(
            kind,
            options.target.text,
            self.placement.budget,
            jaxmem=__version__,
            created=datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
            command=options.command,
            machine=self.host.summary(),
            versions=versions.installed(),
            environ={k: v for k, v in environ.items() if k.startswith(ENVIRON_PREFIXES[:3])},
            notes=list(self.placement.notes),
        )
        self.store = Store(Scrubber([*options.command, *options.target.argv]), listener.warn)

    @contextlib.contextmanager
    def recording(self) -> Iterator[Record]:
        """Whatever ends the block, what was measured is on disk afterwards."""
        record = self.record
        if self.options.keeps_record:
            self.store.claim(self.options.out, self.options.target.slug, record.kind != "run")
        self.save()
        try:
            yield record
            record.finished = True
        except CannotTell as error:
            record.verdict, record.reason, record.finished = "unknown", str(error), True
        except KeyboardInterrupt:
            record.verdict, record.reason = "unknown", "Interrupted. What was measured is kept."
        except BadInput:
            if not record.points and not any(
                run.purpose == "train" and run.completed for run in record.runs
            ):
                self.store.discard()
            raise
        finally:
            self.save()

    def save(self) -> None:
        self.store.save(self.record)

    def note(self, text: str) -> None:
        if text not in self.record.notes:
            self.record.notes.append(text)

    def start(self, mode: Mode, target: Target, choices: Choices, **launch: Any) -> Watch:
        options, placement = self.options, self.placement
        device = placement.budget.device
        task = Task(mode, dataclasses.asdict(target), choices, autotune=not self.host.is_wsl)
        if device:
            task.pool_limit = device.pool.bytes
            if placement.card:
                task.target_config = placement.card.target_config(device.pool.bytes)
        if options.cache:
            task.cache = str(platformdirs.user_cache_path("jaxmem") / "plans")
        environ, timeout = dict(placement.environ), options.timeout
        if mode == "train":
            if self.store.folder:
                task.policy_path = str(self.store.folder.resolve() / "policy.pkl")
        else:
            environ.update(WANDB_MODE="disabled", PYTHONUNBUFFERED="1", PYTHONFAULTHANDLER="1")
            timeout = timeout or DEFAULT_TIMEOUT
        purpose = "trial" if mode == "observe" else mode
        run = Run(f"{len(self.record.runs) + 1:02}-{purpose}", purpose)
        recorder = self.store.recorder(run.name)
        self.record.runs.append(run)
        self.timelines[run.name] = recorder.timeline
        self.save()
        argv = target.argv or WORKER
        plan = Launch(
            argv, task, environ, placement.budget, placement.gpus, timeout=timeout, **launch
        )
        return Watch(plan, run, recorder, self._tick)

    def finish(self, watch: Watch) -> Run:
        watch.close()
        self.adopt_pool(watch)
        self.record.versions = watch.seen.versions or self.record.versions
        self.save()
        if watch.seen.bad_input:
            raise BadInput(watch.seen.bad_input)
        return watch.run

    def adopt_pool(self, watch: Watch) -> None:
        """A script can set the allocator's variables itself, so its pool has the last word."""
        budget, limit = self.placement.budget, watch.seen.pool.get("limit")
        card = budget.device
        if not card or not limit or abs(limit / card.pool.bytes - 1) < 0.001:
            return
        if limit < card.pool.bytes or not self.options.device_memory:
            card = dataclasses.replace(card, pool=Limit(limit, "as the job's allocator reports it"))
            self.placement.budget = self.record.budget = dataclasses.replace(budget, device=card)

    def suggest(self, command: str, *flags: str, job_flags: bool = True) -> str:
        """A jaxmem command for the same job and budget."""
        options = self.options
        words = [*(options.job_flags if job_flags else []), *options.budget_flags, *flags]
        parts = [shlex.join(words), options.target.shell_words]
        return " ".join(
            filter(None, ["jaxmem", command, *(parts if options.target.argv else parts[::-1])])
        )

    def _tick(self, watch: Watch) -> None:
        while watch.seen.warnings:
            warning = watch.seen.warnings.pop(0)
            if warning not in self.record.notes:
                self.listener.warn(warning)
            self.note(warning)
        if watch.launch.output == "log" and watch.recorder.timeline.samples:
            held = format_size(watch.recorder.timeline.samples[-1].host)
            self.listener.status(f"{self.activity}: {watch.seen.phase}".strip(": "), held)
