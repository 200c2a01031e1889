"""Removes from a tool's result what depends on the installation, and not on the episode.

Tools report an exception by its text, which Python and its libraries word anew in some releases.
Only errors are changed, because a version or a path in any other result is the domain's own data.
"""

import re

_ERROR = re.compile(r"\s*(?:\w*(?:Error|Exception)\b|Traceback |\d+ validation errors? for )")
_VERSION = r"v?\d+(?:\.\d+)+(?:(?:a|b|rc|\.post|\.dev)\d+)?"
_LIBRARIES = "python|pydantic(?:[-_]core)?|numpy|pandas|litellm|tau2|tau[-_]bench"
_REPLACEMENTS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in {
        # Pydantic's link to its help, which has its version, and which a variable turns off.
        r"\n? {0,8}For further information visit https://errors\.pydantic\.dev/\S+": "",
        rf"(https?://[\w.-]+\.(?:dev|org|readthedocs\.io)(?:/[\w-]+){{0,3}}/){_VERSION}/": r"\1",
        rf"(?i)\b({_LIBRARIES})(?:[ /-]|==| version )?{_VERSION}": r"\1",
        # The frames of a traceback, the folders of Python's files, and the addresses of objects.
        r'(?m)^ {2}File "[^"\n]+", line \d+.*\n(?: {4}.*\n)*': "",
        r"""(?<![^\s'"(])(?:[A-Z]:)?[/\\][^\s'"]{0,400}[/\\](\w+\.py)\b""": r"\1",
        r" at 0x[0-9a-fA-F]{6,16}>": ">",
        # What newer releases of Python add to their messages, or leave out.
        r"\b\w+\.(\w+\(\) (?:got|missing|takes) )": r"\1",
        r"(unexpected keyword argument '\w+')\. Did you mean '\w+'\?": r"\1",
        r"(string indices must be integers), not '\w+'": r"\1",
        r"cannot use '\w+' as a (?:dict key|set element) \((unhashable type: '\w+')\)": r"\1",
        r"(?:float floor|float|integer) (?:division or modulo|division|modulo) by zero": (
            "division by zero"
        ),
        r"(is not) a container or (iterable)": r"\1 \2",
    }.items()
]


def without_installation(text: str, is_error: bool = False) -> str:
    """Return a result as it is, or an error in a form that every installation shares."""
    if is_error or _ERROR.match(text):
        for pattern, replacement in _REPLACEMENTS:
            text = pattern.sub(replacement, text)
    return text
