"""Asks the judge about assertions that no program can check."""

import json
import re
from collections.abc import Sequence

from tausweep.episode.interfaces import Models
from tausweep.episode.records import Check
from tausweep.episode.transcript import Json, Message, storable

_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_VERDICTS = {"true": True, "false": False}


async def ask_judge(models: Models, request: list[Json], assertions: Sequence[str]) -> list[Check]:
    """Return the judge's verdicts on these assertions.

    A reply with fewer verdicts than assertions is unusable: it must never count as a pass.
    """

    def usable(reply: Message) -> bool:
        return len(_read_verdicts(reply)) >= len(assertions)

    return _read_verdicts(await models.complete("judge", request, usable=usable))


def unfenced(text: str) -> str:
    """Return the JSON of a reply, without the code fence that some models put around it."""
    text = text.strip()
    return fenced[1] if not text.startswith("{") and (fenced := _FENCE.search(text)) else text


def _read_verdicts(reply: Message) -> list[Check]:
    try:
        return [
            Check(
                "judge",
                storable(str(result["expectedOutcome"])),
                _VERDICTS[str(result["metExpectation"]).lower()],
                storable(str(result.get("reasoning", ""))),
            )
            for result in json.loads(unfenced(reply.content or ""))["results"]
        ]
    except (ValueError, KeyError, TypeError, RecursionError):
        return []
