from types import SimpleNamespace

from tausweep.runtime.bisection import CrashBisector

WORK = [SimpleNamespace(id=number) for number in range(8)]


def test_one_lost_worker_makes_no_suspect():
    bisector = CrashBisector()
    assert bisector.died(WORK, quarantined=False) == (WORK, [])
    assert not bisector.groups


def test_suspects_run_together_and_are_split_if_they_crash_again():
    bisector = CrashBisector()
    bisector.died(WORK[:6], quarantined=False)
    assert bisector.died(WORK, quarantined=False) == (WORK[6:], [])
    assert list(bisector.groups) == [WORK[:6]]
    assert bisector.died(bisector.groups.pop(), quarantined=True) == ([], [])
    assert [[work.id for work in group] for group in bisector.groups] == [[0, 4], [1, 5], [2], [3]]


def test_a_unit_is_given_up_only_after_it_has_twice_crashed_a_worker_of_its_own():
    bisector, alone = CrashBisector(), WORK[:1]
    given_up = [bisector.died(alone, quarantined)[1] for quarantined in (False, False, True, True)]
    assert given_up == [[], [], [], alone]
