"""Finds the JSON in a model's reply, whatever prose or code fences are around it."""

import json
import re
from collections.abc import Iterator
from typing import Any

_START = re.compile(r'\{\s{0,80}"|\[\s{0,80}\{')
_TRAILING_COMMA = re.compile(r",(?=\s{0,80}[}\]])")
_DECODER = json.JSONDecoder(strict=False)  # models put raw line breaks in strings
_MAX_FALSE_STARTS = 200  # each may read to the end of the reply


def json_values(text: str) -> Iterator[Any]:
    """Yield each JSON object, or list of objects, that a text holds outside any other.

    Where a value is malformed or cut short, the whole values inside it are yielded.
    """
    place = false_starts = 0
    repaired = _TRAILING_COMMA.sub(" ", text)
    while false_starts < _MAX_FALSE_STARTS and (start := _START.search(text, place)):
        if found := _decode(text, start.start()) or _decode(repaired, start.start()):
            value, place = found
            yield value
        else:
            place, false_starts = start.start() + 1, false_starts + 1


def _decode(text: str, start: int) -> tuple[Any, int] | None:
    try:
        return _DECODER.raw_decode(text, start)
    except (ValueError, RecursionError):
        return None
