"""A copy-on-write view of a large database, so that an episode copies only what it touches."""

import pickle
from collections.abc import Iterator, MutableMapping
from typing import Any

from pydantic_core import SchemaSerializer, core_schema, to_json


class Shared:
    """A table that all episodes share, with a snapshot of each record that they have reached."""

    def __init__(self, records: dict[Any, Any]) -> None:
        self.records = records
        self._pickles: dict[Any, bytes] = {}
        self._snapshots: dict[Any, bytes] = {}

    def copy_of(self, key: Any) -> Any:
        return pickle.loads(self._pickled(key))

    def lend(self, key: Any) -> Any:
        """Return a record without copying it. `reclaim` must be called for it afterwards."""
        if key not in self._snapshots:
            self._pickled(key)
            self._snapshots[key] = to_json(self.records[key], fallback=repr)
        return self.records[key]

    def reclaim(self, key: Any) -> dict[Any, Any]:
        """Restore a lent record if it was written to, and return the written version by its key."""
        record = self.records[key]
        if to_json(record, fallback=repr) == self._snapshots[key]:
            return {}
        self.records[key] = self.copy_of(key)
        return {key: record}

    def _pickled(self, key: Any) -> bytes:
        if key not in self._pickles:
            self._pickles[key] = pickle.dumps(self.records[key], pickle.HIGHEST_PROTOCOL)
        return self._pickles[key]


class Table(MutableMapping[Any, Any]):
    """One episode's view of a shared table, which copies each record when it is reached.

    While `reading` is set it copies nothing. `end_reading` then checks whether the records that
    were looked up have changed, and keeps those that have as this view's own.
    """

    # This lets a database that holds it be dumped or hashed.
    __pydantic_serializer__ = SchemaSerializer(
        core_schema.any_schema(
            serialization=core_schema.plain_serializer_function_ser_schema(lambda t: t.uncopied())
        )
    )

    def __init__(self, shared: Shared) -> None:
        self.shared = shared
        self.reading = False
        self.own: dict[Any, Any] = {}
        self.deleted: frozenset[Any] = frozenset()  # a key that is put back comes last in order
        self._read_keys: tuple[Any, ...] = ()

    def end_reading(self) -> None:
        keys, self._read_keys, self.reading = self._read_keys, (), False
        for key in keys:
            if (written := self.shared.reclaim(key)) and key not in self.deleted:
                self.own.setdefault(key, written[key])

    def __contains__(self, key: object) -> bool:
        return key in self.own or (key in self.shared.records and key not in self.deleted)

    def __getitem__(self, key: Any) -> Any:
        if key not in self.own:
            if key not in self:
                raise KeyError(key)
            if self.reading:
                self._read_keys += (key,)
                return self.shared.lend(key)
            self.own[key] = self.shared.copy_of(key)
        return self.own[key]

    def __setitem__(self, key: Any, record: Any) -> None:
        self.own[key] = record

    def __delitem__(self, key: Any) -> None:
        if key not in self:
            raise KeyError(key)
        self.own.pop(key, None)
        self.deleted |= {key}

    def __iter__(self) -> Iterator[Any]:
        return iter(self.uncopied())

    def __reversed__(self) -> Iterator[Any]:
        return reversed(self.uncopied().keys())

    def __len__(self) -> int:
        return len(self.uncopied())

    def values(self) -> Any:
        return self.uncopied().values() if self.reading else super().values()

    def items(self) -> Any:
        return self.uncopied().items() if self.reading else super().items()

    def popitem(self) -> tuple[Any, Any]:
        key, _ = dict(self.uncopied()).popitem()
        return key, self.pop(key)

    def copy(self) -> dict[Any, Any]:
        return dict(self.items())

    def subset(self, keys: list[Any]) -> dict[Any, Any]:
        own, shared = self.own, self.shared.records
        return {key: own[key] if key in own else shared[key] for key in keys if key in self}

    def uncopied(self) -> dict[Any, Any]:
        """Return the table's contents without copying any record. They must not be written to."""
        records = self.shared.records
        if self.deleted:
            records = {key: records[key] for key in records if key not in self.deleted}
        return records | self.own if self.own else records


def touched_records(first: Any, second: Any) -> tuple[Any, Any]:
    """Return two views of one table, cut down to the records that either has touched."""
    if not (isinstance(first, Table) and isinstance(second, Table)):
        whole = [t.uncopied() if isinstance(t, Table) else t for t in (first, second)]
        return whole[0], whole[1]  # a tool put a table of its own in the view's place
    keys = sorted({*first.own, *first.deleted, *second.own, *second.deleted}, key=str)
    return first.subset(keys), second.subset(keys)
