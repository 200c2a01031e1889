"""A new kind of trial and a new kind of agent are one class each, unknown to the runtime."""

import pickle
from dataclasses import replace
from pathlib import Path

import pytest

import tausweep
from tausweep.analysis.status import status_of
from tausweep.episode.faults import Blame, EpisodeFault, Reason
from tausweep.episode.participant import Participant, View
from tausweep.episode.records import Ending, EpisodeResult
from tausweep.episode.runner import EpisodeRunner
from tausweep.episode.transcript import Message
from tausweep.job.cells import TrialKey
from tausweep.job.load import validate_job
from tausweep.operations.options import RunOptions
from tausweep.operations.planning import plan_job
from tausweep.operations.run import run_plan
from tausweep.store.run import reader_of
from tests.support.sweeps import command

EVENTS = []


class Quiz(EpisodeRunner):
    """The customer asks once, and the agent passes if it answers in capitals."""

    async def play(self, episode):
        question = await episode.participants["user"].respond(View("user", episode.task.scenario))
        episode.messages.append(replace(question, role="user"))
        view = View("assistant", "Answer in capitals.")
        view.observe(episode.messages[-1])
        episode.messages.append(answer := await episode.participants["agent"].respond(view))
        sheet = {"answer/sheet.txt": answer.content.encode()}
        return EpisodeResult(Ending.AGENT_STOP, float(answer.content.isupper()), artifacts=sheet)


class Echo(Participant):
    """Repeats what it was told, in capitals, without any model."""

    def __init__(self, role, models):
        pass

    async def start(self):
        EVENTS.append("start")

    async def respond(self, view):
        said = view.history[-1]["content"]
        if "line" in said:
            raise EpisodeFault(Reason.OUTAGE, Blame.PROVIDER, "The line is dead.")
        return Message("assistant", said.upper())

    async def close(self):
        EVENTS.append("close")


def run(provider, runner=None, agent=None):
    job = validate_job(provider.job(trials=2))
    [cell] = (plan := plan_job(job, [])).cells
    participants = cell.participants | ({"agent": agent} if agent else {})
    cell = replace(cell, runner=runner or cell.runner, participants=participants)
    plan = pickle.loads(pickle.dumps(replace(plan, groups=[cell])))  # as for a Ray worker
    EVENTS.clear()
    return run_plan(plan, Path("run"), RunOptions(workers=0), job)


def test_a_toy_runner_and_a_toy_participant_are_stored_billed_and_reported(provider):
    done = run(provider, Quiz(), Echo)
    rows = done.episodes.collect().to_dicts()
    assert [[m["content"] for m in row["messages"]] for row in rows] == [
        ["My internet is down.", "MY INTERNET IS DOWN."]
    ] * 2
    assert (status_of(done).status, status_of(done).spend_by_role) == ("complete", {"user": 0.006})
    assert tausweep.pass_k(done)["estimate"].to_list() == [1, 1]
    [sheet] = reader_of(done).artifacts(TrialKey.of(rows[0]))
    assert sheet.read_bytes() == b"MY INTERNET IS DOWN."
    assert command("report", "run").returncode == 0
    run(provider, Quiz(), Echo)
    assert (len(provider.seen), EVENTS) == (2, [])


@pytest.mark.parametrize(
    ("runner", "agent", "ending"), [(Quiz(), None, "agent_stop"), (None, Echo, "user_stop")]
)
def test_each_works_with_the_usual_other(provider, runner, agent, ending):
    rows = run(provider, runner, agent).episodes.select("termination_reason", "reward")
    assert rows.collect().rows() == [(ending, 0)] * 2


def test_a_participant_is_closed_after_a_fault_which_keeps_its_blame_and_transcript(provider):
    provider.models["user"] = lambda body: "My line is down."
    failures = run(provider, Quiz(), Echo).failures.collect().to_dicts()
    assert [(row["reason"], row["blame"], len(row["messages"])) for row in failures] == [
        ("outage", "provider", 1)
    ] * 2
    assert sorted(EVENTS) == ["close", "close", "start", "start"]
