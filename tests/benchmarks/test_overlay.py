import copy
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from tausweep.benchmarks.overlay import Shared, Table, touched_records
from tests.support import upstream
from tests.support.shared import source

EPISODES = int(os.environ.get("TAUSWEEP_TEST_EPISODES", 8))

WRITES = {
    "index": lambda table, key: key in table and table[key].append(1),
    "get": lambda table, key: table.get(key, []).append(2),
    "setdefault": lambda table, key: table.setdefault(key, []).append(3),
    "pop": lambda table, key: table.pop(key, []).append(4),
    "popitem": lambda table, key: table and table.popitem()[1].append(5),
    "assign": lambda table, key: table.update({key: [6]}),
    "values": lambda table, key: [record.append(7) for record in table.values()],
    "items": lambda table, key: [record.append(8) for k, record in table.items() if k == key],
    "unpack": lambda table, key: {**table}.get(key, []).append(9),
    "copy": lambda table, key: table.copy().get(key, []).append(10),
}
writes = st.lists(
    st.tuples(st.sampled_from(sorted(WRITES)), st.sampled_from("abcd"), st.booleans()), max_size=6
)


@given(writes, writes)
def test_a_view_behaves_as_a_copy(first, second):
    shared = {"a": [], "b": [0], "c": []}
    loaded = Shared(shared)
    views, copies = [Table(loaded), Table(loaded)], [copy.deepcopy(shared) for _ in range(2)]
    for steps, view, plain in zip((first, second), views, copies, strict=True):
        for name, key, marked_read in steps:
            view.reading = marked_read and name in ("index", "get", "setdefault", "pop", "assign")
            WRITES[name](view, key)
            view.end_reading()
            WRITES[name](plain, key)
    cut = touched_records(*views)
    assert (cut[0] == cut[1]) == (copies[0] == copies[1])
    assert [list(view.items()) for view in views] == [list(plain.items()) for plain in copies]
    assert shared == {"a": [], "b": [0], "c": []}


def test_reading_copies_nothing():
    shared = {"a": [0], "b": [1]}
    view = Table(Shared(shared))
    view.reading = True
    assert view["a"] is shared["a"] and list(view.values()) == [[0], [1]]
    view.end_reading()
    assert touched_records(view, Table(view.shared)) == ({}, {})


@pytest.mark.parametrize(
    ("variable", "domain"),
    [
        *(("installed", domain) for domain in ("airline", "retail", "telecom")),
        *(
            ("TAU2_CHECKOUT", domain)
            for domain in ("airline", "retail", "telecom", "banking_knowledge")
        ),
        *(("TAU_CHECKOUT", domain) for domain in ("airline", "retail")),
    ],
)
@pytest.mark.slow
def test_random_calls_get_upstreams_results_and_verdicts(variable, domain):
    module = "tests.benchmarks.differential"
    verdicts = json.loads(
        upstream.python("installed", "-m", module, source(variable), domain, EPISODES)
    )
    totals = {name: sum(verdict[name] for verdict in verdicts) for name in verdicts[0]}
    print(variable, domain, len(verdicts), totals)
    assert 0 < totals["passed"] < EPISODES
    assert 0 < totals["errors"] < totals["calls"]


class Seat(BaseModel):
    row: int


class Database(BaseModel):
    seats: dict[str, Seat]


def test_a_database_that_holds_a_view_dumps_as_if_it_held_the_table():
    loaded = Database(seats={"a": Seat(row=1), "b": Seat(row=2)})
    view = loaded.model_copy(update={"seats": Table(Shared(loaded.seats))})
    view.seats["b"].row = 3
    expected = Database(seats={"a": Seat(row=1), "b": Seat(row=3)})
    assert view.model_dump(warnings=False) == expected.model_dump()
    assert view.model_dump_json(warnings=False) == expected.model_dump_json()
    assert loaded.seats["b"].row == 2
