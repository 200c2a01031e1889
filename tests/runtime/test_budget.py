"""The budget, with the real scheduler, worker and gateway, on episodes whose costs are drawn."""

import asyncio
import json
import random
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest

import tausweep
from tausweep.job.cells import Cell, TrialKey
from tausweep.job.schema import Price, Timeouts
from tausweep.models.allowances import REFUSED, Allowances
from tausweep.models.budget import Budget
from tausweep.models.endpoint import Endpoint
from tausweep.models.gateway import GatewaySettings
from tausweep.models.prices import Usage, tariff_of
from tausweep.models.replies import Reply
from tausweep.models.wires.standin import StandinWire
from tausweep.runtime.backlog import Backlog
from tausweep.runtime.in_process import in_process
from tausweep.runtime.scheduler import Scheduler
from tausweep.runtime.stats import RunStats
from tausweep.runtime.work import Group, Output, Work, Workload
from tausweep.store.manifest import Manifest
from tausweep.store.records import AttemptRecord
from tausweep.store.writer import RunWriter
from tests.support.sweeps import outcomes, sweep


@dataclass(eq=False)
class Conversation(Work):
    """Makes one call for each pair of tokens and seconds in its script."""

    script: list
    cost: float
    started: bool = False
    ended: bool = False

    async def run(self, context, attempt):
        self.started = True
        for call in self.script:
            await attempt.calls.complete("agent", [{"role": "user", "content": json.dumps(call)}])
        self.ended = True
        return Output()

    def failure(self, fault, attempt):
        return AttemptRecord(key=self.key).failed(fault.reason, fault.blame, fault.detail)


async def answer_as_scripted(self, request):
    tokens, seconds = json.loads(request.body["messages"][0]["content"])
    await asyncio.sleep(seconds)
    return Reply({"content": "Yes."}, Usage(tokens, 0, 0, 0, 0))


def conversation(number, group, price, script):
    key = TrialKey(Cell(*"abcdefg"), "task", number)
    return Conversation(group, key, script, price * sum(tokens for tokens, _ in script) / 1e6)


@mock.patch.object(StandinWire, "send", answer_as_scripted)
@mock.patch("tausweep.runtime.worker.LINGER", 0.004)
def schedule(work, prices, dollars):
    """Return what the ledger holds afterwards, and the scheduler."""
    tariffs = [tariff_of(Price(input=price, output=price)) for price in prices]
    endpoints = [Endpoint("agents.a", "m", "standin", {}, tariff=tariff) for tariff in tariffs]
    groups = [Group("", {"agent": number}) for number in range(len(prices))]
    workload = Workload(GatewaySettings(endpoints, {}, 1, Timeouts(), {}), groups, 2000)
    with RunWriter(Path("run")) as writer, in_process(workload, [""]) as executor:
        writer.upgrade(Manifest(name="x"))
        backlog = Backlog(work, range(len(prices)), writer)
        scheduler = Scheduler(workload, backlog, writer, Budget(dollars), RunStats(0))
        scheduler.run(executor)
    return tausweep.load("run").spend.collect()["cost_usd"].sum(), scheduler


def drawn_mix(seed, spread):
    """Prices differ by up to 10,000 times. Cells differ in their lengths and latencies too."""
    chance = random.Random(seed)
    prices = [10 ** chance.uniform(-2, 2) for _ in range(chance.randint(1, 5))]
    habits = [(chance.uniform(2, 8), 10 ** chance.uniform(-4, -2.5)) for _ in prices]
    work = []
    for number in range(200):
        group = chance.randrange(len(prices))
        turns, seconds = habits[group]
        length = min(1 + int(turns * chance.lognormvariate(0, spread)), 60)
        tokens = (int(1000 * (5 + n) * chance.lognormvariate(0, spread / 2)) for n in range(length))
        script = [(each, seconds * chance.uniform(0.5, 2)) for each in tokens]
        work.append(conversation(number, group, prices[group], script))
    return work, prices, sum(unit.cost for unit in work) * chance.uniform(0.01, 0.5)


@pytest.mark.parametrize("seed", range(12))
def test_spend_stays_within_the_budget_plus_one_episode_whatever_the_mix(seed):
    work, prices, dollars = drawn_mix(seed, spread=(0.2, 0.6, 1.2)[seed % 3])
    spent, done = schedule(work, prices, dollars)
    dearest = max(unit.cost for unit in work if unit.started)
    assert dollars - 3 * max(unit.cost for unit in work) <= spent <= dollars + dearest
    assert [stop.reason for stop in done.stops] == ["budget"]
    if seed % 3 == 0:  # where costs vary as little as this, no episode stops midway
        assert spent == pytest.approx(sum(unit.cost for unit in work if unit.ended))


def test_episodes_that_turn_out_a_hundred_times_longer_stop_and_resume_unpaid():
    work = [conversation(n, 0, 1, [(1000, 0)] * (1 if n < 20 else 100)) for n in range(60)]
    spent, done = schedule(work, [1], 0.5)
    assert 0.45 <= spent <= 0.5 + 0.1
    cut_off = tausweep.load("run").failures.filter(reason="budget").collect().height
    assert cut_off > 0
    assert f"{cut_off} of them had to stop midway" in done.stops[0].message

    assert schedule([unit for unit in work if not unit.ended], [1], 0.4)[0] == pytest.approx(spent)
    assert tausweep.load("run").failures.collect().height == cut_off
    spent, done = schedule([unit for unit in work if not unit.ended], [1], 100)
    assert (spent, done.stops) == (pytest.approx(sum(unit.cost for unit in work)), [])


def test_a_cell_without_a_finished_episode_is_reserved_at_its_own_prices():
    budget = Budget(1.0)
    budget.price("cheap", 0.01)
    budget.price("dear", 4.0)
    for _ in range(50):
        budget.learn("cheap", 0.0003)
    assert [budget.admit("dear", 0.015) for _ in range(2)] == [True, False]
    assert budget.allowance("dear") == pytest.approx(1.5 * 0.12)
    budget.ended("dear")
    assert not budget.admit("dear", 0.9)


def test_money_that_a_lost_workers_episode_held_goes_to_those_that_wait():
    allowances = Allowances(1.0)
    for episode in (1, 2):
        allowances.open(episode, 0, 0.5, spent=0)
    allowances.charge([(1, 0.5), (2, 0.1)])
    allowances.note_requests({1: 0.3})
    assert allowances.answer(0.6, running=2) == {}
    allowances.withdraw(2)
    assert allowances.answer(0.6, running=1) == {1: 0.3}
    allowances.note_requests({2: 0.2})
    assert allowances.answer(1.2, running=1) == {2: REFUSED}


def test_cached_episodes_replay_when_the_budget_is_spent(provider, workers):
    job = provider.job(trials=30, budget_usd=0.1)
    before = outcomes(sweep(job, workers=workers))
    paid = len(provider.seen)
    for part in Path("run/episodes").glob("[!0]*.parquet"):
        part.unlink()
    run = sweep(job | {"budget_usd": 0.01}, workers=workers)
    assert 5 < len(before) < 30
    assert (outcomes(run), len(provider.seen)) == (before, paid)
    assert run.failures.collect().height == 0
