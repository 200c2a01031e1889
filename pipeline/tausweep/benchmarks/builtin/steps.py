"""Builds the steps that reference solutions are made of."""

from typing import Any

from tausweep.benchmarks.kit.domain import Step
from tausweep.episode.transcript import Json


def agent_step(state: Json, tool: str, **arguments: Any) -> Step:
    """Return a call of one of the agent's tools on the customer's account."""
    return tool, {"account_id": state["account"]["id"], **arguments}


def approval_steps(state: Json, action: str) -> list[Step]:
    """Return the steps in which the agent asks for an approval, and the customer gives it."""
    text = f"Please approve: {action.replace('_', ' ')}."
    request = agent_step(state, "request_approval", action=action, description=text)
    return [request, ("answer_in_app", {"answer": "approve"})]
