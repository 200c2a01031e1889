"""Gathers the texts of a job's addenda, from the job itself and from the files that it names."""

import logging
import re
from collections.abc import Collection

from tausweep.errors import InputError, suggest
from tausweep.job.schema import ADDENDUM_PLACES, Addendum, Job
from tausweep.job.textfile import read_text

log = logging.getLogger("tausweep")
# One word with any short suffix, or a few words with the suffix of a text file.
_FILE_NAME = re.compile(
    r"\S*\w\.[a-z][a-z0-9]{0,7}|(\S+ ){0,3}\S*\w\.(md|markdown|txt|rst|prompt)", re.IGNORECASE
)


def read_addenda(job: Job, domains: Collection[str]) -> dict[str, Addendum]:
    """Return each addendum with the texts of its files, as if they were written in the job."""
    return {
        label: Addendum.model_validate(
            {at: _text(f"addenda.{label}.{at}", each, at, domains) for at in ADDENDUM_PLACES}
        )
        for label, each in job.addenda.items()
    }


def _text(
    key: str, addendum: Addendum, place: str, domains: Collection[str]
) -> str | dict[str, str] | None:
    files = getattr(addendum, f"{place}_file")
    key, given = (f"{key}_file", files) if files else (key, getattr(addendum, place))

    def read(key: str, value: str) -> str:
        if files:
            return read_text(key, value)
        if len(name := value.strip()) < 300 and _FILE_NAME.fullmatch(name):
            warning = "%s: %r is appended as it stands. To append that file's text, use `%s_file`."
            log.warning(warning, key, name, place)
        return value

    if not isinstance(given, dict):
        return given and read(key, given)
    for domain in given:
        if domain not in domains:
            fix = suggest(domain, domains)
            raise InputError(f"{key}.{domain}: the job has no such domain. {fix}")
    return {domain: read(f"{key}.{domain}", value) for domain, value in given.items()}
