"""A fault that hits every episode stops its cell, and one that hits only some does not."""

import random

import pytest

from tausweep.episode.faults import Blame, EpisodeFault, Reason
from tausweep.job.cells import trial_seeds
from tausweep.runtime.health import RepeatedFailures
from tests.runtime.test_scheduler import Scripted, schedule, units
from tests.support.provider import error, script
from tests.support.sweeps import sweep

BUG = EpisodeFault(Reason.ERROR, Blame.AGENT, "Traceback\nKeyError: \x1b[2J")


def test_a_bug_in_one_cell_stops_that_cell_alone():
    mixed = [unit for pair in zip(units(100), units(100, 1), strict=True) for unit in pair]
    done = schedule(mixed, Scripted(lambda work: BUG if work.group else 0.0), at_once=2)
    assert (done.stats.graded, done.stats.errors) == (100, 8)
    assert done.stops[0].message.endswith(r"failed as `error`: KeyError: \x1b[2J")


def test_a_cell_that_has_worked_is_given_longer():
    done = schedule(units(100), Scripted(lambda work: BUG if work.key.trial else 0.0), at_once=1)
    assert (done.stats.graded, done.stats.errors) == (1, 25)


def test_a_resume_gets_past_the_trials_that_always_fail():
    work = units(100)
    executor = Scripted(lambda unit: BUG if unit.key.trial < 40 else 0.0)
    done = schedule(work, executor, at_once=1, failed_before={unit.key for unit in work[:40]})
    assert (done.stats.graded, done.stops) == (60, [])


@pytest.mark.parametrize("seed", range(10))
def test_a_fault_in_a_fifth_of_episodes_stops_nothing_though_those_end_first(seed):
    chance, work, repeats = random.Random(seed), units(2000), RepeatedFailures(())
    for unit in work:
        repeats.started(unit)
    assert not any(repeats.failed(unit, BUG) for unit in work if chance.random() < 0.2)


@pytest.mark.parametrize("second", [error(400, "Bad message."), error(500, "Bad template."), ""])
def test_a_model_that_answers_once_and_then_fails_in_every_episode_is_stopped(provider, second):
    provider.models["user"] = script("My internet is down.", second)
    run = sweep(provider.job(trials=200, attempts=1), max_concurrency=4)
    assert run.episodes.collect().height == 0
    assert 8 <= len(provider.bodies("agent")) <= 50  # more start while an outage is retried


def test_each_resume_gets_past_the_trials_that_have_failed_before(provider):
    bad = set(trial_seeds(300, 12))
    talk = provider.models["user"]
    provider.models["user"] = lambda body: "" if body["seed"] in bad else talk(body)
    graded = [
        sweep(provider.job(trials=20), max_concurrency=1).episodes.collect().height
        for _ in range(2)
    ]
    assert graded == [0, 8]
