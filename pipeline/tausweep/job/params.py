"""Checks the parameters that a job or a plug-in gives a model, before any is sent."""

import contextlib
import re
from typing import Any

import orjson
from pydantic import JsonValue, TypeAdapter

from tausweep.job.credentials import HEADER_VARIABLE

_MISPLACED = {
    "api_key": "put the key in an environment variable, and name that in `api_key_env`",
    "api_base": "set `api_base` beside `model`",
    "base_url": "set `api_base` beside `model`",
    "model": "set `model` beside `params`",
    "num_retries": "set `attempts` at the top of the job",
    "max_retries": "set `attempts` at the top of the job",
    "timeout": "set `timeouts.call` at the top of the job",
    "drop_params": "remove it: a setting is sent or refused, never dropped",
    "messages": "remove it: the benchmark writes the messages",
    "tools": "remove it: the benchmark supplies the tools",
    "stream": "remove it: replies are read whole",
    "n": "set `trials` at the top of the job",
}
SECRET_NAME = re.compile(
    r"authorization|api[-_]?key|secret|password|credentials|(access|auth|session|_ad)[-_]token",
    re.I,
)
# The usual parameters, by type. A number in quotes passes, and is sent as a number.
_TYPES: list[tuple[str, TypeAdapter[Any], str]] = [
    (
        "a whole number, such as 4096",
        TypeAdapter(int),
        "max_tokens max_completion_tokens max_output_tokens min_tokens budget_tokens top_k "
        "top_logprobs dimensions",
    ),
    (
        "a number, such as 0.5",
        TypeAdapter(float),
        "temperature top_p min_p frequency_penalty presence_penalty repetition_penalty",
    ),
    ("true or false", TypeAdapter(bool), "parallel_tool_calls store"),
    ("a word, such as low", TypeAdapter(str | dict[str, Any]), "reasoning_effort verbosity"),
    ("a word, such as auto", TypeAdapter(str | dict[str, Any]), "service_tier tool_choice"),
    ("a text or a list of texts", TypeAdapter(str | list[str]), "stop"),
    ("a mapping", TypeAdapter(dict[str, Any]), "response_format logit_bias chat_template_kwargs"),
]
_TYPE_OF = {name: (words, kind) for words, kind, names in _TYPES for name in names.split()}
_HOLD_PARAMS = ("extra_body", "thinking")
_LARGEST = 2**63 - 1


def check_params(params: dict[str, JsonValue]) -> dict[str, JsonValue]:
    for name, fix in _MISPLACED.items():
        if name in params:
            raise ValueError(f"`{name}` does not belong here: {fix}")
    if params.get("seed") is not None:
        raise ValueError("each trial has its own `seed`: set `seed` at the top of the job")
    for name in ("extra_body", "extra_headers"):
        if not isinstance(params.get(name, {}), dict | None):
            raise ValueError(f"`{name}` must be a mapping")
    headers = params.get("extra_headers")
    if secret := next(filter(SECRET_NAME.search, params), None):
        raise ValueError(f"`{secret}` would store a secret with the run: {_MISPLACED['api_key']}")
    for name, value in headers.items() if isinstance(headers, dict) else ():
        if SECRET_NAME.search(name) and not HEADER_VARIABLE.search(str(value)):
            raise ValueError(
                f"`{name}` would store a secret with the job: put the key in an environment "
                "variable, and write ${ITS_NAME} here or name it in `api_key_env`"
            )
    _check_types(params)
    return check_sendable(params)


def check_sendable(settings: dict[str, JsonValue]) -> dict[str, JsonValue]:
    try:
        orjson.dumps(settings)
    except TypeError as error:
        raise ValueError(
            f"cannot be written as JSON ({error}). Put long numbers in quotes"
        ) from None
    return settings


def unquoted(params: dict[str, Any]) -> dict[str, Any]:
    """Return checked parameters with a number or a boolean in place of one in quotes."""
    read = dict(params)
    for name, value in params.items():
        if name in _HOLD_PARAMS and isinstance(value, dict):
            read[name] = unquoted(value)
        elif name in _TYPE_OF and isinstance(value, str):
            read[name] = _TYPE_OF[name][1].validate_python(value)
    return read


def _check_types(params: dict[str, JsonValue]) -> None:
    for name, value in params.items():
        if name in _HOLD_PARAMS and isinstance(value, dict):
            _check_types(value)
        elif name in _TYPE_OF and value is not None and not _fits(_TYPE_OF[name][1], value):
            raise ValueError(f"`{name}` must be {_TYPE_OF[name][0]}, and not {value!r:.40}")


def _fits(kind: TypeAdapter[Any], value: JsonValue) -> bool:
    with contextlib.suppress(ValueError):
        read = kind.validate_python(value)
        if type(read) in (int, float):
            return not isinstance(value, bool) and abs(read) <= _LARGEST
        return True
    return False
