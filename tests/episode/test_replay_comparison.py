import json

import pytest

from tausweep.episode.replay import same_result

MISSING = "Error: 1 validation error for Flight\ndate\n  Field required [type=missing]"
HELP = "\n    For further information visit https://errors.pydantic.dev/{}/v/missing"
FRAME = 'Traceback (most recent call last):\n  File "{}/tools.py", line {}, in f\n    f()\n{}'


@pytest.mark.parametrize(
    ("stored", "now"),
    [
        (MISSING + HELP.format("2.0"), MISSING + HELP.format("2.12")),
        (MISSING, MISSING + HELP.format("2.12")),
        tuple(json.dumps({"error": f"No.{HELP.format(v)}"}) for v in ("2.9", "2.10")),
        ("Error: see https://numpy.org/doc/1.26/a", "Error: see https://numpy.org/doc/2.1/a"),
        ("Error: not in pandas 2.1.0", "Error: not in pandas 3.0.0rc1"),
        (FRAME.format("/a", 3, "KeyError: 1"), FRAME.format("/b/c", 4, "KeyError: 1")),
        ("Error: no x in (/a/python3.11/m.py)", r"Error: no x in (C:\Python\m.py)"),
        ("Error: <Bill object at 0x7f01ab34>", "Error: <Bill object at 0x10c4e5f90>"),
        (
            "Error: book() got an unexpected keyword argument 'dat'",
            "Error: Tools.book() got an unexpected keyword argument 'dat'. Did you mean 'date'?",
        ),
        ("Error: float division by zero", "Error: division by zero"),
        (
            "Error: unhashable type: 'list'",
            "Error: cannot use 'list' as a dict key (unhashable type: 'list')",
        ),
        ('{"a": NaN, "b": 1}', '{"b":1,"a":NaN}'),
    ],
)
def test_what_depends_on_the_installation_is_no_difference(stored, now):
    assert same_result(stored, now)


@pytest.mark.parametrize(
    ("stored", "now"),
    [
        (MISSING + HELP.format("2.0"), MISSING.replace("date", "time") + HELP.format("2.12")),
        ("Error: the total is 2.10", "Error: the total is 2.12"),
        ("Error: needs firmware version 2.1", "Error: needs firmware version 2.2"),
        ("Installed: python 3.11", "Installed: python 3.12"),
        ('{"url": "https://shop.org/1.5/a"}', '{"url": "https://shop.org/2.5/a"}'),
        ("Error: no file /bills/1.pdf", "Error: no file /plans/1.pdf"),
        (FRAME.format("/a", 3, "KeyError: 1"), FRAME.format("/a", 3, "KeyError: 2")),
        ("Error: no user 'ann'. Did you mean 'an'?", "Error: no user 'ann'"),
        ("[" * 5000, "[" * 5001),
    ],
    ids=lambda value: value[:30],
)
def test_any_other_change_is_a_difference(stored, now):
    assert not same_result(stored, now)
