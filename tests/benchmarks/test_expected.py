"""The same requests and the same scores as upstream's own runner."""

import json
import runpy
from collections import Counter

import pytest

from tests.support.shared import replaying, shared, source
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
    assert {
        row["task_id"]: {
            "reward": row["reward"],
            "termination_reason": row["termination_reason"],
            "messages": len(row["messages"]),
        }
        for row in run.episodes.collect().to_dicts()
    } == expected["episodes"]
    if expected["domain"] == "banking_knowledge":
        assert with_upstreams_timings(server.requests(), expected) == expected["fingerprints"]
    else:
        assert server.fingerprints() == expected["fingerprints"]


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
