"""Opt-in: a real language model behind a real server. docs/models.md says how to start one."""

import os

import pytest

from tests.support.shared import FIXTURE
from tests.support.sweeps import sweep

pytestmark = pytest.mark.slow

URL = os.environ.get("TAUSWEEP_TEST_SERVER")
MODEL = os.environ.get("TAUSWEEP_TEST_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.mark.skipif(not URL, reason="TAUSWEEP_TEST_SERVER does not name a model server")
@pytest.mark.parametrize("transport", ["direct", "litellm"])
def test_a_real_models_episodes_are_recorded_and_graded(transport):
    model = {"model": f"openai/{MODEL}", "api_base": URL, "transport": transport}
    run = sweep(
        {
            "benchmarks": {
                "demo": {"source": FIXTURE, "task_ids": ["port-1", "cable-2", "wifi-0"]}
            },
            "agents": {"small": model | {"params": {"max_tokens": 40}}},
            "users": {"self": {"same_as": "agent"}},
            "max_steps": 6,
            "max_concurrency": 1,
        }
    )
    episodes, calls = run.episodes.collect(), run.calls.collect()
    print(
        episodes.select("task_id", "reward", "termination_reason"),
        run.messages.collect()["content"],
    )
    print(calls.select("input_tokens", "output_tokens").sum(), calls.height)
    assert episodes.height == 3
    assert episodes["reward"].is_in([0.0, 1.0]).all()
    assert episodes["cost_usd"].is_null().all()
    assert calls.height == run.spend.collect().height
    assert (calls["input_tokens"] > 50).all()
    assert calls["output_tokens"].is_between(1, 40).all()
