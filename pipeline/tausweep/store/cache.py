"""Model replies, filed by episode. Several runs may share one cache, even at the same time."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tausweep.episode.transcript import Json
from tausweep.store.parts import intact_parts, open_part, write_part
from tausweep.store.paths import StoragePath
from tausweep.store.schema import REPLIES, TRIAL_KEY

Replies = dict[bytes, Json]  # by cache key
_KEPT = [name for name in REPLIES.names if name not in TRIAL_KEY]


class ReplyCache:
    """Memory holds only which episodes each part has. Replies are read when they are wanted."""

    def __init__(self, folder: StoragePath) -> None:
        self.folder = folder
        self._episodes: dict[StoragePath, NDArray[np.int64]] | None = None

    def add(self, stem: str, replies: pa.Table) -> None:
        part = write_part(self.folder, stem, replies)
        if self._episodes is not None:
            self._episodes[part] = _episodes_in(replies)

    def find(self, episodes: Sequence[int], unwritten: pa.Table) -> dict[int, Replies]:
        if self._episodes is None:
            self._episodes = {
                part: _episodes_in(open_part(part).read(["episode"]))
                for part in intact_parts(self.folder)
            }
        wanted = np.array(episodes, np.int64)
        holding = [part for part, held in self._episodes.items() if np.isin(held, wanted).any()]
        keep = pc.field("episode").isin(pa.array(wanted)) & pc.field("reply").is_valid()
        tables = [open_part(part).read(_KEPT).filter(keep) for part in holding]
        found: defaultdict[int, Replies] = defaultdict(dict)
        for table in (*tables, unwritten.filter(keep).select(_KEPT)):
            for row in table.to_pylist():
                # The first reply stands: later ones in its episode were answers to it.
                found[row.pop("episode")].setdefault(row.pop("key"), row)
        return found


def _episodes_in(table: pa.Table) -> NDArray[np.int64]:
    return np.unique(table["episode"].to_numpy())
