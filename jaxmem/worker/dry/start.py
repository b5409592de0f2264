"""Start a dry run when JAX starts its backends, and keep the supervisor's copy of its ledger fresh."""

import atexit
import itertools
import os
import threading
import time

import jax

from ...machine.allocator import VISIBLE
from ...protocol import LedgerSoFar, PassEnded, Task, Traced
from .. import memory
from ..link.channel import send
from ..private import cards
from ..probing.probes import probes
from ..proving.recording import Recorder
from . import neighbours
from .arrays import Transfers, collect
from .calls import Calls
from .compiling import Compiling
from .kept import Kept
from .ledger.book import Book
from .lowering import Lowering
from .naming import ThisProcess
from .reads import Reads
from .state import DryRun
from .warp_arrays import held

_PERIOD, _LONGEST_PERIOD = 0.5, 1.5
_LONGEST_WAIT = 10.0  # a signal handler may end the job while it holds what a report needs


def start(task: Task) -> None:
    # A hit in JAX's own cache would hide the compiler's heap, which a first run has to pay.
    jax.config.update("jax_enable_compilation_cache", False)
    cards.prepare(task)
    targets = cards.find(task)
    run, pid, leave = DryRun(task, Book(ThisProcess()), targets), os.getpid(), os._exit
    run.players = jax.devices()[0].client if targets else None
    run.recorder = Recorder() if task.case.plain_forms is not None else None
    for part in (Lowering, Compiling, Transfers, Calls, Reads):
        part(run).install()
    probes.plan, kept = task.plan, Kept(run)
    probes.use(kept)
    if run.cards:
        cards.disguise(run)

    reporting = threading.RLock()

    def report() -> None:
        if os.getpid() != pid:  # a forked child has a copy of the book, and no use for it
            return
        # The last report must wait for one that is under way, which would be lost or come late.
        has_its_turn = reporting.acquire(timeout=_LONGEST_WAIT)
        try:
            _report(run, kept)
        finally:
            if has_its_turn:
                reporting.release()

    def report_the_end() -> None:
        report()
        if os.getpid() == pid:
            neighbours.note_what_is_left()
            send(PassEnded(probes.so_far()))

    def keep_reporting() -> None:
        cost = 0.0  # asking malloc about a large heap can take a tenth of a second
        for turn in itertools.count():
            calls = run.book.calls
            if calls:
                time.sleep(min(max(_PERIOD, 20 * cost), _LONGEST_PERIOD))
            else:  # the first call tells a trainer from a helper, so it is reported at once
                run.book.was_called.wait(_PERIOD)
            if run.book.calls != calls or turn % 4 == 0:  # a report holds up the compiler's malloc
                started = time.thread_time()
                report()
                cost = time.thread_time() - started

    def report_and_leave(status: int) -> None:
        report_the_end()
        leave(status)

    report()
    atexit.register(report_the_end)
    os.register_at_fork(after_in_child=lambda: setattr(run.book, "lock", threading.RLock()))
    os._exit = report_and_leave  # type: ignore[assignment]
    threading.Thread(target=keep_reporting, daemon=True, name="jaxmem").start()


def _report(run: DryRun, kept: Kept) -> None:
    collect()
    ledger, gaps = run.book.so_far(), [*run.gaps, *kept.gaps(), *neighbours.gaps]
    if loop := next((it for it in list(probes.loops) if it.done), None):
        ledger.turn, ledger.turns = loop.done, loop.length
    ledger.gaps, ledger.site = sorted(gaps, key=str), ThisProcess().site()
    ledger.held = memory.heap_in_use() + run.book.unbacked + run.book.pool
    ledger.untouched, ledger.heaps = (
        0 if memory.reserved.are_counted else memory.untouched(),
        dict(ledger.heaps),
    )
    ledger.in_use = memory.rss() + run.book.skipped_compile_heap + run.book.unbacked
    ledger.warp, ledger.visible = held.peak, os.environ.get(VISIBLE)
    send(LedgerSoFar(ledger))
    if run.recorder:
        send(Traced(run.recorder.news()))
