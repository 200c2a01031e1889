"""Works out which assertion each of the judge's verdicts is about, from how it echoes them."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from tausweep.episode.records import Check

Words = tuple[str, ...]

# Chinese and Japanese have no spaces, so each of their characters is a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|\d+\.\d+|[^\W_\u3040-\u30ff\u3400-\u9fff]+")
_NUMBER_FORMAT = re.compile(r"(?<=\d)(?:,(?=\d{3})|\.00?\b)")
_NUMBERING = re.compile(
    r"\W{0,3}(?:(?:expected ?)?(?:outcome|assertion|expectation)\W{0,3})?"
    r"(\d{1,2})(?:[.):\]]\s|\W*$)",
    re.IGNORECASE,
)
_FILLER = re.compile(
    "a|an|the|agent|assistant|user|customer|should|must|does|did|do|is|are|was|were|be|been|has"
    "|have|to|of|that|for|and|in|on|with|it|their|they|s"
)
_STEM = 5  # letters, so that "cancels" and "cancelled" are one word
_MIN_OVERLAP = 0.5


def match_verdicts(verdicts: Sequence[Check], assertions: Sequence[str]) -> list[Check] | None:
    """Return a verdict for each assertion, in order, or None if any assertion has none.

    A verdict's `subject` is the judge's echo of an assertion, and it counts only for the assertion
    that it resembles most. Verdicts that are left over come last. They still count toward the
    reward, since upstream fails an episode for any verdict that is not met.
    """
    wanted = [_words(assertion) for assertion in assertions]
    by_place = len(verdicts) == len(assertions)
    first: dict[Words, Check] = {}
    extra = []
    for place, verdict in enumerate(verdicts):
        fitting = _fitting(verdict.subject, wanted)
        if len(fitting) > 1:  # the echo does not tell them apart, so only its place can
            in_place = by_place and wanted[place] in fitting and not _repeats(verdicts, place)
            fitting = {wanted[place]} if in_place else set()
        if not fitting:
            extra.append(verdict)
        elif (about := fitting.pop()) not in first:
            first[about] = verdict
        elif verdict.passed != first[about].passed:
            extra.append(replace(verdict, subject=first[about].subject))
    if len(first) < len(set(wanted)):
        return None
    return [first[words] for words in wanted] + extra


def _repeats(verdicts: Sequence[Check], place: int) -> bool:
    """Say whether an earlier verdict has the same echo and the same reasons as this one."""
    said = [(_words(verdict.subject), verdict.detail) for verdict in verdicts[: place + 1]]
    return said[-1] in said[:-1]


def _fitting(echo: str, assertions: Sequence[Words]) -> set[Words]:
    """Return the assertions that an echo fits best. There are several if it fits them equally."""
    words = _words(echo)
    if words in assertions:
        return {words}
    if numbered := _NUMBERING.match(echo):
        words = _words(echo[numbered.end() :])
        if words in assertions:
            return {words}
    likeness = {assertion: _likeness(words, assertion) for assertion in assertions}
    if best := max(likeness.values(), default=0):
        return {assertion for assertion, score in likeness.items() if score == best}
    if numbered and not words:
        return set(assertions[int(numbered[1]) - 1 :][:1]) if int(numbered[1]) else set()
    return set(assertions) if len(words) <= 1 else set()  # a blank or a mere label fits any


def _likeness(echo: Words, assertion: Words) -> float:
    """Return 0 if an echo is about something else, and more the closer it is to the assertion."""
    if len(echo) > 1 and " ".join(assertion).startswith(" ".join(echo)):
        return 3.0  # it was cut short
    said, asked = _stems(echo), _stems(assertion)
    if _has_figure(said - asked) and _has_figure(asked - said):
        return 0.0  # another amount or id
    shared = len(said & asked)
    overlap = 2 * shared / (len(said) + len(asked) or 1)
    if overlap < _MIN_OVERLAP and not (shared >= 2 and shared >= 0.8 * min(len(said), len(asked))):
        return 0.0
    return overlap + difflib.SequenceMatcher(None, echo, assertion).ratio() / 100


def _words(text: str) -> Words:
    plain = unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")
    return tuple(_WORD.findall(_NUMBER_FORMAT.sub("", plain.replace("n't", " not"))))


def _stems(words: Words) -> set[str]:
    kept = (word for word in words if not _FILLER.fullmatch(word))
    return {word[:_STEM].removesuffix("s") if word.isalpha() else word for word in kept}


def _has_figure(words: set[str]) -> bool:
    return not all(word.isalpha() for word in words)
