"""Finds providers' keys, and keeps them out of everything that is stored or shown."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from dotenv import dotenv_values

from tausweep.errors import InputError
from tausweep.models.network import CERTIFICATE_VARIABLES, PROXY_VARIABLES
from tausweep.variables import callers_variables

_PROVIDER_VARIABLE = re.compile(
    r"(AWS|AZURE|VERTEXAI|GOOGLE|OPENAI|ANTHROPIC)_.*|.*_(API_KEY|API_BASE|BASE_URL)|HF_TOKEN"
    r"|TOGETHER_AI_TOKEN"
)
_SECRET_VARIABLE = re.compile(r"KEY|TOKEN|SECRET|PASSWORD")
_LOOKS_SECRET = re.compile(
    r"\bsk-[\w*.-]{6,}|(?<=Bearer )[\w*.-]{6,}|(?<=[?&]key=)[\w-]+|(?<=://)[^/\s:]+:[^/\s]+(?=@)"
)


def find_variables(folders: Iterable[Path], named: Iterable[str]) -> dict[str, str]:
    """Return the variables that workers need, from the environment and the folders' .env files.

    The environment takes precedence, and then each folder over those after it.
    """
    variables: dict[str, str] = {}
    for file in (folder / ".env" for folder in folders):
        try:
            values = dotenv_values(file, encoding="utf-8-sig") if file.is_file() else {}
        except (UnicodeDecodeError, OSError) as error:
            raise InputError(f"{file}: not readable as UTF-8 ({type(error).__name__}).") from None
        variables = _with_whole_paths(values, file.parent) | variables
    wanted = {*named, *variables, *PROXY_VARIABLES, *CERTIFICATE_VARIABLES}
    for name, value in _with_whole_paths(callers_variables(), Path()).items():
        if name in wanted or _PROVIDER_VARIABLE.fullmatch(name):
            variables[name] = value
    return {name: value.strip() for name, value in variables.items()}


def _with_whole_paths(values: Mapping[str, str | None], folder: Path) -> dict[str, str]:
    """Leave out empty values, and find certificates from `folder`, since workers run elsewhere."""
    variables = {name: value for name, value in values.items() if value}
    for name in variables.keys() & CERTIFICATE_VARIABLES:
        if variables[name].lower() not in ("true", "false"):
            variables[name] = str((folder / variables[name].strip()).absolute())
    return variables


class Redactor:
    """Removes from a text the known secrets, and anything that looks like a key."""

    def __init__(self, variables: Mapping[str, str], named: Iterable[str | None]) -> None:
        keys = {*named, *filter(_SECRET_VARIABLE.search, variables)}
        secrets = [value for name, value in variables.items() if name in keys]
        # Short values are placeholders such as EMPTY, and would blank ordinary words.
        self.secrets = sorted((s for s in secrets if len(s) > 5), key=len, reverse=True)

    def __call__(self, text: str) -> str:
        return _LOOKS_SECRET.sub("[redacted]", self.known(text))

    def known(self, text: str) -> str:
        """Remove only the known secrets."""
        for secret in self.secrets:
            text = text.replace(secret, "[redacted]")
        return text
