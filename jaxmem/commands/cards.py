"""Which card: `check` or `probe` on each of several, each with a record in a folder of its own."""

import copy
import re
from collections.abc import Callable
from dataclasses import dataclass, fields

from ..job.options import Options
from ..record.model import CardAnswer, Record
from ..sizing.accounts import uses
from ..sizing.evidence import Evidence
from .session import Kind, Listener, Session

Command = Callable[[Options, Listener], Session]
_OF_ALL_CARDS = {"created", "points", "focus", "cards", "answers", "chosen", "finished"}


def on_each_card(kind: Kind, options: Options, listener: Listener, command: Command) -> Session:
    """The session of `command` itself, unless --device names several cards."""
    if len(options.cards) < 2:
        return command(options, listener)
    session = Session(kind, options, listener)
    with session.recording() as record:
        done: dict[str, Record] = {}
        for word, device in zip(options.cards, session.devices, strict=True):
            name = device.card or "cpu"
            key = name if not device.is_here else f"{name} here" if device.card else name
            folder = session.store.folder and session.store.folder / _slug(key)
            if key not in done:
                own = _on(word, options)
                own.out = folder
                done[key] = command(own, _Named(name, listener)).record
                record.cards[name] = done[key].budget
                record.points += filter(None, [done[key].point])
            record.answers.append(_answer(name, done[key], folder.name if folder else None))
            session.save()
            if not done[key].finished:
                raise KeyboardInterrupt
        _conclude(record, list(done.values()))
    return session


def _slug(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower())


def _on(card: str, options: Options) -> Options:
    own, flags = copy.deepcopy(options), options.budget_flags
    pairs = [pair for pair in zip(flags[::2], flags[1::2], strict=True) if pair[0] != "--device"]
    own.device, own.budget_flags = card, [*sum(pairs, ()), "--device", card]
    return own


def _answer(name: str, record: Record, folder: str | None) -> CardAnswer:
    verdict = record.verdict or "unknown"
    answer = CardAnswer(name, verdict, record.reason, record.safe, record.nearest, folder)
    answer.total = record.budget.device.total if record.budget.device else None
    if point := record.point:
        accounts = uses(Evidence(point, record.trial_of(point)), record.budget)
        # The pool is what tells cards apart, unless another account is the one that overflows.
        over = [use for use in accounts if use.share > 1] if verdict == "too-large" else []
        shown = over or accounts
        use = next((use for use in shown if use.account == "device"), shown[0])
        answer.account, answer.peak, answer.limit = use.account, use.needed, use.limit
    return answer


def _conclude(record: Record, records: list[Record]) -> None:
    """The smallest card that fits speaks for all; if none does, the largest that might."""
    by_size = sorted(records, key=lambda it: it.budget.device.total if it.budget.device else 0)
    # The CPU is the answer only if no card is.
    fitting = sorted(
        (it for it in by_size if it.verdict == "fits"), key=lambda it: not it.budget.device
    )
    unsure = [it for it in by_size if it.verdict == "unknown"]
    best = fitting[0] if fitting else (unsure or by_size)[-1]
    record.chosen = best.budget.device.card if best.budget.device else "cpu"
    record.focus = next((n for n, it in enumerate(record.points) if it is best.point), None)
    for name in {field.name for field in fields(Record)} - _OF_ALL_CARDS:
        setattr(record, name, getattr(best, name))


@dataclass
class _Named:
    """Says which card the progress is about."""

    card: str
    listener: Listener

    def status(self, activity: str, detail: str) -> None:
        self.listener.status(f"{self.card}: {activity}", detail)

    def say(self, text: str) -> None:
        self.listener.say(text)

    def warn(self, text: str) -> None:
        self.listener.warn(f"{self.card}: {text}")
