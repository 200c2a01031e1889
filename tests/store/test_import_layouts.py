"""Result files as other people's harnesses write them."""

import gzip
import json
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tausweep
from tausweep.analysis.status import status_of
from tausweep.formats.tau2 import importing
from tausweep.formats.tau2.exporting import export_results
from tausweep.store.run import reader_of
from tausweep.store.schema import TRIAL_KEY
from tausweep.store.selection import Selection
from tests.support.odd_results import original_file, tau2_file
from tests.support.results import imported, original_record, results_file, simulation
from tests.support.sweeps import outcomes

OUTAGE = {"termination_reason": "infrastructure_error", "reward_info": None, "messages": []}
LABELS = {"domain": "airline", "agent": "m", "user": "u"}


def counts(run):
    return status_of(run).graded, status_of(run).planned


def rows(run, *columns):
    return sorted(run.episodes.select(columns).collect().rows())


def save(name, *values):
    """Write each value as a line of JSON."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    text = "".join(json.dumps(value) + "\r\n\n" for value in values).encode()
    Path(name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    return Path(name)


@pytest.mark.slow
def test_every_layout_gives_the_same_episodes():
    listed = [simulation(task, trial, trial) for task in "012" for trial in (0, 1)]
    file = results_file(listed, trials=2)
    header = {"info": file["info"], "tasks": file["tasks"]}
    singles = [save(f"flat/{n}.json", each) for n, each in enumerate(listed)]
    for each in listed:
        save(f"nested/task_{each['task_id']}/{each['trial']}.json.gz", each)
    save("nested/results.json", {"mean": 0.5})
    save("nested/summary.jsonl", {"task_id": "0", "reward": 1, "termination_reason": "user_stop"})
    layouts = [
        [save("lines.jsonl", *listed)],
        [save("lines.jsonl.gz", *reversed(listed))],
        [save("headed.jsonl", header, *listed)],
        [save("lists.jsonl", listed[:1], listed[1:])],
        [save("runs.jsonl", *(results_file(listed[n : n + 2], trials=2) for n in (0, 2, 4)))],
        [{"simulations": listed}],
        [listed[1::2], listed[::2]],
        [Path("flat")],
        [Path("nested")],
        singles,
    ]
    expected = outcomes(imported(file))
    for number, layout in enumerate(layouts):
        run = imported(*layout, output=f"run{number}", **LABELS)
        assert (outcomes(run), counts(run)) == (expected, (6, 6)), layout
    for name, layout in [("flat", singles), ("nested", [Path("nested")])]:
        assert set(rows(imported(*layout, output=f"{name}-run", domain="x"), "agent")) == {(name,)}


def test_a_folder_counts_neither_copies_nor_what_upstream_discarded():
    file = results_file([simulation("0", 0, 1), simulation("1", 0, 0)])
    save("all/a/results.json", file)
    save("all/a/discarded/results_x.json", results_file([simulation("0", 0, 0, "Bad.")]))
    save("all/b/mine.json", file)
    save("all/b/stopped_at_once.json", results_file([]))
    for each in file["simulations"]:
        save(f"all/b/traces/{each['task_id']}.json", each)
    run = imported(Path("all"))
    assert (rows(run, "agent", "reward"), counts(run)) == ([("m", 0), ("m", 1)], (2, 2))
    Path("all/b/traces/2.json").write_text('{"task_id": "2", "mess')
    with pytest.raises(tausweep.InputError, match=r"traces/2\.json: is cut off"):
        imported(Path("all"), output="never")


def test_a_small_try_is_numbered_after_the_full_run_and_survives_an_export():
    small = results_file([simulation("0", 0, 0, "A try.")])
    full = results_file([simulation(task, 0, 1) for task in "012"])
    run = imported(small, full)
    expected = [("0", 0, 1), ("0", 1, 0), ("1", 0, 1), ("2", 0, 1)]
    assert (rows(run, "task_id", "trial", "reward"), counts(run)) == (expected, (4, 4))
    [path] = export_results(Selection(run, {}), Path("out.json"))
    assert counts(imported(path, output="back")) == (4, 4)


@pytest.mark.parametrize(
    ("number", "planned"),
    [
        (lambda task, trial: trial + 1, 2),
        (lambda task, trial: 2 * task + trial, 2),
        (lambda task, trial: 3 * trial + task, 2),
        (lambda task, trial: 10**15 * trial - task, 2),
        (lambda task, trial: None, 2),
        (lambda task, trial: 0, None),
    ],
)
def test_trials_are_numbered_from_0_for_each_task(number, planned):
    listed = [
        simulation(task, number(task, n), n, f"Hi {n}.", start_time=f"2026-01-01T0{n}:00:00")
        for n in (1, 0)
        for task in range(3)
    ]
    forms = [listed, results_file(listed, trials=planned)]
    for place, form in enumerate(forms):
        run = imported(form, output=f"run{place}", **LABELS)
        assert (rows(run, "trial", "reward"), counts(run)) == ([(0, 0)] * 3 + [(1, 1)] * 3, (6, 6))


def test_a_file_without_a_plan_gets_none_and_a_note_if_it_is_uneven():
    run = imported([original_record(0, 0, 1), original_record(0, 4, 0), original_record(1, 0, 1)])
    assert counts(run) == (3, 3)
    assert any("1 to 2 each, so its run may have been cut short" in n for n in status_of(run).notes)


def test_a_second_try_fills_an_outage_and_a_second_run_keeps_its_own():
    first = results_file([simulation("0", 0, 1), simulation("1", 0, 0, **OUTAGE)])
    assert counts(imported(results_file([simulation("1", 0, 1, "Again.")]), first)) == (2, 2)
    whole = results_file([simulation("0", 0, 1, "Other."), simulation("1", 0, 1, "Other.")])
    run = imported(first, whole, output="two")
    assert (counts(run), status_of(run).missing_by_reason) == ((3, 4), {"infrastructure_error": 1})


def test_a_checkpoint_and_a_merged_file_add_no_trials():
    def played(task, trial, said):
        return simulation(task, 0, 1, said, start_time="2026-01-01T00:00:00") | {"trial": trial}

    one, two = ([played(task, 0, said) for task in "01"] for said in "ab")
    merged = results_file([*one, *(played(task, 1, "b") for task in "01")], trials=2)
    files = map(results_file, (one[:1], one, two))
    assert counts(imported(*files, merged)) == (4, 4)


def test_two_runs_without_ids_may_share_a_conversation():
    runs = ([original_record(0, 0, 1), original_record(1, 0, 1, said)] for said in "ab")
    assert counts(imported(*runs, agent="m")) == (4, 4)


def test_agents_are_labelled_by_what_sets_them_apart():
    def file(implementation="llm_agent", user="user_simulator", arguments=None, **info):
        made = results_file([simulation("0", 0, 1)], arguments=arguments, **info)
        made["info"]["agent_info"]["implementation"] = implementation
        made["info"]["user_info"]["implementation"] = user
        return made

    hot = file(arguments={"temperature": 0.7})
    run = imported(file("planner"), hot, file("critic", "rude"), file(), file(max_steps=30))
    assert rows(run, "agent", "user") == [
        ("m", "u"),
        ("m (critic)", "u (rude)"),
        ("m (max_steps=30)", "u"),
        ("m (planner)", "u"),
        ("m (temperature=0.7)", "u"),
    ]
    assert rows(imported(file("planner"), output="alone"), "agent") == [("m",)]


def test_files_of_one_name_and_domains_of_one_file_stay_apart():
    mixed = [original_record(0, 0, 1), original_record(0, 0, 0, domain="Airline")]
    run = imported(save("act/out.json", mixed), save("react/out.json", mixed[:1]))
    assert rows(run, "agent", "domain", "trial") == [
        ("act/out", "airline", 0),
        ("act/out", "retail", 0),
        ("react/out", "retail", 0),
    ]


def test_optional_fields_may_be_null_or_absent():
    bare = {"task_id": 3.0, "reward_info": {"reward": 1}}
    nulls = dict.fromkeys(tau2_file()["simulations"][0]) | bare
    info = {"agent_info": {"llm": "m"}, "user_info": None, "num_trials": None}
    for number, each in enumerate((bare, nulls)):
        file = {"info": info, "tasks": None, "simulations": [each]}
        run = imported(file, output=f"run{number}", domain="airline")
        assert rows(run, "task_id", "mode", "user", "success", "user_cost_usd") == [
            ("3", "default", "unknown", True, None)
        ]
        [path] = export_results(Selection(run, {}), Path("out.json"))
        assert outcomes(imported(path, output=f"back{number}")) == outcomes(run)


def test_other_spellings_give_the_same_episode():
    file = tau2_file()
    expected, first = outcomes(imported(file)), file["simulations"][0]
    asking, calling, result, _ = first["messages"]
    asking["content"] = [{"type": "text", "text": "Cancel "}, {"type": "text", "text": "it."}]
    calling["tool_calls"] = original_file()[0]["traj"][2]["tool_calls"]
    first["messages"][2] = {"role": "tool", "tool_messages": [result]}
    first["messages"].insert(0, {"role": "developer", "content": "Be kind."})
    first["reward_info"]["nl_assertions"].append({"nl_assertion": "Not judged.", "met": None})
    first["termination_reason"] = "TerminationReason.USER_STOP"
    first["reward_info"]["reward_breakdown"] = {"RewardType.DB": 0}
    del file["simulations"][1]["termination_reason"]
    run = imported(file, output="other")
    assert outcomes(run) == expected
    [path] = export_results(Selection(run, {}), Path("out.json"))
    assert json.loads(path.read_text())["simulations"][0] == first


def test_the_actions_of_a_react_agent_are_tool_calls():
    def acting(name, **arguments):
        action = json.dumps({"name": name, "arguments": arguments})
        return {"role": "assistant", "content": f"Thought:\nHm.\nAction:\n{action}"}

    talk = [
        {"role": "system", "content": "# Retail agent policy\nEnd each reply in Action: and JSON."},
        {"role": "user", "content": "Cancel it."},
        acting("cancel", id="X"),
        {"role": "user", "content": "API output: Error: no such order"},
        acting("respond", content="I cannot."),
        {"role": "user", "content": "###STOP###"},
    ]
    messages = imported([original_record(0, 0, 0, traj=talk)]).messages.collect()
    assert messages.select("role", "content", "error").rows()[1:4] == [
        ("assistant", None, False),
        ("tool", "Error: no such order", True),
        ("assistant", "I cannot.", False),
    ]
    assert messages["tool_calls"][1].to_list() == [
        {"id": "call_2", "name": "cancel", "arguments": '{"id": "X"}'}
    ]


def test_a_file_that_changes_between_the_two_passes_is_refused():
    write = importing.FileMerger.write

    def rewriting(*arguments):
        save("live.json", results_file([simulation("1", 0, 0), simulation("0", 0, 1)]))
        write(*arguments)

    path = save("live.json", results_file([simulation("0", 0, 1)]))
    with (
        mock.patch.object(importing.FileMerger, "write", rewriting),
        pytest.raises(tausweep.InputError, match="changed while it was read"),
    ):
        imported(path)


simulations = st.builds(
    lambda task, trial, reward, said, down: simulation(
        task, trial, reward, said, **OUTAGE if down else {}
    ),
    st.sampled_from("012"),
    st.none() | st.integers(0, 3),
    st.integers(0, 1),
    st.sampled_from("abc"),
    st.sampled_from([False, False, True]),
)
files = st.tuples(st.lists(simulations, min_size=1, max_size=6), st.sampled_from([None, 1, 2]))


def merged(paths):
    """What an import is about to write, short of the time that writing takes."""
    merger = importing.FileMerger(paths, LABELS)
    kept = [each for file in merger.kept.values() for each in file.values()]
    trials = {each.key: each.entry.whole for each in kept}
    assert len(trials) == len(kept)
    assert all(key.trial < merger.plan[key.cell][key.task_id] for key in trials)
    plan = [(cell, *task) for cell, tasks in merger.plan.items() for task in tasks.items()]
    return trials, plan, merger.tasks, sorted(merger.notes)


@given(st.lists(files, min_size=1, max_size=3), st.randoms(use_true_random=False))
def test_no_trial_and_no_plan_depends_on_any_order(drawn, random):
    made = [
        (f"{n}.json", results_file(listed, trials) if trials else {"simulations": listed})
        for n, (listed, trials) in enumerate(drawn)
    ]
    first = trials, plan, *_ = merged([save(*each) for each in made])
    if not any(planned for _, planned in drawn):
        assert sum(row[-1] for row in plan) == len(trials)
    random.shuffle(made)
    for _, file in made:
        random.shuffle(file["simulations"])
    assert merged([save(*each) for each in made]) == first


def test_the_stored_run_depends_on_no_order():
    other = results_file([simulation("1", 0, 0, "A try.")], arguments={"temperature": 1})
    other["tasks"][0]["user_scenario"] = {"instructions": "Write."}
    listed, stored = [tau2_file(), other, original_file()], []
    for name in ("forward", "backward"):
        paths = [save(f"{n}.json", file) for n, file in enumerate(listed)]
        run = imported(*(paths if name == "forward" else paths[::-1]), output=name)
        tables = (table.sort(TRIAL_KEY) for table in (run.episodes, run.failures))
        whole = (reader_of(run).table(table) for table in ("plan", "tasks", "prompts"))
        stored.append([t.collect().to_dicts() for t in (*tables, *whole)] + [status_of(run).notes])
        listed[0]["simulations"].reverse()
        listed[2].reverse()
    assert stored[0] == stored[1]
