"""`fix`: make the job fit, and hand over the patch."""

import contextlib
import os
import shlex
from dataclasses import replace
from functools import partial

from ..core.errors import BadInput, CannotTell
from ..core.paths import is_within
from ..core.sizes import format_size
from ..findings.sized_job import names_of, total
from ..job.options import Options
from ..machine import allocator
from ..machine.cards import Card, catalogue
from ..source.patches import Text, patch
from . import check
from .curing import Search, State
from .session import Session
from .study import Decision, Result

PATCH = "fix.patch"
_SEARCH = "the search"  # the topic of its note
_MOST_CARDS = 3


def prepared(options: Options) -> Options:
    if len(options.cards) > 1:
        raise BadInput("A patch is for one kind of device. Name one.")
    return check.prepared(options)


def decide(session: Session) -> Decision:
    given = session.estimate(session.options.case, "given")
    search = Search(session, given, partial(_keep_the_news, session))
    if search.start.fits or given.evidence.estimate.at_least:
        return check.decide(session)
    if given.judgement.verdict == "too-large":
        given = session.examine(given.case, "given")
    found = given.judgement
    decision = Decision(found.verdict, found.reason, found.gaps, given)
    # Only a trial shows whether a library stores the values that it has fused, and so needs a cure.
    if found.wants_trial and search.start.patient.job.estimate is not given.evidence.estimate:
        decision = check.decide(session)
    if decision.verdict == "fits" and decision.has_room:
        return decision
    session.before_curing(decision)
    best = search.proved()
    session.forget_note(_SEARCH)
    if not best:
        if (decision := check.decide(session)).verdict != "fits":
            session.note(_what_else(search), _SEARCH)
        return decision
    result = session.examine(best.result.case, "given")
    if result.judgement.wants_trial:
        result = session.trial(result.case, "given")
    found = result.judgement
    proof = "to rounding" if any(it.rounds for it in best.cures) else "exactly"
    session.advise(cures=[step.applied for step in best.steps], proof=proof)
    if found.verdict == "fits":
        _hand_over(session, best)
    return Decision(found.verdict, found.reason, found.gaps, result, has_room=True)


def advise(session: Session, result: Result) -> None:
    check.advise(session, result)
    if result.judgement.verdict != "too-large":
        return
    if session.study.advice.next_command is None:
        session.advise(next_command=session.options.suggest("probe"))
    if card := _larger_card(session, result):
        session.note(f"As it is, the job fits the {card.name}: --device {card.word}.")


def _keep_the_news(session: Session, search: Search) -> None:
    session.advise(tried=list(search.tried.values()))
    if search.lowest.steps:
        session.note(f"{_lowest(search.lowest)} That is not proved to keep the results.", _SEARCH)
    session.save()


def _hand_over(session: Session, best: State) -> None:
    case, options, store = best.result.case, session.options, session.store
    steps, edits = [], [it for it in case.edits if it.kind == "lines"]
    cells = ""
    if notebook := case.target.notebook:
        for edit in [it for it in edits if it.path == notebook.script]:
            if not notebook.can_take(edit.value):  # at the size that the search has come to
                raise BadInput(f"The change cannot be put into the cells of {notebook.name}.")
            text, cells = notebook.changed(edit.value)
            edits[edits.index(edit)] = Text(os.path.realpath(notebook.path), text).as_edit()
    if edits:
        is_here = all(is_within(it.path, os.getcwd()) for it in edits)
        root = (
            os.getcwd()
            if is_here
            else os.path.commonpath([os.path.dirname(it.path) for it in edits])
        )
        store.write(PATCH, patch(edits, root))
        shown = patch([it for it in edits if not it.path.endswith(".ipynb")], root)
        session.advise(patch=cells + shown.decode(errors="replace"))
        if store.folder and PATCH in store.written:
            path = store.folder / PATCH
            there = ["-C", os.path.relpath(root), "apply", os.path.relpath(path.resolve(), root)]
            steps.append(shlex.join(["git", *(["apply", str(path)] if is_here else there)]))
    if (case.chunk, case.tile) != (options.case.chunk, options.case.tile) or case.environ:
        overrides = replace(options.overrides, chunk=case.chunk, tile=case.tile)
        train = options.suggest("run", overrides=overrides, cards=())
        steps += [" ".join([*allocator.as_a_prefix(case.environ), train])] if train else []
        if notebook and case.environ:
            named = ", ".join(allocator.as_a_prefix(case.environ))
            session.note(f"Set this with %env in the first cell, before JAX starts: {named}.")
    session.advise(next_command=" && ".join(steps) or None)
    session.advise(environ=case.environ, chunk=case.chunk, tile=case.tile)


def _lowest(state: State) -> str:
    cures = " and ".join(it.how for it in state.cures)
    return f"The lowest peak reached was {format_size(state.peak())}" + (
        f", if you {cures}." if cures else "."
    )


def _what_else(search: Search) -> str:
    failed = sum(it.outcome == "failed" for it in search.tried.values())
    if failed:
        return (
            f"{failed} of the {len(search.tried)} changes that were tried failed with an error, so"
            f" one of those may still work if it is made by hand. {_lowest(search.lowest)}"
        )
    holders = search.lowest.patient.job.holders
    own = [*holders.held, *(it for it in holders.made if {"result", "copy"} & {*it.traits})]
    own.sort(key=lambda it: -it.bytes)
    said = f"No change that keeps the results was enough. {_lowest(search.lowest)}"
    if total(holders.buffers) - total(own) < search.lowest.patient.excess:
        said += f" Of that, {format_size(total(own))} is the job's own state and results"
        said += f" ({names_of(own)}), which no tiling shrinks." if own else "."
    return f"{said} It needs a smaller size, a lighter optimiser, shards or a larger card."


def _larger_card(session: Session, result: Result) -> Card | None:
    """The smallest on which all the job's passes fit."""
    budget, estimate = session.device.budget, result.evidence.estimate
    if (
        not budget.device
        or session.options.device_memory
        or result.judgement.leading.account == "host"
    ):
        return None
    needed, share = estimate.pool_needed, budget.device.pool.bytes / budget.device.total
    cards = sorted(catalogue(), key=lambda it: it.memory_bytes)
    for _ in range(_MOST_CARDS):
        cards = [it for it in cards if budget.less_margin(int(it.memory_bytes * share)) >= needed]
        if not cards:
            return None
        session.listener.say(f"Trying the job on the {(card := cards.pop(0)).name}")
        with contextlib.suppress(BadInput, CannotTell):
            there = session.on_another_card(card.word)
            if there.judgement.verdict == "fits":
                return card
            found = there.evidence.estimate
            if needed < (more := found.pool_needed + found.unseen("device")):
                needed = more
                continue
        return None  # no larger card would close its gaps
    return None
