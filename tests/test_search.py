import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmem.job.trainers import TRAINERS
from jaxmem.sizing.holders import is_square
from jaxmem.sizing.search import Load, search

LADDERS = st.sampled_from([[2**n for n in range(14)], range(1, 2**30), range(8, 100_000, 8), [64]])
BASES = st.floats(0.05, 0.9)
CEILINGS = st.integers(1, 200_000)
STARTS = st.integers(1, 10_000)


class Simulated:
    def __init__(self, planned, real=None, base=0.0, noise=0.0):
        self.planned, self.real, self.base, self.noise = planned, real or planned, base, noise
        self.estimates, self.trials = {}, {}

    def estimate(self, value):
        assert value not in self.estimates
        self.estimates[value] = self.planned(value)
        return Load(self.estimates[value], self.base, self.noise)

    def trial(self, value):
        assert value not in self.trials
        load = self.real(value)
        self.trials[value] = math.inf if load > 1.11 else load  # the watchdog gives no figure
        return self.trials[value]

    def search(self, values, start):
        found = search(values, start, self.estimate, self.trial)
        assert all(value in values for value in self.estimates)
        if found is not None:
            assert self.estimates[found] <= 1
            assert self.trials[found] <= 1
        return found


def affine(base, ceiling):
    return lambda value: base + (1 - base) * value / (ceiling + 0.5)


@given(LADDERS, BASES, CEILINGS, STARTS)
def test_affine_jobs_take_one_trial_and_few_plans(values, base, ceiling, start):
    job = Simulated(affine(base, ceiling), base=base)
    found = job.search(values, start)
    legal = [value for value in values[: ceiling + 1] if value <= ceiling]
    assert found is None if not legal else found >= 0.97 * legal[-1]
    assert len(job.trials) <= 1
    assert len(job.estimates) <= 6


@given(LADDERS, BASES, CEILINGS, STARTS, st.integers(2, 4096))
def test_stepped_jobs(values, base, ceiling, start, step):
    def load(value):
        return affine(base, ceiling)(math.ceil(value / step) * step)

    job = Simulated(load)
    found = job.search(values, start)
    assert (found is None) == (load(values[0]) > 1)
    assert len(job.estimates) < 60


@given(LADDERS, BASES, CEILINGS, STARTS, st.floats(0, 0.5))
def test_non_monotone_and_noisy_jobs_never_give_an_unseen_value(
    values, base, ceiling, start, noise
):
    def jitter(salt):
        return lambda v: (
            affine(base, ceiling)(v) * (1 + noise * random.Random(v + salt).uniform(-1, 1))
        )

    job = Simulated(jitter(0), jitter(0.5), base)
    job.search(values, start)
    assert len(job.trials) < 25


@given(BASES, st.integers(2000, 200_000), st.floats(0.001, 0.04))
def test_a_trial_corrects_low_estimates(base, ceiling, error):
    planned = affine(base, ceiling)
    job = Simulated(planned, lambda value: planned(value) + error, base)
    assert job.search(range(1, 2**30), 256) is not None
    assert len(job.trials) <= 2


@given(st.floats(0.05, 0.5), st.integers(2000, 200_000), st.floats(0, 0.012))
def test_known_noise_costs_no_second_trial(base, ceiling, noise):
    planned = affine(base, ceiling)
    job = Simulated(planned, lambda value: planned(value) + 0.9 * noise, base, noise)
    assert job.search(range(1, 2**30), ceiling // 8) >= 0.97 * ceiling
    assert len(job.trials) == 1


def test_no_look_is_spent_on_a_gain_that_noise_would_take():
    def estimate(value):  # the first guess falls 1.5% short of its aim
        seen.append(value)
        return Load(0.2 + 0.8 * value / 1000, 0.196, noise=0.025)

    seen = []
    assert 955 <= search(range(1, 10**6), 250, estimate, lambda _: None) < 970
    assert len(seen) == 2


@pytest.mark.parametrize(
    ("shape", "is_it"),
    [
        ([8, 12, 64, 64], True),
        ([64, 64, 3], True),
        ([64, 64], False),
        ([256, 64, 64, 32], False),
        ([64, 64, 64, 3], False),
        ([64, 32, 32, 64], False),
    ],
)
def test_a_square_is_told_from_lengths_that_are_equal_by_chance(shape, is_it):
    assert is_square(shape, 64) == is_it


def test_a_bump_is_looked_past():
    loads = {128: 0.5, 256: 0.7, 320: 1.1, 384: 0.9, 1024: 2.0}
    assert Simulated(loads.get, base=0.3).search(list(loads), 128) == 384


def test_a_jobs_own_error_ends_the_search_at_once():
    def failing(_):
        raise RuntimeError("the job's own")

    job = Simulated(affine(0.3, 1000), failing)
    with pytest.raises(RuntimeError):
        job.search(range(1, 5000), 16)
    assert not job.trials


def test_without_trials_the_estimates_decide():
    assert search([1, 2, 4], 1, lambda value: Load(value / 3), lambda _: None) == 2


@given(
    st.integers(1, 64),
    st.integers(1, 32),
    st.integers(1, 4),
    st.sampled_from(["num_envs", "batch_size", "num_minibatches"]),
    st.data(),
)
def test_every_value_offered_for_ppo_is_legal(size, minibatches, devices, name, data):
    ppo = TRAINERS["ppo"]
    settings = {**ppo.preset, "batch_size": size * devices, "num_minibatches": minibatches}
    settings["num_envs"] = data.draw(st.sampled_from(ppo.legal("num_envs", settings, devices)))
    value = data.draw(st.sampled_from(ppo.legal(name, settings, devices)[:50]))
    varied = {**settings, **ppo.vary(name, value, settings, devices)}
    assert varied["batch_size"] * varied["num_minibatches"] % varied["num_envs"] == 0
    assert varied["num_envs"] % devices == varied["batch_size"] % devices == 0


def test_the_preset_admits_every_power_of_two_up_to_8192():
    ppo = TRAINERS["ppo"]
    assert ppo.legal("num_envs", ppo.preset, 1) == [2**n for n in range(14)]


@pytest.mark.parametrize(
    ("evals", "resets", "epochs"),
    [(0, 0, 1), (1, 0, 1), (2, 1, 1), (1, 10, 2), (3, 0, 2), (10, 10, 2)],
)
def test_a_ppo_trial_has_two_epochs_unless_the_job_has_one(evals, resets, epochs):
    ppo = TRAINERS["ppo"]
    job = {**ppo.preset, "action_repeat": 1, "num_evals": evals, "num_resets_per_eval": resets}
    trial = {**job, **ppo.shorten(job)}
    assert max(trial["num_evals"] - 1, 1) * max(trial["num_resets_per_eval"], 1) == epochs
    assert trial["num_timesteps"] == epochs * 2 * 256 * 32 * 5
    assert bool(trial["num_resets_per_eval"]) == bool(resets)


def test_a_sac_trial_keeps_the_full_runs_buffer():
    sac = TRAINERS["sac"]
    short = sac.shorten({**sac.preset, "max_replay_size": None, "action_repeat": 1})
    assert short["max_replay_size"] == sac.preset["num_timesteps"] > 100 * short["num_timesteps"]


@pytest.mark.parametrize(("power", "largest"), [(1, 3000), (2, 547)])
def test_one_load_and_its_axes_lead_straight_to_the_answer(power, largest):
    seen = []

    def estimate(value):
        seen.append(value)
        growing = 0.02 * (value / 100) ** power
        return Load(0.4 + growing, 0.1, steady=0.3, squared=growing * (power == 2))

    assert 0.97 * largest <= search(range(1, 10**6), 100, estimate, lambda _: None) <= largest
    assert len(seen) == 2
