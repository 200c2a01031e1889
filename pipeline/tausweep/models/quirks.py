"""Adapts requests to what a server has refused, without changing any setting of the job's."""

import re

from tausweep.episode.faults import Reason
from tausweep.episode.transcript import Json
from tausweep.models.endpoint import Endpoint
from tausweep.models.faults import ProviderFault, WantsUserFirst

OPENING = {"role": "user", "content": "(The conversation begins.)"}
_UNSUPPORTED = re.compile(
    r"unsupported|unknown|unrecognized|unexpected|not (be )?(support|permit|allow)|deprecated", re.I
)


class Quirks:
    """The things that one endpoint's server has refused, which later requests avoid."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.wants_user_first = False
        self.left_out: set[str] = set()
        self.has_answered = False

    def adapt(self, body: Json) -> Json:
        if self.wants_user_first and not _opens_with_user(body):
            body = body | {"messages": [body["messages"][0], OPENING, *body["messages"][1:]]}
        if self.left_out:
            body = {name: value for name, value in body.items() if name not in self.left_out}
        return body

    def learn(self, sent: Json, fault: ProviderFault) -> bool:
        """Note what a refusal shows, and say whether to adapt the request and send it again."""
        if isinstance(fault, WantsUserFirst):
            fixable = not _opens_with_user(sent)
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
