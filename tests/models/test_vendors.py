"""Settings, signed thinking and cost, in each provider's own form."""

import json
from pathlib import Path

import pytest

from tausweep import InputError
from tausweep.job.load import validate_job
from tausweep.operations.planning import plan_job
from tests.support import vendors
from tests.support.provider import completion
from tests.support.sweeps import play

CLAUDE, GEMINI = "claude-sonnet-4-5", "gemini-2.5-flash"
EFFORTS = {"unset": {}, "none": {"reasoning_effort": "none"}, "high": {"reasoning_effort": "high"}}


@pytest.fixture
def job(provider):
    provider.models |= {CLAUDE: vendors.anthropic, GEMINI: vendors.gemini}
    provider.models |= {
        "gemini-3-flash-preview": vendors.gemini,
        "gpt-5.2": provider.models["agent"],
    }

    def build(model, settings=None, **fields):
        base = provider.root if model.startswith(("anthropic", "gemini")) else provider.url
        agent = {"model": model, "api_base": base} | (settings or {})
        return provider.job(agents={"a": agent}, **fields)

    return build


def sent_to_agent(provider):
    return [seen.body for seen in provider.seen if seen.body.get("model") != "user"]


@pytest.mark.parametrize(
    ("model", "read", "expected"),
    [
        ("openai/gpt-5.2", lambda b: b.get("reasoning_effort"), [None, "none", "high"]),
        ("hosted_vllm/agent", lambda b: b.get("reasoning_effort"), [None, "none", "high"]),
        (
            f"anthropic/{CLAUDE}",
            lambda b: b.get("thinking", {}).get("type"),
            [None, "disabled", "enabled"],
        ),
        (
            f"gemini/{GEMINI}",
            lambda b: b["generationConfig"].get("thinkingConfig", {}).get("thinkingBudget"),
            [None, 0, 4096],
        ),
    ],
)
def test_three_efforts_are_three_requests(provider, job, model, read, expected):
    found = []
    for label, effort in EFFORTS.items():
        provider.seen.clear()
        rows = play(job(model, reasoning={label: effort}))
        assert [row["detail"] for row in rows["failures"]] == []
        found.append(read(sent_to_agent(provider)[-1]))
    assert found == expected


@pytest.mark.parametrize("transport", ["direct", "litellm"])
def test_extra_body_is_unwrapped_for_vllm(provider, job, transport):
    levels = {"low": {"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}}}
    params = {"extra_body": {"top_k": 20}, "temperature": None}
    settings = {"transport": transport, "reasoning": levels, "params": params}
    play(job("hosted_vllm/agent", settings, reasoning={"low": {"reasoning_effort": "low"}}))
    [body] = provider.bodies("agent")
    assert (body["chat_template_kwargs"], body["top_k"]) == ({"enable_thinking": False}, 20)
    assert not {"extra_body", "reasoning_effort", "temperature"} & body.keys()


@pytest.mark.parametrize(
    ("model", "secret"),
    [
        (f"anthropic/{CLAUDE}", vendors.THINKING["signature"]),
        ("gemini/gemini-3-flash-preview", vendors.SIGNATURE),
    ],
)
def test_signed_thinking_goes_back_to_its_own_model_live_and_after_a_resume(
    provider, job, model, secret
):
    thinking = job(model, reasoning={"high": EFFORTS["high"]})
    live = play(thinking)
    [row] = live["episodes"]
    assert (row["reward"], row["messages"][2]["reasoning"]) == (1, "The port is locked.")
    last = sent_to_agent(provider)[-1]
    assert secret in json.dumps(last)
    assert "My internet is down." in json.dumps(last)
    assert "Larkspur Broadband support. What" in json.dumps(last)
    assert not any(text in json.dumps(provider.bodies("user")) for text in (secret, "is locked."))

    provider.seen.clear()
    assert play(thinking, live["replies"][:2])["episodes"][0]["reward"] == 1
    assert sent_to_agent(provider)[-1] == last


def test_anthropic_is_asked_to_cache_and_each_token_is_priced_once(provider, job):
    price = {"input": 2, "cached_input": 0.2, "cache_write": 2.5, "output": 10}
    call = play(job(f"anthropic/{CLAUDE}", {"price": price}))["replies"][1]
    assert (call["input_tokens"], call["cached_tokens"], call["cache_write_tokens"]) == (
        10_000,
        8000,
        1900,
    )
    assert call["cost_usd"] == pytest.approx((100 * 2 + 8000 * 0.2 + 1900 * 2.5 + 500 * 10) / 1e6)
    for body in sent_to_agent(provider):
        assert "cache_control" in body["system"][-1]
        assert "cache_control" in json.dumps(body["messages"][-1:]) or not body["messages"]


def test_geminis_thoughts_are_output_tokens(job):
    price = {"input": 2, "cached_input": 0.2, "output": 10}
    call = play(job(f"gemini/{GEMINI}", {"price": price}))["replies"][1]
    assert (call["output_tokens"], call["reasoning_tokens"]) == (500, 300)
    assert call["cost_usd"] == pytest.approx(0.0106)


def test_no_user_mode_works_with_anthropics_thinking(job):
    rows = play(job(f"anthropic/{CLAUDE}", modes=["no-user"], reasoning={"high": EFFORTS["high"]}))
    assert [row["detail"] for row in rows["failures"]] == []
    assert [(row["termination_reason"], row["reward"]) for row in rows["episodes"]] == [
        ("agent_stop", 1)
    ]


@pytest.mark.parametrize("transport", ["direct", "litellm"])
def test_cached_and_reasoning_tokens_are_priced_once(provider, job, transport):
    usage = {
        "prompt_tokens": 10_000,
        "completion_tokens": 500,
        "total_tokens": 10_500,
        "prompt_tokens_details": {"cached_tokens": 8000},
        "completion_tokens_details": {"reasoning_tokens": 400},
    }
    provider.models["agent"] = lambda body: completion("Hi.", usage)
    settings = {"price": {"input": 2, "cached_input": 0.2, "output": 10}, "transport": transport}
    assert play(job("openai/agent", settings))["episodes"][0]["agent_cost_usd"] == pytest.approx(
        0.0106
    )
    provider.models["agent"] = lambda body: completion("Hi.", None)
    assert play(job("openai/agent", settings))["episodes"][0]["agent_cost_usd"] is None


@pytest.mark.parametrize(
    ("model", "params", "said"),
    [
        ("gpt-4.1", {"reasoning_effort": "high"}, "reasoning_effort"),
        ("gpt-5.2", {"reasoning_effort": "high", "temperature": 0}, "temperature"),
        ("gpt-4.1", {"top_k": 5}, "top_k"),
        (CLAUDE, {"frequency_penalty": 1}, "frequency_penalty"),
        (CLAUDE, {"reasoning_effort": "high", "temperature": 0.5}, "temperature"),
        (CLAUDE, {"reasoning_effort": "high", "max_tokens": 500}, "max_tokens"),
        (CLAUDE, {"reasoning_effort": "enormous"}, "enormous"),
        ("openai/agent", {"temprature": 1}, "Did you mean 'temperature'"),
        ("no-such-model", {}, "no provider is known"),
    ],
)
def test_a_setting_that_cannot_be_taken_is_refused_before_any_spend(provider, model, params, said):
    job = provider.job(agents={"a": {"model": model, "params": params}})
    with pytest.raises(InputError, match=f"agents.a.*{said}"):
        plan_job(validate_job(job), [Path()])


@pytest.mark.parametrize(
    ("model", "params", "left_out"),
    [
        (CLAUDE, {}, ("seed",)),
        (CLAUDE, {"reasoning_effort": "low"}, ("temperature", "seed")),
        ("o3", {}, ("temperature",)),
        (
            "gpt-4.1",
            {"max_tokens": 100, "parallel_tool_calls": False, "top_p": 1, "stop": ["x"]},
            (),
        ),
        (f"gemini/{GEMINI}", {"top_k": 5, "max_tokens": 100}, ()),
    ],
)
def test_our_own_defaults_are_left_out_with_one_warning(provider, caplog, model, params, left_out):
    job = provider.job(agents={"a": {"model": model, "params": params}}, addenda={"x": {}, "y": {}})
    agent = plan_job(validate_job(job), [Path()]).gateway.endpoints[0]
    assert agent.left_out == left_out
    assert agent.tariff is not None
    assert caplog.text.count("left out") == bool(left_out)
