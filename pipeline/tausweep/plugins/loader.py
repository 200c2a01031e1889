"""Finds a plug-in's class, and the files that must travel with it."""

import ast
import importlib
import re
import sys
import traceback
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tausweep.errors import InputError, suggest
from tausweep.plugins.bundle import FileBundle, files_under

REFERENCE = re.compile(r"(?P<folder>.*/)?(?P<module>[^\W\d][\w.]*?)(\.py)?:(?P<name>[^\W\d]\w*)")
MAX_BYTES = 100_000_000


class PluginReference(NamedTuple):
    """`module:Class`, and the folder where the module is looked for first."""

    folder: Path
    module: str
    name: str

    @classmethod
    def read(cls, text: str, start: Path = Path()) -> "PluginReference":
        parts = REFERENCE.fullmatch(text)
        assert parts
        folder = (start / Path(parts["folder"] or "").expanduser()).resolve()
        return cls(folder, parts["module"], parts["name"])

    def __str__(self) -> str:
        return f"{self.folder / self.module}:{self.name}"

    @property
    def short(self) -> str:
        return f"{self.module}:{self.name}"

    def load(self) -> Any:
        top = self.module.partition(".")[0]
        if (own := _top_level(self.folder, top)) and str(self.folder) not in sys.path:
            sys.path.insert(0, str(self.folder))
        try:
            module = importlib.import_module(self.module)
        except (Exception, SystemExit) as error:
            if isinstance(error, ModuleNotFoundError) and error.name == top:
                raise InputError(
                    f"no module {top!r} is in {self.folder}, or installed. Put {top}.py there."
                ) from None
            raise InputError(
                f"importing {self.module} fails: {blame(error, self.folder)}"
            ) from None
        if own and not Path(getattr(module, "__file__", None) or "/").is_relative_to(self.folder):
            raise InputError(f"another module is already named {top!r}. Rename {own}.")
        classes = [name for name, value in vars(module).items() if isinstance(value, type)]
        if self.name not in classes:
            raise InputError(
                f"{self.module} has no class {self.name!r}. {suggest(self.name, classes)}"
            )
        return getattr(module, self.name)

    def bundle(self) -> FileBundle:
        """Its module, and whatever in its folder the code imports or names in a string.

        A package goes whole. A plug-in that is installed has no files here.
        """
        found: dict[Path, None] = {}
        due, size = [_top_level(self.folder, self.module.partition(".")[0])], 0
        while due:
            for file in (file for file in files_under(due.pop()) if file not in found):
                found[file] = None
                if (size := size + file.stat().st_size) > MAX_BYTES:
                    raise InputError(
                        f"its files are more than the limit of {MAX_BYTES:,} bytes, with {file}. "
                        "Read large data from a path that every node has."
                    )
                due += self._mentioned(file) if file.suffix == ".py" else []
        return FileBundle.of(self.folder, found)

    def _mentioned(self, file: Path) -> Iterator[Path | None]:
        try:
            tree = ast.parse(file.read_bytes())
        except (SyntaxError, ValueError):
            return  # importing it will say where
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from (_top_level(self.folder, a.name.partition(".")[0]) for a in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield _top_level(self.folder, node.module.partition(".")[0])
            elif isinstance(node, ast.Constant) and _FILE_NAME.fullmatch(str(node.value)):
                yield self.folder / str(node.value)


# With a suffix, so that a word does not take along a folder that happens to bear it.
_FILE_NAME = re.compile(r"(\w[\w -]{0,99}/){0,8}\w[\w .-]{0,99}\.\w{1,8}")


def _top_level(folder: Path, name: str) -> Path | None:
    if (folder / name / "__init__.py").is_file():
        return folder / name
    if (folder / f"{name}.py").is_file():
        return folder / f"{name}.py"
    return folder / name if any((folder / name).glob("*.py")) else None


def blame(error: BaseException, folder: Path) -> str:
    """One line: the error, and the last line of the plug-in's own code that it came through."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        frame
        for frame in frames
        if Path(frame.filename).is_relative_to(folder) and "site-packages" not in frame.filename
    ]
    where = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{where}"


def relocated(
    plugins: Collection[PluginReference], root: Path
) -> dict[PluginReference, PluginReference]:
    """Where each plug-in's files land under `root`. Those that shared a folder still do."""
    folders = list(dict.fromkeys(plugin.folder for plugin in plugins))
    return {p: p._replace(folder=root / "plugins" / str(folders.index(p.folder))) for p in plugins}
