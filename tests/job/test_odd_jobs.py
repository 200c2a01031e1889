"""Whatever a job file holds, it is read rightly or refused with a message."""

import json
import random
from pathlib import Path
from unittest import mock

import pytest

from tausweep.errors import InputError
from tausweep.job.load import load_job
from tests.models.test_odd_replies import places
from tests.support.sweeps import command, play, standin_job, write_job

ODD = [
    *("null", "true", "-1", "0", "1e-300", "1e300", "1e999", "1e9", ".nan", str(2**63), "9" * 30),
    *("9" * 5000, "0" * 5000 + "7", '""', '" "', '"\\ud83d"', '"\\ud83d\\ude00"', '"a\\0b"'),
    *('"\\U00110000"', '"\\e[2J"', '"~no-one/x"', '"a/../../b"', "x" * 5000, '"[*"', "4k"),
    *("[]", "{}", "[null]", "[[1]]", "{a: 1}", "{[a]: 1}", "&a [*a]", "!!binary x", "!x y"),
    "[" * 45 + "]" * 45,
]


def full_job(url):
    params = {"max_tokens": 99, "extra_headers": {"X": "y"}, "extra_body": {"top_k": 3, "z": 1}}
    served = {"model": "openai/agent", "api_base": url, "revision": "r", "params": params}
    price = {"input": 1, "output": 2, "cached_input": 1}
    return {
        "name": "odd",
        "trials": 1,
        "seed": 1,
        "benchmarks": {"b": {"source": "builtin", "num_tasks": 1, "options": {"seed": 1}}},
        "modes": ["default"],
        "agents": {"a": served | {"price": price, "max_steps": 4, "think_tool": False}},
        "users": {"u": {"model": "standin/user", "price": price, "params": {"hangup_rate": 0}}},
        "addenda": {"kind": {"agent": "Be kind."}},
        "reasoning": {"low": {"reasoning_effort": "low"}},
        "limits": {"*": {"rpm": 1e6, "tpm": 1e9, "output_tpm": 1e9, "concurrency": 9}},
        "budget_usd": 10,
        "max_concurrency": 9,
        "max_errors": 3,
        "attempts": 1,
        "timeouts": {"call": 60, "episode": 600},
        "tags": {"team": "a"},
        "cache": "cache",
    }


def odd_jobs(job):
    """List the job with each odd value at each place, and in place of each key."""
    texts = []
    for *path, last in list(places(job))[1:]:
        for as_key in {False, isinstance(last, str)}:
            inner = copy = json.loads(json.dumps(job))
            for key in path:
                inner = inner[key]
            if as_key:
                inner["@@"] = inner.pop(last)
            else:
                inner[last] = "@@"
            texts += [json.dumps(copy).replace('"@@"', odd) for odd in ODD]
    return texts


@pytest.mark.parametrize("count", [25, pytest.param(600, marks=pytest.mark.slow)])
def test_an_odd_value_anywhere_gives_a_plan_or_a_message(count):
    job = full_job("http://127.0.0.1:9/v1")
    assert command("plan", write_job(job)).returncode == 0
    for text in random.Random(count).sample(odd_jobs(job), count):
        Path("job.yaml").write_text(text)
        done = command("plan", "job.yaml")
        assert done.returncode in (0, 2), text
        assert "\x1b" not in done.stdout + done.stderr


def test_an_emoji_that_json_escaped_is_that_emoji():
    job = standin_job(addenda={"\U0001f600": {"agent": "Be kind \U0001f600"}})
    read = load_job(Path(write_job(job)))
    assert read.addenda["\U0001f600"].agent == "Be kind \U0001f600"


def test_an_alias_cannot_make_a_small_file_huge():
    Path("job.yaml").write_text(f"tags: {{a: &s {'x' * 500_000}, b: [{'*s,' * 20_000}]}}")
    with pytest.raises(InputError, match="expands past the limit"):
        load_job(Path("job.yaml"))


@pytest.mark.parametrize(
    "params",
    [
        {"max_tokens": "4k"},
        {"max_tokens": 1.5},
        {"max_completion_tokens": True},
        {"temperature": "0,7"},
        {"top_p": [1]},
        {"stop": 5},
        {"parallel_tool_calls": "maybe"},
        {"response_format": "json"},
        {"extra_body": {"top_k": "ten"}},
        {"thinking": {"type": "enabled", "budget_tokens": "2k"}},
    ],
    ids=str,
)
def test_a_parameter_of_the_wrong_type_is_refused_before_any_call(provider, params):
    for job in (
        provider.job(agents={"a": provider.model("agent", params=params)}),
        provider.job(reasoning={"odd": params}),
    ):
        done = command("run", write_job(job), "-o", "run", "--workers", 0)
        assert (done.returncode, provider.seen) == (2, [])
        assert "must be" in done.stderr


def test_a_number_in_quotes_is_sent_as_a_number_and_finds_what_format_1_cached(provider):
    params = {"max_tokens": "4096", "extra_body": {"min_p": "0.1"}, "stop": "7"}
    job = provider.job(agents={"a": provider.model("agent", params=params)})
    with mock.patch("tausweep.models.settings.unquoted", dict):  # as that release sent them
        earlier = play(job)
    assert play(job, earlier["replies"])["replies"] == []
    play(job)
    sent = [(body["max_tokens"], body["min_p"], body["stop"]) for body in provider.bodies("agent")]
    assert sent == [("4096", "0.1", "7"), (4096, 0.1, "7")]
