"""Pieces of solutions."""

from typing import Any

from tausweep.benchmarks.kit.domain import Step
from tausweep.episode.transcript import Json


def office(state: Json, tool: str, **arguments: Any) -> Step:
    """One of the agent's tools, on the customer's account."""
    return tool, {"account_id": state["account"]["id"], **arguments}


def approved(state: Json, action: str) -> list[Step]:
    text = f"Please approve: {action.replace('_', ' ')}."
    request = office(state, "request_approval", action=action, description=text)
    return [request, ("answer_in_app", {"answer": "approve"})]
