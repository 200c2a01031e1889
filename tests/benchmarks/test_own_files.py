"""A job's own tasks, policy and addenda, on the built-in domain."""

import copy
import json
from pathlib import Path

import polars as pl
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import tausweep
from tausweep.benchmarks.own.document import read_document
from tausweep.benchmarks.own.fields import typed_by_looks
from tausweep.benchmarks.own.tasks import read_own_tasks
from tausweep.benchmarks.sources import open_source
from tausweep.job.load import load_job
from tausweep.operations.planning import plan_job
from tests.support.sweeps import command, standin_job, sweep, write_job

DOMAIN = open_source("builtin").domain("broadband", {})


def generated():
    """A generated task, as `export` would write it."""
    task = DOMAIN.find("billing-0-2")
    actions = [
        {"name": a.name, "arguments": a.arguments, "requestor": a.requestor} for a in task.actions
    ]
    return {
        "id": task.id,
        "user_scenario": {"instructions": "MARKER: I want my money back. 😀"},
        "ticket": "MARKER-ticket",
        "evaluation_criteria": {"actions": actions},
    }


def by_hand():
    check = {"name": "verify_pin", "arguments": {"account_id": "A-7", "pin": "0123"}}
    state = {"person": {"pin": "0123"}, "account": {"id": "A-7", "pin": "0123"}}
    return {
        "id": "7",
        "user_scenario": {"instructions": "Ask for the fee.\nThen leave."},
        "initial_state": {"initialization_data": {"agent_data": state}},
        "evaluation_criteria": {"actions": [check], "communicate_info": ["12.50"]},
    }


def read(text, name="tasks.json"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return [(task.id, task.definition) for task in read_own_tasks(DOMAIN, name)[0]]


def own_job(tasks=None, **entry):
    if tasks is not None:
        Path("tasks.json").write_text(json.dumps(tasks))
        entry["tasks"] = "tasks.json"
    agents = {name: {"model": f"standin/{name}"} for name in ("oracle", "idle")}
    return standin_job(benchmarks={"b": {"source": "builtin"} | entry}, agents=agents)


@pytest.mark.slow
def test_own_tasks_and_policy_are_played_and_graded_without_the_files(workers, caplog):
    Path("policy.md").write_bytes("\ufeffBe brief.\r\nBe kind.\r\n".encode())
    job = own_job([generated(), by_hand()], policy="policy.md")
    run = sweep(job | {"modes": ["default", "no-user"]}, workers=workers)
    rewards = run.episodes.select("agent", "mode", "task_id", "reward").collect().rows()
    played = [("default", "7"), ("default", "billing-0-2"), ("no-user", "billing-0-2")]
    assert sorted(rewards) == [
        (agent, *each, float(agent == "oracle")) for agent in ("idle", "oracle") for each in played
    ]
    texts = "".join(pl.read_parquet("run/prompts.parquet")["text"])
    assert all(each in texts for each in ("Be brief.\nBe kind.\n", "MARKER: I", "MARKER-ticket"))
    assert DOMAIN.kind.policy[:200] not in texts
    assert "benchmarks.b" not in caplog.text
    own_job([generated(), changed("evaluation_criteria.communicate_info", ["unsaid"])])
    fresh = json.loads(command("regrade", "run", "-o", "fresh", "--fresh-tasks", "--json").stdout)
    assert [(row["agent"], row["task_id"]) for row in fresh["changed"]] == [("oracle", "7")]
    Path("tasks.json").unlink()
    again = json.loads(command("regrade", "run", "-o", "again", "--json").stdout)
    assert (again["regraded"], again["changed"], again["scenario_changed"]) == (6, [], [])


@pytest.mark.slow
def test_the_contents_are_the_label_and_the_place_is_not():
    Path("policy.md").write_text("Be brief.\n")
    Path("notes.md").write_text("Smile.\n")
    job = own_job([by_hand()], policy="policy.md") | {"addenda": {"x": {"user_file": "notes.md"}}}
    sweep(job)
    Path("there").mkdir()
    Path("there/t.yml").write_text(yaml.safe_dump([by_hand()]))
    Path("there/p.txt").write_bytes(b"Be brief.\r\n")
    Path("there/n.md").write_text("Smile.\n")
    moved = own_job(tasks=None, policy="p.txt") | {"addenda": {"x": {"user_file": "n.md"}}}
    moved["benchmarks"]["b"]["tasks"] = "t.yml"
    done = command(
        "run", write_job(moved | {"trials": 2}, "there/j.yaml"), "-o", "run", "--workers=0"
    )
    assert (done.returncode, tausweep.load("run").episodes.collect().height) == (0, 4)
    for name, text, key in [
        ("tasks.json", json.dumps([by_hand(), generated()]), "benchmarks.b.tasks"),
        ("policy.md", "Be long.", "benchmarks.b.policy"),
        ("notes.md", "Frown.", "addenda.x.user"),
    ]:
        before = Path(name).read_text()
        Path(name).write_text(text)
        with pytest.raises(tausweep.InputError, match=f"other settings: {key} "):
            sweep(job)
        Path(name).write_text(before)
    del job["benchmarks"]["b"]["tasks"]
    with pytest.raises(tausweep.InputError, match=r"benchmarks\.b\.tasks .*now None"):
        sweep(job)


def test_a_run_from_before_own_files_resumes_only_without_them():
    sweep(own_job(num_tasks=1))
    manifest = json.loads(Path("run/manifest.json").read_text())
    manifest["meanings"] = [m for m in manifest["meanings"] if m["value"] is not None]
    Path("run/manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(tausweep.InputError, match=r"benchmarks\.b\.tasks \(was None"):
        sweep(own_job([by_hand()]))
    assert sweep(own_job(num_tasks=2)).episodes.collect().height == 4


TYPED = """\
defaults: &pin {pin: 0123}
tasks:
  - id: 7  # a number
    user_scenario:
      instructions: |-
        Ask for the fee.
        Then leave.
    initial_state:
      initialization_data:
        agent_data: {person: *pin, account: {<<: *pin, id: A-7}}
    evaluation_criteria:
      actions:
        - {name: verify_pin, arguments: {account_id: A-7, pin: 0123}}
      communicate_info: [12.50]
      nl_assertions:
"""
CLEAN = json.dumps([by_hand()], indent=1)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), "t.json"),
        (CLEAN.encode("utf-16"), "t.JSON"),
        (CLEAN.replace('"7"', "7").replace('"12.50"', "12.50"), "t.json"),
        (CLEAN.replace("\n ", "\n\t"), "t.yaml"),
        (json.dumps(by_hand() | {"annotations": None, "difficulty": 3}), "t.json"),
        (TYPED, "t.yaml"),
        ("\ufeff---\r\n" + TYPED.replace("\n", "\r\n"), "t.txt"),
    ],
    ids=range(7),
)
def test_a_file_as_people_save_it_gives_the_same_tasks(text, name):
    assert read(text, name) == read(CLEAN)


def changed(path, value):
    task = part = by_hand()
    *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
    for key in parents:
        part = part[key]
    part[last] = value
    if value is ...:
        del part[last]
    return task


ACTION = "evaluation_criteria.actions.0"


@pytest.mark.parametrize(
    ("path", "value", "said"),
    [
        ("user_scenario", ..., "missing"),
        ("evaluation_critera", {}, "Did you mean 'evaluation_criteria'"),
        ("reward_basis", ["DB"], "unknown key"),
        ("grading", {"actions": []}, "unknown key"),
        ("evaluation_criteria.comunicate_info", ["x"], "Did you mean 'communicate_info'"),
        ("evaluation_criteria.communicate_info", "12", "must be a list"),
        ("evaluation_criteria.reward_basis", ["NL_ASSERTION"], "cannot be"),
        ("evaluation_criteria.env_assertions", [{"func_name": "nothing"}], "no fault 'nothing'"),
        (f"{ACTION}.name", "verify_pins", "Did you mean 'verify_pin'"),
        (f"{ACTION}.requestor", "user", "a tool of the assistant"),
        (f"{ACTION}.arguments.pinn", "1", "Did you mean 'pin'"),
        (f"{ACTION}.arguments.pin", ..., "missing"),
        (f"{ACTION}.arguments.pin", None, "starts with '#'"),
        (f"{ACTION}.arguments.pin", ["1"], "must be text"),
        ("initial_state.initialization_data.agent_data.routr", {}, "unknown key"),
    ],
)
def test_a_bad_task_is_refused_with_its_id_and_field(path, value, said):
    done = command("run", write_job(own_job([generated(), changed(path, value)])), "-o", "run")
    assert (done.returncode, Path("run").exists()) == (2, False)
    message = " ".join(done.stderr.split())
    assert f"has a bad task 7: {path}" in message
    assert said in message


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "name", "said"),
    [
        (json.dumps([by_hand()] * 2), "t.json", "task 7: id: an earlier task"),
        (json.dumps([changed("id", ...)]), "t.json", "entry 1: id: missing"),
        (json.dumps([by_hand(), "x"]), "t.json", "entry 2: it must be a mapping"),
        ('[{"id": "1", "ticket": "a", "ticket": "b"}]', "t.json", "`ticket` of task 1 twice"),
        ("- {id: 1, ticket: a, ticket: b}", "t.yaml", "`ticket` of task 1 twice"),
        (CLEAN[:-1] + ",]", "t.json", "not valid JSON, at line"),
        ("- a: b: c", "t.yaml", "not valid YAML, at line 1"),
        ("- !!python/object:os.system x", "t.yaml", "is not read"),
        ("- ticket: Cancel #W123 now", "t.yaml", "#W123 would be dropped as a comment"),
        ("&a [*a]", "t.yaml", "no anchor"),
        ("", "t.yaml", "no list of tasks"),
        ("[]", "t.json", "no list of tasks"),
        ("[NaN]", "t.json", "NaN"),
        ('["\\ud83d"]', "t.json", "UTF-8"),
        ('["é"]'.encode("cp1252"), "t.json", "UTF-8"),
        ("[" * 100_000, "t.json", "40 levels"),
        ("- " * 100_000, "t.yaml", "40 levels"),
        ("[" * 45 + "]" * 45, "t.json", "40 levels"),
        (BOMB, "t.yaml", "expands past the limit"),
    ],
    ids=range(19),
)
def test_a_bad_file_is_refused(text, name, said):
    with pytest.raises(tausweep.InputError, match=f"tasks: {name} .*{said}"):
        read(text, name)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.floats(-1e9, 1e9) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("abc"), inner, max_size=3),
    max_leaves=8,
)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@given(VALUES, st.sampled_from([json.dumps, yaml.safe_dump]))
def test_what_a_library_dumps_is_read_back(scratch, value, dump):
    (scratch / "v").write_text(dump([value]))
    assert typed_by_looks(read_document(str(scratch / "v"))) == [value]


def paths_in(value, path=""):
    for key in (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    ):
        yield f"{path}{key}"
        yield from paths_in(value[key], f"{path}{key}.")


@pytest.mark.slow
@given(st.sampled_from(list(paths_in(by_hand()))), VALUES)
def test_any_value_in_any_field_is_played_or_refused(scratch, path, value):
    (scratch / "t.json").write_text(json.dumps([changed(path, copy.deepcopy(value))]))
    job = write_job(
        own_job() | {"benchmarks": {"b": {"source": "builtin", "tasks": "t.json"}}},
        scratch / "j.yaml",
    )
    assert command("audit", job).returncode in (0, 2)


def warnings_of(job, caplog):
    plan = plan_job(load_job(Path(write_job(job))), [])
    return plan, caplog.messages


def test_tasks_that_grade_nothing_or_cannot_be_solved_are_warned_of(caplog):
    wrong = changed(f"{ACTION}.arguments.account_id", "A-8") | {"id": "wrong", "level": 2}
    uncounted = changed("evaluation_criteria.reward_basis", ["COMMUNICATE"]) | {"id": "fine"}
    empty = changed("evaluation_criteria.reward_basis", []) | {"id": "empty"}
    _, said = warnings_of(own_job([wrong, uncounted, empty]), caplog)
    assert [line.rpartition(": ")[2] for line in said] == ["level.", "wrong.", "empty.", "empty."]
    assert "fail by their own solution" in said[1]


def test_addenda_come_from_files_and_a_files_name_is_warned_of(caplog):
    Path("notes.md").write_bytes(b"\xef\xbb\xbfOne.\r\nTwo.")
    addenda = {
        "files": {"agent_file": "notes.md", "policy_file": {"broadband": "notes.md"}},
        "names": {"policy": "my_policy.md", "user": {"broadband": "my notes.txt"}},
        "texts": {"agent": "Be brief.", "policy": "Never send a customer to example.com"},
    }
    plan, said = warnings_of(own_job(num_tasks=1) | {"addenda": addenda}, caplog)
    assert plan.cells[0].settings.addenda == {"agent": "One.\nTwo.", "policy": "One.\nTwo."}
    assert plan.cells[1].settings.addenda["policy"] == "my_policy.md"
    keys = [line.partition(":")[0] for line in said]
    assert keys == ["addenda.names.policy", "addenda.names.user.broadband"]
    assert "`policy_file`" in said[0]


@pytest.mark.parametrize(
    ("entry", "addendum", "said"),
    [
        ({"policy": "absent.md"}, {}, "benchmarks.b.policy: .*absent.md cannot be read"),
        ({"policy": "blank.md"}, {}, "is empty"),
        ({"policy": "wide.md"}, {}, "not UTF-8"),
        ({"policy": "One.\nTwo."}, {}, "give the path of a file"),
        ({"tasks": ["1", "2"]}, {}, "give the path of a file"),
        ({"tasks": "."}, {}, "cannot be read"),
        ({"tasks": "t.json", "split": "all"}, {}, "has no `split`"),
        ({"tasks": "t.json", "domains": ["a", "b"]}, {}, "is for one domain"),
        ({"tasks": "t.json", "task_ids": ["8"]}, {}, "no task '8' in .*t.json"),
        ({}, {"user_file": "~$absent.md"}, "addenda.x.user_file: .* cannot be read"),
        ({}, {"user_file": {"bradband": "t.json"}}, "Did you mean 'broadband'"),
        ({}, {"user": "Hi.", "user_file": "t.json"}, "either `user` or `user_file`"),
    ],
)
def test_a_bad_use_of_a_file_is_refused(entry, addendum, said, caplog):
    Path("blank.md").write_text(" \n")
    Path("wide.md").write_text("Be brief.", "utf-16")
    Path("t.json").write_text(CLEAN)
    job = own_job() | {"addenda": {"x": addendum}}
    job["benchmarks"]["b"] |= {"num_tasks": 1} | entry
    with pytest.raises(tausweep.InputError, match=said):
        warnings_of(job, caplog)
