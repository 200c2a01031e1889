"""Random choices that are the same in every release, and on every Python."""

import hashlib
import itertools
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


class Draws:
    """A sequence of random choices, each of which is a hash of the key and its position.

    The algorithm must never change, or a seed would give other tasks.
    """

    def __init__(self, key: str) -> None:
        self._key = key
        self._positions = itertools.count()

    def number(self, low: int, high: int) -> int:
        """Return a whole number from `low` to `high`, both included."""
        digest = hashlib.sha256(f"{self._key} {next(self._positions)}".encode()).digest()
        return low + int.from_bytes(digest) % (high - low + 1)

    def pick(self, choices: Sequence[T]) -> T:
        return choices[self.number(0, len(choices) - 1)]

    def shuffled(self, choices: Sequence[T]) -> list[T]:
        left = list(choices)
        return [left.pop(self.number(0, len(left) - 1)) for _ in choices]
