"""Lists what can be wrong with a connection. The customer knows only the symptom."""

from collections.abc import Callable
from typing import Any

from tausweep.benchmarks.builtin import state as world
from tausweep.benchmarks.builtin.steps import agent_step, approval_steps
from tausweep.benchmarks.kit.domain import Fault, Intent, Step
from tausweep.benchmarks.kit.draws import Draws
from tausweep.episode.transcript import Json

Solution = Callable[[Json], list[Step]]
RESTART: Step = ("restart_router", {})


def _setting(name: str, path: str, wrong: list[Any], right: Any, solution: Solution) -> Fault:
    """Return a fault in which one field of the state, such as `router.wifi`, has a wrong value."""
    part, field = path.split(".")
    return Fault(
        name,
        lambda state, draws: state[part].update({field: draws.pick(wrong)}),
        solution,
        lambda state: bool(state[part][field] == right),
    )


def _agent(tool: str, *then: Step) -> Solution:
    """Return the solution in which the agent calls a tool, and the steps in `then` follow."""
    return lambda state: [agent_step(state, tool), *then]


def _user(tool: str, **arguments: str) -> Solution:
    """Return the solution in which the customer calls a tool."""
    return lambda _: [(tool, arguments)]


def _suspend(state: Json, draws: Draws) -> None:
    owed = draws.number(2, 3) * world.PLANS[state["account"]["plan"]][1]
    state["account"].update(status="suspended", overdue_usd=owed)


def _pay_and_activate(state: Json) -> list[Step]:
    payment = [*approval_steps(state, "pay_balance"), agent_step(state, "pay_balance")]
    return [*payment, agent_step(state, "activate_service")]


def _replace_router(state: Json, draws: Draws) -> None:
    state["line"]["registered_serial"] = f"LK{draws.number(10_000, 99_999):06d}"


def _crowd_channel(state: Json, draws: Draws) -> None:
    router = state["router"]
    others = draws.shuffled([c for c in world.CHANNELS if c != router["channel"]])
    counts = draws.number(7, 14), draws.number(0, 2), draws.number(world.CROWDED, 11)
    router["neighbours"].update(zip(map(str, [router["channel"], *others]), counts, strict=True))


def _quietest_channel(state: Json) -> int:
    neighbours = state["router"]["neighbours"]
    return int(min(neighbours, key=neighbours.get))


_ACCOUNT = [
    Fault("unpaid", _suspend, _pay_and_activate, lambda s: s["account"]["status"] == "active"),
    _setting("holiday_pause", "account.status", ["paused"], "active", _agent("activate_service")),
]
_POWER = [
    _setting("no_power", "router.plugged_in", [False], True, _user("plug_in_power")),
    _setting("router_hung", "router.hung", [True], False, _user("restart_router")),
]
_CABLE = [
    _setting(name, "router.cable", [socket], "WAN", _user("plug_in_wall_cable", socket="WAN"))
    for name, socket in (("cable_out", None), ("wrong_socket", "LAN"))
]
_EXCHANGE = [
    _setting("port_locked", "line.port_locked", [True], False, _agent("reset_port")),
    Fault(
        "router_replaced",
        _replace_router,
        lambda s: [agent_step(s, "register_router", serial=s["router"]["serial"])],
        lambda s: s["line"]["registered_serial"] == s["router"]["serial"],
    ),
]
_WIFI_OFF = _setting(
    "wifi_off", "router.wifi", [False], True, _user("set_wifi_switch", position="on")
)
_LAPTOP_WIFI = [
    _setting(
        "flight_mode", "laptop.flight_mode", [True], False, _user("set_flight_mode", position="off")
    ),
    Fault(
        "old_password",
        lambda s, _: s["laptop"].update(password="an-earlier-password"),
        lambda s: [("enter_wifi_password", {"password": s["router"]["password"]})],
        lambda s: s["laptop"]["password"] == s["router"]["password"],
    ),
]
_BLOCKED = _setting(
    "blocked",
    "router.blocked",
    [True],
    False,
    lambda s: [agent_step(s, "unblock_device", device=s["laptop"]["name"])],
)
_WRONG_DNS = _setting(
    "wrong_dns",
    "laptop.dns",
    ["192.0.2.53", "198.51.100.7"],
    "automatic",
    _user("set_dns", server="automatic"),
)

OFFLINE = Intent(
    "offline",
    "No web page loads on my laptop, and I do not know why. I want it working, and I will believe "
    "that only when a page loads. If I owe money, I will pay it once I am told the amount.",
    [_ACCOUNT, _POWER, _CABLE, _EXCHANGE, [_WIFI_OFF], _LAPTOP_WIFI, [_BLOCKED], [_WRONG_DNS]],
    goal=world.is_online,
)

_DATA = Fault(
    "data_used_up",
    lambda s, _: s["line"].update(allowance_gb=0),
    lambda s: [*approval_steps(s, "top_up"), agent_step(s, "add_top_up")],
    lambda s: s["line"]["allowance_gb"] > 0,
)
_PROFILE = _setting(
    "stale_profile", "line.profile_mbps", [20, 35, 50], None, _agent("refresh_profile", RESTART)
)
_FIRMWARE = _setting(
    "old_firmware",
    "router.firmware",
    ["3.6", "3.9", "4.0"],
    world.LATEST_FIRMWARE,
    _agent("send_firmware", RESTART),
)
_CHANNEL = Fault(
    "crowded_channel",
    _crowd_channel,
    lambda s: [agent_step(s, "set_wifi_channel", channel=_quietest_channel(s))],
    lambda s: not world.is_crowded(s),
)
_PLACE = _setting(
    "router_hidden",
    "router.place",
    ["cupboard", "floor"],
    "open shelf",
    _user("move_router", place="open shelf"),
)
_BAND = _setting(
    "slow_band", "laptop.band", ["2.4 GHz"], "5 GHz", _user("choose_wifi_band", band="5 GHz")
)
_APPS = [
    _setting("vpn", "laptop.vpn", [True], False, _user("set_vpn", position="off")),
    _setting("backup", "laptop.backup", [True], False, _user("pause_backup")),
]
_DAMAGE = Fault(
    "line_damaged",
    lambda s, _: s["line"].update(damaged=True),
    lambda s: [*approval_steps(s, "visit"), agent_step(s, "book_visit", slot=s["person"]["slot"])],
    lambda s: s["account"]["visit"] == s["person"]["slot"],
)

_SLOW = (
    "My laptop is slow online, although I pay for {person[mbps]} Mbps. I want all the speed that "
    "my line can give. I will pay for one data top-up if I need it, and I want no other plan. "
)
SLOW = Intent(
    "slow",
    _SLOW + "If a technician must come, only {person[slot]} suits me.",
    [[_DATA], [_PROFILE], [_FIRMWARE], [_CHANNEL], [_PLACE], [_BAND], _APPS, [_DAMAGE]],
    goal=world.is_fast,
    says_late=_SLOW + "If a technician must come, I first ask for {person[other_slot]}. When I am "
    "asked to approve that, I decline, because I remember that only {person[slot]} suits me.",
)
