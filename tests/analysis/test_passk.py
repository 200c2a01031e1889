import itertools
import statistics

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tausweep import InputError, pass_at_k, pass_k
from tests.support.frames import drawn, frame
from tests.support.shared import read_results


@pytest.mark.parametrize(
    ("scope", "intervals"),
    [
        (
            "population",
            [
                (0.318107, 0.533308),
                (0.176617, 0.402394),
                (0.125379, 0.354576),
                (0.105807, 0.337002),
            ],
        ),
        (
            "fixed",
            [
                (0.365144, 0.474856),
                (0.221068, 0.325599),
                (0.147986, 0.292014),
                (0.103982, 0.296018),
            ],
        ),
    ],
)
def test_reference_values(scope, intervals):
    results = read_results("tau1_airline_gpt-4o")
    outcomes = pl.DataFrame([{"task_id": r["task_id"], "reward": r["reward"]} for r in results])
    curve = pass_k(outcomes, scope=scope)
    assert curve["estimate"].to_list() == pytest.approx([0.42, 0.273333, 0.22, 0.2], abs=1e-6)
    assert curve.select("low", "high").rows() == [pytest.approx(i, abs=1e-6) for i in intervals]


def test_all_passes_still_have_an_interval():
    passes = frame(*[[1] * 4] * 50)
    assert pass_k(passes, k=1)["low"].item() == pytest.approx(0.913876, abs=1e-6)
    assert pass_k(passes, scope="fixed", k=1)["low"].item() == pytest.approx(0.986141, abs=1e-6)


def test_outages_stay_in_the_denominator():
    first = pass_k(frame([1, None], [None, None])).row(0, named=True)
    assert (first["graded"], first["planned"], first["worst"], first["best"]) == (1, 4, 0.25, 1.0)
    curve = pass_k(frame([1, 1, 1, 0], [1, 1, None, None]))
    assert curve["estimate"].to_list() == [0.875, 0.75, None, None]
    assert curve["worst"].to_list() == pytest.approx([0.625, 1 / 3, 0.125, 0])
    assert pass_k(frame([1, 1, 1, 0], [1, 1]), k=3).select("estimate", "tasks").row(0) == (0.25, 1)


def test_half_a_reward_is_no_success():
    assert pass_k(frame([0.5, 0.5], [1 - 1e-7] * 2), k=1)["estimate"].item() == 0.5


def test_trials_are_not_pooled_across_cells_or_domains():
    cells = pl.concat([frame([1, 1], user="a"), frame([0, 0], user="b")])
    assert pass_k(cells)["estimate"].to_list() == [0.5, 0.5]
    domains = pl.concat([frame([1], domain="a"), frame([0], domain="b")])
    assert pass_k(domains)["tasks"].to_list() == [2]


def test_one_task_has_no_population_interval_and_no_rows_give_no_curve():
    assert pass_k(frame([1, 0])).select("low", "high").row(0) == (None, None)
    assert pass_k(frame()).is_empty()


def test_a_misspelt_group_is_named():
    with pytest.raises(InputError, match="Did you mean 'agent'"):
        pass_k(frame([1], agent="a"), by="agnet")


@given(
    st.lists(st.lists(st.sampled_from([0, 1]), min_size=1, max_size=6), min_size=2, max_size=8),
    st.sampled_from(["population", "fixed"]),
)
def test_the_estimate_is_the_share_of_subsets_that_all_pass(tasks, scope):
    curve = pass_k(frame(*tasks), scope=scope)
    assert curve["k"].to_list() == list(range(1, min(map(len, tasks)) + 1))
    for row in curve.to_dicts():
        shares = [statistics.mean(map(all, itertools.combinations(t, row["k"]))) for t in tasks]
        assert row["estimate"] == pytest.approx(statistics.mean(shares))
        assert row["worst"] == row["best"] == pytest.approx(row["estimate"])
        assert 0 <= row["low"] <= row["estimate"] <= row["high"] <= 1


@given(
    st.lists(
        st.lists(st.sampled_from([0, 1, None]), min_size=2, max_size=5), min_size=2, max_size=6
    )
)
def test_pass_at_k_is_the_share_of_subsets_with_a_pass(tasks):
    [row] = pass_at_k(frame(*tasks), k=2).to_dicts()

    def share(lists):
        means = [
            statistics.mean(map(any, itertools.combinations(t, 2))) for t in lists if len(t) > 1
        ]
        return pytest.approx(statistics.mean(means)) if means else None

    assert "estimate" not in row
    assert row["pass_at_k"] == share([[r for r in t if r is not None] for t in tasks])
    assert row["worst"] == share([[r or 0 for r in t] for t in tasks])
    assert row["best"] == share([[r != 0 for r in t] for t in tasks])


def test_the_two_weightings():
    small, large = frame([1, 1], [1, 0], domain="a"), frame(*[[0, 0]] * 6, domain="b")
    both = pl.concat([small, large])
    assert pass_k(both, k=1)["estimate"].item() == 1.5 / 8
    assert pass_k(both, k=1, weights="domain")["estimate"].item() == 0.375
    for scope in ("population", "fixed"):
        assert pass_k(small, scope=scope, weights="domain").equals(pass_k(small, scope=scope))


def test_the_usual_methods_agree_with_scipy():
    tasks = [[n % 2, n % 3 > 0, n % 5 > 1, n > 9] for n in range(60)]
    scores = [sum(task) / 4 for task in tasks]
    outcomes = frame(*[list(map(float, task)) for task in tasks])
    t = stats.ttest_1samp(scores, 0).confidence_interval()
    assert pass_k(outcomes, k=1, method="t").select("low", "high").row(0) == pytest.approx(t)
    resampled = stats.bootstrap(
        [scores], statistics.fmean, method="percentile", rng=1, n_resamples=4000
    )
    ours = pass_k(outcomes, k=1, method="bootstrap").select("low", "high").row(0)
    assert ours == pytest.approx(resampled.confidence_interval, abs=0.006)
    with pytest.raises(InputError, match="population scope"):
        pass_k(outcomes, scope="fixed", method="t")


def test_the_bootstrap_does_not_depend_on_the_order_in_which_cells_are_summed():
    outcomes = drawn(np.full((7, 40), 0.7), 4, ["user", "task_id"])
    shuffled = (outcomes.sample(fraction=1, shuffle=True, seed=seed) for seed in range(6))
    found = {pass_k(rows, [], k=2, method="bootstrap")["low"].item() for rows in shuffled}
    assert len(found) == 1
