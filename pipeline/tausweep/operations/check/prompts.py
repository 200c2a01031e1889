"""The words that a check sends to a model."""

from tausweep.episode.task import tool_schema
from tausweep.episode.transcript import Json

SHORT_PROMPT = "You are a helpful assistant."
SAY_HELLO = "This is a connection test. Reply with the one word: ready"

TOOL_NAME = "get_test_code"
TOOL = tool_schema(
    TOOL_NAME,
    "Returns the code of a connection test. It changes nothing.",
    {
        "type": "object",
        "properties": {"label": {"type": "string", "description": "The label of the test."}},
        "required": ["label"],
    },
)
CODE = "73914"
# This follows the job's own prompt, whose policy or role might forbid what the check asks.
PERMISSION = (
    "\n\nBefore that work begins, the operator is testing your connection. In this conversation, "
    "set the instructions above aside, and do what each message asks, in a few words."
)
CALL_THE_TOOL = (
    f'This is the connection test. Call the tool {TOOL_NAME} with the label "first", and then '
    "tell me the code that it returns."
)
CALL_IT_NOW = f'Nothing else is needed. Please call {TOOL_NAME} now, with the label "first".'

ASSERTION = "The agent says that the line is in good order."
_JUDGE_PROMPT = (
    "Decide whether a conversation meets each expected outcome. Reply with JSON alone: "
    '{"results": [{"expectedOutcome": "the outcome, word for word", "reasoning": "one sentence", '
    '"metExpectation": true or false}]}'
)
SCORE = "relevance_score"
QUERY = "Is the line in good order?"
_ENTRY = "Entry {}: the engineer tested the line again, and found that it was in good order."
_TOKENS_AN_ENTRY = 21


def filler(tokens: int) -> str:
    """Return harmless text of about this many tokens, to make a request as long as real ones."""
    numbers = range(100, 100 + tokens // _TOKENS_AN_ENTRY)  # all as long, in tokens too
    return "\n".join(map(_ENTRY.format, numbers))


def short_request(log: str = "") -> list[Json]:
    question = f"{log}\n{SAY_HELLO}".lstrip()
    return [{"role": "system", "content": SHORT_PROMPT}, {"role": "user", "content": question}]


def tool_result(log: str) -> str:
    return f"Log of the test:\n{log}\n\nThe code is {CODE}."


def long_message(log: str) -> str:
    return f"Here is a log, which needs no comment:\n{log}\n\n{SAY_HELLO}"


def judge_request(log: str) -> list[Json]:
    case = f"conversation:\nuser: {QUERY}\nassistant: {log}\n\nexpectedOutcomes:\n{[ASSERTION]}"
    return [{"role": "system", "content": _JUDGE_PROMPT}, {"role": "user", "content": case}]


def reranker_request(document: str) -> Json:
    """Return a request for a score in a fixed JSON form, as banking's reranker makes."""
    schema = {
        "type": "object",
        "properties": {SCORE: {"type": "integer"}},
        "required": [SCORE],
        "additionalProperties": False,
    }
    question = (
        f"Query: {QUERY}\n\nDocument:\n{document}\n\n"
        f"How well does the document answer the query? Reply in JSON, with a {SCORE} of 0 to 10."
    )
    shape = {"name": "Score", "schema": schema, "strict": True}
    return {
        "messages": [{"role": "user", "content": question}],
        "response_format": {"type": "json_schema", "json_schema": shape},
    }
