"""The original τ-bench's rules of play, on the fixture domain."""

from dataclasses import replace

import pytest
from fixture_domain.host import Broadband

from tausweep.benchmarks.tau1.runner import Tau1Runner
from tests.support.provider import calls, script
from tests.support.sweeps import play

RESET, FIND = ("1", "reset_port", {"account_id": "A7154"}), ("2", "find_account", {"phone": "1"})


@pytest.fixture(autouse=True)
def _original(monkeypatch):
    monkeypatch.setattr(Broadband, "rules", replace(Broadband.rules, max_steps=3))
    monkeypatch.setattr(Broadband, "runner", lambda self, mode: Tau1Runner(("reset_port",)))


def test_only_the_first_call_runs_and_running_out_of_steps_scores_0(provider):
    provider.models["agent"] = lambda body: calls(FIND, RESET)
    [row] = play(provider.job())["episodes"]
    assert (row["termination_reason"], row["reward"], len(provider.bodies("agent"))) == (
        "max_steps",
        0,
        3,
    )
    assert "reset_port" not in str(row["messages"])
    assert "tool_choice" not in provider.bodies("agent")[0]


def test_an_ending_tool_is_graded_even_on_the_last_step(provider):
    provider.models["agent"] = script(calls(FIND), calls(FIND), calls(RESET), start=1)
    [row] = play(provider.job())["episodes"]
    assert (row["termination_reason"], row["reward"]) == ("agent_stop", 1)
