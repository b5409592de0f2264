"""What every job command does at its end: write the reports, print the result, and exit."""

import json
import shlex
import signal
import sys
from typing import NoReturn

import typer

from ..commands.session import Session
from ..core.outcome import VERDICT_STATUS
from ..record.store import open_record
from ..report import terminal
from ..report.as_json import as_json
from ..report.blocks import Block, Paragraph
from ..report.documents import document
from ..report.summary import summary

_stopped_by = [signal.SIGINT]


def interrupt_on_termination() -> None:
    """SIGTERM and SIGHUP end a command as Ctrl-C does, with its record in order."""

    def interrupt(number: int, _: object) -> None:
        _stopped_by[0] = signal.Signals(number)
        raise KeyboardInterrupt

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, interrupt)


def finish(session: Session, wants_json: bool, status: int | None = None) -> NoReturn:
    record, store = session.record, session.store
    folder = str(store.folder) if store.folder and "record.json" in store.written else None
    if store.folder and folder and record.kind == "probe":
        opened = open_record(store.folder)  # as it was stored, with its secrets masked
        store.write("report.md", document(opened, None, "md"))
        store.write("report.html", document(opened, None, "html"))
    if wants_json:
        print(json.dumps(as_json(record, folder)))
    else:
        blocks: list[Block] = summary(record)
        if store.written:
            blocks.append(Paragraph(f"{', '.join(store.written)} in {store.folder}", "Wrote"))
        if folder:
            blocks.append(
                Paragraph(record.next_command or f"jaxmem report {shlex.quote(folder)}", "Next:")
            )
        # Under `run`, stdout is the job's.
        terminal.show(blocks, sys.stderr if record.kind == "run" else sys.stdout)
    if status is None:
        status = (
            VERDICT_STATUS[record.verdict or "fits"] if record.finished else 128 + _stopped_by[0]
        )
    raise typer.Exit(status)
