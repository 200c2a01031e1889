"""Where no recording exists, upstream's runner plays beside ours against the same server."""

import json
import os
from pathlib import Path

import pytest

from tests.support import upstream
from tests.support.shared import replaying, source
from tests.support.sweeps import sweep

pytestmark = pytest.mark.slow

TASKS = int(os.environ.get("TAUSWEEP_TEST_TASKS", 3))
REPLAYED = {
    "airline": "results/airline_gpt-5.4.json.gz",
    "retail": "results/retail_gpt-4.1.json.gz",
    "telecom": "results/telecom_gpt-4.1.json.gz",
    "telecom-workflow": "results/telecom_gpt-4.1.json.gz",
    "banking_knowledge": "scripts/banking_scripted.json.gz",
}


def served(server):
    return {"OPENAI_API_KEY": "none", "OPENAI_API_BASE": server.url, "OPENAI_BASE_URL": server.url}


@pytest.mark.parametrize(
    ("variable", "domain", "mode", "retrieval"),
    [
        ("installed", "telecom", "oracle-plan", None),
        ("TAU2_CHECKOUT", "telecom", "oracle-plan", None),
        ("TAU2_CHECKOUT", "airline", "oracle-plan", None),
        ("TAU2_CHECKOUT", "telecom-workflow", "default", None),
        ("TAU2_CHECKOUT", "banking_knowledge", "default", "golden_retrieval"),
        ("TAU2_CHECKOUT", "banking_knowledge", "default", "no_knowledge"),
        ("TAU2_CHECKOUT", "banking_knowledge", "default", "full_kb"),
        ("TAU2_CHECKOUT", "banking_knowledge", "default", "grep_only"),
        ("TAU2_VERIFIED_CHECKOUT", "airline", "default", None),
        ("TAU2_VERIFIED_CHECKOUT", "retail", "default", None),
    ],
)
def test_tau2s_runner_agrees(tmp_path, variable, domain, mode, retrieval):
    place = source(variable)
    flags = ["--domain", domain, "--num-tasks", TASKS, "--max-concurrency", 1]
    flags += ["--agent-llm", "openai/replay-agent", "--user-llm", "openai/replay-user"]
    flags += ["--agent", "llm_agent_gt" if mode == "oracle-plan" else "llm_agent"]
    flags += ["--retrieval-config", retrieval] if retrieval else []
    with replaying(REPLAYED[domain], log=tmp_path / "theirs.log") as theirs:
        upstream.tau2(place, "run", *flags, "--save-to", tmp_path / "out", variables=served(theirs))
    options = {"retrieval_variant": retrieval} if retrieval else {}
    benchmark = {"source": place, "domains": [domain], "num_tasks": TASKS, "options": options}
    with replaying(REPLAYED[domain], log=tmp_path / "ours.log") as ours:
        run = sweep(ours.job({"b": benchmark}, modes=[mode]))
    saved = next(path for path in (Path("out.json"), Path("out/results.json")) if path.exists())
    expected = [
        (each["task_id"], each["reward_info"]["reward"], each["termination_reason"])
        for each in json.loads(saved.read_text())["simulations"]
    ]
    found = run.episodes.select("task_id", "reward", "termination_reason").collect().rows()
    assert sorted(found) == sorted(expected) != []
    assert ours.fingerprints() == theirs.fingerprints()


@pytest.mark.parametrize("domain", ["airline", "retail"])
def test_the_original_runner_agrees(tmp_path, domain):
    place = source("TAU_CHECKOUT")
    flags = ["--env", domain, "--end-index", TASKS, "--log-dir", "out"]
    flags += ["--model", "replay-agent", "--model-provider", "openai"]
    flags += ["--user-model", "replay-user", "--user-model-provider", "openai"]
    with replaying(REPLAYED[domain], log=tmp_path / "theirs.log") as theirs:
        upstream.python(place, Path(place, "run.py"), *flags, variables=served(theirs))
    with replaying(REPLAYED[domain], log=tmp_path / "ours.log") as ours:
        run = sweep(ours.job({"b": {"source": place, "domains": [domain], "num_tasks": TASKS}}))
    records = json.loads(next(Path("out").glob("*.json")).read_text())
    expected = [(str(r["task_id"]), r["reward"], len(r["traj"]) - 1) for r in records]
    found = [
        (r["task_id"], r["reward"], len(r["messages"])) for r in run.episodes.collect().to_dicts()
    ]
    assert sorted(found) == sorted(expected)
    # Each time that it builds an environment, upstream also pays for a user with no instruction.
    asked = [
        entry["fingerprint"]
        for entry in theirs.requests()
        if "tools" in entry["request"]
        or "Instruction: " in entry["request"]["messages"][0]["content"]
    ]
    assert ours.fingerprints() == sorted(asked)
