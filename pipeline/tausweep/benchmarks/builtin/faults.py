"""What can be wrong with a connection. The customer knows only the symptom."""

from collections.abc import Callable
from typing import Any

from tausweep.benchmarks.builtin import state as world
from tausweep.benchmarks.builtin.steps import approved, office
from tausweep.benchmarks.kit.domain import Fault, Intent, Step
from tausweep.benchmarks.kit.draws import Draws
from tausweep.episode.transcript import Json

RESTART: Step = ("restart_router", {})


def _setting(
    name: str, place: str, wrong: list[Any], right: Any, fix: Callable[[Json], list[Step]] | Step
) -> Fault:
    """A fault that is one field of the state, such as `router.wifi`, having a wrong value."""
    part, field = place.split(".")
    return Fault(
        name,
        lambda state, draws: state[part].update({field: draws.pick(wrong)}),
        fix if callable(fix) else lambda _: [fix],
        lambda state: bool(state[part][field] == right),
    )


def _suspend(state: Json, draws: Draws) -> None:
    owed = draws.number(2, 3) * world.PLANS[state["account"]["plan"]][1]
    state["account"].update(status="suspended", overdue_usd=owed)


def _crowd(state: Json, draws: Draws) -> None:
    router = state["router"]
    others = draws.shuffled([c for c in world.CHANNELS if c != router["channel"]])
    counts = draws.number(7, 14), draws.number(0, 2), draws.number(world.CROWDED, 11)
    router["neighbours"].update(zip(map(str, [router["channel"], *others]), counts, strict=True))


def _quietest(state: Json) -> int:
    neighbours = state["router"]["neighbours"]
    return int(min(neighbours, key=neighbours.get))


OFFLINE = Intent(
    "offline",
    "No web page loads on my laptop, and I do not know why. I want it working, and I will believe "
    "that only when a page loads. If I owe money, I will pay it once I am told the amount.",
    [
        [
            Fault(
                "unpaid",
                _suspend,
                lambda s: [
                    *approved(s, "pay_balance"),
                    office(s, "pay_balance"),
                    office(s, "activate_service"),
                ],
                lambda s: s["account"]["status"] == "active",
            ),
            _setting(
                "holiday_pause",
                "account.status",
                ["paused"],
                "active",
                lambda s: [office(s, "activate_service")],
            ),
        ],
        [
            _setting("no_power", "router.plugged_in", [False], True, ("plug_in_power", {})),
            _setting("router_hung", "router.hung", [True], False, RESTART),
        ],
        [
            _setting(
                "cable_out",
                "router.cable",
                [None],
                "WAN",
                ("plug_in_wall_cable", {"socket": "WAN"}),
            ),
            _setting(
                "wrong_socket",
                "router.cable",
                ["LAN"],
                "WAN",
                ("plug_in_wall_cable", {"socket": "WAN"}),
            ),
        ],
        [
            _setting(
                "port_locked",
                "line.port_locked",
                [True],
                False,
                lambda s: [office(s, "reset_port")],
            ),
            Fault(
                "router_replaced",
                lambda s, draws: s["line"].update(
                    registered_serial=f"LK{draws.number(10_000, 99_999):06d}"
                ),
                lambda s: [office(s, "register_router", serial=s["router"]["serial"])],
                lambda s: s["line"]["registered_serial"] == s["router"]["serial"],
            ),
        ],
        [
            _setting(
                "wifi_off", "router.wifi", [False], True, ("set_wifi_switch", {"position": "on"})
            )
        ],
        [
            _setting(
                "flight_mode",
                "laptop.flight_mode",
                [True],
                False,
                ("set_flight_mode", {"position": "off"}),
            ),
            Fault(
                "old_password",
                lambda s, _: s["laptop"].update(password="an-earlier-password"),
                lambda s: [("enter_wifi_password", {"password": s["router"]["password"]})],
                lambda s: s["laptop"]["password"] == s["router"]["password"],
            ),
        ],
        [
            _setting(
                "blocked",
                "router.blocked",
                [True],
                False,
                lambda s: [office(s, "unblock_device", device=s["laptop"]["name"])],
            )
        ],
        [
            _setting(
                "wrong_dns",
                "laptop.dns",
                ["192.0.2.53", "198.51.100.7"],
                "automatic",
                ("set_dns", {"server": "automatic"}),
            )
        ],
    ],
    goal=world.is_online,
)

_SLOW = (
    "My laptop is slow online, although I pay for {person[mbps]} Mbps. I want all the speed that "
    "my line can give. I will pay for one data top-up if I need it, and I want no other plan. "
)
SLOW = Intent(
    "slow",
    _SLOW + "If a technician must come, only {person[slot]} suits me.",
    [
        [
            Fault(
                "data_used_up",
                lambda s, _: s["line"].update(allowance_gb=0),
                lambda s: [*approved(s, "top_up"), office(s, "add_top_up")],
                lambda s: s["line"]["allowance_gb"] > 0,
            )
        ],
        [
            _setting(
                "stale_profile",
                "line.profile_mbps",
                [20, 35, 50],
                None,
                lambda s: [office(s, "refresh_profile"), RESTART],
            )
        ],
        [
            _setting(
                "old_firmware",
                "router.firmware",
                ["3.6", "3.9", "4.0"],
                world.LATEST_FIRMWARE,
                lambda s: [office(s, "send_firmware"), RESTART],
            )
        ],
        [
            Fault(
                "crowded_channel",
                _crowd,
                lambda s: [office(s, "set_wifi_channel", channel=_quietest(s))],
                lambda s: not world.is_crowded(s),
            )
        ],
        [
            _setting(
                "router_hidden",
                "router.place",
                ["cupboard", "floor"],
                "open shelf",
                ("move_router", {"place": "open shelf"}),
            )
        ],
        [
            _setting(
                "slow_band",
                "laptop.band",
                ["2.4 GHz"],
                "5 GHz",
                ("choose_wifi_band", {"band": "5 GHz"}),
            )
        ],
        [
            _setting("vpn", "laptop.vpn", [True], False, ("set_vpn", {"position": "off"})),
            _setting("backup", "laptop.backup", [True], False, ("pause_backup", {})),
        ],
        [
            Fault(
                "line_damaged",
                lambda s, _: s["line"].update(damaged=True),
                lambda s: [
                    *approved(s, "visit"),
                    office(s, "book_visit", slot=s["person"]["slot"]),
                ],
                lambda s: s["account"]["visit"] == s["person"]["slot"],
            )
        ],
    ],
    goal=world.is_fast,
    says_late=_SLOW + "If a technician must come, I first ask for {person[other_slot]}. When I am "
    "asked to approve that, I decline, because I remember that only {person[slot]} suits me.",
)
