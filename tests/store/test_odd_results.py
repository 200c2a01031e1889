"""Whatever a result file holds, a command works or names the problem."""

import gzip
import json
import shutil
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tausweep
from tausweep.analysis.status import status_of
from tausweep.formats import json_stream
from tausweep.formats.tau2.exporting import export_results
from tausweep.store.selection import Selection
from tests.support.odd_results import ABSENT, ODD, original_file, places, spoiled, tau2_file
from tests.support.results import imported, original_record, results_file, simulation
from tests.support.sweeps import command, standin_job, sweep

FIRST = ("simulations", 0)
CALLING = (*FIRST, "messages", 1)
ARGUMENTS = ("info", "agent_info", "llm_args")


def odd_file(path, odd, file=None):
    Path("odd.json").write_text(spoiled(file or tau2_file(), path, odd))
    return Path("odd.json")


@pytest.mark.parametrize(
    ("path", "odd", "said"),
    [
        (("info", "num_trials"), "1e9", "num_trials: Input should be less than or equal to 100000"),
        (("info", "num_trials"), "NaN", "num_trials: Input should be a finite number"),
        ((*ARGUMENTS, "x"), '{"a":' * 700 + "1" + "}" * 700, "nested too deeply"),
        ((*FIRST, "seed"), "9" * 5000, "a number with thousands of digits"),
        ((*FIRST, "trial"), "0.5", "task 0: trial: Input should be a valid integer"),
        ((*FIRST, "task_id"), "null", "task_id: Field required"),
        ((*FIRST, "task_id"), "[1]", "task_id: Input should be a valid string"),
        ((*FIRST, "reward_info", "reward"), "100", "its reward is 100.0, and must be from 0 to 1"),
        ((*FIRST, "reward_info", "db_check", "db_match"), '"perhaps"', "db_check.db_match"),
        ((*CALLING, "role"), '"robot"', "messages.1.role"),
        (("simulations", 1), "null", "its entry 2 is not a simulation"),
        (("tasks", 0, "evaluation_criteria", "actions"), "7", "its header: tasks.0.evaluation"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else str(value[-1]),
)
def test_a_field_that_a_score_rests_on_must_make_sense(path, odd, said):
    with pytest.raises(tausweep.InputError, match=f"^odd.json: .*{said}"):
        imported(odd_file(path, odd))


@pytest.mark.parametrize("odd", ["NaN", "-1e30", "1e308", "9" * 400, '"soon"', "[1]"], ids=len)
def test_a_measurement_that_makes_no_sense_is_unknown(odd):
    file = tau2_file()
    first = file["simulations"][0]
    first |= dict.fromkeys(("seed", "duration", "agent_cost", "start_time"), "<odd>")
    first["messages"][0] |= {"cost": "<odd>", "usage": {"prompt_tokens": "<odd>"}}
    run = imported(odd_file((*FIRST, "seed"), odd, file))
    row = run.episodes.filter(task_id="0").collect().row(0, named=True)
    found = [row[name] for name in ("seed", "duration_s", "cost_usd", "started_at")]
    assert [*found, row["calls"][0]["cost_usd"], row["calls"][0]["input_tokens"]] == [None] * 6
    assert "odd.json: the agent_cost of 1 simulations is unreadable." in status_of(run).notes


def test_half_an_emoji_is_replaced_in_the_tables_and_kept_in_an_export():
    text = json.dumps(tau2_file())
    for word in ("Cancel it.", "cancel", "Is kind.", "It is.", "Call.", "Airline.", "Hm.", "abc"):
        text = text.replace(f'"{word}"', rf'"{word}\ud83d\ude00\ud83d"')
    Path("odd.json").write_text(text.replace('"m"', r'"m\udc00"'))
    run = imported(Path("odd.json"))
    first = run.messages.filter(task_id="0").collect()
    assert (first["agent"][0], first["content"][0]) == ("m?", "Cancel it.😀?")
    [path] = export_results(Selection(run, {}), Path("out.json"))
    written = json.loads(path.read_text())["simulations"][0]
    assert written["messages"][0] == json.loads(text)["simulations"][0]["messages"][0]


def test_a_graded_record_without_a_conversation_is_kept():
    run = imported([original_record(0, 0, 1, traj=[])], domain="airline")
    assert run.episodes.select("mode", "success").collect().rows() == [("default", True)]


def test_a_small_file_cannot_ask_for_much_memory():
    Path("a.json.gz").write_bytes(gzip.compress(b"[" + b" " * 9_000_000))
    with pytest.raises(tausweep.InputError, match="unzips to over 200 times its size"):
        imported(Path("a.json.gz"))
    calling = {"role": "assistant", "tool_calls": [{}] * 60_000}
    with pytest.raises(tausweep.InputError, match="limit of 100,000 tool calls"):
        imported([simulation(0, 0, 1, messages=[calling] * 2)])
    with mock.patch.multiple(json_stream, MAX_ITEMS=1000, _CHUNK=100):
        many = [simulation(task, 0, 1) for task in range(200)]
        assert status_of(imported(results_file(many) | {"tasks": []})).graded == 200
        for file in ([simulation(0, 0, 1, x=[{}] * 1000)], dict.fromkeys(range(2000))):
            with pytest.raises(tausweep.InputError, match="one entry larger than the limit"):
                imported(file, output="never")


@pytest.fixture(scope="module")
def own_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    run = sweep(standin_job(tasks=1), folder / "run")
    return json.loads(export_results(Selection(run, {}), folder / "a.json")[0].read_text())


def test_what_an_export_added_gives_way_to_a_later_edit(own_file):
    first = own_file["simulations"][0]
    edited = odd_file((*FIRST, "reward_info", "reward"), "0.25", own_file)
    assert imported(edited).episodes.collect()["reward"].to_list() == [0.25]
    alone = imported(first, output="alone", domain="d")
    assert alone.episodes.collect()["settings_id"].to_list() == [None]
    assert export_results(Selection(alone, {}), Path("out.json"))
    with pytest.raises(tausweep.InputError, match="nested too deeply"):
        deep = json.dumps("[" * 5000)
        imported(odd_file((*FIRST, "tausweep", "imported"), deep, own_file), output="never")
    with pytest.raises(tausweep.InputError, match="not in the form"):
        half = r'{"family": "tau2", "name": "\ud83d"}'
        imported(odd_file(("tausweep", "source"), half, own_file), output="never")
    with pytest.raises(tausweep.InputError, match="names a call that is not there"):
        imported(odd_file((*FIRST, "tausweep", "calls"), "[]", own_file), output="never")


def check_every_command(file, data, *more):
    path = data.draw(st.sampled_from(list(places(file))))
    odd_file(path, data.draw(st.sampled_from([ABSENT, "null"]) | st.sampled_from(ODD)), file)
    shutil.rmtree("run", ignore_errors=True)
    status = command("import", "odd.json", "-o", "run").returncode
    assert (status, Path("run").exists()) in ((0, True), (2, False))
    export = ("export", "run", "--format", "tau2", "-o", "out")
    for arguments in () if status else (export, *more):
        assert command(*arguments).returncode in (0, 2)


@settings(max_examples=15)
@given(st.data())
def test_any_spoiled_field_is_read_or_refused(own_file, data):
    check_every_command(data.draw(st.sampled_from([tau2_file(), original_file(), own_file])), data)


@pytest.mark.slow
@settings(max_examples=12)
@given(st.data())
def test_whatever_was_read_can_be_reported(own_file, data):
    Path("meta.yaml").write_text("submitting_organization: A\ncontact_info: {email: a@b.c}")
    files = [tau2_file(), tau2_file()["simulations"], original_file(), own_file]
    check_every_command(
        data.draw(st.sampled_from(files)),
        data,
        ("report", "run"),
        ("export", "run", "--format", "chat", "-o", "chat"),
        ("export", "run", "--format", "leaderboard", "-o", "entry", "--metadata", "meta.yaml"),
    )
