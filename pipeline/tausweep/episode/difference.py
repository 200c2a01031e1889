"""Says, field by field, how two databases differ."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

import orjson

from tausweep.episode.records import Check, Difference
from tausweep.episode.transcript import storable

MAX_DIFFERENCES = 100
_ABSENT = object()


def check_database(expected: Any, actual: Any) -> Check:
    """Compare as upstream's hash does: by JSON text with sorted keys, so 1 differs from 1.0."""
    differences = list(itertools.islice(_compare("", expected, actual), MAX_DIFFERENCES))
    return Check("database", "database", not differences, differences=differences)


_to_json = json.JSONEncoder(sort_keys=True, default=str).encode


def _surely_same(expected: Any, actual: Any) -> bool:
    """Compare quickly, with no false positives: `==` tells NaN from null, and orjson 1 from 1.0."""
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
    elif isinstance(expected, list) and isinstance(actual, list):
        yield from _compare_lists(path, expected, actual)
    elif (wanted := _json_or_none(expected)) != (found := _json_or_none(actual)):
        yield Difference(path, wanted, found)


def _compare_lists(path: str, expected: list[Any], actual: list[Any]) -> Iterator[Difference]:
    pairs = enumerate(itertools.zip_longest(expected, actual, fillvalue=_ABSENT))
    unequal = {index: pair for index, pair in pairs if not _surely_same(*pair)}
    if len(unequal) > 1 and len(expected) == len(actual):
        wanted, found = ([_to_json(pair[side]) for pair in unequal.values()] for side in (0, 1))
        if wanted != found and sorted(wanted) == sorted(found):
            yield Difference(path, _to_json(expected), _to_json(actual), order_only=True)
            return
    for index, pair in unequal.items():
        yield from _compare(f"{path}[{index}]", *pair)


def _json_or_none(value: Any) -> str | None:
    return None if value is _ABSENT else _to_json(value)
