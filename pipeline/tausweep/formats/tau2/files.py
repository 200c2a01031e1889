"""Opens a result file of any text release: τ² and τ³ in both layouts, bare lists, and τ-bench's."""

import contextlib
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tausweep.episode.transcript import Json
from tausweep.errors import InputError
from tausweep.formats.json_stream import MAX_FILE, TOO_LARGE, JsonStream

NOT_RESULTS = "is not a τ-bench result file: it holds no list of simulations. Check the path."
VOICE = "holds voice results, which tausweep cannot read. Import text results only."


class ResultFile:
    """One result file, or a results directory, which is read one simulation at a time."""

    def __init__(self, path: Path) -> None:
        self.name = path  # as the user gave it, for messages
        self.path = next((p for p in sorted(path.glob("results.json*")) if path.is_dir()), path)
        self.header: Json = {}  # all but the simulations; complete once those have been read

    def simulations(self) -> Iterator[Json]:
        """Yield each simulation. Errors do not name the file, which the caller must add."""
        for simulation in self._entries():
            if not (isinstance(simulation, dict) and "task_id" in simulation):
                raise InputError(NOT_RESULTS)
            if simulation.get("ticks") or simulation.get("mode") == "full_duplex":
                raise InputError(VOICE)
            yield simulation

    def _entries(self) -> Iterator[Any]:
        with _open_stream(self.path) as stream:
            first, listed = stream.peek(), False
            if first not in ("[", "{"):
                raise InputError(NOT_RESULTS)
            for key in stream.members("{}") if first == "{" else ["simulations"]:
                if key == "simulations" and stream.peek() == "[":
                    for _ in stream.members("[]"):
                        listed = True
                        yield stream.value()
                else:
                    self.header[str(key)] = value = stream.value()
                    is_info = key == "info" and isinstance(value, dict)
                    if is_info and value.get("audio_native_config"):
                        raise InputError(VOICE)
            stream.finish()
        if not listed and "info" in self.header:
            yield from self._in_folder()

    def _in_folder(self) -> Iterator[Any]:
        """Yield the simulations of the layout that keeps each in a file under simulations/."""
        files = sorted((self.path.parent / "simulations").glob("[!.]*.json*"))
        present = {file.name.partition(".json")[0] for file in files}
        for entry in self.header.get("simulation_index") or []:
            if entry["id"] not in present:
                raise InputError(f"lacks simulations/{entry['id']}.json. Copy the whole directory.")
        for file in files:
            try:
                with _open_stream(file) as stream:
                    simulation = stream.value()
            except InputError as error:
                raise InputError(f"simulations/{file.name} {error}") from None
            yield simulation


@contextlib.contextmanager
def _open_stream(path: Path) -> Iterator[JsonStream]:
    try:
        if path.stat().st_size > MAX_FILE:
            raise InputError(TOO_LARGE)
        opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
        with opener(path, "rt", encoding="utf-8-sig") as file:
            yield JsonStream(file)
    except (EOFError, zlib.error):
        raise InputError("is cut off or damaged: it does not unzip. Copy it again.") from None
    except UnicodeDecodeError:
        raise InputError(
            "is not UTF-8 text. Save it as UTF-8, or end its name in .gz if zipped."
        ) from None
    except IsADirectoryError:
        raise InputError("is a directory without a results.json. Name the files in it.") from None
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror or error}). Check the path.") from None
