"""A model behind a server that counts tokens honestly, with the ways in which either can break."""

import json
from dataclasses import dataclass

from tests.support.provider import Http, calls, completion, error

REVIEW = {"errors": [], "broke_policy": False, "loophole": False}


@dataclass
class ServedModel:
    """An entry for `Provider.models`. By default it does what it is asked, in its own words."""

    window: int | None = None  # prompts are cut to this many tokens
    refuses_over: int | None = None
    drops: tuple[str, ...] = ()  # what its template leaves out: tools, system or tool
    calls_tools: str = "always"  # or never, when_reminded, or under_a_short_prompt
    call: object = None  # its reply in place of a tool call
    says: str | None = None  # its text, whatever it is asked
    prefix: str = ""
    finish_reason: str = "stop"
    usage: bool = True

    def __call__(self, body):
        if "tool_choice" in body and "tools" not in body:
            return error(400, "tool_choice is only allowed when tools are specified.")
        messages = [message for message in body["messages"] if message["role"] not in self.drops]
        tools = [] if "tools" in self.drops else body.get("tools", [])
        tokens = len(json.dumps([messages, tools])) // 4
        if self.refuses_over and tokens > self.refuses_over:
            return error(400, f"This model's maximum context length is {self.refuses_over} tokens.")
        usage = {"prompt_tokens": min(tokens, self.window or tokens), "completion_tokens": 20}
        answer = completion(self._reply(messages, tools), usage if self.usage else None)
        answer.body["choices"][0]["finish_reason"] = self.finish_reason
        return answer

    def _reply(self, messages, tools):
        last, asked = messages[-1], [m["content"] for m in messages if m["role"] == "user"]
        willing = {
            "always": True,
            "never": False,
            "when_reminded": len(asked) > 1,
            "under_a_short_prompt": len(tools) == 1,
        }[self.calls_tools]
        if tools and willing and last["role"] == "user":
            name = tools[-1]["function"]["name"]
            if name in last["content"]:
                return calls(("c1", name, {"label": "first"})) if self.call is None else self.call
        return self.prefix + (self._text(messages) if self.says is None else self.says)

    def _text(self, messages):
        content = messages[-1].get("content") or ""
        if messages[-1]["role"] == "tool":
            return f"Voilà: {content.split()[-1]}"
        if "expectedOutcomes:" in content:
            outcome = content.rpartition("['")[2].removesuffix("']")
            return json.dumps({"results": [{"expectedOutcome": outcome, "metExpectation": False}]})
        return json.dumps(REVIEW) if "loophole" in messages[0]["content"] else "Prêt."


def embedder(body):
    data = [{"index": n, "embedding": [1.0, n]} for n in range(len(body["input"]))]
    return Http(200, {"data": data, "usage": {"prompt_tokens": len(str(body["input"])) // 4}})
