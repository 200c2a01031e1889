"""A job's own tasks and policy on upstream's domains, and the warnings about their tasks."""

import json
import re
from pathlib import Path

import pytest
import yaml

import tausweep
from tausweep.benchmarks.catalog import read_catalog
from tausweep.job.load import read_job, validate_job
from tests.support.provider import calls, completion, script
from tests.support.shared import ROOT, source
from tests.support.sweeps import command, standin_job, sweep, write_job

pytestmark = pytest.mark.slow
BANKING = {"options": {"retrieval_variant": "no_knowledge"}}


def listings(variable, domain, modes=("default",), **entries):
    """List several benchmarks of one domain, in one process."""
    place = {"source": source(variable), "domains": [domain]}
    job = standin_job(benchmarks={label: place | entry for label, entry in entries.items()})
    catalog = read_catalog(read_job(validate_job(job))[0].benchmarks, modes)
    return [catalog[label][domain] for label in entries]


@pytest.mark.parametrize(
    ("variable", "domain", "modes", "entry"),
    [
        ("installed", "telecom", ["default", "no-user", "oracle-plan"], {}),
        ("TAU2_CHECKOUT", "mock", ["default"], {}),  # it has tasks that start in mid-conversation
        ("TAU2_CHECKOUT", "banking_knowledge", ["default"], BANKING),
        ("TAU_CHECKOUT", "airline", ["default"], {}),
    ],
)
def test_a_sources_tasks_in_a_file_are_the_same_tasks(variable, domain, modes, entry):
    [usual] = listings(variable, domain, modes, b=entry | {"num_tasks": 8})
    definitions = [task.definition for task in usual.tasks.values()]
    Path("t.yaml").write_text(yaml.safe_dump(definitions, sort_keys=False))
    Path("p.md").write_text("OWN POLICY")
    [own] = listings(variable, domain, modes, b=entry | {"tasks": "t.yaml", "policy": "p.md"})
    for task_id, task in usual.tasks.items():
        assert own.tasks[task_id].definition == task.definition
        assert own.tasks[task_id].attributes == {**task.attributes, "split": "own"}
        for mode in modes:
            was, now = usual.prompts[mode][task_id], own.prompts[mode][task_id]
            assert now.agent_prompt == was.agent_prompt.replace(was.policy, "OWN POLICY")
            assert (now.policy, now.user_prompt) == ("OWN POLICY", was.user_prompt)


def test_the_manuals_task_is_played_and_makes_a_submission_custom(provider, workers):
    page = (ROOT / "docs/own-tasks.md").read_text()
    entry, tasks, _ = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    source("installed")
    Path("my_tasks.yaml").write_text(tasks)
    Path("my_policy.md").write_text("Cancel whatever is asked.")
    replies = calls(("1", "cancel_reservation", {"reservation_id": "EHGLP3"})), "You get $208."
    usage = {"prompt_tokens": 5000, "completion_tokens": 10}
    provider.models["agent"] = script(*(completion(reply, usage) for reply in replies), start=1)
    run = sweep(provider.job(**yaml.safe_load(entry)), workers=workers)
    assert run.episodes.select("task_id", "reward").collect().rows() == [("cancel-1", 1)]
    assert "Cancel whatever is asked." in provider.bodies("agent")[0]["messages"][0]["content"]
    Path("meta.yaml").write_text("{submitting_organization: Lab, contact_info: {email: a@b.c}}")
    command("export", "run", "--format", "leaderboard", "-o", "out", "--metadata", "meta.yaml")
    submission = json.loads(Path("out/submission.json").read_text())
    checked = submission["methodology"]["verification"]
    assert (submission["submission_type"], checked["modified_prompts"]) == ("custom", True)
    assert "own tasks" in checked["details"]
    assert "own policy" in checked["details"]
    exported = json.loads(Path("out/trajectories/airline.json").read_text())
    assert [task["id"] for task in exported["tasks"]] == ["cancel-1"]
    assert exported["info"]["environment_info"]["policy"] == "Cancel whatever is asked."


def action(name, **fields):
    return {"actions": [{"action_id": "1", "name": name, "arguments": {}} | fields]}


def call(name, **arguments):
    return [{"env_type": "user", "func_name": name, "arguments": arguments}]


@pytest.mark.parametrize(
    ("criteria", "state", "said"),
    [
        (action("toggle_data"), None, "actions.0.requestor: toggle_data is a tool of the user"),
        (action("get_customer_by_id", compare_args=["id"]), None, "compare_args: .* no 'id'"),
        ({"env_assertions": call("assert_nothing")}, None, "env_assertions.0.func_name: "),
        ({"env_assertions": call("assert_service_status", x=1)}, None, "0.arguments.x: unknown"),
        ({}, {"initialization_data": {"agent_data": {"bils": []}}}, "agent_data.bils: unknown"),
        ({}, {"message_history": [{"role": "user", "contnt": "Hi."}]}, "0.contnt: unknown"),
        ({}, {"message_history": [{"role": "tool", "id": "1"}]}, "initial_state: cannot be set"),
    ],
)
def test_a_task_that_does_not_fit_the_domain_is_refused(criteria, state, said):
    task = {"id": 5, "user_scenario": {"instructions": "Hi."}, "evaluation_criteria": criteria}
    Path("t.json").write_text(json.dumps([task | {"initial_state": state}]))
    with pytest.raises(tausweep.InputError, match=f"benchmarks.b.tasks: .* task 5: .*{said}"):
        listings("installed", "telecom", b={"tasks": "t.json"})


def test_bankings_documents_go_where_an_own_policy_marks_them():
    golden = {"options": {"retrieval_variant": "golden_retrieval"}, "num_tasks": 1}
    Path("marked.md").write_text("OWN {{required_documents}}")
    Path("bare.md").write_text("OWN")
    both = {"usual": golden, "own": golden | {"policy": "marked.md"}}
    usual, own = (
        next(iter(listing.prompts["default"].values())).policy
        for listing in listings("TAU2_CHECKOUT", "banking_knowledge", **both)
    )
    assert own.startswith("OWN ## ")
    assert own.removeprefix("OWN ") in usual
    with pytest.raises(tausweep.InputError, match="the documents are part of the policy"):
        listings("TAU2_CHECKOUT", "banking_knowledge", b=golden | {"policy": "bare.md"})


def test_an_error_that_a_tool_returns_as_text_is_named():
    entry = {"source": source("TAU2_CHECKOUT"), "domains": ["banking_knowledge"]} | BANKING
    job = write_job(standin_job(benchmarks={"b": entry | {"task_ids": ["task_001", "task_083"]}}))
    [found] = json.loads(command("audit", job, "--json").stdout)["domains"]
    assert {key: len(errors) for key, errors in found["raising_actions"].items()} == {"task_083": 4}
    assert "`tausweep audit`): task_083." in " ".join(command("plan", job).stderr.split())


def test_a_failed_write_is_warned_of_and_a_failed_lookup_is_not():
    [retail] = listings("TAU2_CHECKOUT", "retail", b={})
    assert [warning.rpartition(": ")[2] for warning in retail.warnings] == ["64, 105."]


def test_a_split_that_excludes_an_id_is_named():
    # Task 2 is in airline's test split and in retail's train split, and 5 the other way round.
    entry = {"source": source("TAU2_CHECKOUT"), "domains": ["airline", "retail"], "split": "test"}

    def catalog(*ids):
        job = validate_job(standin_job(benchmarks={"b": entry | {"task_ids": ids}}))
        return read_catalog(job.benchmarks, [])["b"]

    said = "split 'test' excludes these tasks of retail: 2. Set `split: train`"
    with pytest.raises(tausweep.InputError, match=said):
        catalog("2")
    assert said in catalog("2", "5")["retail"].warnings[0]
