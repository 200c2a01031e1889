"""Failures, retries, replicas, timeouts and keys, the same through both transports."""

import itertools
import json
import time
from pathlib import Path

import pytest

from tests.support.provider import Http, Provider, error, turn
from tests.support.sweeps import play

KEY = "hunter2-0123456789"


@pytest.fixture(params=["direct", "litellm"])
def job(request, provider):
    def build(settings=None, **fields):
        agent = provider.model("agent", transport=request.param) | (settings or {})
        return provider.job(agents={"a": agent}, **fields)

    return build


def test_three_attempts_are_three_requests_each_after_retry_after(provider, job):
    provider.models["agent"] = lambda body: error(429, "Slow down.", retry_after=1)
    [failure] = play(job(attempts=3, limits={"*": {"rpm": 6000}}))["failures"]
    times = [seen.at for seen in provider.seen if seen.body["model"] == "agent"]
    assert (failure["reason"], len(times)) == ("rate_limited", 3)
    assert all(later - earlier >= 1 for earlier, later in itertools.pairwise(times))
    assert [message["role"] for message in failure["messages"]] == ["assistant", "user"]


@pytest.mark.parametrize(
    "fault",
    [
        error(500, "Oops."),
        Http(502, "<html>"),
        Http(200, "<html>"),
        Http(200, {"error": {"code": 503}}),
    ],
)
def test_a_passing_fault_is_retried_and_billed_only_if_it_was_a_200(provider, job, fault):
    answers = iter([fault, "Hello."])
    provider.models["agent"] = lambda body: next(answers)
    [row] = play(job())["episodes"]
    assert [call["retries"] for call in row["calls"] if not call["rejected"]] == [0, 1, 0]
    unknown = [call["cost_usd"] for call in row["calls"] if call["rejected"]]
    assert unknown == ([None] if fault.status == 200 else [])


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (error(401, "Bad key."), "unauthorized"),
        (error(404, "No such model."), "unknown_model"),
        (error(429, "You exceeded your current quota.", "insufficient_quota"), "no_credit"),
        (error(400, "Your credit balance is too low to access the API."), "no_credit"),
        (error(400, "Unsupported value."), "rejected"),
    ],
)
def test_a_lasting_fault_is_not_retried(provider, job, fault, reason):
    provider.models["agent"] = lambda body: fault
    assert [row["reason"] for row in play(job())["failures"]] == [reason]
    assert len(provider.bodies("agent")) == 1


@pytest.mark.parametrize(
    "fault",
    [
        error(400, "This model's maximum context length is 4096 tokens."),
        error(400, "Too long.", "context_length_exceeded"),
        error(400, "the request exceeds the available context size, try increasing it"),
        error(400, "prompt is too long: 210000 tokens > 200000 maximum"),
    ],
)
def test_context_overflow_is_the_agents_failure_and_not_the_simulators(provider, job, fault):
    provider.models["agent"] = lambda body: fault
    [row] = play(job())["episodes"]
    assert (row["termination_reason"], row["reward"]) == ("context_window_exceeded", 0)
    assert len(provider.bodies("agent")) == 1
    provider.models["user"] = lambda body: fault
    assert [row["reason"] for row in play(job())["failures"]] == ["context_overflow"]


def test_a_provider_that_wants_a_user_first_loses_no_turn(provider, job):
    def strict(body):
        if body["messages"][1]["role"] != "user":
            return error(400, "Conversation roles must alternate user/assistant/user/assistant/...")
        return "Hello."

    provider.models["agent"] = strict
    [row] = play(job(attempts=1))["episodes"]
    sent = [message["content"] for message in provider.bodies("agent")[-1]["messages"][2:]]
    assert sent == [message["content"] for message in row["messages"][:2]]


def test_an_episode_stays_on_one_replica_until_it_fails(provider, job):
    provider.models["user"] = lambda body: "###STOP###" if turn(body) == 3 else "Help."
    with Provider() as second:
        replicas = job({"api_base": [provider.url, second.url]}, trials=12)
        assert len(play(replicas)["episodes"]) == 12
        seeds = [[body["seed"] for body in server.bodies("agent")] for server in (provider, second)]
        assert all(seeds)
        assert not set(seeds[0]) & set(seeds[1])
        second.models["agent"] = lambda body: error(503, "Down.")
        second.seen.clear()
        assert len(play(replicas | {"attempts": 2})["episodes"]) == 12
        assert len(second.seen) <= len(set(seeds[1]))


def test_a_call_and_an_episode_that_hang_are_missing_and_not_zero(provider, job):
    provider.models["agent"] = lambda body: time.sleep(20)
    [failure] = play(job(timeouts={"call": 0.2}, attempts=2))["failures"]
    assert failure["reason"] == "outage"
    assert [row["reason"] for row in play(job(timeouts={"episode": 1}))["failures"]] == [
        "episode_timeout"
    ]


def test_a_request_above_the_token_limit_is_an_error_and_no_hang(provider):
    [failure] = play(provider.job(limits={"user": {"tpm": 100}}))["failures"]
    assert "limits.user.tpm" in failure["detail"]
    assert provider.seen == []


@pytest.mark.parametrize(
    ("variable", "settings"), [("OPENAI_API_KEY", {}), ("MINE", {"api_key_env": "MINE"})]
)
def test_a_key_comes_from_dot_env_and_is_never_repeated(provider, job, variable, settings):
    Path(".env").write_bytes(f'\ufeffexport {variable}="{KEY}"\r\n'.encode())
    provider.models["agent"] = lambda body: error(401, f"Incorrect API key provided: {KEY}.")
    [failure] = play(job(settings))["failures"]
    assert provider.seen[-1].headers["authorization"] == f"Bearer {KEY}"
    assert "Incorrect API key" in failure["detail"]
    assert KEY not in json.dumps(failure, default=str)


def test_a_server_that_the_environment_names_is_asked_even_without_a_key(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    job = provider.job(agents={"a": {"model": "openai/agent"}})
    assert len(play(job)["episodes"]) == 1
    provider.models["agent"] = lambda body: error(401, "A key is needed.")
    assert [row["reason"] for row in play(job)["failures"]] == ["unauthorized"]
