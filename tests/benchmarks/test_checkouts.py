"""A fork, made here from the installed release and a tiny domain of our own."""

import importlib.util
import json
import shutil
from pathlib import Path

import pytest

import tausweep
from tausweep.benchmarks.catalog import read_catalog
from tausweep.job.load import validate_job
from tests.support.provider import calls, completion, script
from tests.support.shared import FIXTURE, source
from tests.support.sweeps import command, standin_job, sweep, write_job


def task(task_id, *books, facts=()):
    actions = [
        {"action_id": b, "name": "lend", "arguments": {"book": b, "reader": "ann"}} for b in books
    ]
    criteria = {"actions": actions, "communicate_info": facts}
    return {
        "id": task_id,
        "user_scenario": {"instructions": f"MARKER-{task_id}"},
        "evaluation_criteria": criteria,
    }


TASKS = [
    task("lend", "MARKER-atlas"),
    task("out", "diary"),
    task("who", facts=["bob"]),
    task("odd", facts=["1,000"]),
]


@pytest.fixture
def fork(tmp_path):
    source("installed")
    installed, root = Path(importlib.util.find_spec("tau2").origin).parent, tmp_path / "fork"
    package = root / "src/tau2"
    shutil.copytree(installed, package, ignore=shutil.ignore_patterns("domains"))
    shutil.copytree(Path(__file__).with_name("lending"), package / "domains/lending")
    (root / "data").symlink_to(package / "data")  # where this release looks, whatever it is told
    (data := root / "data/tau2/domains/lending").mkdir(parents=True)
    (data / "db.json").write_text(json.dumps({"loans": {"MARKER-atlas": None, "diary": "bob"}}))
    (data / "tasks.json").write_text(json.dumps(TASKS))
    return {"source": str(root), "domains": ["lending"]}


@pytest.mark.slow
def test_several_releases_run_in_one_sweep(ray, fork):
    others = {
        "t2": {"source": "installed", "domains": ["mock"]},
        "own": {"source": FIXTURE, "num_tasks": 2},
    }
    oracle = {"o": {"model": "standin/oracle"}}
    job = standin_job(benchmarks={"fork": fork, **others}, agents=oracle)
    with pytest.raises(tausweep.InputError, match="only one release"):
        sweep(job, workers=0)
    run = sweep(job, workers=1)
    assert run.failures.collect().is_empty()
    curve = tausweep.pass_k(run, "benchmark").select("benchmark", "graded").rows()
    assert curve == [("fork", 4), ("own", 2), ("t2", 9)]
    assert tausweep.pass_k(run.episodes.filter(benchmark="fork"))["estimate"].item() == 0.75
    sources = json.loads(Path("run/manifest.json").read_text())["sources"]
    assert (sources["t2"]["version"], list(sources["fork"]["content_hash"])) == (
        "26.3",
        ["lending"],
    )


@pytest.mark.slow
def test_a_blocking_tool_stalls_no_other_episode_and_shares_no_state(fork, provider):
    def agent(body):
        slow = body["seed"] == 626729
        return script(calls(("1", "look_up", {"seconds": 60 * slow})), "Done.", start=1)(body)

    provider.models["agent"] = agent
    run = sweep(
        provider.job(benchmarks={"b": fork | {"task_ids": ["who"]}}, trials=4, timeouts={"tool": 4})
    )
    answers = run.messages.filter(role="tool").sort("trial").collect()["content"].to_list()
    assert answers == ["Error: the tool took too long, and was stopped.", '"1"', '"1"', '"1"']
    assert provider.bodies("agent")[-1]["seed"] == 626729


@pytest.mark.slow
def test_a_runaway_calculation_is_a_tool_error(provider):
    sums = [(str(n), "calculate", {"expression": e}) for n, e in enumerate(("9**9**9", "2**3"))]
    provider.models["agent"] = script(calls(*sums), "Done.", start=1)
    retail = {"source": source("installed"), "domains": ["retail"], "num_tasks": 1}
    run = sweep(provider.job(benchmarks={"b": retail}))
    assert run.messages.filter(role="tool").select("content", "error").collect().rows() == [
        ("Error: the tool took too long, and was stopped.", True),
        ("8.0", False),
    ]


def test_only_oracle_plan_shows_the_agent_a_tasks_solution(fork, provider):
    job = provider.job(
        benchmarks={"b": fork | {"task_ids": ["lend"], "options": {"policy": "Be quick."}}}
    )
    sweep(job)
    assert "MARKER" not in json.dumps(provider.bodies("agent"))
    assert "Be quick." in json.dumps(provider.bodies("agent"))
    sweep(job | {"modes": ["oracle-plan"]})
    assert "MARKER-atlas" in json.dumps(provider.bodies("agent"))
    with pytest.raises(
        tausweep.InputError, match="no selected task of lending has the mode no-user"
    ):
        sweep(job | {"modes": ["no-user"]})


@pytest.mark.slow
def test_audit_names_the_tasks_and_a_report_leaves_out_the_trivial(fork):
    job = standin_job(benchmarks={"fork": fork}, agents={"idle": {"model": "standin/idle"}})
    [found] = json.loads(command("audit", write_job(job), "--json").stdout)["domains"]
    assert (found["do_nothing"], found["do_nothing_passes"]) == (0.25, ["out"])
    assert (found["recite_passes"], found["oracle_fails"]) == (["out", "who"], ["odd"])
    assert found["raising_actions"] == {"out": ["lend: Error: It is out."]}
    assert "task out raises" in command("audit", "job.yaml").stdout
    assert tausweep.pass_k(sweep(job))["estimate"].item() == 0.25
    [report] = json.loads(command("report", "run", "--skip-trivial", "--json").stdout)["runs"]
    assert [(row["estimate"], row["tasks"]) for row in report["pass_k"]] == [(0, 3)]


def test_the_hang_up_rate_leaves_out_trivial_tasks_too(fork, provider):
    def customer(body):
        rash = any(f"MARKER-{name}" in body["messages"][0]["content"] for name in ("out", "who"))
        return script("Help.", "Yes, please. ###STOP###" if rash else "###STOP###")(body)

    provider.models |= {"user": customer, "agent": lambda body: "Shall I go ahead?"}
    sweep(provider.job(benchmarks={"fork": fork}))
    for flags, share in [((), 2 / 4), (["--skip-trivial"], 1 / 3)]:
        [report] = json.loads(command("report", "run", "--json", *flags).stdout)["runs"]
        assert report["confirmed_and_hung_up"] == [{"user": "u", "share": pytest.approx(share)}]


@pytest.mark.parametrize("variable", ["installed", "TAU_CHECKOUT"])
def test_doing_nothing_scores_the_published_38_percent_on_airline(variable):
    job = standin_job(benchmarks={"b": {"source": source(variable), "domains": ["airline"]}})
    [found] = json.loads(command("audit", write_job(job), "--json").stdout)["domains"]
    assert (found["do_nothing"], found["recite"], found["oracle"]) == (0.38, 0.4, 1)


@pytest.mark.slow
def test_a_changed_source_is_refused_on_resume_and_shown_by_a_regrade(fork):
    job = standin_job(benchmarks={"fork": fork}, agents={"o": {"model": "standin/oracle"}})
    sweep(job)
    data = Path(fork["source"], "data/tau2/domains/lending")
    changed = task("lend", "MARKER-atlas", facts=["due"]) | {
        "user_scenario": {"instructions": "New."}
    }
    (data / "tasks.json").write_text(json.dumps([changed, *TASKS[1:]]))
    with pytest.raises(
        tausweep.InputError, match=r"benchmarks.fork.source \(task lend of lending\)"
    ):
        sweep(job)

    kept = json.loads(command("regrade", "run", "-o", "kept", "--json").stdout)
    assert (kept["changed"], [t["task_id"] for t in kept["scenario_changed"]]) == ([], ["lend"])
    [fresh] = json.loads(
        command("regrade", "run", "-o", "fresh", "--fresh-tasks", "--json").stdout
    )["changed"]
    assert (fresh["task_id"], fresh["after"], fresh["why"]) == (
        "lend",
        0,
        "fails: communicate 'due'",
    )
    assert tausweep.load("fresh").spend.collect().is_empty()

    (data / "db.json").write_text(json.dumps({"loans": {"MARKER-atlas": None, "diary": None}}))
    with pytest.raises(tausweep.InputError, match=r"benchmarks.fork.source \(was"):
        sweep(job)
    moved = json.loads(command("regrade", "run", "-o", "moved", "--json").stdout)
    [differing] = moved["tool_results_differ"]
    assert (moved["changed"], differing["task_id"]) == ([], "out")
    assert differing["differences"][0]["actual"] == '"Lent."'


def test_two_payments_in_the_other_order_fail_as_upstream_and_are_flagged(provider):
    airline = {"b": {"source": source("installed"), "domains": ["airline"]}}
    tasks = read_catalog(validate_job(provider.job(benchmarks=airline)).benchmarks, [])["b"][
        "airline"
    ].tasks
    task = next(
        t
        for t in tasks.values()
        if len(t.actions) == 1 and len(t.actions[0].arguments.get("payment_methods", [])) > 1
    )
    [action] = task.actions
    turned = action.arguments | {"payment_methods": action.arguments["payment_methods"][::-1]}
    replies = calls(("1", action.name, turned)), "Booked."
    usage = {"prompt_tokens": 5000, "completion_tokens": 100}  # enough for airline's prompt
    provider.models["agent"] = script(*(completion(reply, usage) for reply in replies), start=1)
    run = sweep(provider.job(benchmarks={"b": airline["b"] | {"task_ids": [task.id]}}))
    row = run.episodes.collect().row(0, named=True)
    [difference] = row["checks"][0]["differences"]
    assert (row["reward"], row["flags"]) == (0, ["order_only"])
    assert difference["path"].endswith(".payment_history")
