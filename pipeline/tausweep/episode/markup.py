"""Recognises the markup for reasoning and for tool calls that a server failed to parse.

A model writes both as tagged text, in a form that depends on its family. With a wrong or missing
parser the server hands that text on as speech. Every pattern here takes linear time.
"""

import re
from collections.abc import Collection

# These markers are tokens of a model's own, which no ordinary text holds. A chat template may have
# opened the block already, so the closing marker is enough.
_OPENING_TOKEN = (
    r"<\w{1,12}[:|]think\w{0,8}>|<think:\w{1,20}>|◁think▷|\[THINK\]|\[unused16\]|<\|channel>thought"
    r"|<\|(?:START_THINKING|inner_prefix|begin_of_thought|content_thinking)\|>"
    r"|<\|open\|>think<\|sep\|>"
)
_CLOSING_TOKEN = (
    r"</\w{1,12}[:|]think\w{0,8}>|</think:\w{1,20}>|◁/think▷|\[/THINK\]|\[unused17\]|<channel\|>"
    r"|<\|(?:END_THINKING|inner_suffix|end_of_thought)\|>|<\|close\|>think<\|sep\|>"
)
_OPENS, _CLOSES = re.compile(_OPENING_TOKEN), re.compile(_CLOSING_TOKEN)
_BRACKETED_WORD = re.compile(r"\[/?\w{4,12}\]")
_AROUND_SPEECH = re.compile(
    r"<\|(?:(?:START|END)_(?:RESPONSE|TEXT)|(?:begin|end)_of_solution)\|>"
    r"|<\|(?:open|close)\|>(?:response|message)<\|sep\|>"
)

# These tags are plain words, so a block is hidden only where it starts a line.
_TAGS = "thinking|thoughts?|reasoning|scratchpad|(?:inner|internal)_monologue|chain_of_thought"
_TAG_AT_LINE_START = re.compile(rf"^[ \t]*<({_TAGS})>", re.IGNORECASE | re.MULTILINE)

# In these formats a reply is a series of messages, each of which is headed by its channel.
_CHANNEL_END = re.compile(r"<\|(?:end|return|eom|eot|end_message|content_model_end_sampling)\|>")
_CHANNEL_BODY = re.compile(r"<\|message\|>|(?<=<\|content_thinking\|>)|(?<=<\|content_text\|>)")
_PRIVATE_CHANNEL = re.compile(r"(?:<\|channel\|>|^)\s?analysis|to=self\b|<\|content_thinking\|>")
_TOOL_CHANNEL = re.compile(r"to=(?!self\b|user\b|commentary\b)")

# gpt-oss after its server has stripped the special tokens, and Granite 3.2.
_IN_WORDS = (
    (re.compile(r"analysis"), re.compile(r"assistantfinal|(?=assistantcommentary)")),
    (re.compile(r"Here(?: is|'s) my thought process:"), re.compile(r"Here(?: is|'s) my response:")),
)

_REASONING_MARKUP = re.compile(
    rf"{_OPENING_TOKEN}|{_CLOSING_TOKEN}|<\|channel\|>\s?(?:analysis|final)|<\|/?think\w{{0,8}}\|>"
    rf"|(?i:</?(?:think|{_TAGS}|analysis|reflection)>|\[/?(?:think|thinking|thought|reasoning)\])"
)
_REASONING_AT_START = re.compile(r"thought\n|analysis[A-Z]|Thinking Process:|```think|to=self")

_CALL_MARKUP = re.compile(
    r"<[/|｜]{0,2}(?:\w{1,12}[:|｜_])?(?:tool|function)[_▁]?(?:call|use|code)s?(?![a-z ])"
    r"|<(?:function=|(?:\w{1,12}[:｜] ?)?(?:function|invoke) name=|arg_key>|｜DSML｜)"
    r"|<\|(?:python_tag|python_start|START_ACTION|tools_prefix|action_start|call)\|>"
    r"|<\|content_invoke_tool|<\|open\|>(?:tools|call)|\[(?:TOOL_CALLS|TOOL_REQUEST|ARGS)\]",
    re.IGNORECASE,
)
_CALL_IN_WORDS = ("to=functions.", "```tool_code", "```tool_call", "functools[")
_NAME = r"(?:functions\.|default_api\.)?([\w-]{1,80})"
# Each of these captures a name, and is a call only if a tool has that name.
_NAMED_IN_JSON = re.compile(
    rf"""["'](?:name|tool|tool_name|function|action|recipient_name)["']: ?["']{_NAME}["']"""
)
_NAMED_BEFORE_ARGUMENTS = re.compile(
    rf"(?:^[ \t]{{0,8}}(?:`|print\(|call:|Action: )?|\[){_NAME}(?::\d{{1,4}})?"
    r"""(?:\(\s{0,20}(?:\w{1,80} ?=|["'{])|\(\)[\],]|\s{0,4}(?:Action Input: ?)?\{\s{0,20}["}]"""
    r"|\{\w{1,80}:)",
    re.MULTILINE,
)
_ARGUMENTS_IN_JSON = re.compile(
    r"""["'](?:arguments|parameters|args|params|(?:\w{1,8}_)?input)["']:"""
)
_ARGUMENTS_OPEN = re.compile(r"""\((?:\s{0,20}(?:["'{)]|\w{1,80} ?=))""")
_ONLY_A_CALL = re.compile(rf"(?:```\w{{0,12}}\s|`)?{_NAME}\(\)\s?`{{0,3}}")
_OPENS_WITH_A_CALL = re.compile(
    r'(?:```\w{0,12})?[\s\[]{0,20}\{\s{0,20}"name": ?"[\w.-]{1,80}",\s{0,20}'
    r'"(?:arguments|parameters)":'
)
_CONTROL_TOKEN = re.compile(r"[<>|｜\[\]◁▷▁\n]|^functions\.|[a-z]commentary(?:json)?$")


def split_reasoning(text: str) -> tuple[str, str | None]:
    """Return what a reply says, and the reasoning that was marked up in it, if there was any.

    Only what is surely reasoning is taken out. A reply that opens a block and ends before the block
    closes is all reasoning.
    """
    if _may_be_marked_up(text):
        for split in (_split_think, _split_channels, _split_tokens, _split_tags):
            if parts := split(text):
                return parts
    if text.startswith(("analysis", "Here")):
        for opening, closing in _IN_WORDS:
            if (start := opening.match(text)) and (end := closing.search(text)):
                return text[end.end() :], text[start.end() : end.start()]
    return text, None


def _may_be_marked_up(text: str) -> bool:
    """Rule out most ordinary text, far more quickly than the full patterns could."""
    return "<" in text or "◁" in text or ("[" in text and bool(_BRACKETED_WORD.search(text)))


def _split_think(text: str) -> tuple[str, str] | None:
    thought, closed, speech = text.partition("</think>")
    if (opened := thought.lstrip()).startswith("<think>"):
        return speech, opened.removeprefix("<think>")
    return (speech, thought) if closed else None


def _split_channels(text: str) -> tuple[str, str] | None:
    if "<|" not in text or _is_json(text):
        return None
    speech, thoughts = [], []
    for message in _CHANNEL_END.split(text):
        header, *body = _CHANNEL_BODY.split(message, maxsplit=1)
        if not body or _TOOL_CHANNEL.search(header):
            speech.append(message)  # a tool call keeps its markup, by which it is flagged
        elif _PRIVATE_CHANNEL.search(header):
            thoughts.append(body[0])
        else:
            speech.append(body[0])
    return ("".join(speech), "\n".join(thoughts)) if thoughts else None


def _split_tokens(text: str) -> tuple[str, str] | None:
    if _is_json(text):
        return None
    opening, closing = _OPENS.search(text), _CLOSES.search(text)
    if not closing:
        at_start = opening and not text[: opening.start()].strip()
        return ("", text[opening.end() :]) if opening and at_start else None
    before, start = "", 0
    if opening and opening.end() <= closing.start():
        before, start = text[: opening.start()].lstrip(), opening.end()
    return _AROUND_SPEECH.sub("", before + text[closing.end() :]), text[start : closing.start()]


def _split_tags(text: str) -> tuple[str, str] | None:
    speech: list[str] = []
    thoughts: list[str] = []
    place = 0
    while opening := _TAG_AT_LINE_START.search(text, place):
        before, closing = text[place : opening.start()], f"</{opening[1]}>"
        end = text.find(closing, opening.end())
        if end < 0 and (thoughts or before.strip()):
            break
        end = len(text) if end < 0 else end
        speech.append(before)
        thoughts.append(text[opening.end() : end])
        place = end + len(closing)
    return ("".join(speech) + text[place:], "\n".join(thoughts)) if thoughts else None


def _is_json(text: str) -> bool:
    """Say whether a reply opens as JSON, as a judge's does. Any markers in that are quotations."""
    return text.lstrip().startswith(("{", "[{", "[\n", "```json"))


def has_reasoning_markup(text: str) -> bool:
    """Say whether a text holds any model family's markers for reasoning, paired or not."""
    if _may_be_marked_up(text) and _REASONING_MARKUP.search(text):
        return True
    return "assistantfinal" in text or bool(_REASONING_AT_START.match(text))


def has_tool_call_text(text: str, tool_names: Collection[str]) -> bool:
    """Say whether a text holds a tool call that its server should have parsed.

    A family's own markers count whatever they name. Bare JSON and Python count if they call one of
    `tool_names`, which are the speaker's tools. A sentence that only mentions a tool is not a call.
    """
    if _may_be_marked_up(text) and _CALL_MARKUP.search(text):
        return True
    if ("=" in text or "`" in text or "[" in text) and any(w in text for w in _CALL_IN_WORDS):
        return True
    if "{" in text and _OPENS_WITH_A_CALL.match(text.lstrip()):
        return True
    if "{" not in text and not ("(" in text and _ARGUMENTS_OPEN.search(text)):
        return False
    if not any(name in text for name in tool_names):
        return False
    named = _NAMED_BEFORE_ARGUMENTS.findall(text)
    if _ARGUMENTS_IN_JSON.search(text):
        named += _NAMED_IN_JSON.findall(text)
    if alone := _ONLY_A_CALL.fullmatch(text.strip()):
        named.append(alone[1])
    return any(name in tool_names for name in named)


def has_control_tokens(name: str) -> bool:
    """Say whether the name in a parsed tool call still holds part of the markup around it."""
    return bool(_CONTROL_TOKEN.search(name))
