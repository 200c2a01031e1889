"""The Ray actor. It travels by value, and imports tausweep only once its luggage is unpacked."""

import contextlib
import pickle
import sys
import tempfile
from pathlib import Path

import ray


class Worker:
    async def start(
        self, luggage: tuple[str, dict[str, bytes]], plan: bytes, source: str, home: str | None
    ) -> int:
        """Returns how many files this process may have open."""
        context = ray.get_runtime_context()
        root = Path(context.get_temp_dir(), context.get_session_name(), "tausweep", luggage[0])
        _unpack_once(luggage[1], root)
        sys.path.insert(0, str(root / "site"))
        from tausweep.runtime.worker import Shift, raise_file_limit

        self.shift = Shift(pickle.loads(plan), source, home, root)
        await self.shift.prepare()
        return raise_file_limit()

    # Batches cross as bytes, since Ray's own pickler runs Python code for each object in them.
    async def deliver(self, delivery: bytes) -> None:
        self.shift.deliver(pickle.loads(delivery))

    async def collect(self) -> bytes:
        return pickle.dumps(await self.shift.collect())

    async def abandon(self) -> None:
        self.shift.abandon()


def _unpack_once(files: dict[str, bytes], root: Path) -> None:
    """The workers of a node share one copy, which appears whole."""
    if root.exists():
        return
    root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
        (draft := Path(scratch, "draft")).mkdir()
        for name, data in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(data)
        with contextlib.suppress(OSError):  # another worker was first
            draft.rename(root)
