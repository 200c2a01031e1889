"""A fault is blamed on whoever raised it, and not on whoever would have spoken next."""

import pytest
from fixture_domain.host import Broadband

from tausweep.job.schema import Model
from tests.support.provider import calls, error, script
from tests.support.sweeps import play

FIND, RESET = ("1", "find_account", {"phone": "1"}), ("2", "reset_port", {"account_id": "A7154"})
TOO_LONG = error(400, "Too long.", "context_length_exceeded")


@pytest.fixture(autouse=True)
def _resetting_a_port_asks_a_reranker(monkeypatch, provider):
    plain = Broadband.open

    async def open_with_reranker(self, task, mode, services):
        environment = await plain(self, task, mode, services)
        call = environment.call

        async def reranked(requestor, name, arguments):
            if name == "reset_port" and services.models:
                body = {"messages": [{"role": "user", "content": "Rank."}]}
                await services.models.call_for_tool("reranker", body, lambda r: "7" in str(r))
            return await call(requestor, name, arguments)

        environment.call = reranked
        return environment

    reranker = Model(**provider.model("reranker"))
    monkeypatch.setattr(Broadband, "open", open_with_reranker)
    monkeypatch.setattr(Broadband, "tool_models", lambda self: {"reranker": reranker})


@pytest.mark.parametrize("turn", [[RESET], [FIND, RESET]], ids=["first", "second"])
@pytest.mark.parametrize(
    ("reply", "reason", "blame"),
    [
        ("No score.", "unusable_tool_reply", "tool"),
        (TOO_LONG, "context_overflow", "tool"),
        (error(503, "Down."), "outage", "provider"),
    ],
)
def test_a_tools_model_that_fails_leaves_the_trial_missing(provider, turn, reply, reason, blame):
    provider.models["agent"] = script(calls(*turn), "Fixed.", start=1)
    provider.models["reranker"] = lambda body: reply
    rows = play(provider.job(attempts=1))
    assert rows["episodes"] == []
    assert [(row["reason"], row["blame"]) for row in rows["failures"]] == [(reason, blame)]


def test_the_agents_own_overflow_after_the_same_calls_is_graded(provider):
    provider.models["agent"] = script(calls(FIND, RESET), TOO_LONG, start=1)
    provider.models["reranker"] = lambda body: "7"
    [row] = play(provider.job())["episodes"]
    assert (row["termination_reason"], row["reward"]) == ("context_window_exceeded", 0)
    assert row["tool_cost_usd"] == 0.003
