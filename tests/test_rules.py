"""The pure rules: verdicts, the watchdog, the gate and the trends of a run."""

import random

import pytest
from helpers import budget

from jaxmem.core.budget import DeviceBudget, Limit
from jaxmem.core.estimate import Estimate, Peak
from jaxmem.core.plan import Plan
from jaxmem.core.program import Buffer, Program, Rehearsal
from jaxmem.core.sizes import GIB, MIB
from jaxmem.diagnose.plan_rules import Subject, diagnose_plans
from jaxmem.diagnose.run_rules import diagnose_run
from jaxmem.job.trainers import TRAINERS
from jaxmem.record.model import Run
from jaxmem.record.timeline import Sample, Timeline
from jaxmem.sizing import verdict
from jaxmem.sizing.model import estimate_process, fit_line
from jaxmem.supervise.gatekeeper import demands
from jaxmem.supervise.watchdog import Reading, Watchdog

CARD = DeviceBudget("a card", 12 * GIB, Limit(9 * GIB, "75%"), 12 * GIB, True, 9 * GIB)


def estimate(size, **more):
    return Estimate({}, Peak({"all": int(size * GIB)}, "running"), **more)


@pytest.mark.parametrize(
    ("found", "margin", "expected"),
    [
        (estimate(3.5), 0.1, "fits"),
        (estimate(3.7), 0.1, None),
        (estimate(4.1), 0.1, "too-large"),
        (estimate(3.9), 0.0, None),
        (estimate(1, unseen=["host callbacks"]), 0.1, None),
        (estimate(1, at_least=True), 0.1, "too-large"),
    ],
)
def test_the_verdict_by_estimate(found, margin, expected):
    assert verdict.by_estimate(found, budget(margin=margin)) == expected


@pytest.mark.parametrize(
    ("peak", "expected"), [(3.8, "fits"), (3.98, "unknown"), (4.01, "too-large")]
)
def test_the_verdict_by_trial(peak, expected):
    trial = Run("t", "trial", outcome="ok", host_peak=int(peak * GIB))
    assert verdict.by_trial(estimate(3.7), budget(), trial) == expected


def test_no_margin_is_thinner_than_what_identical_runs_differ_by():
    steady, restless = estimate(3.75), estimate(3.75, idle_heap=2 * GIB)
    trial = Run("t", "trial", outcome="ok", host_peak=3 * GIB)
    assert [verdict.by_estimate(e, budget(margin=0)) for e in (steady, restless)] == ["fits", None]
    assert verdict.by_trial(restless, budget(), trial) == "unknown"
    assert verdict.load(steady, budget(), 0, trial) < 1 < verdict.load(restless, budget(), 0, trial)


def test_a_trial_does_not_vouch_for_a_long_run_of_braxs_logger():
    ppo, trial = TRAINERS["ppo"], Run("t", "trial", outcome="ok", host_peak=GIB)
    job = {**ppo.preset, "action_repeat": 1, "log_training_metrics": True}
    short, long, silent = (
        estimate(1, possible_growth=ppo.possible_growth({**job, **changes}))
        for changes in ({}, {"num_timesteps": 10**8}, {"log_training_metrics": False})
    )
    verdicts = [verdict.by_trial(found, budget(), trial) for found in (short, long, silent)]
    assert verdicts == ["fits", "unknown", "fits"]
    (diagnosis,) = diagnose_plans(Subject(long, budget(), "ppo"))
    assert "log_training_metrics=False" in diagnosis.finding.fix


def test_the_cost_of_a_unit_is_not_taken_between_close_neighbours():
    assert fit_line([(64, 1064), (467, 1490), (482, 1482)]) == (1000, 1)


def test_the_larger_of_estimate_and_measurement_counts():
    trial = Run("t", "trial", host_peak=2 * GIB, host_shortfall=GIB)
    assert verdict.tightest(estimate(1), budget(), trial).needed == 3 * GIB
    assert verdict.tightest(estimate(3.5), budget(), trial).needed == 3.5 * GIB


def test_what_a_callback_keeps_is_scaled_to_the_whole_run():
    assert verdict.callback_shortfall({"fn": [900, 10, 10]}, 100) == 1000


def rehearsal(**more):
    epoch = Program(
        "epoch", Plan(GIB, GIB, GIB, 2 * GIB), resident=GIB, resident_per_device=GIB, **more
    )
    return Rehearsal([epoch], base=GIB, startup_peak=0)


def test_a_gpu_jobs_arrays_are_not_in_host_ram_and_its_host_figure_is_extrapolated():
    on_cpu, on_card = (
        estimate_process(rehearsal(), {}, {}, card, False) for card in (None, "H100")
    )
    assert on_cpu.pool is None
    assert on_cpu.host.bytes == pytest.approx(4 * GIB, rel=0.02)
    assert on_card.pool.bytes == pytest.approx(3 * GIB, rel=0.04)
    assert on_card.host.basis == "extrapolated"
    assert "outputs and scratch" not in on_card.host.terms


@pytest.mark.parametrize(("constants", "found"), [(3 * GIB, True), (GIB, False)])
def test_constants_that_preallocation_leaves_no_room_for(constants, found):
    planned = estimate_process(
        rehearsal(constants=[Buffer(constants, [1], "f32")]), {}, {}, "a card"
    )
    diagnoses = diagnose_plans(Subject(planned, budget(device=CARD), None))
    assert ("outside-pool" in [d.finding.code for d in diagnoses]) == found


@pytest.mark.parametrize(
    ("patient", "used", "room", "action"),
    [
        (False, 3.9, 10, None),
        (False, 4.01, 10, "kill"),
        (True, 4.01, 10, "ask"),
        (True, 4.2, 10, "kill"),
        (True, 1, 0.9, "ask"),
        (True, 1, 0.4, "kill"),
    ],
)
def test_the_watchdog(patient, used, room, action):
    alarm = Watchdog.of(budget(stated=True), patient).alarm(
        Reading(int(used * GIB), int(room * GIB))
    )
    assert (alarm and alarm.action) == action


def test_a_stated_budget_never_lifts_the_watchdog_above_the_machine():
    assert (
        Watchdog.of(budget(1024 * GIB, stated=True), False)
        .alarm(Reading(23 * GIB, 100 * MIB))
        .by_machine
    )


def test_on_wsl_the_card_is_guarded_too():
    reading = Reading(GIB, 10 * GIB, card_free=MIB)
    assert Watchdog.of(budget(), False, guards_card=True).alarm(reading).account == "device"
    assert (
        Watchdog.of(budget(), False, guards_card=True).alarm(Reading(GIB, 10 * GIB, None)) is None
    )


@pytest.mark.parametrize(
    ("event", "card_free", "short"),
    [
        ({"on_host": True}, None, ["host RAM"]),
        (
            {"pool": {"limit": 9 * GIB, "in_use": 7 * GIB, "reserved": 9 * GIB}},
            GIB,
            ["in XLA's pool"],
        ),
        ({"pool": {"limit": 9 * GIB, "in_use": 5 * GIB, "reserved": 9 * GIB}}, GIB, []),
        ({"pool": {"limit": 9 * GIB, "in_use": GIB, "reserved": GIB}}, 2 * GIB, ["on the card"]),
        (
            {"pool": {"limit": 9 * GIB, "in_use": 0, "reserved": 9 * GIB}, "code": 2 * GIB},
            GIB,
            ["on the card"],
        ),
        ({}, 2 * GIB, ["on the card"]),
        ({}, None, []),
    ],
)
def test_the_gate_keeps_three_accounts(event, card_free, short):
    program = Program("p", Plan(arguments=50 * GIB, outputs=2 * GIB, aliased=GIB, scratch=2 * GIB))
    event = {"on_host": False, "pool": None, "code": 0, **event}
    reading, watchdog = Reading(2 * GIB, 20 * GIB, card_free), Watchdog.of(budget(), False)
    assert [
        d.where for d in demands(program, event, reading, watchdog, CARD) if not d.fits
    ] == short


def codes(host=lambda t: GIB, outside=None, mappings=None, compiles=0):
    samples = [
        Sample(t, int(host(t)), GIB, outside and int(outside(t)), mappings) for t in range(600)
    ]
    events = [{"t": t, "kind": "compiled", "name": "f", "site": "a.py:1"} for t in range(compiles)]
    run = Run("r", "train", outside_peak=samples[-1].outside)
    return [
        f.code for f in diagnose_run(run, Timeline(samples, events), budget(device=CARD), 65530)
    ]


def test_growth_is_told_from_noise_steps_and_warm_up():
    assert codes(lambda t: GIB + t * MIB + random.Random(t).random() * 50 * MIB) == [
        "steady-growth"
    ]
    assert codes(lambda t: GIB + random.Random(t).random() * 500 * MIB) == []
    assert codes(lambda t: GIB + (t > 300) * GIB) == []
    assert codes(lambda t: 2 * GIB - GIB * 0.98**t) == []


def test_growth_outside_the_pool():
    assert codes(outside=lambda t: GIB / 2 + t * MIB) == ["outside-pool"]
    assert codes(outside=lambda t: GIB / 2) == []


def test_recompilation_and_mappings():
    assert codes(compiles=2, mappings=2000) == []
    assert codes(compiles=6, mappings=60_000) == ["recompilation", "mapping-count"]
