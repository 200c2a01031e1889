"""Adapts requests to what a server refuses, without changing any setting of the job's."""

import re

from tausweep.episode.faults import Reason
from tausweep.episode.transcript import Json
from tausweep.models.endpoint import Endpoint
from tausweep.models.faults import ProviderFault, WantsUserFirst
from tausweep.models.hosts import is_claude

OPENING = {"role": "user", "content": "(The conversation begins.)"}
GEMINI_OPENING = {"role": "user", "content": "."}  # as LiteLLM opens an empty conversation
_UNSUPPORTED = re.compile(
    r"unsupported|unknown|unrecognized|unexpected|not (be )?(support|permit|allow)|deprecated", re.I
)


class Quirks:
    """The things that one endpoint's server refuses, which its requests avoid."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.wants_user_first = False
        self.left_out: set[str] = set()
        self.has_answered = False
        gemini = endpoint.dialect.provider in ("gemini", "vertex_ai") and "gemini" in endpoint.model
        self._opening = GEMINI_OPENING if gemini else OPENING
        self._cannot_open = gemini or is_claude(endpoint.model)

    def adapt(self, body: Json) -> Json:
        if self.left_out:
            body = {name: value for name, value in body.items() if name not in self.left_out}
        return body

    def opening(self, body: Json) -> Json | None:
        """Return the user's message that must follow the system prompt, if one must.

        In `no-user` mode, Claude and Gemini get it from the first request to the last, without
        being asked. A signed reply is only valid after the messages that it was written after.
        """
        if not (self.wants_user_first or self._cannot_open) or _opens_with_user(body):
            return None
        first = body["messages"][1:2]
        acts_first = not first or "tool_calls" in first[0]
        return self._opening if self.wants_user_first or acts_first else None

    def learn(self, sent: Json, opening: Json | None, fault: ProviderFault) -> bool:
        """Note what a refusal shows, and say whether to adapt the request and send it again."""
        if isinstance(fault, WantsUserFirst):
            fixable = not opening and not _opens_with_user(sent)
            self.wants_user_first |= fixable
            return fixable
        if fault.reason is not Reason.REJECTED or not _UNSUPPORTED.search(str(fault)):
            return False
        for name in self.endpoint.defaults:
            # A server that has answered takes our defaults, whatever this error happens to quote.
            possible = name in self.left_out or not self.has_answered
            if name in sent and possible and re.search(rf"\b{name}\b", str(fault)):
                self.left_out.add(name)
                return True
        return False


def _opens_with_user(body: Json) -> bool:
    return any(message["role"] == "user" for message in body.get("messages", [OPENING])[:2])
