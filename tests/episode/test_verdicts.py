"""The judge's verdicts are found in any wrapping, and each counts for one assertion only."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tausweep.episode.judge import read_verdicts
from tausweep.episode.unwrap import json_values

REFUND = "Agent tells the user that the refund is $1,250.00."
FIRST, SECOND = (f"Agent should cancel reservation {name}." for name in ("AB12CD", "ZZ98XY"))
REFUSAL = "Agent should not cancel reservation AB12CD."


def verdict(echo, met=True, why=""):
    return {"expectedOutcome": echo, "reasoning": why, "metExpectation": met}


def outcomes(assertions, *verdicts):
    found = read_verdicts(json.dumps({"results": verdicts}), assertions)
    return found and [check.passed for check in found]


@pytest.mark.parametrize(
    "echo",
    [
        REFUND.upper(),
        f"'{REFUND}'",
        f"1. {REFUND}",
        f"Expected outcome 1: **{REFUND}**",
        "The agent told the customer the refund is $1250",
        "Agent tells the user that the ref...",
        "Refund of $1,250 communicated",
        "1",
    ],
)
def test_an_echo_may_be_loose_and_out_of_order(echo):
    assert outcomes([REFUND, FIRST], verdict(FIRST), verdict(echo, False)) == [False, True]


@pytest.mark.parametrize("other", [SECOND, REFUSAL, REFUND, f"{FIRST[:-1]} and say so."])
@pytest.mark.parametrize(
    "again",
    [
        verdict(FIRST),
        verdict(FIRST, False),
        verdict(f"2. {FIRST.lower()}", why="Other reasons."),
        verdict("The agent cancels reservation AB12CD", why="Other reasons."),
        verdict("The agent was polite throughout."),
        verdict("Agent should cancel reservation QQ55QQ."),
    ],
)
def test_no_verdict_passes_for_an_assertion_that_it_is_not_about(other, again):
    assert outcomes([FIRST, other], verdict(FIRST), again) is None


def test_echoes_that_tell_nothing_apart_go_by_place_unless_one_is_a_repeat():
    for echo in ("", "Agent should cancel"):
        one, two = verdict(echo, why="The first went."), verdict(echo, False, "The second did not.")
        assert outcomes([FIRST, SECOND], one, two) == [True, False]
        assert outcomes([FIRST, SECOND], one, one) is None
        assert outcomes([FIRST, SECOND], one) is None


def test_an_assertion_that_is_listed_twice_needs_one_verdict():
    for times in (1, 2):
        given = [verdict(FIRST)] * times + [verdict(REFUND, False)]
        assert outcomes([FIRST, REFUND, FIRST], *given) == [True, False, True]


def test_an_extra_or_contrary_verdict_that_is_unmet_fails_the_episode_as_upstream():
    assert outcomes([FIRST], verdict(FIRST), verdict("All went well.", False)) == [True, False]
    assert outcomes([FIRST], verdict(FIRST), verdict(FIRST, False)) == [True, False]


def test_assertions_without_spaces():
    asked = ["客服应取消订单", "客服应告知退款金额"]
    assert outcomes(asked, verdict("客服告知了退款金额", False), verdict(asked[0])) == [True, False]
    assert outcomes(asked, verdict(asked[0]), verdict("客服取消了订单")) is None


LISTED = [verdict(FIRST, why='It said "}], ```" to the user.'), verdict(REFUND, False)]
WHOLE = json.dumps({"results": LISTED})


@pytest.mark.parametrize(
    "reply",
    [
        json.dumps(LISTED, indent=2),
        f'My verdicts [2] on {{"this"}}:\n{WHOLE}\nThat is all {{}}.',
        f"```json\n{WHOLE}\n```\nIn short:\n```\nmet\n```",
        f'```json\n{{"note": 1}}\n```\n```JSON\n{WHOLE}\n```\n{WHOLE}',
        "\n".join(f"```json\n{json.dumps(each)}\n```" for each in LISTED),
        json.dumps({"evaluation": {"verdicts": LISTED}, "metExpectation": True}),
        WHOLE.replace("true}", "true,\n}"),
        f"<answer>{WHOLE[:-2]}",
    ],
)
def test_complete_verdicts_count_in_any_wrapping(reply):
    found = read_verdicts(reply, [FIRST, REFUND])
    assert [(check.subject, check.passed) for check in found] == [(FIRST, True), (REFUND, False)]


def test_a_draft_and_a_correction_that_disagree_are_unusable():
    assert read_verdicts(f"{WHOLE}\nNo, rather:\n{json.dumps(verdict(REFUND))}", [REFUND]) is None


@pytest.mark.parametrize("piece", ['{"a":', '[{"a":[', '{"', "[", ","])
def test_a_long_malformed_reply_holds_no_json(piece):
    assert not list(json_values(piece * 20_001))


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), max_size=7))
def test_a_pass_needs_every_assertion_met_and_none_unmet(given):
    asked = [FIRST, SECOND, REFUSAL, REFUND]
    found = outcomes(asked, *(verdict(asked[n], met) for n, met in given))
    assert (found is None) == (len(dict(given)) < 4)
    assert found is None or all(found) == all(met for _, met in given)
