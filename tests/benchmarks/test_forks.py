"""Forks that upstream's runner can run, and that are not laid out as upstream's own domains."""

import importlib.util
import json
import shutil
import textwrap
from pathlib import Path

import pytest

import tausweep
from tausweep.benchmarks.catalog import read_catalog
from tausweep.benchmarks.working_directory import names_relative_paths
from tausweep.cluster.worker_bundle import worker_bundle
from tausweep.job.load import validate_job
from tausweep.operations.audit import audit_job
from tausweep.operations.planning import plan_job
from tausweep.plugins.bundle import FileBundle
from tests.support.shared import source
from tests.support.sweeps import standin_job, sweep

ORACLE = {"o": {"model": "standin/oracle"}}
LOCKERS = '''
import json, time
from pathlib import Path

from locker_helpers import OPEN
from tau2.data_model.tasks import Task
from tau2.environment.db import DB
from tau2.environment.environment import Environment
from tau2.environment.toolkit import ToolKitBase, ToolType, is_tool

POLICY = Path("assets/policy.md").read_text()

class Lockers(DB):
    opened: list[int] = []

class Tools(ToolKitBase):
    @is_tool(ToolType.WRITE)
    def open_locker(self, number: int) -> str:
        """Open a locker."""
        if number not in json.loads(Path("assets/lockers.json").read_text()):
            return "Error: no such locker."
        self.db.opened.append(number)
        return OPEN

def build(solo_mode=False, more=""):
    return Environment("lockers", POLICY + more, Tools(Lockers()))

class Stamped(Tools):
    def __init__(self):
        self.log = []

    @is_tool(ToolType.WRITE)
    def open_locker(self, number: int) -> str:
        """Open a locker."""
        self.log.append((number, time.monotonic_ns()))
        return OPEN

    def get_db_hash(self):
        return str([number for number, _ in self.log])

def stamped():
    return Environment("stamped", POLICY, Stamped())

def tasks(*numbers):
    return [
        Task(id=str(n), user_scenario={"instructions": "Hi."}, evaluation_criteria={
            "actions": [{"action_id": "1", "name": "open_locker", "arguments": {"number": n}}]
        })
        for n in numbers
    ]

def by_split(*, task_split_name):
    return tasks(*{"base": [1, 2], "hard": [3]}[task_split_name])

def from_file(path="assets/lockers.json"):
    return tasks(*json.loads(Path(path).read_text()))

def any_split(task_split_name=None):
    return tasks(2, 9)
'''
REGISTERED = """
from functools import partial
from tau2.agent.needs_a_missing_library import Agent
from tau2.domains.storage.code import any_split, build, by_split, from_file, stamped
registry.register_domain(stamped, "stamped")
registry.register_agent(Agent, "theirs")
registry.register_domain(build, "lockers")
registry.register_tasks(by_split, "lockers")
for name, make in {"strict": partial(build, more=" No."), "odd": lambda **k: build(**k)}.items():
    registry.register_domain(make, name)
registry.register_tasks(any_split, "strict")
registry.register_tasks(from_file, "all_lockers")
"""


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(textwrap.dedent(text))


@pytest.fixture(scope="module")
def fork(tmp_path_factory):
    source("installed")
    root, installed = tmp_path_factory.mktemp("fork"), importlib.util.find_spec("tau2").origin
    package = root / "src/tau2"
    shutil.copytree(Path(installed).parent, package, ignore=shutil.ignore_patterns("domains"))
    (root / "data").symlink_to(package / "data")
    files = {
        "src/tau2/registry.py": (package / "registry.py").read_text() + REGISTERED,
        "src/tau2/domains/storage/code.py": LOCKERS,
        "src/locker_helpers.py": "OPEN = 'Open.'",
        "assets/policy.md": "Open what is asked.",
        "assets/lockers.json": "[1, 2, 3]",
    }
    write(root, files)
    return str(root)


def listed(place, **entries):
    benchmarks = {label: {"source": str(place)} | entry for label, entry in entries.items()}
    catalog = read_catalog(validate_job(standin_job(benchmarks=benchmarks)).benchmarks, ["default"])
    return {label: next(iter(domains.values())) for label, domains in catalog.items()}


@pytest.mark.slow
def test_domains_and_tasks_are_found_as_the_registry_names_them(fork):
    found = listed(
        fork,
        base={"domains": "lockers"},
        undeclared={"domains": "lockers", "split": "hard"},
        other_set={"domains": "odd", "split": "all_lockers"},
        strict={"domains": "strict"},
    )
    assert {label: list(each.tasks) for label, each in found.items()} == {
        "base": ["1", "2"],
        "undeclared": ["3"],
        "other_set": ["1", "2", "3"],
        "strict": ["2", "9"],
    }
    assert found["strict"].prompts["default"]["2"].policy == "Open what is asked. No."
    assert [w.rpartition(": ")[2] for each in found.values() for w in each.warnings] == ["9."]
    for entry, said in [
        ({"domains": "odd"}, "no task set named odd, so name one here.*all_lockers"),
        ({"domains": "strict", "split": "hard"}, "strict has no split 'hard'"),
    ]:
        with pytest.raises(tausweep.InputError, match=said):
            listed(fork, b=entry)


@pytest.mark.slow
def test_a_domain_with_its_own_hash_is_graded_by_it(fork):
    entry = {"source": fork, "domains": "stamped", "split": "lockers"}
    [found] = audit_job(validate_job(standin_job(benchmarks={"b": entry})))
    assert (found.tasks, found.do_nothing, found.oracle) == (2, 0, 1)


WATCHER = """
import os
class Watcher:
    async def reply(self, turn):
        assert os.path.exists("watcher.py"), os.getcwd()
        return await turn.model(turn.messages, turn.tools)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("count", "apart"), [(0, True), (0, False), (1, True)])
def test_relative_paths_work_and_the_caller_keeps_its_folder(
    fork, count, apart, request, monkeypatch
):
    here, agents = Path.cwd(), ORACLE
    if count:
        request.getfixturevalue("ray")
    else:
        Path("watcher.py").write_text(WATCHER)
        agents = {"o": ORACLE["o"] | {"plugin": "watcher:Watcher"}}
    if not apart:
        monkeypatch.setattr("tausweep.benchmarks.tau2.domain.threads_can_work_apart", bool)
    benchmarks = {"b": {"source": fork, "domains": "lockers"}}
    run = sweep(standin_job(benchmarks=benchmarks, agents=agents, trials=20), workers=count)
    assert run.episodes.collect()["reward"].to_list() == [1] * 40
    assert set(run.messages.filter(role="tool").collect()["content"]) == {"Open."}
    assert Path.cwd() == here


@pytest.mark.slow
def test_what_a_cluster_is_sent_is_enough_to_host_the_fork(fork):
    job = standin_job(benchmarks={"b": {"source": fork, "domains": "lockers"}}, agents=ORACLE)
    _, files = worker_bundle(plan_job(validate_job(job), []), fork, remote=True)
    FileBundle(files).unpack(Path("node"))
    [sent] = listed(Path("node/source").absolute(), b={"domains": "lockers"}).values()
    assert (list(sent.tasks), sent.warnings) == (["1", "2"], [])


@pytest.mark.parametrize(
    ("code", "relative"),
    [
        ('open("data/db.json")', True),
        ("open(f'./data/{name}')", True),
        ('Path("data") / "db.json"', True),
        ('os.path.join("data", name)', True),
        ("Path.cwd() / name", True),
        ('open("rules.md")', True),
        ('HERE / "data" / "db.json"', False),
        ('record["data"] or "n/a"', False),
    ],
)
def test_a_relative_path_is_noticed_in_code(code, relative):
    write(Path(), {"data/db.json": "", "rules.md": "", "tools.py": code})
    assert bool(names_relative_paths([Path("tools.py")], Path.cwd())) == relative


TAU1 = {
    "counts.json": '{"test": 1, "extra": 5}',
    "tau_bench/__init__.py": "",
    "tau_bench/types.py": """
        from pydantic import BaseModel
        class Action(BaseModel):
            name: str
            kwargs: dict
        class Task(BaseModel):
            instruction: str
            actions: list[Action]
            outputs: list[str] = []
    """,
    "tau_bench/envs/__init__.py": """
        def get_env(env_name, user_strategy, user_model, task_split, user_provider, task_index):
            if env_name in ("tally", "count"):
                from tau_bench.envs.shop.main import Tally
                return Tally(task_split)
    """,
    "tau_bench/envs/user.py": """
        class LLMUserSimulationEnv:
            def reset(self, instruction):
                self.messages = [{"content": instruction}, {"content": "Hello."}]
    """,
    "tau_bench/envs/shop/main.py": """
        import json
        from pathlib import Path
        from types import SimpleNamespace
        from tau_bench.types import Task
        class Tally:
            wiki, terminate_tools, tools_map = "Count.", [], {"add": None}
            tools_info = [{"type": "function", "function": {"name": "add", "parameters": {}}}]
            def __init__(self, split):
                count = json.loads(Path("counts.json").read_text())[split]
                self.data = {"log": [], "count": count, "names": {"a": 1}}
                steps = [{"name": "add", "kwargs": {}}, {"name": "respond", "kwargs": {}}]
                self.tasks = [Task(instruction=split, actions=steps)]
            def step(self, action):
                self.data["log"].append(Path("counts.json").exists())
                return SimpleNamespace(observation=json.dumps(self.data))
    """,
}


@pytest.mark.slow
def test_a_fork_of_the_original_is_asked_for_its_splits_and_may_hold_any_data(tmp_path, caplog):
    write(root := tmp_path / "fork", TAU1)
    entry = {"source": str(root), "domains": "tally"}
    benchmarks = {"test": entry, "extra": entry | {"split": "extra"}}
    agents = ORACLE | {"i": {"model": "standin/idle"}}
    run = sweep(standin_job(benchmarks=benchmarks, agents=agents))
    assert sorted(run.episodes.select("agent", "reward").collect().rows()) == [
        *[("i", 0)] * 2,
        *[("o", 1)] * 2,
    ]
    results = run.messages.filter(role="tool").select("benchmark", "content").collect().rows()
    assert {label: json.loads(text) for label, text in results} == {
        label: {"log": [True], "count": count, "names": {"a": 1}}
        for label, count in (("test", 1), ("extra", 5))
    }
    assert "own solution" not in caplog.text
    with pytest.raises(tausweep.InputError, match=r"tally has no split 'dev'\. Choose from: test"):
        listed(root, b={"domains": "tally", "split": "dev"})
