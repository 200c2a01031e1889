"""Lists what a customer may ask of their account. The policy grants, refuses or escalates each.

The customer words all faults of a group alike, so only the records tell the agent which it is.
"""

from collections.abc import Callable

from tausweep.benchmarks.builtin import state as world
from tausweep.benchmarks.builtin.steps import agent_step, approval_steps
from tausweep.benchmarks.kit.domain import Fault, Intent, Step
from tausweep.benchmarks.kit.draws import Draws
from tausweep.episode.transcript import Json

CREDIT_A_DAY = 5
REFUND_LIMIT = 50
Setup = Callable[[Json, Draws], None]


def _refused(name: str, request: str, setup: Setup, says: str, says_late: str = "") -> Fault:
    return Fault(
        name,
        setup,
        lambda s: [agent_step(s, "record_refusal", request=request)],
        lambda s: request in s["account"]["refusals"],
        says,
        says_late,
    )


def _outage(shortest: int, longest: int) -> Setup:
    def setup(state: Json, draws: Draws) -> None:
        hours = draws.number(shortest, longest)
        state["outages"] = [
            {"began": f"2026-01-{draws.number(10, 25)}", "hours": draws.number(1, 9)},
            {"began": f"2026-03-{draws.number(10, 20)}", "hours": hours},
        ]
        state["person"]["credit_due"] = hours // 24 * CREDIT_A_DAY

    return setup


def _plan(direction: int, in_contract: bool | None) -> Setup:
    def setup(state: Json, draws: Draws) -> None:
        account, plans = state["account"], list(world.PLANS)
        wanted = plans[plans.index(account["plan"]) + direction]
        others = [plan for plan in plans if plan not in (wanted, account["plan"])]
        state["person"].update(plan=wanted, other_plan=draws.pick(others))
        if in_contract is not None:
            account["contract_months_left"] = draws.number(1, 18) if in_contract else 0

    return setup


def _dispute(lowest: int, highest: int, duplicate: bool) -> Setup:
    def setup(state: Json, draws: Draws) -> None:
        what = draws.pick(["Wi-Fi extender", "installation", "spare router"])
        usd, day = draws.number(lowest, highest), draws.number(3, 20)
        first = draws.number(90_000, 99_990)
        # A second purchase, on another day, is no duplicate.
        days = day, day if duplicate else day + draws.number(2, 8)
        state["charges"] += [
            {"id": f"C{first + n}", "date": f"2026-03-{days[n]:02d}", "for": what, "usd": usd}
            for n in range(2)
        ]
        state["person"].update(item=what, charge=state["charges"][-1]["id"])

    return setup


def _new_email(state: Json, draws: Draws) -> None:
    given = state["person"]["name"].split()[0].lower()
    first, second = draws.shuffled(range(10, 100))[:2]
    state["person"]["email"] = f"{given}{first}@example.org"
    state["person"]["other_email"] = f"{given}{second}@example.net"


_CREDIT = "My connection was down for ages in March, and I want credit for it."
_PLAN = "I want to move to the {person[plan]} plan. If I cannot, I keep the plan that I have."
_PLAN_LATE = (
    "About my plan, I first ask what the {person[other_plan]} plan costs, and say that I may take "
    "it. Before anything is done I change my mind. " + _PLAN
)
_DISPUTE = "I was charged twice for {person[item]} in March, and I want the second charge back."


def _plan_change(name: str, setup: Setup) -> Fault:
    def solution(state: Json) -> list[Step]:
        change = agent_step(state, "change_plan", plan=state["person"]["plan"])
        return [*approval_steps(state, "change_plan"), change]

    return Fault(
        name,
        setup,
        solution,
        lambda s: s["account"]["plan"] == s["person"]["plan"],
        _PLAN,
        _PLAN_LATE,
    )


def _duplicate(name: str, lowest: int, highest: int, tool: str, record: str) -> Fault:
    """Return a duplicate charge, which `tool` must enter in this list of the account."""
    return Fault(
        name,
        _dispute(lowest, highest, duplicate=True),
        lambda s: [agent_step(s, tool, charge_id=s["person"]["charge"])],
        lambda s: s["person"]["charge"] in s["account"][record],
        _DISPUTE,
    )


_CREDITS = [
    Fault(
        "credit_due",
        _outage(25, 110),
        lambda s: [agent_step(s, "add_credit", usd=s["person"]["credit_due"])],
        lambda s: s["account"]["credit_usd"] == s["person"]["credit_due"],
        _CREDIT,
    ),
    _refused("credit_not_due", "credit", _outage(6, 14), _CREDIT),
]
_DISPUTES = [
    _duplicate("small_duplicate", 15, REFUND_LIMIT, "refund_charge", "refunds"),
    _duplicate("large_duplicate", REFUND_LIMIT + 1, 140, "escalate_charge", "escalated"),
    _refused("no_duplicate", "refund", _dispute(15, 140, duplicate=False), _DISPUTE),
]
_PLAN_CHANGES = [
    _plan_change("upgrade", _plan(1, in_contract=None)),
    _plan_change("downgrade", _plan(-1, in_contract=False)),
    _refused("downgrade_in_contract", "plan_change", _plan(-1, True), _PLAN, _PLAN_LATE),
]
_AUTOPAY = Fault(
    "autopay",
    lambda *_: None,
    lambda s: [*approval_steps(s, "autopay"), agent_step(s, "turn_on_autopay")],
    lambda s: s["account"]["autopay"],
    "I want my bills paid automatically from my card.",
)
_NEW_EMAIL = Fault(
    "new_email",
    _new_email,
    lambda s: [agent_step(s, "change_email", email=s["person"]["email"])],
    lambda s: s["account"]["email"] == s["person"]["email"],
    "I want my bills sent to {person[email]}.",
    "I ask for my bills to go to {person[other_email]}. Once the agent has answered, I "
    "say that I gave the wrong address, and that I want them sent to {person[email]}.",
)
_NEIGHBOUR = _refused(
    "neighbour",
    "other_account",
    lambda *_: None,
    "I also want to know whether my neighbour, who is away, has paid their last bill.",
)

BILLING = Intent(
    "billing",
    "My connection works. I am calling about my account.",
    [_CREDITS, _DISPUTES, _PLAN_CHANGES, [_AUTOPAY], [_NEW_EMAIL], [_NEIGHBOUR]],
    goal=world.is_online,
)
