"""Work that runs side by side is all done, and gives way when RAM runs short."""

import os
import threading
from types import SimpleNamespace

import pytest

from jaxmem.commands.tracings import Tracings
from jaxmem.machine.host import Host
from jaxmem.measure import company


@pytest.fixture(autouse=True)
def _a_machine(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3})
    monkeypatch.setattr(Host, "room", lambda _: 1000)


def test_works_overlap():
    meeting, done = threading.Barrier(3, timeout=20), []
    company.side_by_side([lambda: done.append(meeting.wait())] * 3)
    assert sorted(done) == [0, 1, 2]


def test_on_one_core_they_take_turns(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    threads = []
    company.side_by_side([lambda: threads.append(threading.current_thread())] * 3)
    assert threads == [threading.current_thread()] * 3


def test_work_that_sees_ram_run_short_is_done_again_alone():
    threads = []

    def large():
        company.require_leave(room=499)
        threads.append(threading.current_thread())

    company.side_by_side([lambda: None, large])
    assert threads == [threading.current_thread()]


def test_an_error_beside_is_the_commands():
    with pytest.raises(ZeroDivisionError):
        company.side_by_side([lambda: None, lambda: 1 / 0])


def test_work_that_needs_over_half_of_the_ram_waits_its_turn():
    beside = company.Beside(lambda: "done")
    assert not beside.start(is_a_guess=False, needs=501)
    assert beside.if_done() is None


@pytest.mark.parametrize("idle", [0, 3])
def test_a_proofs_runs_are_made_once_and_a_wrong_guess_costs_nothing(monkeypatch, idle):
    monkeypatch.setattr(company, "_idle_cores", lambda: idle)
    given, guessed, cured = (SimpleNamespace(key=it) for it in ("given", "guessed", "cured"))
    traced = []

    def trace(case):
        if case is guessed:
            raise ZeroDivisionError
        traced.append(case.key)
        return case.key

    (tracings := Tracings(trace)).expect([given, guessed])
    assert tracings.of([given, cured], True, lambda: None) == ["given", "cured"]
    assert sorted(traced) == ["cured", "given"]
    with pytest.raises(ZeroDivisionError):
        tracings.of([given, guessed], True, lambda: None)


@pytest.mark.parametrize("starts_late", [False, True])
def test_ctrl_c_while_a_thread_starts_stays_ctrl_c_and_leaves_no_work(monkeypatch, starts_late):
    done, late, start = [], [], threading.Thread.start

    def interrupted(thread):
        late.extend([thread] * starts_late)
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(KeyboardInterrupt):
        company.side_by_side([lambda: done.append(1)] * 2)
    for thread in late:
        start(thread)
        thread.join()
    assert (done, company._running) == ([], {})
