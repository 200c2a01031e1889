"""Says, field by field, how two databases differ."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

import orjson

from tausweep.episode.ports import Check, Difference
from tausweep.episode.transcript import storable

MAX_DIFFERENCES = 100
_ABSENT = object()


def check_database(expected: Any, actual: Any) -> Check:
    """Compare as upstream's hash does: by JSON text with sorted keys, so 1 differs from 1.0."""
    differences = list(itertools.islice(_compare("", expected, actual), MAX_DIFFERENCES))
    return Check("database", "database", not differences, differences=differences)


_text = json.JSONEncoder(sort_keys=True, default=str).encode


def _surely_same(expected: Any, actual: Any) -> bool:
    """Quick, and never wrong when true: `==` tells NaN from null, and orjson 1 from 1.0."""
    try:
        return bool(expected == actual and orjson.dumps(expected) == orjson.dumps(actual))
    except TypeError:  # what orjson does not write
        return False


def _compare(path: str, expected: Any, actual: Any) -> Iterator[Difference]:
    if _surely_same(expected, actual):
        return
    if isinstance(expected, dict) and isinstance(actual, dict):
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
