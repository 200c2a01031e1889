"""No credential reaches a run directory, an export, a page or the terminal."""

import base64
import html
import json
import urllib.parse
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tausweep
from tausweep.errors import InputError
from tausweep.job.credentials import conceal, conceal_address, conceal_options, concealed_texts
from tausweep.models.redaction import Redactor
from tests.support.provider import Http, calls, completion, error, script
from tests.support.sweeps import command, outcomes, sweep, write_job

KEY = "Zq81CANARYx7/Ab+c&d=="


def leaks(*texts, marker="CANARY"):
    """Name the files under `out` that hold the marker, and add any of the texts that does."""
    files = [file for file in Path("out").rglob("*") if file.is_file()]
    assert files

    def read(file):
        if file.suffix == ".parquet":
            return str(pq.read_table(file).to_pylist())
        return file.read_text(errors="replace")

    found = [str(file) for file in files if marker.lower() in read(file).lower()]
    return found + [text for text in texts if marker.lower() in text.lower()]


def credentialed(provider, name):
    params = {
        "extra_headers": {"X-Anything": f"CANARY1{name}"},
        "extra_body": {"gate": {"pin": [f"CANARY2{name}"]}, "top_k": 5},
    }
    return provider.model(name, api_base=f"{provider.root}/CANARY3{name}/v1", params=params)


def test_a_jobs_credentials_are_sent_and_neither_stored_nor_shown(provider):
    job = provider.job(
        agents={"a": credentialed(provider, "agent") | {"reasoning": {"r": {"user": "CANARY4"}}}},
        users={"u": credentialed(provider, "user")},
        judge=credentialed(provider, "judge"),
        reasoning={"r": {}, "s": {"extra_body": {"route_by": "CANARY5"}}},
    )
    said = [
        command("plan", write_job(job)),
        command("plan", "job.yaml", "--json"),
        command("check", "job.yaml"),
        ran := command("run", "job.yaml", "-o", "out/run", "--workers", 0),
        command("export", "out/run", "--format", "tau2", "--where", "reasoning=s", "-o", "out/e"),
        command("regrade", "out/run", "-o", "out/regraded"),
    ]
    assert ran.returncode == 0
    last = [seen for seen in provider.seen if seen.body["model"] == "agent"][-1]
    assert (last.headers["x-anything"], last.body["gate"]) == (
        "CANARY1agent",
        {"pin": ["CANARY2agent"]},
    )
    assert last.path.startswith("/CANARY3agent/")

    job["agents"]["a"]["params"]["extra_body"]["gate"] = {"pin": ["CANARY6"]}
    refused = command("run", write_job(job), "-o", "out/run", "--workers", 0)
    assert (refused.returncode, "extra_body.gate.pin" in refused.stderr) == (2, True)
    assert leaks(*(done.stdout + done.stderr for done in [*said, refused])) == []
    stored = json.loads(Path("out/run/manifest.json").read_text())["job"]["agents"]["a"]
    assert stored["params"]["extra_body"]["top_k"] == 5


@pytest.mark.parametrize("transport", ["direct", pytest.param("litellm", marks=pytest.mark.slow)])
def test_a_header_takes_its_value_from_the_environment(provider, transport):
    headers = {"Authorization": "Bearer ${GATE}", "X-Team": "${TEAM}-1", "X-None": None}
    agent = provider.model("agent", transport=transport, params={"extra_headers": headers})
    job = provider.job(agents={"a": agent})
    with pytest.raises(InputError, match="extra_headers: needs GATE, which is not set"):
        sweep(job, "out")
    Path(".env").write_text('GATE="CANARY\\n1"\nTEAM=blue\n')
    with pytest.raises(InputError, match="Authorization: has a line break"):
        sweep(job, "out")
    Path(".env").write_text("GATE=CANARY1234\nTEAM=blue\n")
    provider.models["agent"] = lambda body: "You sent CANARY1234, team blue."
    [episode] = outcomes(sweep(job, "out"))
    sent = provider.seen[1].headers
    assert (sent["authorization"], sent["x-team"]) == ("Bearer CANARY1234", "blue-1")
    assert "x-none" not in sent
    assert episode["messages"][2]["content"] == "You sent [redacted], team blue."
    assert leaks() == []


ESCAPED = {
    "plain": KEY,
    "json": KEY.replace("/", "\\/"),
    "json twice": KEY.replace("/", "\\\\\\/"),
    "unicode": "".join(f"\\u{ord(c):04X}" if c in "Z+&=" else c for c in KEY),
    "url": urllib.parse.quote(KEY, safe=""),
    "html": html.escape(KEY).replace("/", "&#x2F;"),
    "cut off": "x" * 480 + KEY,
}


def test_a_key_that_a_provider_repeats_is_removed_wherever_and_however_it_is_written(provider):
    Path(".env").write_text(f"GATE={KEY}\n")
    answers = [
        answer
        for text in ESCAPED.values()
        for answer in (
            Http(401, f'{{"error": "bad key {text}"}}'),
            Http(200, f"<p>{text}</p>"),
            Http(200, {"said": text}),
            script(completion({"content": f"No access: {text}", "debug": {text: 1}}), start=1),
            script(calls((text, "find_account", {"phone": text})), "Done.", start=1),
        )
    ]
    for number, answer in enumerate(answers):
        provider.models[f"m{number}"] = answer if callable(answer) else lambda _, a=answer: a
    agents = {name: provider.model(name, api_key_env="GATE") for name in provider.models}
    del agents["agent"], agents["user"]
    job = write_job(provider.job(agents=agents, attempts=1))
    done = command("run", job, "-o", "out", "--workers", 0)
    assert tausweep.load("out").episodes.collect().height == 2 * len(ESCAPED)
    assert leaks(done.stdout, done.stderr) == []


@pytest.mark.parametrize("before", ["", "a:", "me:", "user:"])
def test_a_key_in_base64_is_removed(before):
    encoded = base64.b64encode(f"{before}{KEY}".encode()).decode()
    assert len(Redactor({"A_KEY": KEY}, [])(encoded)) < len("[redacted]") + 16


def test_a_placeholder_key_and_text_that_the_model_was_given_stay_in_a_reply(provider):
    Path(".env").write_text("A_KEY=placeholder\nB_KEY=mia_li_3668\n")
    provider.models["agent"] = lambda body: "A placeholder for mia_li_3668."
    [episode] = outcomes(sweep(provider.job(addenda={"vip": {"agent": "Greet mia_li_3668."}})))
    assert episode["messages"][2]["content"] == "A placeholder for mia_li_3668."


def test_a_providers_escape_sequences_do_not_reach_the_terminal(provider, caplog):
    provider.models["agent"] = lambda body: Http(401, "denied \x1b]0;TITLE\x07\x9b2J")
    sweep(provider.job())
    assert r"denied \x1b]0;TITLE\x07\x9b2J" in caplog.messages[0]
    provider.models["agent"] = lambda body: error(400, "\x1b[2J")
    command("run", write_job(provider.job()), "-o", "out", "--workers", 0)
    assert "\x1b" not in command("status", "out").stdout


names = st.text("abcdefghijklmnopqrstuvwxyz_-", max_size=12).map("x-{}-x".format)
nested = st.recursive(
    st.just("CANARY77x"),
    lambda inner: st.lists(inner) | st.dictionaries(names, inner),
    max_leaves=6,
)


@given(st.dictionaries(names, nested, max_size=3))
def test_text_under_any_unknown_name_is_concealed_and_concealing_twice_changes_nothing(settings):
    for hide in (conceal, conceal_options):
        assert "CANARY" not in json.dumps(stored := hide(settings))
        assert hide(stored) == stored
    assert concealed_texts(settings) == (["CANARY77x"] if "CANARY" in str(settings) else [])


def test_the_usual_settings_and_ordinary_options_are_kept():
    usual = {
        "temperature": 0.0,
        "max_tokens": 2_000_000,
        "thinking": {"type": "enabled", "budget_tokens": 4000},
        "stop": ["</s>"],
        "extra_body": {"chat_template_kwargs": {"enable_thinking": False}},
        "extra_headers": {"anthropic-beta": "context-1m", "X-Key": "Bearer ${GATE}"},
    }
    assert conceal(usual) == usual
    options = {"style": "Be brief, in 20 words.", "samples": 3}
    assert conceal_options(options) == options
    assert "hunter" not in str(conceal_options({"token": "hunter", "at": "https://me:hunter@a"}))


@pytest.mark.parametrize(
    ("url", "kept"),
    [
        ("http://127.0.0.1:8000/v1", "http://127.0.0.1:8000/v1"),
        ("https://me:CANARY@gw.example/v1?key=CANARY#CANARY", "https://gw.example/v1"),
        ("https://gw.example/CANARY/openai", "https://gw.example/sha256-"),
        ("https://me:CAN/ARY@gw.example", "sha256-"),
    ],
)
def test_an_address_keeps_its_server(url, kept):
    assert conceal_address(url).startswith(kept)
    assert "CAN" not in conceal_address(url)


def test_review_takes_a_concealed_reviewer_from_the_job_file(provider):
    provider.models["reviewer"] = lambda body: error(401, "No.")
    job = write_job(provider.job(reviewer=credentialed(provider, "reviewer")))
    command("run", job, "-o", "out", "--workers", 0)
    provider.seen.clear()
    done = command("review", "out")
    assert [seen.headers["x-anything"] for seen in provider.seen] == ["CANARY1reviewer"]
    assert leaks(done.stdout, done.stderr) == []
    Path(job).unlink()
    done = command("review", "out")
    assert (done.returncode, "were not stored" in done.stderr) == (2, True)
