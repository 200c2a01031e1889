import polars as pl
import pyarrow as pa
import pytest

import tausweep
from tausweep.episode.task import Action
from tausweep.episode.transcript import Message, ToolCall
from tausweep.episode.writes import check_writes, named_like_a_write
from tausweep.store.schema import EPISODES
from tests.support.frames import frame
from tests.support.provider import calls, script
from tests.support.results import imported
from tests.support.shared import results
from tests.support.sweeps import play

ACCOUNT = {"account_id": "A7041"}
TOLD = "You owe $78."
PAY, RESTORE = ("1", "charge_card", ACCOUNT | {"amount_usd": 78}), ("2", "restore_service", ACCOUNT)


@pytest.mark.parametrize(
    ("agent", "last_words", "causes"),
    [
        ([calls(PAY, RESTORE), TOLD], "###STOP###", set()),
        ([calls(PAY, RESTORE), "Done."], "###STOP###", {"fact_not_told"}),
        ([calls(PAY), TOLD], "###STOP###", {"missing_write", "action"}),
        (
            [calls(("1", "charge_card", ACCOUNT | {"amount_usd": 7}), RESTORE), TOLD],
            "###STOP###",
            {"wrong_write", "action"},
        ),
        (
            [f"{TOLD} May I charge it?"],
            "Yes. ###STOP###",
            {"missing_write", "action", "hung_up_early"},
        ),
        ([f"{TOLD} Which card?"], "###STOP###", {"missing_write", "action", "hung_up_early"}),
        ([f"{TOLD} Anything else?"], "###STOP###", {"missing_write", "action"}),
        ([calls(("1", "no_such_tool", {}))], "###STOP###", {"too_many_errors"}),
    ],
)
def test_causes_from_played_episodes(provider, agent, last_words, causes):
    provider.models["agent"] = script(*agent, start=1)
    provider.models["user"] = script("I am offline.", last_words)
    provider.models["judge"] = lambda _: (
        '{"results": [{"expectedOutcome": "", "metExpectation": true}]}'
    )
    job = provider.job(judge=provider.model("judge"))
    job["benchmarks"]["demo"]["task_ids"] = ["unpaid-0"]
    episodes = pl.DataFrame(pa.Table.from_pylist(play(job)["episodes"], EPISODES))
    assert set(tausweep.failure_causes(episodes)["cause"]) == causes


def test_refused_calls_and_reads_are_not_writes_and_only_a_database_minds_extras():
    made = [("cancel", "{}"), ("get_user", "{}"), ("book", '{"seat": 2}'), ("refund", "{}")]
    messages = [Message("assistant", None, [ToolCall("", *call) for call in made])]
    messages += [Message("tool", "", error=name == "cancel") for name, _ in made]
    actions = [Action("get_flight", {}), Action("cancel", {}), Action("book", {"seat": 1})]

    def found(failed):
        return [
            (c.subject, c.detail)
            for c in check_writes(actions, messages, failed, named_like_a_write)
        ]

    assert found(["database"]) == [("cancel", "missing"), ("book", "wrong"), ("refund", "extra")]
    assert found(["assertion"]) == [("cancel", "missing"), ("book", "wrong")]
    assert found(["communicate"]) == []


def test_every_failure_of_a_published_file_has_a_cause():
    run = imported(results("tau1_airline_gpt-4o"))
    causes = dict(tausweep.failure_causes(run).select("cause", "episodes").rows())
    assert causes["max_steps"] == 5
    assert sum(causes.values()) >= 116
    assert not causes.keys() & {"unexplained", "database"}


def test_flaky_tasks_and_those_that_every_cell_fails():
    outcomes = pl.concat(
        [frame([0, 0], [1, 0], [1, 1], agent="a"), frame([0, 0], [1, 1], [0, 0], agent="b")]
    )
    assert tausweep.task_rates(outcomes).select("task_id", "rate", "flaky_cells").rows() == [
        ("0", 0, 0),
        ("2", 0.5, 0),
        ("1", 0.75, 1),
    ]
