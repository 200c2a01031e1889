"""No credential in a result file, or in a run of an earlier release, is stored or exported."""

import json
import re
from pathlib import Path
from unittest import mock

import polars as pl

from tausweep.formats.scrubbing import Scrubber
from tests.support.results import imported, results_file, simulation
from tests.support.sweeps import command, standin_job, sweep

ARGUMENTS = {
    "temperature": 0.5,
    "api_key": "SECRETplain1",
    "azure_ad_token": "SECRETazure1",
    "api_base": "https://me:SECRETurl1@gateway.example/v1?key=SECRETquery1",
    "vertex_credentials": '{"private_key": "SECRETvertex1"}',
    "extra_headers": {"x-lab": "Bearer SECRETbearer1"},
    "fallbacks": [{"api_key": "SECRETlist1"}],
    "extra_body": {"gate": "SECRETbody1"},
}


def leaky_file():
    error = "401 for SECRETplain1 at ?k=SECRETquery1, with api_key='SECRETunlisted1', sk-SECRETx1"
    outage = {"termination_reason": "infrastructure_error", "info": {"error": error}}
    graded = simulation("0", 0, 1, "Refused: SECRETbearer1", llm_args={"gate": "SECRETown1"})
    graded["messages"][0]["raw_data"] = {"_hidden_params": {"api_key": "SECRETraw1"}}
    more = {"judge": {"key": "SECRETjudge1"}, "retrieval_config_kwargs": {"api_key": "SECRETkb1"}}
    file = results_file([graded, simulation("1", 0, 0, **outage)], arguments=ARGUMENTS, **more)
    file["info"]["user_info"]["llm_args"] = {"aws_session_token": "SECRETuser1"}
    return file | {"environment": {"LAB": "SECRETenv1"}}


def secrets_under(*paths):
    files = [f for path in map(Path, paths) for f in (path, *path.rglob("*")) if f.is_file()]
    assert files
    texts = (
        pl.read_parquet(f).write_json() if f.suffix == ".parquet" else f.read_text() for f in files
    )
    return set(re.findall(r"SECRET\w+", " ".join(texts)))


def test_an_import_stores_and_shows_no_credential():
    Path("a.json").write_text(json.dumps(leaky_file()))
    done = command("import", "a.json", "-o", "run")
    command("export", "run", "--format", "tau2", "-o", "out.json")
    assert (secrets_under("run", "out.json"), "SECRET" in done.stdout) == (set(), False)
    assert "401 for [redacted]" in done.stdout
    kept = json.loads(Path("out.json").read_text())["info"]["agent_info"]["llm_args"]
    assert (kept["temperature"], kept["api_base"]) == (0.5, "https://gateway.example/v1")


def test_another_key_is_not_another_agent_and_a_placeholder_is_still_a_word():
    def file(key, said):
        arguments = {"api_key": key, "extra_headers": {"x": key}, "extra_body": {"auth": key}}
        return results_file([simulation("0", 0, 1, said)], arguments=arguments)

    said = ["Is there anything else?", "Your api_key=abc12345 is sk-ipped123."]
    run = imported(file("anything", said[0]), file("SECRETother1", said[1]))
    stored = run.messages.filter(role="assistant").collect()
    assert (set(stored["agent"]), sorted(stored["content"])) == ({"m"}, said)


def test_a_concealed_setting_that_is_the_episodes_data_stays_in_the_conversation():
    said = "Order #W1234567 of mia_li_3668."
    file = results_file([simulation("0", 0, 1, said)], arguments={"user": "mia_li_3668"})
    run = imported(file | {"log": [{"order": "#W1234567"}]})
    assert run.messages.collect()["content"][0] == said


def test_an_export_conceals_what_an_earlier_import_stored():
    with mock.patch.multiple(
        Scrubber, header=lambda _, header: header, simulation=lambda _, simulation: simulation
    ):
        imported(leaky_file())
    assert len(secrets_under("run")) > 10
    assert command("export", "run", "--format", "tau2", "-o", "out.json").returncode == 0
    assert secrets_under("out.json") == set()


def test_an_export_and_a_regrade_conceal_the_settings_of_an_earlier_run(provider):
    agent = provider.model("agent", params={"extra_body": {"gate": "SECRETbody1"}})
    job = standin_job(tasks=1, agents={"a": agent}, max_steps=4)
    with (
        mock.patch("tausweep.models.endpoint.conceal", dict),
        mock.patch("tausweep.operations.prepare_run.conceal_job", dict),
    ):
        sweep(job)
    assert (
        secrets_under("run/prompts.parquet")
        == secrets_under("run/manifest.json")
        == {"SECRETbody1"}
    )
    assert command("export", "run", "--format", "tau2", "-o", "out.json").returncode == 0
    assert command("regrade", "run", "-o", "again").returncode == 0
    assert secrets_under("out.json", "again") == set()


def test_the_options_of_a_plugin_are_concealed_in_stored_settings():
    scaffold = 'agent plug-in a:B {"depth": 2, "gate": {"pass": "SECRET1"}}, user plug-in c:D'
    stored = json.dumps({"models": {}, "addenda": {}, "scaffold": scaffold})
    concealed = json.loads(Scrubber().prompts({"id": stored})["id"])["scaffold"]
    assert re.sub("sha256-\\w+", "SECRET1", concealed) == scaffold != concealed
