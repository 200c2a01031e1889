"""Writes chat JSONL for fine-tuning: each line is what the agent saw, and what it answered."""

import json
from collections import Counter
from pathlib import Path

from tausweep.episode.party import View
from tausweep.episode.task import DONE_TOOL, STOP
from tausweep.episode.transcript import Json, Message, ToolCall
from tausweep.errors import InputError
from tausweep.store.parts import log, writing_whole
from tausweep.store.rows import stored_messages
from tausweep.store.selection import Selection


def export_chat(selection: Selection, path: Path, test: bool, oracle_plan: bool) -> list[Path]:
    """Training on test tasks, or on episodes that were told the solution, spoils a later score."""
    left_out, written = Counter[str](), 0
    with writing_whole(path) as file:
        for row in (row for cell in selection.cells for row in selection.rows(cell)):
            if row["agent_tools_id"] is None:
                raise InputError(
                    f"{selection.run.path}: an imported file holds neither the agent's tools nor "
                    "the tasks' splits. `tausweep regrade` adds them: export its directory."
                )
            if json.loads(row["attributes"]).get("split") == "test" and not test:
                left_out["of test-split tasks (see --include-test)"] += 1
            elif row["mode"] == "oracle-plan" and not oracle_plan:
                left_out["in oracle-plan mode (see --include-oracle-plan)"] += 1
            elif example := _example(row, selection.prompts):
                file.write(json.dumps(example).encode() + b"\n")
                written += 1
        reasons = ", and ".join(f"{count:,} episodes {why}" for why, count in left_out.items())
        if not written:
            raise InputError(
                f"{selection.run.path}: nothing to write. Left out: {reasons or 'none'}."
            )
    if reasons:
        log.warning("Left out %s.", reasons)
    return [path]


def _example(row: Json, prompts: dict[str, str]) -> Json | None:
    view = View("assistant", prompts[row["agent_prompt_id"]])
    for message in stored_messages(row):
        if row["mode"] == "no-user" and message.content == STOP:  # how a call of `done` is stored
            message = Message("assistant", None, [ToolCall("done00000", DONE_TOOL, "{}")])
        view.observe(message)
    history = view.history
    while history and history[-1]["role"] != "assistant":  # the agent never answered these
        history.pop()
    if len(history) <= 2 and not any("tool_calls" in message for message in history):
        return None
    return {"messages": history, "tools": json.loads(prompts[row["agent_tools_id"]])}
