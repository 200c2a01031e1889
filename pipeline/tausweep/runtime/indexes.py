"""Has one worker pay for a domain's embedding index, and gives the others the same vectors."""

from collections.abc import Callable, Sequence

from tausweep.cluster.executor import Member
from tausweep.runtime.plan import PlannedCell
from tausweep.store.cache import Replies


class Indexes:
    def __init__(self, find_replies: Callable[[Sequence[int]], dict[int, Replies]]) -> None:
        self.find_replies = find_replies
        self._builders: dict[int, Member] = {}
        self._built: dict[int, Replies] = {}

    def host(self, cell: PlannedCell, member: Member) -> Member:
        """The worker for an episode: `member`, unless another is building its index."""
        setup = cell.setup_id
        if setup is None:
            return member
        if setup not in self._built and setup not in self._builders:
            self.look_for([setup])
        if setup not in self._built:
            builder = self._builders.get(setup)
            if builder and not builder.dismissed and not member.solitary:
                return builder
            self._builders[setup] = member
        elif setup not in member.setups:
            member.outbox.setups[setup] = self._built[setup]
        member.setups.add(setup)
        return member

    def look_for(self, setups: Sequence[int]) -> None:
        self._built |= self.find_replies(setups)
