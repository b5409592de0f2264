"""One watched run of a job, from its start to its outcome."""

import contextlib
import os
import selectors
import signal
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from ..core.budget import Budget
from ..machine import nvml
from ..machine.host import Host
from ..record.messages import CHANNEL, Task
from ..record.model import Run
from ..record.recorder import Recorder
from ..record.timeline import Sample
from .events import Happenings
from .outcomes import conclude
from .process import Output, Process
from .switchboard import Event, Peer, Switchboard
from .tree import Tree
from .watchdog import GRACE_SECONDS, Alarm, Reading, Watchdog

_SAMPLE_SECONDS = 0.5
_MAPPINGS_SECONDS = 15.0


@dataclass
class Launch:
    argv: list[str]
    task: Task
    environ: Mapping[str, str]
    budget: Budget
    gpus: list[nvml.Gpu] = field(default_factory=list)
    output: Output = "log"
    stops: bool = True
    timeout: float | None = None
    explains: bool = False  # whether the gate attributes large programs that it lets through


class Watch:
    """Use it in a `with` block, and drive it with `until`. `run` is complete after the block."""

    def __init__(
        self, launch: Launch, run: Run, recorder: Recorder, tick: Callable[["Watch"], None]
    ):
        self.launch, self.run, self.recorder, self._tick = launch, run, recorder, tick
        self.host = Host()
        real = launch.task.mode == "train"
        # WSL lets allocations spill past the card, so there nothing else would ever stop them.
        self.watchdog = Watchdog.of(launch.budget, real, guards_card=self.host.is_wsl)
        self.seen = Happenings(self)
        self.alarm: Alarm | None = None
        self.ended_by: str | None = None  # "timeout" or "enough", if this side ended it
        self.over = False
        self.started = self.step_started = time.monotonic()
        self._kill_at: float | None = None
        self._window = 0
        self._read_at = self._sample_at = self._mappings_at = self._over_at = 0.0
        self._card_free: int | None = None
        self._gpus = launch.gpus
        self._cards: object = None
        self._read_card()
        self._kills_before = self.host.oom_kills()
        self._selector = selectors.DefaultSelector()
        self._board = Switchboard(self._selector, launch.task, self._on_event)
        self.process = Process(
            launch.argv, launch.environ, self._board.name, not real, launch.output
        )
        self.tree = Tree(self.process.keeper.pid)
        self._selector.register(self.process.report, selectors.EVENT_READ, self._on_report)
        if self.process.keeper.stdout:
            self._selector.register(
                self.process.keeper.stdout, selectors.EVENT_READ, self._on_output
            )

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def until(self, done: Callable[[], object] = lambda: False) -> None:
        """Watch until `done()` or the job's end. The timeout runs from this call."""
        self.step_started = time.monotonic()
        while not self.over and not done():
            self._turn()

    def close(self) -> None:
        """End a trial that still runs, and name the outcome. A real run is never ended here."""
        if self.run.outcome is not None:
            return
        is_trial = self.launch.task.mode != "train"
        if not self.over and is_trial:
            self.read()
            self.ended_by = self.ended_by or (None if self.alarm else "enough")
            self._kill_at = 0
            self.until()
        if self.over:
            if is_trial and self.process.status is None:
                self.tree.adopt_orphans(CHANNEL, self._board.name)
            if is_trial or self._kill_at is not None:  # the keeper may have been killed first
                self.tree.signal(signal.SIGKILL)
            while self._serve(0) and self.elapsed < self._over_at + 2:
                pass
            self.process.keeper.wait()
        self._sample()
        conclude(self, self.host.oom_kills() > self._kills_before)
        self.recorder.event(self.elapsed, "end", outcome=self.run.outcome, detail=self.run.detail)
        self._board.close()
        self._selector.close()
        self.process.close()
        self.recorder.close()

    def read(self, exact: bool = False) -> Reading:
        reading = Reading(self.tree.used(exact), self.host.room(), self._card_free)
        if not exact and len(self.tree.members) > 1 and self.watchdog.alarm(reading):
            return self.read(exact=True)  # the count of shared pages may be out of date
        self._window = max(self._window, reading.used)
        self.run.host_peak = max(self.run.host_peak, reading.used, self.tree.high_water)
        peaks, phase = self.run.phase_peaks, self.seen.phase_kind
        peaks[phase] = max(peaks.get(phase, 0), reading.used)
        return reading

    def stop(self, alarm: Alarm, after: float = 0) -> None:
        if self.alarm is None:
            self.alarm = alarm
            self.recorder.event(self.elapsed, "alarm", reason=alarm.reason)
        if not self.launch.stops:
            return
        if alarm.action == "kill":
            self._kill_at = min(self._kill_at or float("inf"), time.monotonic() + after)
        elif self._kill_at is None:
            self.tree.signal(signal.SIGTERM)
            self._kill_at = time.monotonic() + GRACE_SECONDS

    def use_cards(self, setting: str | None, ordinals: list[int]) -> None:
        """Read only the cards that the job runs on. It may have chosen them itself."""
        if self.launch.gpus and (setting, ordinals) != self._cards:
            self._cards, visible = (setting, ordinals), nvml.visible(nvml.survey().gpus, setting)
            self._gpus = [gpu for ordinal, gpu in enumerate(visible) if ordinal in ordinals]
        self._read_card()

    def guard_card(self) -> None:
        self.watchdog = replace(self.watchdog, guards_card=True)

    def _turn(self) -> None:
        now = time.monotonic()
        if now >= self._read_at:
            reading = self.read()
            self._read_at = now + self.watchdog.interval(reading)
            if alarm := self.watchdog.alarm(reading):
                self.stop(alarm)
                self._read_at += 0 if self.launch.stops else 0.1
        timeout = self.launch.timeout
        if timeout and now - self.step_started > timeout and not self.ended_by:
            self._time_out()
        if self._kill_at is not None and time.monotonic() >= self._kill_at:
            self.tree.signal(signal.SIGKILL)
            self._read_at = now + 0.02
        if now >= self._sample_at:
            self._sample()
            self._tick(self)
        self._serve(max(0, self._read_at - time.monotonic()))

    def _serve(self, wait: float) -> bool:
        ready = self._selector.select(wait)
        for key, _ in ready:
            key.data()
        return bool(ready)

    def _time_out(self) -> None:
        self.ended_by = "timeout"
        if self.launch.task.mode == "train":
            self.tree.signal(signal.SIGTERM)
            self._kill_at = time.monotonic() + GRACE_SECONDS
            return
        for peer in self._board.peers:  # the hook answers with the stack, which shows the hang
            with contextlib.suppress(OSError):
                os.kill(peer.pid, signal.SIGUSR2)
        self._kill_at = time.monotonic() + 0.5

    def _read_card(self) -> int | None:
        known = [free for gpu in self._gpus if (free := nvml.free_now(gpu)) is not None]
        self._card_free = min(known, default=None)
        return self._card_free

    def _sample(self) -> None:
        now, pool = time.monotonic(), self.seen.pool
        outside = mappings = None
        free, reserved = self._read_card(), pool.get("reserved")
        if free is not None and reserved is not None and self.launch.budget.device:
            outside = max(0, self.launch.budget.device.total - free - reserved)
            self.run.outside_peak = max(self.run.outside_peak or 0, outside)
        if now >= self._mappings_at:
            mappings, self._mappings_at = self.tree.mappings(), now + _MAPPINGS_SECONDS
        if self._window:
            sample = Sample(
                round(self.elapsed, 2), self._window, pool.get("in_use"), outside, mappings
            )
            self.recorder.sample(sample)
        self._window, self._sample_at = 0, now + _SAMPLE_SECONDS

    def _on_event(self, event: Event, peer: Peer) -> None:
        self.seen.handle(event, peer)

    def _on_report(self) -> None:
        if self.process.read_report():
            return
        self._selector.unregister(self.process.report)
        self.over, self._over_at = True, self.elapsed

    def _on_output(self) -> None:
        pipe = self.process.keeper.stdout
        assert pipe is not None
        if chunk := os.read(pipe.fileno(), 1 << 16):
            self.recorder.output(chunk)
        else:
            self._selector.unregister(pipe)
