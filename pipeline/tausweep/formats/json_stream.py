"""Walks a JSON file one value at a time, so that memory does not grow with the file."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from tausweep.errors import InputError

MAX_FILE = 8 << 30  # characters, once unzipped
TOO_LARGE = f"is larger than the limit of {MAX_FILE >> 30} GB. Split it."
MAX_VALUE = 128 << 20  # characters in one entry
MAX_ITEMS = 4_000_000  # in one entry. Decoded, each takes up to 200 bytes, however short it is.
MAX_DEPTH = 100
_TOO_DEEP = f"is nested too deeply to be a result file: the limit is {MAX_DEPTH} levels."
_CHUNK = 1 << 20
_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()


class JsonStream:
    """Finds where values begin, and has the `json` module decode each.

    Upstream writes with that module, so its files can hold NaN, very large integers and half
    surrogate pairs. The streaming parser ijson refuses the first two, and alters the third.
    """

    def __init__(self, file: TextIO) -> None:
        self.file = file
        self.text = ""
        self.at = 0
        self.passed = 0
        self.start_entry()

    def start_entry(self) -> None:
        """Count what is read from here on as one entry, against the limits of size."""
        self._characters = self._items = 0

    def peek(self) -> str:
        """Return the next character that is not white space, or "" at the end of the file."""
        while True:
            self.at = _SPACE.match(self.text, self.at).end()  # type: ignore[union-attr]
            if self.at < len(self.text) or not self._read_more():
                return self.text[self.at : self.at + 1]

    def value(self) -> Any:
        """Decode and return the next value, reading more of the file until it is whole."""
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.at)
            except RecursionError:
                raise InputError(_TOO_DEEP) from None
            except json.JSONDecodeError as error:
                may_continue = error.pos > len(self.text) - 16 or "Unterminated" in error.msg
                if not (may_continue and self._read_more()):
                    raise self.syntax_error(error.pos, may_continue) from None
                continue
            except ValueError:
                raise InputError("holds a number with thousands of digits.") from None
            # A number can end where the text read so far does, and go on in the rest.
            if end < len(self.text) - 16 or not self._read_more():
                self.at = end
                _check_depth(value)
                return value

    def members(self, brackets: str) -> Iterator[str | None]:
        """Yield before each value of a `[]` or a `{}`, with its key. The caller reads the value."""
        self._expect(brackets[0])
        while self.peek() != brackets[1]:
            key = None
            if brackets == "{}":
                if self.peek() != '"':
                    raise self.syntax_error(self.at, not self.peek())
                key = self.value()
                self._expect(":")
            yield key
            if self.peek() != brackets[1]:
                self._expect(",")
        self._expect(brackets[1])

    def _expect(self, character: str) -> None:
        if (found := self.peek()) != character:
            raise self.syntax_error(self.at, not found)
        self.at += 1

    def _read_more(self) -> bool:
        if self._characters > MAX_VALUE or self._items > MAX_ITEMS:
            raise InputError(
                f"holds one entry larger than the limit of {MAX_VALUE >> 20} MB, "
                f"or of {MAX_ITEMS:,} values."
            )
        if self.passed + len(self.text) > MAX_FILE:
            raise InputError(TOO_LARGE)
        more = self.file.read(max(_CHUNK, (len(self.text) - self.at) // 4))
        if more:
            self._characters += len(more)
            self._items += sum(map(more.count, ",[{"))
            self.passed += self.at
            self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)

    def syntax_error(self, place: int, at_end: bool) -> InputError:
        if at_end:
            return InputError("is cut off: it ends in the middle of its JSON. Copy it again.")
        position = self.passed + place
        return InputError(f"is not valid JSON, at character {position:,}. Copy it again.")


def _check_depth(value: Any) -> None:
    """Refuse nesting that the `json` module reads, but that recursive code could not follow."""
    level: list[Any] = [[value]]
    for _ in range(MAX_DEPTH + 1):
        inner = (v for each in level for v in (each.values() if type(each) is dict else each))
        if not (level := [v for v in inner if type(v) is dict or type(v) is list]):
            return
    raise InputError(_TOO_DEEP)
