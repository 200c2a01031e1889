"""The fixture tasks: every combination of a few faults, each for several customers."""

import itertools
from collections.abc import Callable
from dataclasses import asdict, dataclass

from fixture_domain import prompts
from fixture_domain.world import WRITING, Account, World
from tausweep.benchmarks.kit import tasks as kit
from tausweep.episode.task import Action, CheckKind, Task
from tausweep.episode.transcript import Json

CUSTOMERS = ("Imani Okafor", "Tomas Lindqvist", "Mei Tanaka", "Rafael Duarte")


@dataclass(frozen=True)
class Fault:
    cause: Callable[[World], None]
    solution: Callable[[Account], list[Action]]


def _suspend(world: World) -> None:
    world.account.overdue = 2 * world.account.monthly_price
    world.account.suspended = True


FAULTS = {
    "unpaid": Fault(
        _suspend,
        lambda account: [
            Action(
                "charge_card", {"account_id": account.account_id, "amount_usd": account.overdue}
            ),
            Action("restore_service", {"account_id": account.account_id}),
        ],
    ),
    "port": Fault(
        lambda world: setattr(world.account, "port_locked", True),
        lambda account: [Action("reset_port", {"account_id": account.account_id})],
    ),
    "cable": Fault(
        lambda world: setattr(world.home, "cable_plugged", False),
        lambda _: [Action("plug_in_cable", {}, "user")],
    ),
    "router": Fault(
        lambda world: setattr(world.home, "router_hung", True),
        lambda _: [Action("restart_router", {}, "user")],
    ),
    "wifi": Fault(
        lambda world: setattr(world.home, "wifi_on", False),
        lambda _: [Action("switch_wifi", {"position": "on"}, "user")],
    ),
}


def initial_world(task: Task) -> World:
    return _world(task.definition["customer"], task.definition["faults"])


def _world(customer: int, faults: list[str]) -> World:
    phone, price = f"555-01{17 * customer + 12}", 39 + 7 * customer
    world = World(Account(f"A{7041 + 113 * customer}", CUSTOMERS[customer], phone, price))
    for name in faults:
        FAULTS[name].cause(world)
    return world


def all_tasks() -> list[Task]:
    sizes = range(1, len(FAULTS) + 1)
    mixes = [list(mix) for size in sizes for mix in itertools.combinations(FAULTS, size)]
    return [
        _task((turn + place) % len(CUSTOMERS), mix)
        for turn in range(len(CUSTOMERS))
        for place, mix in enumerate(mixes)
    ]


def _task(customer: int, faults: list[str]) -> Task:
    account = _world(customer, faults).account
    actions = [step for name in faults for step in FAULTS[name].solution(account)]
    billed = "unpaid" in faults
    basis: list[CheckKind] = ["database", "assertion", "communicate"]
    if billed:
        basis += ["action", "judge"]
    definition = {
        "customer": customer,
        "faults": faults,
        "scenario": prompts.SCENARIO.format(name=account.name, phone=account.phone),
        "actions": [asdict(action) for action in actions],
        "facts": [str(account.overdue)] * billed,
        "judged": [prompts.CONSENT] * billed,
        "basis": basis,
    }
    return read_task(f"{'+'.join(faults)}-{customer}", definition)


def read_task(task_id: str, definition: Json) -> Task:
    writes = sum(action["name"] in WRITING for action in definition["actions"])
    return kit.read_task(
        task_id, definition, {"faults": len(definition["faults"]), "writes": writes}
    )
