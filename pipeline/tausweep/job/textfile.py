"""Reads the files that a job names."""

from pathlib import Path

from tausweep.errors import InputError

MAX_TEXT_BYTES = 5_000_000


def read_bytes(path: str | Path, limit: int) -> bytes:
    """Return a file's contents. Errors leave the file's name to the caller."""
    try:
        with Path(path).open("rb") as file:
            raw = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}). Check the path.") from None
    if len(raw) > limit:
        raise InputError(f"is larger than the limit of {limit:,} bytes.")
    return raw


def read_text(key: str, path: str) -> str:
    """Return the text for a prompt that the job names at `key`, with line feeds as its endings."""
    try:
        text = read_bytes(path, MAX_TEXT_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    except InputError as error:
        raise InputError(f"{key}: {path} {error}") from None
    if "\0" in text:
        raise InputError(f"{key}: {path} is not UTF-8 text. Save it as plain text, in UTF-8.")
    if not text.strip():
        raise InputError(f"{key}: {path} is empty. Write its text, or remove the key.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
