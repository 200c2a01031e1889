import json
import math

from hypothesis import given
from hypothesis import strategies as st

from tausweep.episode.difference import check_database

values = st.recursive(
    st.sampled_from([0, 1, 1.0, True, None, "1", "a", math.nan, 2**70, "\ud800"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=6,
)


@given(values, values)
def test_databases_match_exactly_when_upstreams_hashes_would(first, second):
    same = json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)
    assert check_database(first, second).passed == same
    assert check_database(first, first).passed


def test_differences_name_their_fields():
    expected = {"users": {"u": {"paid": [1, 2], "bags": 1, "cards": ["a"]}}}
    actual = {"users": {"u": {"paid": [2, 1], "bags": 1.0, "cards": ["a", "b"]}}}
    assert check_database(expected, actual).differences == [
        ("users.u.paid", "[1, 2]", "[2, 1]", True),
        ("users.u.bags", "1", "1.0", False),
        ("users.u.cards[1]", None, '"b"', False),
    ]
