"""Defines the classes in which a domain is written: its state, its tools and its faults."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeVar

from tausweep.benchmarks.kit.draws import Draws
from tausweep.episode.transcript import Json

Method = TypeVar("Method", bound=Callable[..., Any])
Step = tuple[str, Json]  # a tool's name, and its arguments
Assertion = Callable[[Json], bool]


class Refused(Exception):
    """A tool raises this to answer the model with an error."""


def tool(owner: Literal["agent", "user"], *, writes: bool = False) -> Callable[[Method], Method]:
    """Offer a method to one party. Its docstring and type hints are what the model is told."""
    if owner not in ("agent", "user"):
        raise ValueError('write @tool("agent") or @tool("user")')

    def mark(method: Method) -> Method:
        vars(method).update(owner=owner, writes=writes)
        return method

    return mark


@dataclass(frozen=True)
class Fault:
    """One thing that is wrong, or that the customer asks for.

    `setup` changes the state. `solution` gets the state once all of a task's faults are set up, and
    gives the steps that put this one right. `assertion` tells whether it is right at the end.
    `says` is what the customer says of it, if anything, and `says_late` replaces that when details
    come late. Both are format strings over the state.
    """

    name: str
    setup: Callable[[Json, Draws], object]
    solution: Callable[[Json], Sequence[Step]]
    assertion: Assertion
    says: str = ""
    says_late: str = ""


@dataclass(frozen=True)
class Intent:
    """A reason to call. A task has at most one fault of each group, solved in the groups' order.

    `goal` must hold at the end too, whatever the faults were.
    """

    name: str
    says: str
    groups: Sequence[Sequence[Fault]]
    goal: Assertion | None = None
    says_late: str = ""


class Domain:
    """The state of one episode, with the tools: methods that read and change `self.state`."""

    name: ClassVar[str]
    policy: ClassVar[str]
    intents: ClassVar[Sequence[Intent]]
    greeting: ClassVar[str] = "Hello, this is customer support. What can I do for you?"
    # Who the customer is, in their own words, as a format string over the state.
    says: ClassVar[str] = ""
    says_late: ClassVar[str] = ""
    # Keys of the state that must end as the reference solution leaves them.
    records: ClassVar[Sequence[str]] = ()

    def __init__(self, state: Json) -> None:
        self.state = state

    @staticmethod
    def customer(draws: Draws) -> Json:
        """Return the state of a new customer with nothing wrong. It must be JSON."""
        raise NotImplementedError("a domain needs `customer(draws)`")

    def opening(self, steps: Sequence[Step]) -> Sequence[Step]:
        """Return the steps that must come before these, such as a check of identity."""
        return ()
