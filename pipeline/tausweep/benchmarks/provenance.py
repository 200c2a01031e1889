"""Identifies exactly which code and data a run used."""

import hashlib
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path


def hash_files(files: Iterable[Path]) -> str:
    """Return a digest of the files' names and contents.

    It stays the same if their folder is moved, or if git changes their line endings.
    """
    digests = sorted(
        hashlib.sha256(file.name.encode() + file.read_bytes().replace(b"\r\n", b"\n")).digest()
        for file in files
        if file.is_file() and file.suffix != ".pyc" and not file.name.startswith(".")
    )
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


def commit_of(checkout: Path | None) -> str | None:
    if not (checkout and (checkout / ".git").exists() and shutil.which("git")):
        return None
    command = ["git", "-C", str(checkout), "rev-parse", "HEAD"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    return answer.stdout.strip() if answer.returncode == 0 else None
