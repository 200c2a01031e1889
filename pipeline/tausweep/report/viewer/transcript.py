"""Turns a stored episode into what its page shows."""

import itertools
import json

import polars as pl

from tausweep.episode.transcript import Json
from tausweep.store.run import Run, reader_of
from tausweep.store.schema import TASK, TRIAL_KEY

_SPEAKERS = {"assistant": "agent", "user": "customer", "tool": "result"}
_PROMPTS = {
    "agent_prompt_id": "The agent's prompt",
    "policy_id": "The policy",
    "user_prompt_id": "The simulator's prompt",
    "settings_id": "Settings",
}


def indented(text: str | None) -> str:
    """JSON is laid out. Other text is left as it is."""
    try:
        value = json.loads(text or "")
        if not isinstance(value, dict | list):
            return text or ""
        short = json.dumps(value, ensure_ascii=False)
        return short if len(short) <= 100 else json.dumps(value, indent=1, ensure_ascii=False)
    except (ValueError, RecursionError):
        return text or ""


def describe(run: Run, row: Json) -> Json:
    calls = row["calls"] or []
    ends = [message["call"] for message in row["messages"] or [] if message["call"] is not None]
    turns = [
        message
        | {
            "speaker": _SPEAKERS.get(message["role"], message["role"]),
            "content": indented(message["content"])
            if message["role"] == "tool"
            else message["content"],
            "tool_calls": [
                c | {"arguments": indented(c["arguments"])} for c in message["tool_calls"] or []
            ],
            "call": _spent(calls, message["call"], ends),
            "parts_here": False,
        }
        for message in row["messages"] or []
    ]
    task = run.tasks.filter(**{name: row[name] for name in TASK}).collect()
    ids = [row[column] for column in _PROMPTS if row.get(column)]
    texts = dict(reader_of(run).table("prompts").filter(pl.col("id").is_in(ids)).collect().rows())
    if row.get("agent_prompt_id"):
        row = row | {"policy_id": None}  # it is part of that prompt
    background = {
        title: indented(texts[row[c]]) for c, title in _PROMPTS.items() if row.get(c) in texts
    }
    for definition in task["definition"].drop_nulls():
        background["The task"] = indented(definition)
    checks = sorted(
        row.get("checks") or [], key=lambda check: (check["passed"], not check["counted"])
    )
    return row | {
        "turns": turns,
        "checks": checks,
        "differences": [d | {"kind": c["kind"]} for c in checks for d in c["differences"] or []],
        "background": background,
        "reviews": run.review.filter(**{n: row[n] for n in TRIAL_KEY}).collect().to_dicts()
        if row["outcome"] != "ungraded"
        else [],
    }


def _spent(calls: list[Json], last: int | None, ends: list[int]) -> Json | None:
    """The sums over one turn's calls: a plug-in makes several, and so does a rejected reply."""
    if last is None or last >= len(calls):
        return None
    first = max((end for end in ends if end < last), default=-1) + 1
    own = [call for call in calls[first : last + 1] if call["role"] == calls[last]["role"]]
    amounts = {
        name: None if None in (each := [call[name] for call in own]) else sum(each)
        for name in ("input_tokens", "output_tokens", "latency_s", "cost_usd")
    }
    return amounts | {"count": len(own), "replayed": all(call["replayed"] for call in own)}


def mark_parting(first: Json, second: Json) -> None:
    """Mark, in each episode, the first tool call that is not the other's."""
    made = [
        [
            (turn, call["name"], call["arguments"])
            for turn in episode["turns"]
            for call in turn["tool_calls"]
        ]
        for episode in (first, second)
    ]
    for pair in itertools.zip_longest(*made):
        if len({call and call[1:] for call in pair}) > 1:
            for turn, *_ in filter(None, pair):
                turn["parts_here"] = True
            return
