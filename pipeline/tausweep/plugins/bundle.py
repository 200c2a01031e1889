"""Files on their way to workers that may share no file system with the driver."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path


def files_under(path: Path | None) -> Iterator[Path]:
    """The file itself, or those in a folder. Hidden ones, such as .env, stay behind."""
    if path and path.is_file():
        yield path
    for folder, folders, names in os.walk(path) if path else ():
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__")))
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


@dataclass(frozen=True)
class FileBundle:
    files: dict[str, bytes]  # by path from the parcel's root

    @classmethod
    def of(cls, root: Path, files: Iterable[Path]) -> "FileBundle":
        return cls({file.relative_to(root).as_posix(): file.read_bytes() for file in files})

    def digests(self) -> dict[str, str]:
        """Of each file. They survive git's change of line endings."""
        return {
            name: hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()[:16]
            for name, data in sorted(self.files.items())
        }

    def digest(self) -> str:
        """Of all the names and contents."""
        return hashlib.sha256(str(self.digests()).encode()).hexdigest()[:16]

    def unpack(self, root: Path) -> None:
        for name, data in self.files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(data)
