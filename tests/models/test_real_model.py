"""Opt-in: a real language model behind a real server. docs/models.md says how to start one."""

import json
import os

import pytest

from tests.support.shared import FIXTURE
from tests.support.sweeps import command, sweep, write_job

URL = os.environ.get("TAUSWEEP_TEST_SERVER")
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL = os.environ.get("TAUSWEEP_TEST_MODEL", SMOLLM2)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not URL, reason="TAUSWEEP_TEST_SERVER does not name a model server"),
]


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


@pytest.mark.skipif(MODEL != SMOLLM2, reason="the true answer is known only for SmolLM2")
def test_check_names_the_template_that_drops_the_tools():
    small = {"model": f"openai/{MODEL}", "api_base": URL, "params": {"max_tokens": 200}}
    job = {
        "benchmarks": {"demo": {"source": "builtin", "num_tasks": 3}},
        "agents": {"small": small},
        "users": {"script": {"model": "standin/user"}},
        "timeouts": {"call": 120},
    }
    done = command("check", write_job(job))
    print(done.stdout, done.stderr)
    assert done.returncode == 1
    assert "The server drops the tools" in done.stdout
    found = json.loads(command("check", "job.yaml", "--json").stdout)
    agent = found["models"][0]
    # So small a model may also ramble on to the limit. The server does nothing else wrong.
    assert {problem["kind"] for problem in agent["problems"]} - {"cut_off"} == {"tools_dropped"}
    assert {"answers", "reports usage"} < set(agent["shown"])
    assert found["cost_usd"] is None
