"""The same requests and the same scores as upstream's own runner."""

import json
import runpy
from collections import Counter

import pytest

from tests.support.shared import MODELS, replaying, shared, source
from tests.support.sweeps import sweep


@pytest.mark.parametrize(
    ("transport", "name"),
    [
        ("direct", "tau2_airline"),
        ("direct", "tau2_retail"),
        ("direct", "tau2_telecom"),
        ("direct", "tau2_telecom_no-user"),
        pytest.param("litellm", "tau2_airline", marks=pytest.mark.slow),
        pytest.param("litellm", "tau2_retail", marks=pytest.mark.slow),
        pytest.param("litellm", "tau2_telecom", marks=pytest.mark.slow),
        ("direct", "tau3_airline"),
        ("direct", "tau3_retail"),
        ("direct", "tau3_telecom"),
        ("direct", "tau3_banking"),
    ],
)
def test_a_run_reproduces_upstreams(ray, tmp_path, transport, name):
    expected = json.loads(shared(f"data/expected/{name}.json").read_text())
    benchmark = {
        "source": source("installed" if name.startswith("tau2") else "TAU2_CHECKOUT"),
        "domains": [expected["domain"]],
        "split": expected["split"],
        "options": expected["options"],
    }
    with replaying(expected["replayed"], log=tmp_path / "log") as server:
        run = sweep(server.job({"b": benchmark}, transport, modes=[expected["mode"]]), workers=2)
    assert run.failures.select("detail").collect().rows() == []
    assert episodes_of(run) == expected["episodes"]
    if expected["domain"] == "banking_knowledge":
        assert with_upstreams_timings(server.requests(), expected) == expected["fingerprints"]
    else:
        assert server.fingerprints() == expected["fingerprints"]


@pytest.mark.parametrize("wire", MODELS)
@pytest.mark.slow
def test_each_wire_reproduces_upstreams_rewards_and_loses_no_reasoning(wire):
    expected = json.loads(shared("data/expected/tau2_airline.json").read_text())
    benchmark = {"source": source("installed"), "domains": ["airline"], "split": expected["split"]}
    with replaying(expected["replayed"], native=True) as server:
        run = sweep(server.job({"b": benchmark}, wire))
        stats = server.stats()
    assert episodes_of(run) == expected["episodes"]
    assert (stats["refused"], stats["phases_dropped"]) == (0, 0)
    assert stats[wire] == stats["requests"] == len(expected["fingerprints"])
    spend = run.spend.collect()
    counted = spend.select("input_tokens", "cached_tokens", "output_tokens").sum().row(0)
    assert counted == (stats["prompt_tokens"], stats["cached_tokens"], stats["completion_tokens"])
    assert stats["cached_tokens"] > 0
    assert spend["cost_usd"].null_count() == 0


def episodes_of(run):
    return {
        row["task_id"]: {
            "reward": row["reward"],
            "termination_reason": row["termination_reason"],
            "messages": len(row["messages"]),
        }
        for row in run.episodes.collect().to_dicts()
    }


def with_upstreams_timings(requests, expected):
    """Fingerprints, once each search result holds the milliseconds that upstream's run measured.

    Upstream prints its own wall time into a result, so not even it repeats these requests. We
    print 0. All else in a request must be the same for any timing to fit.
    """
    fingerprint = runpy.run_path(shared("tools/replay_provider.py"))["fingerprint"]
    form, wanted = (
        "[Timing: retrieval={}ms, reranking=0ms, total={}ms]",
        Counter(expected["fingerprints"]),
    )
    timings = [form.format(ms, ms + rounding) for ms in range(300) for rounding in (0, 1)]
    found = []
    for entry in requests:
        text = json.dumps(entry["request"])
        timed = (fingerprint(json.loads(text.replace(timings[0], timing))) for timing in timings)
        found.append(next((each for each in timed if wanted[each]), entry["fingerprint"]))
        wanted[found[-1]] -= 1
    return sorted(found)
