"""Each model family's reasoning is hidden or noticed, and so are its unparsed tool calls."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tausweep.episode.markup import (
    has_control_tokens,
    has_reasoning_markup,
    has_tool_call_text,
    split_reasoning,
)

TOOLS = {"find_order", "check_signal", "think"}
ARGUMENTS = '{"id": "7"}'
CALL = f'{{"name": "find_order", "arguments": {ARGUMENTS}}}'
ORDINARY = [
    "I think the fare is < $300 and > $100 [taxes included].",
    "Here is my thought process: the fare rules forbid it.",
    "analysis of your bill shows two lines.",
    "Write to <help@example.com> or see [our page](https://example.com?to=you).",
    "I ran `check_signal()` and it shows two bars.",
    "I used find_order (our lookup) with id=7.",
    'Your details: {"name": "Ada Lovelace", "id": "7"}',
    '{"action": "find_order", "question": "Shall I go ahead?"}',
    "Please run:\nreboot_phone(force=True)",
    "My reasoning: the <b>function</b> keys call <tool used> for nothing.",
    "订单已取消。",
    "",
]


@pytest.mark.parametrize(
    "reply",
    [
        "<think>secret</think>Hello",
        "secret</think>Hello",
        "◁think▷secret◁/think▷Hello",
        "[THINK]secret[/THINK]Hello",
        "Hel[THINK]secret[/THINK]lo",
        "<seed:think>secret</seed:think>Hello",
        "secret</mm:think>Hello",
        "<ifm|think_fast>secret</ifm|think_fast>Hello",
        "<|channel>thought\nsecret<channel|>Hello",
        "<|START_THINKING|>secret<|END_THINKING|><|START_RESPONSE|>Hello<|END_RESPONSE|>",
        "<|inner_prefix|>secret<|inner_suffix|>Hello",
        "secret<|close|>think<|sep|><|open|>response<|sep|>Hello<|close|>response<|sep|>",
        "<|channel|>analysis<|message|>secret<|end|>"
        "<|start|>assistant<|channel|>final<|message|>Hello<|return|>",
        "analysissecretassistantfinalHello",
        " to=self<|message|>secret<|eom|><|start|>assistant to=user<|message|>Hello<|eot|>",
        "<|content_thinking|>secret<|end_message|><|message_model|><|content_text|>Hello",
        "Here is my thought process: secret Here's my response: Hello",
        "<thinking>secret</thinking>\nHello",
        "Hello\n<Reasoning>\nsecret\n</Reasoning>",
        "<thought>secret</thought>Hello",
    ],
)
def test_reasoning_is_taken_out_of_speech(reply):
    speech, reasoning = split_reasoning(reply)
    assert (speech.strip(), reasoning.strip()) == ("Hello", "secret")


@pytest.mark.parametrize(
    "opening", ["<think>", " [THINK]", "<thinking>", "◁think▷", "<|channel|>analysis<|message|>"]
)
def test_a_block_that_never_closes_is_all_reasoning(opening):
    assert split_reasoning(f"{opening}secret") == ("", "secret")


@pytest.mark.parametrize(
    "reply",
    [
        "Sure. <thinking>secret</thinking> Done.",
        "Sure. <think>secret",
        "Sure.\n<reasoning>secret",
        "secret</thought>Hello",
        "<analysis>secret</analysis>Hello",
        "thought\nsecret Hello",
        '{"reasoning": "The agent wrote [/THINK] twice."}',
    ],
)
def test_doubtful_markup_stays_and_is_noticed(reply):
    assert split_reasoning(reply) == (reply, None)
    assert has_reasoning_markup(reply)


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_is_left_alone(text):
    assert split_reasoning(text) == (text, None)
    assert not has_reasoning_markup(text)
    assert not has_tool_call_text(text, TOOLS)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(["<think>", "</think>", " ", "\n", "a", "think>", "<"])))
def test_think_tags_are_read_as_stored_runs_read_them(pieces):
    text = "".join(pieces)
    found = re.match(r"(?:\s*<think>)?(.*?)</think>|\s*<think>(.*)", text, re.DOTALL)
    expected = (text[found.end() :], found[1] or found[2] or "") if found else (text, None)
    assert split_reasoning(text) == expected


@pytest.mark.parametrize(
    "reply",
    [
        f"One moment.\n<tool_call>\n{CALL}\n</tool_call>",
        "<function=find_order>\n<parameter=id>7</parameter>\n</function>",
        "find_order\n<arg_key>id</arg_key><arg_value>7</arg_value>",
        f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>find_order<｜tool▁sep｜>{ARGUMENTS}",
        '<｜DSML｜function_calls><｜DSML｜invoke name="find_order">',
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.find_order:0",
        f"functions.find_order:0{ARGUMENTS}",
        f"[TOOL_CALLS]find_order[ARGS]{ARGUMENTS}",
        f"find_order{ARGUMENTS}",
        "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>commentary "
        f"to=functions.find_order<|message|>{ARGUMENTS}<|call|>",
        f"analysishmassistantcommentary to=functions.find_order json{ARGUMENTS}",
        '<|tool_call>call:find_order{id:<|"|>7<|"|>}<tool_call|>',
        "call:find_order{id:7}",
        "```tool_code\nprint(default_api.find_order(id='7'))\n```",
        "<seed:tool_call>",
        '<minimax:tool_call><invoke name="find_order">',
        '<function_calls>\n<invoke name="find_order">',
        f"<TOOLCALL>[{CALL}]</TOOLCALL>",
        f"<|python_tag|>{CALL}",
        '<|START_ACTION|>[{"tool_name": "find_order"}]',
        f"<|tool_call|>[{CALL}]",
        f"I will look.\n```json\n{CALL}\n```",
        '{"name": "made_up", "parameters": {}}',
        '{"type": "function", "name": "find_order", "parameters": {"id": "7"}}',
        '[find_order(id="7"), check_signal()]',
        "[check_signal()]",
        "check_signal()",
        'Let me look.\nfind_order(id="7")',
        f"Action: find_order\nAction Input: {ARGUMENTS}",
    ],
)
def test_an_unparsed_call_is_noticed(reply):
    assert has_tool_call_text(split_reasoning(reply)[0], TOOLS)


def test_control_tokens_in_a_name():
    spoiled = ["find<|channel|>commentary", "findcommentary", "functions.find:0", "[TOOL_CALLS]f"]
    assert all(map(has_control_tokens, spoiled))
    assert not any(map(has_control_tokens, ["find_order", "KB-search", "add_commentary", "查", ""]))


@pytest.mark.parametrize(
    "piece", ["<", "[", " ", "\n", "a", "<|", '{"name": "', "\n<thought>", "("]
)
def test_a_long_odd_reply_is_read_to_its_end(piece):
    text = "x" + piece * 30_000 + "=<{["  # a pattern that backtracks would not finish
    assert split_reasoning(text) == (text, None)
    assert not has_tool_call_text(text, TOOLS)
