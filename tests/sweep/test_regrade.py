"""A re-grade's judge is held to a budget, and stops as a sweep's models do."""

import json

import pytest

import tausweep
from tests.support.provider import error
from tests.support.shared import FIXTURE
from tests.support.sweeps import command, standin_job, sweep

TRIALS, CALL = 200, 0.003
VERDICT = '{"results": [{"expectedOutcome": "e", "metExpectation": true}]}'


@pytest.fixture
def regrade(provider):
    def run(*flags, budget=None, **judge):
        free = {"price": {"input": 0, "output": 0}}
        job = standin_job(
            benchmarks={"demo": {"source": FIXTURE, "task_ids": ["unpaid-0"]}},
            agents={"a": {"model": "standin/oracle"} | free},
            users={"u": {"model": "standin/user"} | free},
            judge={"model": "standin/judge"} | free,
            trials=TRIALS,
            budget_usd=budget,
        )
        sweep(job)
        judge = json.dumps(provider.model("judge", **judge))
        return command("regrade", "run", "-o", "again", "--judge", judge, *flags)

    provider.models["judge"] = lambda body: VERDICT
    return run


@pytest.mark.parametrize(("flags", "budget"), [(("--budget-usd", 0.2), None), ((), 0.2)])
def test_the_judge_stops_at_the_budget_and_a_higher_one_goes_on(regrade, provider, flags, budget):
    done = regrade(*flags, budget=budget)
    assert (done.returncode, "budget" in done.stdout + done.stderr) == (3, True)
    assert 0.18 < len(provider.seen) * CALL <= 0.2
    assert tausweep.load("again").episodes.collect().height == len(provider.seen)
    assert regrade("--budget-usd", 1, budget=budget).returncode == 0
    assert len(provider.seen) == TRIALS == tausweep.load("again").spend.collect().height


def test_a_budget_needs_the_judges_price(regrade, provider):
    done = regrade("--budget-usd", 1, price=None)
    assert (done.returncode, "price" in done.stderr, provider.seen) == (2, True, [])


def test_the_judge_gets_no_more_calls_after_a_401(regrade, provider):
    provider.models["judge"] = lambda body: error(401, "Bad key.")
    done = regrade()
    assert (done.returncode, "Bad key" in done.stderr) == (3, True)
    assert len(provider.seen) <= 32  # those that were in flight
    provider.models["judge"] = lambda body: VERDICT
    assert regrade().returncode == 0
