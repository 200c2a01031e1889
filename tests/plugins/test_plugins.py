import json
import re
import shlex
import textwrap
from pathlib import Path

import polars as pl
import pytest

import tausweep
from tausweep.store.run import reader_of
from tests.support.provider import calls, error, script
from tests.support.shared import ROOT
from tests.support.sweeps import command, outcomes, play, standin_job, sweep, write_job


def example(page):
    """Save a page's module and job in a folder of their own. Returns the page's commands."""
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", text := (ROOT / page).read_text(), re.S))
    assert len(blocks["python"].splitlines()) < 60
    Path("study").mkdir()
    Path("study", re.search(r"as `(\w+\.py)`", text)[1]).write_text(blocks["python"])
    Path("study/job.yaml").write_text(blocks["yaml"])
    return [
        shlex.split(line.replace("job.yaml", "study/job.yaml"))[1:]
        for line in blocks["sh"].splitlines()
    ]


@pytest.mark.parametrize(("page", "episodes"), [("agent", 12), ("simulator", 12), ("domain", 18)])
@pytest.mark.slow
def test_the_example_of_a_docs_page(page, episodes):
    for arguments in example(f"docs/plugins/{page}.md"):
        done = command(*arguments)
        assert done.returncode == 0, done.stderr
    rows = tausweep.load("runs/try").episodes.collect()
    assert rows.height == episodes
    assert rows["success"].any()
    if page == "agent":
        for row in rows.to_dicts():
            replies = sum(m["role"] == "assistant" for m in row["messages"][1:])
            assert sum(c["role"] == "agent" for c in row["calls"]) == replies * (
                1 + (row["agent"] == "planner")
            )
    if page == "domain":
        assert command("regrade", "runs/try", "-o", "again").stdout.startswith("0 of 18 rewards")


def test_the_example_simulator_stays_for_the_answer(provider):
    example("docs/plugins/simulator.md")
    provider.models["user"] = script("Help.", "Yes, do. ###STOP###", "Thanks. ###STOP###")
    user = provider.model("user", plugin="study/my_user:Lingerer", options={"times": 1})
    said = sweep(provider.job(users={"u": user})).messages.filter(role="user").collect()["content"]
    assert said.to_list() == ["Help.", "Yes, do.", "Thanks. ###STOP###"]


def save(name, code):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(textwrap.dedent(code))


@pytest.mark.slow
def test_a_fault_in_a_plug_in_spoils_no_other_episode(workers):
    save(
        "faulty.py",
        """
        import asyncio, sys

        class Agent:
            def __init__(self, how=None):
                self.how = how

            async def reply(self, turn):
                reply = await turn.model(turn.messages, turn.tools)
                turn.tools.clear()
                turn.messages[0]["content"] = "spoilt"
                match self.how:
                    case "raises": return {}["oops"]
                    case "exits": sys.exit(1)
                    case "hangs": await asyncio.Event().wait()
                    case "mute": return None
                return reply
        """,
    )
    oracle = {"model": "standin/oracle"}
    said = {
        "raises": "KeyError: 'oops'",
        "exits": "called sys.exit",
        "hangs": "outlasted",
        "mute": "must return text",
    }
    agents = {
        how: oracle | {"plugin": "faulty:Agent", "options": {"how": how}}
        for how in (*said, "sound")
    }
    run = sweep(
        standin_job(agents=agents | {"plain": oracle}, timeouts={"call": 3}), workers=workers
    )
    graded = (
        run.episodes.group_by("agent")
        .agg(pl.sum("reward"), pl.col("messages").sort_by("task_id"))
        .sort("agent")
        .collect()
    )
    assert graded.select("agent", "reward").rows() == [("plain", 4), ("sound", 4)]
    assert graded["messages"][0].equals(graded["messages"][1])
    failures = run.failures.collect()
    assert (failures.height, set(failures["reason"])) == (16, {"error"})
    for agent, detail in failures.select("agent", "detail").rows():
        assert detail.startswith("Traceback") and said[agent] in detail
    assert 'faulty.py", line 13, in reply' in failures.filter(agent="raises")["detail"][0]
    assert set(failures["blame"]) == {"agent"}
    assert run.spend.filter(agent="raises", role="agent").collect().height == 4


VOTER = """
    import asyncio
    from pathlib import Path

    class Voter:
        async def reply(self, turn):
            from tools.counting import most_common

            hint = Path(__file__).with_name("hint.txt").read_text()
            messages = [*turn.messages, {"role": "user", "content": hint}]
            try:
                votes = await asyncio.gather(*(turn.model(messages, top_p=0.5) for _ in range(3)))
            except Exception:
                return "Sorry."
            return most_common([vote["content"] for vote in votes])
"""


@pytest.mark.slow
def test_files_travel_calls_are_cached_and_an_outage_is_never_graded(workers, provider):
    save("voter.py", VOTER)
    save("tools/counting.py", "from statistics import mode as most_common")
    save("hint.txt", "Be brief.")
    save("notes.txt", "Not named by the code.")
    save(".env", "SOME_API_KEY=sk-never-in-a-bundle")
    job = provider.job(
        agents={"a": provider.model("agent", plugin="voter:Voter", revision="1")},
        attempts=1,
        cache="cache",
    )
    job["users"]["u"]["revision"] = "1"
    working, provider.models["agent"] = provider.models["agent"], lambda _: error(503, "Down.")
    run = sweep(job, workers=workers)
    assert (run.episodes.collect().height, set(run.failures.collect()["reason"])) == (0, {"outage"})

    provider.models["agent"], provider.seen[:] = working, []
    run = sweep(job, workers=workers)
    assert [(b["top_p"], b["messages"][-1]["content"]) for b in provider.bodies("agent")] == [
        (0.5, "Be brief.")
    ] * 3
    assert run.episodes.collect()["agent_cost_usd"].item() == pytest.approx(0.009)
    provider.seen.clear()
    assert outcomes(sweep(job, "replayed")) == outcomes(run)
    assert provider.seen == []

    [meaning] = (m.value for m in reader_of(run).manifest.meanings if m.key == "agents.a")
    assert list(meaning["files"]) == ["hint.txt", "tools/counting.py", "voter.py"]
    save("hint.txt", "Be long.")
    with pytest.raises(tausweep.InputError, match=r"agents\.a\.files\.hint\.txt"):
        sweep(job)


def test_a_planning_call_requires_no_tool_in_no_user_mode(provider):
    example("docs/plugins/agent.md")
    provider.models["agent"] = lambda body: (
        calls(("1", "done", {})) if "tools" in body else "A plan."
    )
    agent = provider.model("agent", plugin="study/my_agent:Planner")
    sweep(provider.job(agents={"a": agent}, modes=["no-user"]))
    assert [body.get("tool_choice") for body in provider.bodies("agent")] == [None, "required"]


def test_a_simulator_needs_no_model():
    save("scripted.py", "class Quiet:\n    def reply(self, turn): return '###STOP###'")
    run = sweep(standin_job(users={"quiet": {"plugin": "scripted:Quiet"}}, tasks=1))
    assert run.episodes.select("termination_reason", "user_cost_usd").collect().rows() == [
        ("user_stop", 0)
    ]


DOMAIN = """
from tausweep.plugin import Domain, Fault, Intent, tool

def fault(name, steps=1, assertion=lambda s: s["on"]):
    return Fault(name, lambda s, _: s.update(on=False), lambda s: [("fix", {})] * steps, assertion)

class Agent(Domain):
    name, policy, intents = "d", "Fix it.", [Intent("i", "Help.", %s)]
    customer = staticmethod(lambda draws: {"on": True})

    @tool("agent", writes=True)
    def fix(self):
        self.state["on"] = True
"""


@pytest.mark.parametrize(
    ("key", "code", "said"),
    [
        ("plugin", None, "agents.a.plugin: no module 'mine' is in"),
        ("plugin", "class Agnet: pass", "mine has no class 'Agent'. Did you mean 'Agnet'?"),
        (
            "plugin",
            "\nimport no_such_library",
            "No module named 'no_such_library' (mine.py, line 2)",
        ),
        ("plugin", "class Agent: pass", "Agent has no method `reply(self, turn)`"),
        (
            "plugin",
            "class Agent:\n def __init__(self, x): pass\n def reply(): pass",
            "cannot be made from its `options`",
        ),
        ("source", "class Agent: pass", "b.source: Agent must derive from tausweep.plugin.Domain"),
        (
            "source",
            DOMAIN % '[[fault("a")], [fault("b")]]',
            "with a and b is solved after 1 of its 2 steps",
        ),
        ("source", DOMAIN % '[[fault("a", 1, lambda s: True)]]', "with a is solved at the start"),
        (
            "source",
            DOMAIN % '[[fault("a", 1, lambda s: False)]]',
            "is not solved by its solution: a fails",
        ),
        ("source", DOMAIN % '[[fault("a", 1, lambda s: s["oops"])]]', "mine.py, line 8)"),
    ],
)
@pytest.mark.slow
def test_a_bad_plug_in_is_refused_before_anything_is_written(key, code, said):
    if code:
        save("mine.py", code)
    job = standin_job(benchmarks={"b": {"source": "mine:Agent" if key == "source" else "builtin"}})
    if key == "plugin":
        job["agents"] = {"a": {"model": "standin/oracle", "plugin": "mine:Agent"}}
    done = command("run", write_job(job), "-o", "run")
    assert (done.returncode, done.stderr.count("\n"), Path("run").exists()) == (2, 1, False)
    assert said in done.stderr


def test_the_think_tool_the_policy_left_out_and_the_step_limit(provider):
    provider.models["agent"] = script(
        calls(("1", "think", {"thought": "SECRET"})), "Hello.", start=1
    )
    levels = {
        "plain": {},
        "think": {"think_tool": True},
        "bare": {"policy": False},
        "short": {"max_steps": 2},
    }
    seen = {}
    for name, fields in levels.items():
        provider.seen.clear()
        job = provider.job(
            agents={name: provider.model("agent", **fields)}, addenda={"x": {"policy": "Smile."}}
        )
        [row] = play(job)["episodes"]
        body = provider.bodies("agent")[0]
        seen[name] = (
            "think" in [tool["function"]["name"] for tool in body["tools"]],
            row["messages"][3]["error"],
            "support policy" in body["messages"][0]["content"],
            row["termination_reason"],
        )
        assert "Smile." in body["messages"][0]["content"]
        assert "SECRET" not in json.dumps(provider.bodies("user"))
    assert seen == {
        "plain": (False, True, True, "user_stop"),
        "think": (True, False, True, "user_stop"),
        "bare": (False, True, False, "user_stop"),
        "short": (False, True, True, "max_steps"),
    }


def test_scaffolds_share_a_run_resume_and_keep_their_meaning():
    oracle = {"model": "standin/oracle"}
    job = standin_job(
        agents={"plain": oracle, "other": oracle | {"think_tool": True, "policy": False}}
    )
    sweep(job)
    run = sweep(job | {"trials": 2})
    assert run.episodes.select(
        pl.len(), pl.n_unique("agent_prompt_id"), pl.n_unique("agent_tools_id")
    ).collect().row(0) == (16, 2, 2)
    job["agents"]["plain"] = oracle | {"policy": False}
    with pytest.raises(tausweep.InputError, match=r"agents\.plain\.policy"):
        sweep(job)


@pytest.mark.parametrize("empty", ["''", "' '", "{}", "{'content': None, 'tool_calls': []}"])
def test_an_empty_reply_is_the_same_failure_as_a_models(provider, empty):
    save("mute.py", f"class Mute:\n    def reply(self, turn): return {empty}")
    provider.models["agent"] = lambda body: ""
    agents = {"model": provider.model("agent"), "own": provider.model("x", plugin="mute:Mute")}
    run = sweep(provider.job(agents=agents))
    assert (
        run.episodes.select("termination_reason", "reward").collect().rows()
        == [("agent_error", 0)] * 2
    )
    silent = sweep(provider.job(users={"u": {"plugin": "mute:Mute"}}), "user").failures
    assert silent.select("reason", "blame").collect().rows() == [
        ("unusable_user_reply", "simulator")
    ]


def test_a_plug_in_that_passes_on_its_models_empty_reply_or_overflow_fails_too(provider):
    save("relay.py", "class Relay:\n    def reply(self, turn): return turn.model(turn.messages)")
    provider.models["empty"] = lambda body: ""
    provider.models["full"] = lambda body: error(400, "Too long.", "context_length_exceeded")
    agents = {name: provider.model(name, plugin="relay:Relay") for name in ("empty", "full")}
    rows = sweep(provider.job(agents=agents)).episodes.select("agent", "termination_reason")
    assert dict(rows.collect().rows()) == {
        "empty": "agent_error",
        "full": "context_window_exceeded",
    }
