"""Walks a JSON file one value at a time, so that memory does not grow with the file."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from tausweep.errors import InputError

MAX_FILE = 8 << 30  # characters, once unzipped
TOO_LARGE = f"is larger than the limit of {MAX_FILE >> 30} GB. Split it."
MAX_VALUE = 128 << 20
_CHUNK = 4 << 20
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
                raise InputError("is nested too deeply to be a result file.") from None
            except json.JSONDecodeError as error:
                may_continue = error.pos > len(self.text) - 16 or "Unterminated" in error.msg
                if not (may_continue and self._read_more()):
                    raise self._syntax_error(error.pos, may_continue) from None
                continue
            # A number can end where the text read so far does, and go on in the rest.
            if end < len(self.text) - 16 or not self._read_more():
                self.at = end
                return value

    def members(self, brackets: str) -> Iterator[str | None]:
        """Yield before each value of a `[]` or a `{}`, with its key. The caller reads the value."""
        self._expect(brackets[0])
        while self.peek() != brackets[1]:
            key = None
            if brackets == "{}":
                key = self.value()
                self._expect(":")
            yield key
            if self.peek() != brackets[1]:
                self._expect(",")
        self._expect(brackets[1])

    def finish(self) -> None:
        """Check that nothing but white space is left."""
        if self.peek():
            raise self._syntax_error(self.at, False)

    def _expect(self, character: str) -> None:
        if (found := self.peek()) != character:
            raise self._syntax_error(self.at, not found)
        self.at += 1

    def _read_more(self) -> bool:
        held = len(self.text) - self.at
        if held > MAX_VALUE:
            raise InputError(f"holds one entry larger than the limit of {MAX_VALUE >> 20} MB.")
        if self.passed > MAX_FILE:
            raise InputError(TOO_LARGE)
        more = self.file.read(max(_CHUNK, held))
        if more:
            self.passed += self.at
            self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)

    def _syntax_error(self, place: int, at_end: bool) -> InputError:
        if at_end:
            return InputError("is cut off: it ends in the middle of its JSON. Copy it again.")
        position = self.passed + place
        return InputError(f"is not valid JSON, at character {position:,}. Copy it again.")
