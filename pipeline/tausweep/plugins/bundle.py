"""Files on their way to workers that may share no file system with the driver."""

import ast
import hashlib
import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tausweep.errors import InputError
from tausweep.job.references import PluginReference

MAX_BYTES = 100_000_000
# With a suffix, so that a word does not take along a folder that happens to bear it.
_FILE_NAME = re.compile(r"(\w[\w -]{0,99}/){0,8}\w[\w .-]{0,99}\.\w{1,8}")


def files_under(path: Path | None) -> Iterator[Path]:
    """Yield the file itself, or those in a folder. Hidden ones, such as .env, are left out."""
    if path and path.is_file():
        yield path
    for folder, folders, names in os.walk(path) if path else ():
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__")))
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))


@dataclass(frozen=True)
class FileBundle:
    """The contents of some files, by their paths from a common root."""

    files: dict[str, bytes]

    @classmethod
    def of(cls, root: Path, files: Iterable[Path]) -> "FileBundle":
        return cls({file.relative_to(root).as_posix(): file.read_bytes() for file in files})

    def digests(self) -> dict[str, str]:
        """Return a digest of each file, which git's change of line endings leaves as it is."""
        return {
            name: hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()[:16]
            for name, data in sorted(self.files.items())
        }

    def digest(self) -> str:
        """Return one digest of all the names and contents."""
        return hashlib.sha256(str(self.digests()).encode()).hexdigest()[:16]

    def packages(self) -> set[str]:
        """Return the top-level names under which its code is imported."""
        code = (name for name in self.files if name.endswith(".py"))
        return {name.partition("/")[0].removesuffix(".py") for name in code}

    def unpack(self, root: Path) -> None:
        for name, data in self.files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(data)


def bundle_of(plugin: PluginReference) -> FileBundle:
    """Collect a plug-in's module, and whatever in its folder the code imports or names.

    A package goes whole. A plug-in that is installed has no files here.
    """
    found: dict[Path, None] = {}
    due, size = [top_level(plugin.folder, plugin.package)], 0
    while due:
        for file in (file for file in files_under(due.pop()) if file not in found):
            found[file] = None
            if (size := size + file.stat().st_size) > MAX_BYTES:
                raise InputError(
                    f"its files are more than the limit of {MAX_BYTES:,} bytes, with {file}. "
                    "Read large data from a path that every node has."
                )
            due += _mentioned(plugin.folder, file) if file.suffix == ".py" else []
    return FileBundle.of(plugin.folder, found)


def _mentioned(folder: Path, file: Path) -> Iterator[Path | None]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return  # importing it will say where
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (top_level(folder, alias.name.partition(".")[0]) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield top_level(folder, node.module.partition(".")[0])
        elif isinstance(node, ast.Constant) and _FILE_NAME.fullmatch(str(node.value)):
            yield folder / str(node.value)


def top_level(folder: Path, name: str) -> Path | None:
    """Return the file or folder that `import name` would find in this folder, if any."""
    if (folder / name / "__init__.py").is_file():
        return folder / name
    if (folder / f"{name}.py").is_file():
        return folder / f"{name}.py"
    return folder / name if any((folder / name).glob("*.py")) else None


def relocated(
    plugins: Collection[PluginReference], root: Path
) -> dict[PluginReference, PluginReference]:
    """Say where each plug-in's files land under `root`. Those that shared a folder still do."""
    folders = list(dict.fromkeys(plugin.folder for plugin in plugins))
    return {p: p._replace(folder=root / "plugins" / str(folders.index(p.folder))) for p in plugins}
