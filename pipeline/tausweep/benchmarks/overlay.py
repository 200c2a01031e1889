"""A copy-on-write view of a large database, so that an episode copies only what it touches."""

import itertools
import operator
import pickle
from collections.abc import Mapping
from typing import Any

_ABSENT = object()


class Table(dict[Any, Any]):
    """A table that starts out holding the shared records, and copies each when it is reached.

    A lookup by key always copies. A scan copies too, unless `scans_only_read` is set.
    """

    def __init__(self, shared: Mapping[Any, Any]) -> None:
        super().__init__(shared)
        self.shared = shared
        self.scans_only_read = False

    def __getitem__(self, key: Any) -> Any:
        record = super().__getitem__(key)
        if record is self.shared.get(key, _ABSENT):
            record = self[key] = pickle.loads(pickle.dumps(record, pickle.HIGHEST_PROTOCOL))
        return record

    def __iter__(self) -> Any:
        # Defining this makes dict(table) and {**table} go through __getitem__.
        return super().__iter__()

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: Any, default: Any = None) -> Any:
        self.get(key)
        return super().setdefault(key, default)

    def pop(self, key: Any, *default: Any) -> Any:
        self.get(key)
        return super().pop(key, *default)

    def popitem(self) -> tuple[Any, Any]:
        self.get(next(reversed(self), _ABSENT))
        return super().popitem()

    def copy(self) -> dict[Any, Any]:
        return dict(self.items())

    def values(self) -> Any:
        self._before_scan()
        return super().values()

    def items(self) -> Any:
        self._before_scan()
        return super().items()

    def _before_scan(self) -> None:
        if not self.scans_only_read:
            for key in self:
                self[key]

    def touched(self) -> set[Any]:
        """The keys whose records may differ from the shared ones."""
        shared, keys = self.shared, self.keys()
        # Without a loop in Python, which over thousands of records was a tenth of an episode.
        theirs = map(shared.get, keys, itertools.repeat(_ABSENT))
        own = set(itertools.compress(keys, map(operator.is_not, super().values(), theirs)))
        added = sum(key not in shared for key in own)
        return own if len(self) - added == len(shared) else own | (shared.keys() - keys)


def touched_records(first: Any, second: Any) -> tuple[Any, Any]:
    """Two views of one table, cut down to the records that either has touched."""
    if not (isinstance(first, Table) and isinstance(second, Table)):
        return first, second
    keys = sorted(first.touched() | second.touched(), key=str)
    cut = [{k: dict.__getitem__(table, k) for k in keys if k in table} for table in (first, second)]
    return cut[0], cut[1]
