"""Asks the judge about assertions that no program can check."""

from collections.abc import Sequence
from typing import Any

from tausweep.episode.faults import EpisodeFault
from tausweep.episode.interfaces import Models
from tausweep.episode.records import Check
from tausweep.episode.transcript import Json, Message, storable
from tausweep.episode.unwrap import json_values
from tausweep.episode.verdicts import match_verdicts

_MET = {"true": True, "false": False}


async def ask_judge(models: Models, request: list[Json], assertions: Sequence[str]) -> list[Check]:
    """Return the judge's verdicts on these assertions.

    A reply that leaves an assertion without a verdict is unusable: it must never count as a pass.
    """

    def usable(reply: Message) -> bool:
        return read_verdicts(reply.content or "", assertions) is not None

    reply = await models.complete("judge", request, usable=usable)
    verdicts = read_verdicts(reply.content or "", assertions)
    if verdicts is None:  # an earlier release may have cached such a reply
        raise EpisodeFault.unusable_reply("judge", "The judge's cached reply lacks a verdict.")
    return verdicts


def read_verdicts(text: str, assertions: Sequence[str]) -> list[Check] | None:
    """Return a reply's verdicts as `match_verdicts` does, or None if the reply cannot be used."""
    blocks: list[list[Check]] = []
    try:
        for value in json_values(text):
            if (block := _verdicts_in(value)) and block not in blocks:
                blocks.append(block)
    except (KeyError, RecursionError):
        return None
    verdicts = match_verdicts([verdict for block in blocks for verdict in block], assertions)
    if verdicts and len(blocks) > 1:
        outcomes = {(verdict.subject, verdict.passed) for verdict in verdicts}
        if len(outcomes) > len(dict(outcomes)):
            return None  # a draft and its correction disagree, and either might be the answer
    return verdicts


def _verdicts_in(value: Any) -> list[Check]:
    """Return the verdicts at any depth of a JSON value. One that is undecided raises KeyError."""
    if not isinstance(value, dict | list):
        return []
    parts = value.values() if isinstance(value, dict) else value
    inner = [verdict for part in parts for verdict in _verdicts_in(part)]
    if inner or isinstance(value, list) or "metExpectation" not in value:
        return inner
    echo, why = (storable(str(value.get(key, ""))) for key in ("expectedOutcome", "reasoning"))
    return [Check("judge", echo, _MET[str(value["metExpectation"]).lower()], why)]
