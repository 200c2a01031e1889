"""A server's token counts show what it dropped, and honest counts never raise an alarm."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tausweep.episode.records import CallRecord
from tausweep.episode.symptoms import Examiner, Side
from tausweep.episode.task import tool_schema
from tausweep.episode.token_counts import too_few_tokens
from tausweep.episode.transcript import Message, ToolCall

PROMPT = "Serve the customer, and follow each rule below. " * 100  # about 1,000 tokens
SCHEMA = {"properties": {"id": {"type": "string", "description": "The id of the order to use."}}}
TOOLS = [tool_schema(f"tool_{n}", "Look an order up by its id. " * 3, SCHEMA) for n in range(20)]
SENTENCE = "I would like to have my trip cancelled. "  # 9 tokens


def dropped(counts, text=SENTENCE * 30, side=None):
    messages, calls = [], []
    for count in counts:
        messages += [Message("user", text), Message("assistant", "I see.", call=len(calls))]
        calls.append(CallRecord("agent", "m", None, count))
    return Examiner({"agent": side or Side(PROMPT)}, ()).flags(messages, calls) == [
        "agent_prompt_dropped"
    ]


def test_a_count_without_the_tools_is_too_low():
    assert too_few_tokens(1050, PROMPT, TOOLS)
    assert not too_few_tokens(1050, PROMPT)
    assert not too_few_tokens(1050 + len(json.dumps(TOOLS)) // 6, PROMPT, TOOLS)
    assert not any(too_few_tokens(absent, PROMPT, TOOLS) for absent in (None, 0, -5))


@pytest.mark.parametrize("word", ["वापसी", "ยกเลิกการจอง", "取消订单", "Rückerstattung"])
def test_no_language_is_thought_to_need_more_than_a_token_a_word(word):
    assert not too_few_tokens(300, f"{word} " * 300)


@pytest.mark.parametrize(
    "counts",
    [
        [4096] * 5,
        [3500, 3780, 4060, 3900, 4050, 3800, 4000],  # whole messages are dropped
        [300, 580, 860],  # the system prompt is dropped
        [512],
    ],
)
def test_counts_that_are_stuck_or_too_low(counts):
    assert dropped(counts)
    assert not dropped(counts, side=Side(PROMPT, sent_all=False))


def test_a_small_window_shows_without_the_prompt():
    assert dropped([512] * 5, side=Side())


@pytest.mark.parametrize(
    "counts",
    [[1300, 1580, 1860, 2140], [None] * 6, [1300, 290, 310, 280], [50, 290, 310, 280, 300]],
)
def test_counts_that_grow_are_absent_or_leave_out_the_cache(counts):
    assert not dropped(counts)


@pytest.mark.parametrize("padding", [" " * 5000, "\n" * 5000, "-" * 5000])
def test_padding_has_few_tokens(padding):
    assert not dropped([1100, 1150, 1200, 1250], padding)


@given(
    st.lists(st.tuples(st.integers(1, 150), st.integers(0, 9000), st.booleans()), max_size=12),
    st.sampled_from([0, 1, 2, 99]),
)
def test_a_provider_may_drop_the_reasoning_of_earlier_turns(steps, turns_kept):
    messages, calls, visible, thoughts = [Message("user", "Hi.")], [], 1000, [0]
    for sentences, reasoning, uses_tool in steps:
        kept = sum(thoughts[-turns_kept:]) if turns_kept else 0
        calls.append(CallRecord("agent", "m", None, visible + kept, reasoning_tokens=reasoning))
        made = [ToolCall("1", "find", "{}")] if uses_tool else []
        messages.append(Message("assistant", "One moment.", made, call=len(calls) - 1))
        answer = ("tool", "assistant") if uses_tool else ("user", None)
        messages.append(Message(answer[0], SENTENCE * sentences, requestor=answer[1]))
        visible += 3 + 9 * sentences
        thoughts[-1] += reasoning
        if not uses_tool:
            thoughts.append(0)
    assert Examiner({"agent": Side(PROMPT)}, ()).flags(messages, calls) == []
