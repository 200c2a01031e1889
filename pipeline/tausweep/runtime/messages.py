"""The batches that cross between the coordinator and a worker. No single call does."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tausweep.episode.transcript import Json
from tausweep.models.permits import Grant, PermitBatch
from tausweep.store.manifest import Stop


class Ticket(NamedTuple):
    """One planned trial."""

    cell: int
    task_id: str
    trial: int


class Assignment(NamedTuple):
    ticket: Ticket
    cached: Mapping[bytes, Json]


@dataclass
class Delivery:
    assignments: list[Assignment] = field(default_factory=list)
    grants: list[Grant] = field(default_factory=list)
    halts: dict[int, Stop] = field(default_factory=dict)  # by cell
    setups: dict[int, Mapping[bytes, Json]] = field(default_factory=dict)
    paced: frozenset[str] | None = None

    def __bool__(self) -> bool:
        return bool(self.assignments or self.grants or self.halts) or self.paced is not None


class Ended(NamedTuple):
    ticket: Ticket
    cost: float | None = None
    success: bool = False
    reason: str | None = None  # why it is ungraded
    detail: str = ""
    endpoint: int | None = None  # whose fault that was


@dataclass
class Report:
    tables: dict[str, bytes]  # serialized Arrow batches
    ended: list[Ended]
    permits: PermitBatch
    answered: Counter[int]  # calls by endpoint
    retries: int
    replayed: int
    left_out: set[tuple[str, str]]  # an endpoint's key, and a default that its server refused
