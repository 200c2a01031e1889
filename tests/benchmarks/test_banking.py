"""Banking's retrieval settings, with their providers on loopback."""

import json
import re
import shutil
import zlib
from pathlib import Path

import pytest

from tausweep import InputError
from tests.support import upstream
from tests.support.provider import Http, calls, error, script
from tests.support.shared import source
from tests.support.sweeps import outcomes, sweep

EMBEDDER, RERANKER, QUERY = "text-embedding-3-large", "gpt-5.2", "annual fee of the gold card"
needs_sandbox = pytest.mark.skipif(
    not shutil.which("srt"), reason="upstream's sandbox is not installed"
)


def embed(body):
    def vector(text):
        words = [zlib.crc32(word.encode()) % 32 for word in text.lower().split()]
        return [float(words.count(place)) for place in range(32)]

    data = [
        {"object": "embedding", "index": n, "embedding": vector(t)}
        for n, t in enumerate(body["input"])
    ]
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), 100 * len(data))
    return Http(200, {"object": "list", "model": body["model"], "data": data, "usage": usage})


@pytest.fixture
def job(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2-0123456789")
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    provider.models[EMBEDDER] = embed
    provider.models[RERANKER] = lambda body: json.dumps(
        {"relevance_score": len(body["messages"][0]["content"]) % 11}
    )

    def build(variant, *tools, benchmark=None, **fields):
        provider.models["agent"] = script(
            calls(*((str(n), *t) for n, t in enumerate(tools))), "Bye.", start=1
        )
        banking = {
            "source": source("TAU2_CHECKOUT"),
            "domains": ["banking_knowledge"],
            "num_tasks": 1,
        }
        banking |= {"options": {"retrieval_variant": variant}} | (benchmark or {})
        return provider.job(benchmarks={"b": banking}, **fields)

    return build


def results(run):
    return run.messages.filter(role="tool", trial=0).collect()["content"].to_list()


@pytest.mark.slow
def test_embeddings_and_the_reranker_give_upstreams_results_through_the_gateway(ray, job, provider):
    variant = "openai_embeddings_reranker"
    searching = job(variant, ("KB_search", {"query": QUERY}), trials=4, limits={"*": {"rpm": 6000}})
    run = sweep(searching, workers=2)
    assert sorted(len(body["input"]) > 1 for body in provider.bodies(EMBEDDER)) == [False] * 4 + [
        True
    ]
    assert {body["reasoning_effort"] for body in provider.bodies(RERANKER)} == {"low"}
    spend = run.spend.filter(role="tool").collect()
    assert (spend.height, spend["trial"].null_count(), spend["cost_usd"].min() > 0) == (45, 1, True)
    own = spend.drop_nulls("trial")["cost_usd"].sum()
    assert run.episodes.collect()["tool_cost_usd"].sum() == pytest.approx(own)

    before, paid = outcomes(run), len(provider.seen)
    shutil.rmtree("run/episodes")
    assert outcomes(sweep(searching, workers=2)) == before
    assert len(provider.seen) == paid

    code = (
        "from tau2.domains.banking_knowledge.environment import get_environment as g; "
        f"print(g(retrieval_variant={variant!r}).use_tool('KB_search', query={QUERY!r}))"
    )
    theirs = upstream.python(source("TAU2_CHECKOUT"), "-c", code)
    assert "Score: " in results(run)[0]
    assert results(run)[0] in re.sub(r"=\d+ms", "=0ms", theirs)


def test_a_rerankers_outage_is_a_missing_trial_and_not_an_empty_search(job, provider):
    provider.models["mine"] = lambda body: error(503, "Down.")
    own = {"tool_models": {"reranker": provider.model("mine")}}
    run = sweep(job("bm25_reranker", ("KB_search", {"query": QUERY}), benchmark=own, attempts=1))
    assert (run.episodes.collect().height, set(run.failures.collect()["reason"])) == (0, {"outage"})


def test_a_runaway_pattern_is_a_tool_error(job):
    run = sweep(
        job("grep_only", ("grep", {"pattern": r"(\w+\s?)+\x00"}), ("grep", {"pattern": "gold"}))
    )
    stopped, found = results(run)
    assert "took too long" in stopped
    assert "Score: " in found


@needs_sandbox
def test_alltools_runs_its_shell_in_the_sandbox_and_without_keys(job, tmp_path):
    commands = ["ls | wc -l", "env", f"touch '{tmp_path}/escaped' here; ls here"]
    searches = [(name, {"query": QUERY, "k": 2}) for name in ("KB_search_bm25", "KB_search_dense")]
    run = sweep(job("alltools", *searches, *(("shell", {"command": c}) for c in commands)))
    bm25, dense, listing, variables, writing = results(run)
    assert bm25.count("Score: ") == dense.count("Score: ") == 2
    assert int(listing) > 600
    assert "PATH=" in variables
    assert "OPENAI" not in variables
    assert writing.startswith("Error")
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize(
    ("variant", "said"),
    [
        ("qwen_embeddings", "needs OPENROUTER_API_KEY"),
        ("terminal_use", "needs upstream's sandbox"),
        ("bm52", "Did you mean 'bm25'"),
    ],
)
def test_a_missing_prerequisite_is_refused_before_any_spend(
    job, provider, monkeypatch, variant, said
):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match=said):
        sweep(job(variant))
    assert (provider.seen, list(Path().iterdir())) == ([], [])


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("No score.", "unusable_tool_reply"),
        (error(400, "Too long.", "context_length_exceeded"), "context_overflow"),
    ],
)
def test_a_rerankers_fault_in_a_turns_second_call_is_not_the_agents(job, provider, reply, reason):
    provider.models["mine"] = lambda body: reply
    own = {"tool_models": {"reranker": provider.model("mine")}}
    tools = ("get_current_time", {}), ("KB_search", {"query": QUERY})
    run = sweep(job("bm25_reranker", *tools, benchmark=own))
    assert run.episodes.collect().is_empty()
    [failure] = run.failures.collect().to_dicts()
    assert (failure["reason"], failure["blame"]) == (reason, "tool")
    assert failure["messages"][-1]["role"] == "tool"
