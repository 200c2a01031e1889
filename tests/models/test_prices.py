import time

import pytest

from tausweep.models.prices import Usage, cost_of, listed_tariff
from tausweep.models.wires.chat import read_usage
from tausweep.models.wires.litellm import load_litellm
from tests.support import native
from tests.support.provider import USAGE, Http, completion
from tests.support.sweeps import play


@pytest.mark.parametrize("prompt", [10_000, 300_000])
@pytest.mark.parametrize(
    ("model", "tier"),
    [
        ("gpt-4.1", None),
        ("openai/gpt-5.4", None),
        ("gpt-5.2", "flex"),
        ("anthropic/claude-sonnet-4-5", None),
        ("gemini/gemini-2.5-pro", None),
        ("deepseek/deepseek-chat", None),
    ],
)
def test_listed_prices_agree_with_litellms_own_sums(model, tier, prompt):
    litellm = load_litellm()
    written = 1000 if "claude" in model else 0
    theirs = litellm.Usage(
        prompt_tokens=prompt,
        completion_tokens=500,
        prompt_tokens_details={"cached_tokens": 8000, "cache_creation_tokens": written},
        completion_tokens_details={"reasoning_tokens": 300},
    )
    expected = sum(litellm.cost_per_token(model, usage_object=theirs, service_tier=tier))
    usage = Usage(prompt, 8000, written, 500, 300)
    assert cost_of(usage, listed_tariff(model, tier)) == pytest.approx(expected)


@pytest.mark.parametrize("model", ["openai/mine", "hosted_vllm/gpt-4.1", "standin/noisy"])
def test_an_unknown_price_is_none_and_never_zero(model):
    assert cost_of(Usage(1, 0, 0, 1, 0), listed_tariff(model)) is None


def test_reasoning_counted_beside_the_output_is_added_to_it():
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 45}
    usage["completion_tokens_details"] = {"reasoning_tokens": 30}
    assert read_usage(usage) == Usage(10, 0, 0, 35, 30)


def cost_on(provider, wire, answer, params=None, **fields):
    level = native.agent(provider, wire, lambda body: answer, params, **fields)
    return play(provider.job(agents={"a": level}))["episodes"][0]["agent_cost_usd"]


def served(wire, tier):
    """A reply that names the tier that served it."""
    reply = native.saying(wire, "Hi.")
    if wire == "gemini":
        return Http(200, reply.body, {"x-gemini-service-tier": tier})
    if wire == "messages":
        return Http(200, reply.body | {"usage": reply.body["usage"] | {"speed": tier}})
    return Http(200, reply.body | {"service_tier": tier})


@pytest.mark.parametrize("transport", [None, "litellm"])
@pytest.mark.parametrize(
    ("wire", "asked", "usual", "factor"),
    [
        ("chat", {"service_tier": "flex"}, "default", 0.5),
        ("responses", {"service_tier": "flex"}, "default", 0.5),
        ("gemini", {"service_tier": "flex"}, "standard", 0.5),
        ("messages", {"speed": "fast"}, "standard", 2),
    ],
)
def test_the_tier_that_was_served_is_priced(provider, transport, wire, asked, usual, factor):
    [tier] = asked.values()
    full = cost_of(Usage(1000, 0, 0, 100, 0), listed_tariff(native.MODELS[wire][0]))
    answers = served(wire, tier), served(wire, usual), native.saying(wire, "Hi.")
    costs = [cost_on(provider, wire, answer, asked, transport=transport) for answer in answers]
    assert costs == pytest.approx([factor * full, full, factor * full])


def test_a_tier_without_a_listed_price_costs_null_unless_the_job_has_a_price(provider):
    assert cost_on(provider, "chat", served("chat", "scale")) is None
    price = {"input": 2, "output": 10}
    assert cost_on(provider, "chat", served("chat", "flex"), price=price) == pytest.approx(0.003)


@pytest.mark.parametrize("transport", [None, "litellm"])
@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"cost": 0.25}, 0.25),
        ({"cost": 0}, 0),
        ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, 0.21),
        ({"cost": -1}, None),
        ({}, None),
    ],
)
def test_openrouters_own_figure_is_the_cost(provider, transport, usage, cost):
    provider.models["acme/big"] = lambda body: completion("Hi.", USAGE | usage)
    level = {"model": "openrouter/acme/big", "api_base": provider.url, "transport": transport}
    [row] = play(provider.job(agents={"a": level}))["episodes"]
    assert row["agent_cost_usd"] == (cost and pytest.approx(cost))


@pytest.mark.parametrize(("params", "graded"), [({}, 0), ({"service_tier": "flex"}, 1)])
def test_a_flex_call_has_its_own_timeout(provider, params, graded):
    slow = native.agent(provider, "chat", lambda body: time.sleep(0.8) or "Hi.", params)
    job = provider.job(agents={"a": slow}, users={"u": {"model": "standin/user"}}, max_steps=2)
    assert len(play(job | {"timeouts": {"call": 0.4}, "attempts": 1})["episodes"]) == graded
