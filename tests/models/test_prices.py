import pytest

from tausweep.models.prices import Usage, cost_of, listed_tariff
from tausweep.models.replies import read_usage
from tausweep.models.wires.litellm import load_litellm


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
