"""`tausweep check` on each provider's own API, whose server wants its reasoning back."""

import json

import pytest

from tausweep.operations.check.prompts import CODE, TOOL_NAME
from tests.support.provider import Http, error
from tests.support.sweeps import command, write_job

pytestmark = pytest.mark.slow

SIGNATURE, ARGUMENTS = "c2lnbmVk", {"label": "first"}


def responses(text, tokens, cut):
    said = {"type": "message", "role": "assistant", "id": "msg_1", "status": "completed"}
    said["content"] = [{"type": "output_text", "text": text, "annotations": []}]
    call = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": TOOL_NAME}
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE}
    return {
        "object": "response",
        "status": "incomplete" if cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
        "output": [thought, said if text else call | {"arguments": json.dumps(ARGUMENTS)}],
        "usage": {"input_tokens": tokens, "output_tokens": 9},
    }


def messages(text, tokens, cut):
    call = {"type": "tool_use", "id": "toolu_1", "name": TOOL_NAME, "input": ARGUMENTS}
    thought = {"type": "thinking", "thinking": "", "signature": SIGNATURE}
    return {
        "type": "message",
        "role": "assistant",
        "content": [thought, {"type": "text", "text": text} if text else call],
        "stop_reason": "max_tokens" if cut else "end_turn" if text else "tool_use",
        # Nearly all of a prompt is written to the cache, and so is counted apart.
        "usage": {"input_tokens": 3, "cache_creation_input_tokens": tokens, "output_tokens": 9},
    }


def gemini(text, tokens, cut):
    part = {"text": text} if text else {"functionCall": {"name": TOOL_NAME, "args": ARGUMENTS}}
    content = {"role": "model", "parts": [part | {"thoughtSignature": SIGNATURE}]}
    return {
        "candidates": [{"content": content, "finishReason": "MAX_TOKENS" if cut else "STOP"}],
        "usageMetadata": {"promptTokenCount": tokens, "candidatesTokenCount": 9},
    }


def served(write, window=10**6, cut=False):
    def answer(body):
        sent = json.dumps(body)
        if CODE in sent and SIGNATURE not in sent:
            return error(400, "The reasoning is missing.")
        text = CODE if CODE in sent else None if f"Call the tool {TOOL_NAME}" in sent else "Hi."
        return Http(200, write(text, min(len(sent) // 4, window), cut))

    return answer


@pytest.mark.parametrize(
    ("model", "write", "path"),
    [
        ("openai/gpt-5.5", responses, "/responses"),
        ("anthropic/claude-opus-5", messages, "/messages"),
        ("gemini/gemini-3.1-pro-preview", gemini, ":generateContent"),
    ],
)
def test_a_healthy_model_passes_and_a_cut_is_found(provider, model, write, path):
    agent = {"model": model, "api_base": provider.url, "params": {"reasoning_effort": "low"}}
    write_job(provider.job(agents={"a": agent}, users={"u": {"model": "standin/user"}}))

    def check(**faults):
        provider.models[model.partition("/")[2]] = served(write, **faults)
        found = json.loads(command("check", "job.yaml", "--json").stdout)
        assert found["cost_usd"] > 0
        return [problem["kind"] for problem in found["models"][0]["problems"]]

    assert check() == []
    assert check(window=2048) == ["prompt_cut"]
    assert check(cut=True) == ["cut_off"]
    assert all(seen.path.endswith(path) for seen in provider.seen)
