"""What models really send, played over HTTP on the built-in domain."""

import json

import pytest

from tests.support.provider import calls, error, script
from tests.support.shared import FIXTURE
from tests.support.sweeps import play

RESET = ("reset_port", {"account_id": "A7154"})


def agent_says(provider, *replies):
    provider.models["agent"] = script(*replies, start=1)


def only(rows, table="episodes"):
    assert not rows["failures" if table == "episodes" else "episodes"]
    [row] = rows[table]
    return row


@pytest.mark.parametrize(
    "arguments", ['{"account_id": ', "[1]", "[" * 100_000, "null"], ids=range(4)
)
def test_arguments_that_do_not_parse_are_a_tool_error(provider, arguments):
    agent_says(provider, calls(("1", "reset_port", arguments)), calls(("2", *RESET)), "Fixed.")
    row = only(play(provider.job()))
    assert row["reward"] == 1
    assert row["messages"][2]["tool_calls"][0]["arguments"] == arguments
    assert row["messages"][3]["error"]
    asked, answer = provider.bodies("agent")[1]["messages"][-2:]
    assert json.loads(asked["tool_calls"][0]["function"]["arguments"]) == {}
    assert (answer["tool_call_id"], answer["content"][:6]) == ("1", "Error:")


@pytest.mark.parametrize(
    "call", [("1", "no_such_tool", {}), ("1", "reset_port", "{"), ("1", "", "")]
)
def test_tool_errors_count_toward_max_errors(provider, call):
    agent_says(provider, calls(call))
    row = only(play(provider.job(max_errors=3)))
    assert (row["termination_reason"], row["reward"]) == ("too_many_errors", 0)
    assert len(provider.bodies("agent")) == 3


def test_the_step_limit_waits_for_tool_results_and_outranks_a_stop(provider):
    agent_says(provider, calls(("1", *RESET)), "Fixed.")
    endings = [only(play(provider.job(max_steps=n))) for n in (2, 5, 6)]
    assert [
        (len(row["messages"]), row["termination_reason"], row["reward"]) for row in endings
    ] == [
        (4, "max_steps", 0),
        (6, "max_steps", 0),
        (6, "user_stop", 1),
    ]


def test_only_blank_and_repeated_ids_are_renamed(provider):
    find = ("find_account", {"phone": "555-0129"})
    agent_says(
        provider, calls(("x", *find), ("x", *RESET), ("", *find)), calls(("x", *find)), "Fixed."
    )
    messages = only(play(provider.job()))["messages"]
    ids = [call["id"] for call in messages[2]["tool_calls"]]
    assert (ids[0], len(set(ids)), all(ids)) == ("x", 3, True)
    assert [message["tool_call_id"] for message in messages[3:6]] == ids
    assert messages[4]["content"] == "The port was reset."
    assert messages[6]["tool_calls"][0]["id"] == "x"
    assert only(play(provider.job()))["messages"] == messages


def billing_job(provider, **fields):
    task = {"demo": {"source": FIXTURE, "task_ids": ["unpaid-0"]}}
    charge = ("1", "charge_card", {"account_id": "A7041", "amount_usd": 78})
    restore = ("2", "restore_service", {"account_id": "A7041"})
    agent_says(provider, calls(charge, restore, content="You owe $78."), "Fixed.")
    provider.models["judge"] = lambda body: verdicts(True)
    return provider.job(benchmarks=task, judge=provider.model("judge"), **fields)


def verdicts(*met):
    results = [{"expectedOutcome": "e", "reasoning": "r", "metExpectation": m} for m in met]
    return json.dumps({"results": results})


def test_text_beside_tool_calls_is_graded_and_hidden_from_the_other_party(provider):
    row = only(play(billing_job(provider)))
    assert row["reward"] == 1
    assert {c["kind"] for c in row["checks"] if c["counted"] and c["passed"]} == {
        "database",
        "assertion",
        "communicate",
        "action",
        "judge",
    }
    assert [m["role"] for m in row["messages"][2:6]] == ["assistant", "tool", "tool", "assistant"]
    assert "You owe" in json.dumps(provider.bodies("agent")[-1])
    assert "You owe" not in json.dumps(provider.bodies("user"))


@pytest.mark.parametrize(
    ("steps", "failed"),
    [
        ([(78, None)], {"communicate"}),
        ([(70, "78"), (8, None)], {"database", "action"}),
        ([], {"database", "assertion", "communicate", "action"}),
    ],
)
def test_each_check_fails_for_its_own_cause(provider, steps, failed):
    job, account = billing_job(provider), {"account_id": "A7041"}
    restore = ("2", "restore_service", account)
    replies = [
        calls(("1", "charge_card", account | {"amount_usd": a}), restore, content=t)
        for a, t in steps
    ]
    agent_says(provider, *replies, "Bye.")
    row = only(play(job))
    unmet = {c["kind"] for c in row["checks"] if not c["passed"] and c["kind"] != "write"}
    assert (row["reward"], unmet) == (0, failed)


@pytest.mark.parametrize(
    ("reply", "reward"),
    [
        (verdicts(False), 0),
        (verdicts("false"), 0),
        (f"```json\n{verdicts(True)}\n```", 1),
        (f"My verdict:\n```\n{verdicts(False)}\n```", 0),
    ],
)
def test_the_judges_verdict_decides(provider, reply, reward):
    job = billing_job(provider)
    provider.models["judge"] = lambda body: reply
    assert only(play(job))["reward"] == reward


@pytest.mark.parametrize("reply", [verdicts(), "{}", "It went well.", verdicts("maybe"), "[1]"])
def test_a_judge_without_verdicts_is_asked_again_and_never_passes(provider, reply):
    job = billing_job(provider)
    provider.models["judge"] = lambda body: reply
    assert only(play(job), "failures")["reason"] == "unusable_judge_reply"
    assert len(provider.bodies("judge")) == 3


def test_a_judge_that_is_down_costs_no_second_conversation(provider):
    job = billing_job(provider, attempts=1)
    working, provider.models["judge"] = provider.models["judge"], lambda body: error(503, "Down.")
    first = play(job)
    assert len(only(first, "failures")["messages"]) == 7
    provider.models["judge"] = working
    provider.seen.clear()
    assert only(play(job, first["replies"]))["reward"] == 1
    assert [seen.body["model"] for seen in provider.seen] == ["judge"]


@pytest.mark.parametrize("empty", [None, " \n", "<think>never finished"])
def test_an_empty_reply_is_billed_and_asked_again(provider, empty):
    provider.models["agent"] = lambda body: {"content": empty}
    rows = play(provider.job())
    assert (only(rows)["termination_reason"], only(rows)["reward"]) == ("agent_error", 0)
    assert only(rows)["agent_cost_usd"] == pytest.approx(3 * 0.003)
    assert [row["reply"] for row in rows["replies"] if row["role"] == "agent"] == [None] * 3
    provider.models["user"] = provider.models["agent"]
    assert only(play(provider.job()), "failures")["reason"] == "unusable_user_reply"


@pytest.mark.parametrize("opening", ["<think>", ""])
def test_thinking_is_stored_and_seen_by_nobody(provider, opening):
    thought = f"{opening}secret ###STOP###</think>Hello"
    provider.models["user"] = script(thought, "###STOP###")
    provider.models["agent"] = lambda body: thought
    messages = only(play(provider.job()))["messages"]
    assert [(m["content"], m["reasoning"]) for m in messages[1:3]] == [
        ("Hello", "secret ###STOP###")
    ] * 2
    assert "secret" not in json.dumps([seen.body for seen in provider.seen])


@pytest.mark.parametrize("keep", [False, True])
def test_plain_reasoning_returns_only_when_asked(provider, keep):
    agent_says(provider, calls(("1", *RESET)) | {"reasoning_content": "private"}, "Fixed.")
    play(provider.job(agents={"a": provider.model("agent", keep_reasoning=keep)}))
    assert ("private" in json.dumps(provider.bodies("agent"))) == keep
    assert "private" not in json.dumps(provider.bodies("user"))


def test_half_a_surrogate_pair_breaks_nothing(provider):
    agent_says(provider, calls(("1", "reset_port", {"account_id": "\ud83d"})), "Hi \ud83d")
    messages = only(play(provider.job()))["messages"]
    assert (messages[3]["content"], messages[4]["content"]) == (
        "Error: No account has the id ?.",
        "Hi ?",
    )


def test_a_customer_who_confirms_and_hangs_up_is_flagged(provider):
    provider.models["agent"] = lambda body: "Shall I reset the port?"
    assert only(play(provider.job()))["flags"] == ["left_unanswered"]
    provider.models["user"] = script("Help.", "Yes, please. ###STOP###")
    row = only(play(provider.job()))
    assert (row["termination_reason"], row["flags"]) == ("user_stop", ["confirmed_and_hung_up"])


def test_addenda_go_where_they_are_put(provider):
    addendum = {"agent": "AAA", "policy": {"broadband": "PPP"}, "user": "UUU"}
    play(provider.job(addenda={"x": addendum}))
    agent, user = (provider.bodies(role)[0]["messages"][0]["content"] for role in ("agent", "user"))
    assert agent.endswith("a web page loads.\n\nPPP\n\nAAA")
    assert user.endswith("\n\nUUU")
    assert "UUU" not in agent
    assert "AAA" not in user
