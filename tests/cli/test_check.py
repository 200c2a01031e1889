"""`tausweep check` passes a healthy model, and names what is wrong with any other."""

import json
import os
import signal
import threading
from pathlib import Path

import pytest

from tests.support.ports import free_port
from tests.support.provider import Http, Provider, calls, completion, error
from tests.support.served_model import ServedModel, embedder
from tests.support.shared import FIXTURE, source
from tests.support.sweeps import command, standin_job, write_job

STANDIN_USER = {"u": {"model": "standin/user"}}
CALL_AS_TEXT = '<tool_call>\n{"name": "get_test_code", "arguments": {}}\n</tool_call>'


def check(job, *flags):
    done = command("check", write_job(job), "--json", *flags)
    return done.returncode, json.loads(done.stdout)


def kinds(model, fatal=True):
    return {problem["kind"] for problem in model["problems"] if problem["fatal"] == fatal}


def refusing(condition, answer):
    """Return a healthy model whose server answers some requests otherwise."""
    return lambda body: answer if condition(body) else ServedModel()(body)


def has_result(body):
    return body["messages"][-1]["role"] == "tool"


def wanting_its_reasoning_back(body):
    signed = [{"type": "reasoning.encrypted", "data": "c2lnbmVk"}]
    if has_result(body) and body["messages"][-2].get("reasoning_details") != signed:
        return error(400, "The reasoning is missing.")
    answer = ServedModel()(body)
    answer.body["choices"][0]["message"]["reasoning_details"] = signed
    return answer


def wanting_a_user_first(body):
    opens_wrongly = body["messages"][1]["role"] != "user"
    return error(400, "Conversation roles must alternate") if opens_wrongly else ServedModel()(body)


# By label: the agent's model, the problems that fail it, and the warnings.
AGENTS = {
    "healthy": (ServedModel(), "", ""),
    "signs-reasoning": (wanting_its_reasoning_back, "", ""),
    "user-first": (wanting_a_user_first, "", ""),
    "takes-no-default": (
        refusing(
            lambda body: "tool_choice" in body and "seed" in body, error(400, "Unknown: seed")
        ),
        "",
        "",
    ),
    "asks-first": (ServedModel(calls_tools="when_reminded"), "", ""),
    "calls-another-tool": (ServedModel(call=calls(("", "reset_port", {}))), "", ""),
    "ignores-result": (ServedModel(says="Anything else?"), "", "weak_model"),
    "distracted": (ServedModel(calls_tools="under_a_short_prompt"), "", "weak_model"),
    "hidden-markup": (ServedModel(prefix="<think>Hm.</think>"), "", "reasoning_markup"),
    "bad-key": (lambda _: error(401, "Incorrect API key."), "unauthorized", ""),
    "misspelt": (lambda _: error(404, "No such model."), "unknown_model", ""),
    "broke": (lambda _: error(429, "No more.", "insufficient_quota"), "no_credit", ""),
    "bad-setting": (lambda _: error(400, "top_k must be positive."), "rejected", ""),
    "throttled": (lambda _: error(429, "Slow down."), "rate_limited", ""),
    "aborts": (ServedModel(finish_reason="abort", usage=False), "outage", ""),
    "a-web-page": (lambda _: Http(200, "<html>"), "outage", ""),
    "silent": (ServedModel(says=""), "empty_reply", ""),
    "swallows-call": (ServedModel(call=""), "empty_reply", ""),
    "tools-off": (
        refusing(lambda body: "tools" in body, error(400, "Use --enable-auto-tool-choice.")),
        "tools_refused",
        "",
    ),
    "no-tool-template": (ServedModel(drops=("tools",)), "tools_dropped", ""),
    "guesses-a-call": (ServedModel(drops=("tools",), says=CALL_AS_TEXT), "tools_dropped", ""),
    "weak": (ServedModel(calls_tools="never"), "no_tool_call", ""),
    "no-parser": (ServedModel(call=CALL_AS_TEXT), "tool_call_in_text", ""),
    "wrong-parser": (
        ServedModel(call=calls(("c", "get_test_code<|channel|>commentary", {}))),
        "control_tokens",
        "",
    ),
    "broken-json": (ServedModel(call=calls(("c", "get_test_code", "{"))), "bad_tool_call", ""),
    "small-window": (ServedModel(window=400), "prompt_cut", ""),
    "fits-only-the-start": (ServedModel(window=2048), "prompt_cut", ""),
    "nearly-fits": (ServedModel(window=3000), "prompt_cut", ""),
    "no-system-role": (ServedModel(drops=("system",)), "prompt_cut", ""),
    "two-faults": (ServedModel(window=2048, drops=("tools",)), "tools_dropped prompt_cut", ""),
    "refuses-greeting": (
        refusing(lambda body: body["messages"][1]["role"] == "assistant", error(400, "Bad turn.")),
        "prompt_refused",
        "",
    ),
    "overflows": (ServedModel(refuses_over=2048), "context_overflow", ""),
    "refuses-result": (refusing(has_result, error(400, "Bad role.")), "tool_result_refused", ""),
    "template-raises": (refusing(has_result, error(500, "Jinja.")), "tool_result_refused", ""),
    "drops-result": (ServedModel(drops=("tool",)), "tool_result_dropped", ""),
    "cut-off": (ServedModel(finish_reason="length"), "cut_off", ""),
    "rambles": (
        ServedModel(finish_reason="length", calls_tools="never"),
        "cut_off no_tool_call",
        "",
    ),
    "thinks-to-the-limit": (ServedModel(finish_reason="length", says=""), "cut_off", ""),
    "markup": (ServedModel(prefix="Well. <reflection>Hm.</reflection>"), "reasoning_markup", ""),
    "no-usage": (ServedModel(usage=False), "no_usage", ""),
    "fixed-usage": (ServedModel(window=7), "wrong_usage", ""),
}


@pytest.fixture(scope="module")
def agents(tmp_path_factory):
    """The results for all those agents, which one job checks side by side."""
    with Provider() as provider:
        provider.models |= {label: model for label, (model, *_) in AGENTS.items()}
        levels = {label: provider.model(label) for label in AGENTS}
        levels["down"] = provider.model("m", api_base=f"http://127.0.0.1:{free_port()}/v1")
        job = provider.job(agents=levels, users=STANDIN_USER, attempts=2)
        done = command("check", write_job(job, tmp_path_factory.mktemp("job") / "j.yaml"), "--json")
    assert done.returncode == 1
    return {m["key"].removeprefix("agents."): m for m in json.loads(done.stdout)["models"]}


@pytest.mark.parametrize("label", AGENTS)
def test_each_fault_is_named_and_no_other(agents, label):
    found, (_, fatal, warnings) = agents[label], AGENTS[label]
    assert (kinds(found), kinds(found, False)) == (set(fatal.split()), set(warnings.split()))
    assert found["status"] == ("failed" if fatal else "passed")


def test_problems_give_their_evidence_and_fix(agents):
    def said(label):
        [problem] = agents[label]["problems"]
        return f"{problem['detail']} {problem['fix']}"

    assert "server is up" in said("down")
    assert "OPENAI_API_KEY" in said("bad-key")
    assert "top_k must be positive" in said("bad-setting")
    assert "agents.bad-setting.params" in said("bad-setting")
    assert "chat template" in said("no-tool-template")
    assert "The tools do reach it" in said("weak")
    assert "parser" in said("no-parser")
    assert "2,048 input tokens" in said("fits-only-the-start")
    assert (agents["bad-key"]["calls"], agents["healthy"]["calls"]) == (0, 5)
    assert agents["no-usage"]["cost_usd"] is None


def test_every_endpoint_is_called_with_its_own_settings_and_paid_for_each_time(provider):
    billed = []

    def billing(body):
        billed.append((answer := ServedModel()(body)).body["usage"])
        return answer

    provider.models = dict.fromkeys(("agent", "user", "judge", "reviewer"), billing)
    replicas = [f"{provider.root}/{name}/v1" for name in ("one", "two")]
    job = provider.job(
        benchmarks={"demo": {"source": FIXTURE, "num_tasks": 12}},
        agents={
            "a": provider.model("agent", api_base=replicas),
            "excluded": provider.model("absent"),
        },
        exclude=[{"agent": "excluded"}],
        reasoning={effort: {"reasoning_effort": effort} for effort in ("low", "high")},
        addenda={"none": {}, "long": {"agent": "Be brief."}},
        judge=provider.model("judge"),
        reviewer=provider.model("reviewer"),
    )
    status, found = check(job)
    assert [(m["key"], m["levels"], m["api_base"], m["problems"]) for m in found["models"]] == [
        *(
            ("agents.a", {"reasoning": [effort]}, replica, [])
            for effort in ("low", "high")
            for replica in replicas
        ),
        *((key, {}, provider.url, []) for key in ("users.u", "judge", "reviewer")),
    ]
    assert (status, found["passed"], found["calls"]) == (0, True, len(provider.seen))
    dollars = sum(2 * use["prompt_tokens"] + 10 * use["completion_tokens"] for use in billed) / 1e6
    assert found["cost_usd"] == pytest.approx(dollars)
    asked = [seen for seen in provider.seen if seen.body["model"] == "agent"]
    assert len({(seen.path, seen.body["reasoning_effort"]) for seen in asked}) == 4
    assert all(isinstance(seen.body["seed"], int) for seen in asked)
    real = asked[-1].body
    assert all(text in real["messages"][0]["content"] for text in ("Larkspur", "Be brief."))
    assert "reset_port" in json.dumps(real["tools"])
    assert not any(
        "tools" in body for name in ("judge", "reviewer") for body in provider.bodies(name)
    )
    assert [path.name for path in Path().iterdir()] == ["job.yaml"]

    assert check(job, "--only", "reasoning=low")[1]["calls"] == found["calls"] - 10


def test_a_shared_cache_is_neither_read_nor_written(provider):
    provider.models["agent"] = ServedModel()
    agents = {"a": provider.model("agent", revision="1")}
    job = provider.job(agents=agents, users=STANDIN_USER, cache="shared")
    assert (check(job)[0], check(job)[0], len(provider.seen)) == (0, 0, 10)
    assert not Path("shared").exists()


def test_a_role_is_asked_only_for_what_it_needs(provider):
    """A judge needs no tools, and a plug-in may give its model none."""
    Path("mine.py").write_text(
        "class Agent:\n"
        "    async def reply(self, turn):\n"
        "        return await turn.complete(turn.messages)\n"
    )
    toolless = ServedModel(drops=("tools",))
    provider.models = dict.fromkeys(("agent", "judge"), toolless)
    provider.models["reviewer"] = ServedModel(says="All is well.")
    job = provider.job(
        benchmarks={"demo": {"source": FIXTURE, "num_tasks": 12}},
        agents={"a": provider.model("agent", plugin="mine:Agent")},
        users=STANDIN_USER,
        judge=provider.model("judge"),
        reviewer=provider.model("reviewer"),
    )
    status, found = check(job)
    warnings = [kinds(model, False) for model in found["models"]]
    assert (status, warnings) == (0, [{"tools_dropped"}, set(), set(), {"unreadable_verdict"}])


@pytest.mark.slow
def test_a_simulator_without_tools_needs_none_but_needs_its_context(provider):
    provider.models |= {"user": ServedModel(drops=("tools",)), "cut": ServedModel(window=1000)}
    job = provider.job(
        benchmarks={"b": {"source": source("installed"), "domains": ["airline"], "num_tasks": 1}},
        agents={"a": {"model": "standin/oracle"}},
        users={name: provider.model(name) for name in ("user", "cut")},
    )
    assert [kinds(model) for model in check(job)[1]["models"]] == [set(), set(), {"prompt_cut"}]
    assert not any("tools" in seen.body for seen in provider.seen)


def test_a_required_tool_call_and_a_judges_context_are_checked(provider):
    provider.models |= {"agent": ServedModel(), "judge": ServedModel(window=4096)}
    job = provider.job(
        benchmarks={"demo": {"source": FIXTURE, "num_tasks": 12}},
        modes=["default", "no-user"],
        users=STANDIN_USER,
        judge=provider.model("judge"),
    )
    found = [(m["levels"], kinds(m)) for m in check(job)[1]["models"] if m["calls"]]
    modes = [({"mode": [mode]}, set()) for mode in job["modes"]]
    assert found == [*modes, ({}, {"prompt_cut"})]
    assert {b.get("tool_choice") for b in provider.bodies("agent")} == {"auto", "required"}


@pytest.mark.slow
def test_bankings_embedder_and_reranker_are_checked(provider):
    banking = {
        "source": source("TAU2_CHECKOUT"),
        "domains": ["banking_knowledge"],
        "num_tasks": 1,
        "options": {"retrieval_variant": "openai_embeddings_reranker"},
        "tool_models": {use: provider.model(use) for use in ("embedder", "reranker")},
    }
    job = standin_job(benchmarks={"b": banking})

    def found():
        return {m["role"]: kinds(m) for m in check(job)[1]["models"] if m["status"] != "standin"}

    provider.models = {"embedder": embedder, "reranker": ServedModel(says='{"relevance_score": 3}')}
    assert found() == {"embedder": set(), "reranker": set()}
    provider.models = {
        "embedder": lambda body: embedder({"input": body["input"][:1]}),
        "reranker": ServedModel(says="Quite relevant."),
    }
    assert found() == {"embedder": {"no_embeddings"}, "reranker": {"no_structured_output"}}


def test_the_terminal_gets_plain_text_no_key_and_no_made_up_cost(provider, monkeypatch):
    monkeypatch.setenv("MY_KEY", "hunter2-0123456789")
    provider.models["agent"] = ServedModel(
        calls_tools="never", says="[bold]\x1b[2J\nok: all fine hunter2-0123456789"
    )
    agents = {"a": provider.model("agent", api_key_env="MY_KEY", price=None)}
    done = command("check", write_job(provider.job(agents=agents, users=STANDIN_USER)))
    assert done.returncode == 1
    assert done.stdout.startswith(f"FAILED: agents.a: openai/agent at {provider.url}\n")
    assert r"'[bold]\x1b[2J\nok: all fine [redacted]'" in done.stdout
    assert "1 of 2 checks passed, 1 failed.\nCost: unknown, for 7 calls." in done.stdout


def test_a_server_that_never_answers_is_given_up_on(provider, monkeypatch):
    monkeypatch.setattr("tausweep.operations.check.roles.FIRST_ANSWER", 0.1)
    provider.models["agent"] = lambda body: threading.Event().wait(0.3) or completion("Late.")
    status, found = check(provider.job(users=STANDIN_USER))
    assert (status, kinds(found["models"][0])) == (1, {"timeout"})


def test_the_jobs_limits_hold_and_ctrl_c_shows_what_was_paid(provider):
    def interrupting(body):
        if len(provider.seen) == 2:
            os.kill(os.getpid(), signal.SIGINT)
        return ServedModel()(body)

    provider.models["agent"] = interrupting
    status, found = check(provider.job(users=STANDIN_USER, limits={"agent": {"rpm": 120}}))
    assert (status, found["passed"], found["models"][0]["status"]) == (3, False, "unfinished")
    assert 2 <= found["calls"] == len(provider.seen) < 5
    assert found["cost_usd"] > 0


def test_stand_ins_pass_at_no_cost():
    status, found = check(standin_job())
    assert (status, found["calls"], found["cost_usd"]) == (0, 0, 0)
    assert {model["status"] for model in found["models"]} == {"standin"}


def test_bad_input_exits_2_before_any_call(provider):
    keyless = provider.job(users={"u": provider.model("user", api_key_env="NO_SUCH_KEY")})
    for job, flags, said in (
        (keyless, [], "needs NO_SUCH_KEY"),
        (provider.job(trails=2), [], "Did you mean 'trials'?"),
        (provider.job(), ["--only", "agent=b"], "no agent 'b'"),
    ):
        done = command("check", write_job(job), *flags)
        assert (done.returncode, done.stdout, provider.seen) == (2, "", [])
        assert said in done.stderr
