"""Reads the text by which a job names a plug-in: `module:Class`, or `folder/module:Class`."""

import os
import re
from pathlib import Path
from typing import NamedTuple

REFERENCE = re.compile(r"(?P<folder>.*/)?(?P<module>[^\W\d][\w.]*?)(\.py)?:(?P<name>[^\W\d]\w*)")


def expand_home(path: str | Path) -> Path:
    """Expand a leading `~`. Unlike pathlib, leave a name such as ~old, which is no user's."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


class PluginReference(NamedTuple):
    """A class, its module, and the folder where the module is looked for first."""

    folder: Path
    module: str
    name: str

    @classmethod
    def read(cls, text: str, start: Path = Path()) -> "PluginReference":
        """Read a text that matches REFERENCE. A relative folder begins at `start`."""
        parts = REFERENCE.fullmatch(text)
        assert parts
        folder = (start / expand_home(parts["folder"] or "")).resolve()
        return cls(folder, parts["module"], parts["name"])

    def __str__(self) -> str:
        return f"{self.folder / self.module}:{self.name}"

    @property
    def short(self) -> str:
        return f"{self.module}:{self.name}"

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]
