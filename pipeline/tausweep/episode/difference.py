"""Says, field by field, how two databases differ."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from tausweep.episode.ports import Check, Difference
from tausweep.episode.transcript import storable

MAX_DIFFERENCES = 100
_ABSENT = object()


def check_database(expected: Any, actual: Any) -> Check:
    """Compare as upstream's hash does: by JSON text with sorted keys, so 1 differs from 1.0."""
    differences = list(itertools.islice(_compare("", expected, actual), MAX_DIFFERENCES))
    return Check("database", "database", not differences, differences=differences)


_text = json.JSONEncoder(sort_keys=True, default=str).encode


def _compare(path: str, expected: Any, actual: Any) -> Iterator[Difference]:
    if isinstance(expected, dict) and isinstance(actual, dict):
        if expected == actual and _text(expected) == _text(actual):
            return
        for key in {**expected, **actual}:
            place = storable(f"{path}.{key}" if path else str(key))
            yield from _compare(place, expected.get(key, _ABSENT), actual.get(key, _ABSENT))
        return
    wanted, found = (None if value is _ABSENT else _text(value) for value in (expected, actual))
    if wanted == found:
        return
    if isinstance(expected, list) and isinstance(actual, list):
        if sorted(map(_text, expected)) == sorted(map(_text, actual)):
            yield Difference(path, wanted, found, order_only=True)
        else:
            pairs = itertools.zip_longest(expected, actual, fillvalue=_ABSENT)
            for index, pair in enumerate(pairs):
                yield from _compare(f"{path}[{index}]", *pair)
    else:
        yield Difference(path, wanted, found)
