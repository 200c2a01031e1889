"""A copy-on-write view of a large database, so that an episode copies only what it touches."""

import pickle
from collections.abc import Iterator, MutableMapping
from typing import Any

from pydantic_core import SchemaSerializer, core_schema, to_json


class Shared:
    """A table as it was loaded, with what each record held when it was first reached."""

    def __init__(self, records: dict[Any, Any]) -> None:
        self.records = records
        self._images: dict[Any, bytes] = {}
        self._texts: dict[Any, bytes] = {}

    def copy_of(self, key: Any) -> Any:
        return pickle.loads(self._image(key))

    def lend(self, key: Any) -> Any:
        if key not in self._texts:
            self._image(key)
            self._texts[key] = to_json(self.records[key], fallback=repr)
        return self.records[key]

    def reclaim(self, key: Any) -> dict[Any, Any]:
        """Take back a lent record. One that was written to is replaced, and stays the writer's."""
        record = self.records[key]
        if to_json(record, fallback=repr) == self._texts[key]:
            return {}
        self.records[key] = self.copy_of(key)
        return {key: record}

    def _image(self, key: Any) -> bytes:
        if key not in self._images:
            self._images[key] = pickle.dumps(self.records[key], pickle.HIGHEST_PROTOCOL)
        return self._images[key]


class Table(MutableMapping[Any, Any]):
    """One episode's view of a shared table, which copies each record when it is reached.

    While `reading` it copies nothing, and `end_reading` checks the records that were looked up.
    """

    # Lets a database that holds it be dumped or hashed.
    __pydantic_serializer__ = SchemaSerializer(
        core_schema.any_schema(
            serialization=core_schema.plain_serializer_function_ser_schema(lambda t: t.uncopied())
        )
    )

    def __init__(self, shared: Shared) -> None:
        self.shared = shared
        self.reading = False
        self.own: dict[Any, Any] = {}
        self.gone: frozenset[Any] = frozenset()  # deleted once, and so last in order if put back
        self._lent: tuple[Any, ...] = ()

    def end_reading(self) -> None:
        lent, self._lent, self.reading = self._lent, (), False
        for key in lent:
            if (written := self.shared.reclaim(key)) and key not in self.gone:
                self.own.setdefault(key, written[key])

    def __contains__(self, key: object) -> bool:
        return key in self.own or (key in self.shared.records and key not in self.gone)

    def __getitem__(self, key: Any) -> Any:
        if key not in self.own:
            if key not in self:
                raise KeyError(key)
            if self.reading:
                self._lent += (key,)
                return self.shared.lend(key)
            self.own[key] = self.shared.copy_of(key)
        return self.own[key]

    def __setitem__(self, key: Any, record: Any) -> None:
        self.own[key] = record

    def __delitem__(self, key: Any) -> None:
        if key not in self:
            raise KeyError(key)
        self.own.pop(key, None)
        self.gone |= {key}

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

    def cut_to(self, keys: list[Any]) -> dict[Any, Any]:
        own, shared = self.own, self.shared.records
        return {key: own[key] if key in own else shared[key] for key in keys if key in self}

    def uncopied(self) -> dict[Any, Any]:
        records = self.shared.records
        if self.gone:
            records = {key: records[key] for key in records if key not in self.gone}
        return records | self.own if self.own else records


def touched_records(first: Any, second: Any) -> tuple[Any, Any]:
    """Two views of one table, cut down to the records that either has touched."""
    if not (isinstance(first, Table) and isinstance(second, Table)):
        whole = [t.uncopied() if isinstance(t, Table) else t for t in (first, second)]
        return whole[0], whole[1]  # a tool put a table of its own in the view's place
    keys = sorted({*first.own, *first.gone, *second.own, *second.gone}, key=str)
    return first.cut_to(keys), second.cut_to(keys)
