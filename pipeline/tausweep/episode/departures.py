"""Recognises the ways in which a simulated customer leaves badly, or fails to leave.

Consent is recognised by English keywords, and a farewell by those of a dozen languages.
"""

import re
from collections.abc import Sequence

from tausweep.episode.records import Flag
from tausweep.episode.task import STOP
from tausweep.episode.transcript import Message

_EXCERPT = 2000  # characters from the end of a message, where its question or its goodbye is

# What the agent says.
_MORE_HELP = re.compile(
    r"(?:would you like|do you (?:want|need)|(?:can|may) i)(?: \w+){0,5} (?:any|some)thing else"
    r"|would you like(?: \w+){0,3} (?:further|more|other) (?:help|assistance)"
    r"|(?:can|may) i (?:help|assist)"
)
_OFFER = re.compile(
    r"\b(?:(?:shall|should|may|can) (?:i|we)\b|would you (?:like|prefer)|do you (?:want|wish|agree)"
    r"|(?:want|like) me to|(?:like|want|wish|ready|ok|okay) to (?:proceed|go ahead|continue)"
    r"|(?:proceed|go ahead)\?|do you (?:confirm|approve|authori[sz]e|accept)"
    r"|confirm\b(?! (?:that |if |whether )?(?:you (?!want|would|wish|agree)|it |everything"
    r"|(?:the|your) (?:\w+ ){1,3}(?:now|works|working|resolved)))"
    r"|(?:reply|say|answer|type)(?: with)? \W{0,3}yes|yes ?(?:/|or) ?no"
    r"|i can (?:transfer|connect|proceed|go ahead)"
    r"|if you(?:'d| would)? (?:like|want|prefer|wish|agree), i(?: can| will|'ll)"
    r"|(?:is|does|would) (?:that|this) (?:be |sound )?(?:ok|okay|alright|acceptable|good|correct))"
)
_REQUEST = re.compile(r"\?|\bplease\b", re.I)
_CLOSING = re.compile(r"anything else|further|goodbye|have a \w+ (day|trip)|transferred", re.I)

# What the customer says.
_CLAUSE_END = re.compile(r"[.!?;\n]|\bbut\b")
_INSTRUCTION = re.compile(
    r"\b(?:go ahead|go for it|do it|please do\b(?! not| the following)|(?<!to )proceed"
    r"|(?:like|want|ready|happy) to proceed|i (?:confirm|authori[sz]e|approve|accept)\b"
    r"|let's (?:do|go with)|(?:transfer|connect) me|be transferred"
    r"|please (?:cancel|book|change|update|process|exchange|return|refund|charge|make|complete))"
)
_HEDGE = re.compile(
    r"n't|\b(?:not|cannot|never|no need|unable|without|before|until|unless|if|rather than|i'll)\b"
)
_ASSENT = re.compile(
    r"(?:^|[.!,\n])\W{0,4}(?:(?:yes|yeah|yep|sure|absolutely|confirmed|agreed|i agree"
    r"|(?:that )?sounds good|that works|that's fine)\b|(?:ok|okay|confirm)\W*$)"
)
_DECLINING = re.compile(
    r"(?:^|[.!\n])\W{0,4}no\b|\bno,? thank|\b(?:keep|leave) (?:it|my|the|every|things|them|me)"
    r"|(?:n't|\bnot|cannot) (?:want|need|proceed|go|do|move|be|cancel|interested|now)"
    r"|think (?:about it|it over)|\blater\b|never ?mind|hold off|anyway|rather not"
    r"|that(?:'s| is| was| will be|'ll be) (?:all|everything|it)\b|all set|nothing (?:else|more)"
    r"|(?:works|working) now|now work|\b(?:fixed|resolved)\b"
)

_WORDS = r"(?:STOP|TRANSFER|OUT[-_ \u2010-\u2014]?OF[-_ \u2010-\u2014]?SCOPE)"
_HASH = r"[#\uff03]"
_MANGLED = re.compile(
    rf"{_HASH}[ *_\\]{{0,3}}(?i:{_WORDS}|END|DONE)[ *_\\]{{0,3}}{_HASH}"
    rf"|{_HASH} ?{_WORDS}(?! ?\w)|\b{_WORDS} ?{_HASH}{{2}}|{_HASH}{{2}}(?i:{_WORDS})\W{{0,3}}$"
    rf"|[\[<] ?{_WORDS} ?[\]>]|(?:^|\n|[.!?] )[*_`(]{{0,3}}{_WORDS}[*_`)]{{0,3}}\s{{0,4}}$"
    rf"|^{_WORDS}\.$"
)
_FAREWELL = re.compile(
    r"\b(?:(?:good[- ]?)?bye|farewell|take care(?! of)|you too|same to you|likewise|see you|cheers"
    r"|have an? \w+ (?:day|one|evening|night|week|rest)|all set|nothing else"
    r"|that(?:'s| is| was| will be) (?:all|everything)"
    r"|end of (?:the )?(?:conversation|call|chat)|(?:conversation|call) (?:has )?ended"
    r"|adi[oó]s|hasta luego|au revoir|bonne journée|tschüss|wiedersehen|wiederhören|arrivederci"
    r"|ciao|tchau|adeus|tot ziens|до свидания)\b"
    r"|再见|再見|拜拜|さようなら|失礼します|안녕히|अलविदा|مع السلامة"
)
_THANKS = re.compile(
    r"\b(?:thanks?|appreciate|welcome|will do|gracias|merci|danke|grazie|obrigad[oa]|спасибо)\b"
    r"|谢谢|謝謝|ありがとう|감사|धन्यवाद|شكرا"
)
_STILL_BUSY = re.compile(r"[?\uff1f\d]|\b(?:please|but|still|need to|want|yes|wait|hold)\b")
_SHORT = 160  # characters, up to which thanks alone is a goodbye


def hang_up_flags(
    messages: Sequence[Message], stop_words: Sequence[str], passed: bool
) -> list[str]:
    """Return flags for a customer who left before the agent could act."""
    if len(messages) < 2 or messages[-1].role != "user":
        return []
    question, answer = messages[-2].content or "", messages[-1].content or ""
    if answer.strip() == STOP:
        waiting = not passed and _REQUEST.search(question) and not _CLOSING.search(question)
        return [Flag.LEFT_UNANSWERED] if waiting else []
    stop = next((word for word in stop_words if word in answer), None)
    if stop and messages[-2].role == "assistant" and _agrees(_plain(answer.replace(stop, "\n"))):
        offered = _OFFER.search(_MORE_HELP.sub("", _plain(question)))
        return [Flag.CONFIRMED_AND_HUNG_UP] if offered else []
    return []


def _plain(text: str) -> str:
    return text[-_EXCERPT:].lower().replace("\u2019", "'")


def _agrees(answer: str) -> bool:
    """Say whether a customer tells the agent to act, or says yes and takes none of it back."""
    for instruction in _INSTRUCTION.finditer(answer):
        clause = _CLAUSE_END.split(answer[: instruction.start()])[-1]
        if not _HEDGE.search(clause.rpartition("yes")[2]):
            return True
    return bool(_ASSENT.search(answer)) and not _DECLINING.search(answer)


def has_mangled_stop(text: str, stop_words: Sequence[str]) -> bool:
    """Say whether a customer tried to write a stop word, and wrote something that is not one."""
    shouted = "STOP" in text or "TRANSFER" in text or "SCOPE" in text
    hashes = text.count("#") > 1 or "\uff03" in text
    if not (shouted or hashes) or any(word in text for word in stop_words):
        return False
    return bool(_MANGLED.search(text))


def closing_goodbyes(messages: Sequence[Message], enough: int) -> bool:
    """Say whether a transcript ends in `enough` goodbyes from the customer, with no tool call.

    A long loop drifts, so one message of another kind may come between two goodbyes.
    """
    said: list[str] = []
    for message in reversed(messages):
        if message.role == "tool" or len(said) == 2 * enough:
            break
        if message.role == "user":
            said.append(message.content or "")
    goodbyes = others = 0
    for text in said if len(said) >= enough else ():
        goodbyes, others = (goodbyes + 1, 0) if _is_goodbye(text) else (goodbyes, others + 1)
        if others > 1:
            break
    return goodbyes >= enough


def _is_goodbye(text: str) -> bool:
    text = _plain(text)
    if _FAREWELL.search(text):
        return "?" not in text
    if len(text) > _SHORT or _STILL_BUSY.search(text):
        return False
    return bool(_THANKS.search(text)) or not any(map(str.isalpha, text))  # such as a waving hand
