"""Result files that use every field that an import reads, and ways to spoil one field of them."""

import json

from tests.support.results import original_record, results_file, simulation

_DEEP = '{"a":' * 700 + "1" + "}" * 700
# Each is JSON text. ABSENT removes the field.
ABSENT = "absent"
ODD = [
    *(ABSENT, "null", "true", "0", "-1", "0.5", "1e9", "1e308", "1e999", "NaN", "-Infinity"),
    *(str(2**63), str(2**63 - 1), "9" * 400, "9" * 5000),
    *('""', '"x"', '"7"', r'"\ud83d"', r'"\ud83d\ude00"', r'"a\u0000\u001b[2J/../[/b]$\\x$"'),
    *('"9999-12-31T23:59:59-23:00"', '"{}"', '"[1]"', json.dumps(_DEEP)),
    *("[]", "[null]", "[[1]]", '["x"]', "[{}]", "{}", '{"a": null}', r'{"\ud83d": {"b": [1]}}'),
    *(_DEEP, "[" * 90 + "]" * 90),
]


def tau2_file():
    call = {"id": "c", "name": "cancel", "arguments": {"id": "X"}, "requestor": "assistant"}
    usage = {"prompt_tokens": 9, "completion_tokens": 2}
    details = {"prompt_tokens_details": {"cached_tokens": 1}}
    choice = {"finish_reason": "stop", "message": {"reasoning_content": "Hm."}}
    messages = [
        {"role": "user", "content": "Cancel it.", "cost": 0.01, "usage": usage},
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [call],
            "timestamp": "2026-01-01T10:00:01",
            "cost": 0.03,
            "generation_time_seconds": 1.5,
            "raw_data": {"model": "m", "choices": [choice], "usage": usage | details},
        },
        {"role": "tool", "id": "c", "content": "Done.", "requestor": "assistant", "error": False},
        {"role": "user", "content": "###STOP###"},
    ]
    action, assertion = {"name": "cancel", "arguments": {"id": "Y"}}, {"func_name": "f"}
    graded = {
        "reward": 0.0,
        "db_check": {"db_match": False},
        "action_checks": [{"action": action, "action_match": False}],
        "env_assertions": [{"env_assertion": assertion | {"arguments": {}}, "met": True}],
        "communicate_checks": [{"info": "12", "met": True}],
        "nl_assertions": [{"nl_assertion": "Is kind.", "met": True, "justification": "It is."}],
        "reward_basis": ["DB"],
        "reward_breakdown": {"DB": 0.0},
    }
    more = {"start_time": "2026-01-01T10:00:00", "duration": 2.5, "seed": 1, "policy": "Airline."}
    outage = {"termination_reason": "infrastructure_error", "info": {"error": "Down."}}
    first = simulation("0", 0, 0, messages=messages, reward_info=graded, **more)
    arguments = {"temperature": 0, "reasoning_effort": "low", "thinking": {"type": "enabled"}}
    info = {"git_commit": "abc", "seed": 3, "retrieval_config": "bm25"}
    listed = [first, simulation("1", 0, 1), simulation("1", 0, 0, "Oh.", **outage)]
    file = results_file(listed, arguments=arguments, **info)
    file["tasks"][0]["evaluation_criteria"] = {
        "actions": [action | {"requestor": "assistant", "compare_args": ["id"]}],
        "env_assertions": [assertion],
        "communicate_info": ["12"],
        "nl_assertions": ["Is kind."],
        "reward_basis": ["DB"],
    }
    return file


def original_file():
    call = {"id": "c", "function": {"name": "cancel", "arguments": '{"id": "X"}'}}
    task = {"instruction": "Call.", "actions": [{"name": "cancel", "kwargs": {}}], "outputs": ["1"]}
    graded = {"info": {"r_actions": 0.0, "outputs": {"1": True}}}
    first = original_record(0, 0, 0.0, info={"task": task, "reward_info": graded})
    first["traj"][2:2] = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "Done."},
    ]
    return [first, original_record(1, 0, 0.0, info={"error": "Down."}, traj=[])]


def places(value, path=()):
    """List the path of every value inside this one."""
    pairs = value.items() if isinstance(value, dict) else ()
    for step, inner in enumerate(value) if isinstance(value, list) else pairs:
        yield (*path, step)
        yield from places(inner, (*path, step))


def spoiled(file, path, odd):
    """Return a file's text, with the value at `path` replaced by the JSON text `odd`."""
    parent = file = json.loads(json.dumps(file))
    for step in path[:-1]:
        parent = parent[step]
    parent[path[-1]] = "<odd>"
    if odd == ABSENT:
        del parent[path[-1]]
    return json.dumps(file).replace('"<odd>"', odd)
