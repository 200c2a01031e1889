"""A customer who agrees and leaves is told apart from one who says goodbye or declines."""

import polars as pl
import pytest

from tausweep.episode.departures import closing_goodbyes, hang_up_flags, has_mangled_stop
from tausweep.episode.task import Rules
from tausweep.episode.transcript import Message
from tests.support.results import imported
from tests.support.shared import results

OFFER = "That costs $40. Would you like me to proceed?"


def hung_up(agent, customer):
    said = [Message("assistant", agent), Message("user", f"{customer} ###STOP###")]
    return hang_up_flags(said, Rules.stop_words, True) == ["confirmed_and_hung_up"]


@pytest.mark.parametrize(
    ("agent", "customer"),
    [
        (OFFER, "Yes."),
        (OFFER, "OK"),
        (OFFER, "Sure, thanks!"),
        (OFFER, "I don't like it, but go ahead. That's all."),
        (OFFER, "Yes, please cancel it. I don't need anything else."),
        ("Please confirm the new address (yes/no).", "I confirm."),
        ("Do you want to cancel both orders?", "Yes, both."),
        ("Would you like a transfer, or is there anything else?", "Please transfer me."),
    ],
)
def test_agreeing_and_leaving(agent, customer):
    assert hung_up(agent, customer)


@pytest.mark.parametrize(
    ("agent", "customer"),
    [
        ("It is cancelled. Is there anything else I can do?", "Yes, that was all. Thanks."),
        ("Done. Would you like help with anything else?", "Yes, thank you. Goodbye."),
        ("Done. Can I help you with anything else?", "Just to confirm, it is free. Great."),
        ("We need the form first. Shall we wait for it?", "Then I cannot proceed. Goodbye."),
        ("Does the page load?", "Yes, it does!"),
        ("Can you confirm that it loads?", "Yes, it does!"),
        (OFFER, "No, please do not go ahead."),
        (OFFER, "I don’t want to proceed."),  # noqa: RUF001
        (OFFER, "Yes, I understand. I'll think about it."),
        (OFFER, "Okay, thanks for your help."),
        (OFFER, "I'll call back when I'm ready to proceed."),
    ],
)
def test_a_goodbye_or_a_refusal(agent, customer):
    assert not hung_up(agent, customer)


@pytest.mark.parametrize(
    "text",
    [
        *("### STOP ###", "Bye. ##STOP##", "###stop###", "Bye ###STOP", "STOP###", "STOP"),
        *("Thanks!\n**STOP**", "[STOP]", r"\#\#\#STOP\#\#\#", "###OUT OF SCOPE###", "###END###"),
    ],
)
def test_a_mangled_stop_word(text):
    assert has_mangled_stop(text, Rules.stop_words)


@pytest.mark.parametrize(
    "text",
    [
        *("**###STOP###**", "STOP charging me!", "A one-stop flight, order #W12.", "Please STOP"),
        *("### Transfer details\nNone.", "I texted STOP to 555.", "### Stop 1: Denver"),
    ],
)
def test_no_mangled_stop_word(text):
    assert not has_mangled_stop(text, Rules.stop_words)


@pytest.mark.parametrize(
    ("said", "loops"),
    [
        (["Thanks, goodbye!"] * 3, True),
        (["Thank you!", "You too!", "(hangs up)", "👋"], True),
        (["Gracias, adiós."] * 3, True),
        (["Cancel it.", "Bye.", "Bye."], False),
        (["Cancel my trip."] * 6, False),
        (["Thanks. My id is 7.", "Thanks, but it is still down.", "Thanks. And my bag?"], False),
    ],
)
def test_goodbyes_in_a_loop(said, loops):
    turns = [m for text in said for m in (Message("user", text), Message("assistant", "Well."))]
    assert closing_goodbyes(turns, 3) == loops


# Model-labelled: the customer accepts a change or a transfer, and leaves before it is made.
AGREED_AND_LEFT = {
    "airline_gpt-5.4": {"0", "48"},
    "airline_mismatched-rewards": {"12", "21", "38", "47", "49"},
    "airline_qwen2.5-7b": {"5", "20", "21", "46"},
    "bare-list_airline": {"2", "3", "4", "13", "31", "43", "49"},
    "retail_gpt-4.1": set(),
    "tau1_airline_gpt-4o": {"12", "45/1"},
    "telecom_gpt-4.1": {
        "[mobile_data_issue]airplane_mode_on|bad_network_preference|bad_vpn|data_mode_off"
        "|data_saver_mode_on|data_usage_exceeded|user_abroad_roaming_enabled_off[PERSONA:Easy]",
        "[service_issue]break_apn_settings|lock_sim_card_pin[PERSONA:None]",
        "[service_issue]airplane_mode_on|break_apn_settings|contract_end_suspension"
        "|lock_sim_card_pin[PERSONA:None]",
        "[mms_issue]break_apn_mms_setting|user_abroad_roaming_enabled_off[PERSONA:Hard]",
    },
    "telecom_no-user_gpt-4.1": set(),
}
# Only the weak model's run shows signs of a broken set-up.
OTHER_FLAGS = {"agent_empty_reply": 9, "agent_tool_call_in_text": 7, "simulator_out_of_scope": 2}


@pytest.mark.slow
def test_the_flags_on_real_conversations_are_as_the_docs_state():
    right = wrong = missed = 0
    for name, labelled in AGREED_AND_LEFT.items():
        rows = imported(results(name), output=name).episodes.select("task_id", "trial", "flags")
        rows = rows.explode("flags").drop_nulls().collect()
        hang_up = pl.col("flags") == "confirmed_and_hung_up"
        found = {f"{task}/{n}" if n else task for task, n, _ in rows.filter(hang_up).rows()}
        right, wrong = right + len(found & labelled), wrong + len(found - labelled)
        missed += len(labelled - found)
        others = dict(rows.filter(~hang_up)["flags"].value_counts().rows())
        assert others == (OTHER_FLAGS if "qwen" in name else {})
    assert (right, wrong, missed) == (23, 1, 1)
