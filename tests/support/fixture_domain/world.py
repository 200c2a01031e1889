"""The state of one customer's account and home, and the tools that see and change it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from tausweep.episode.transcript import Json, Speaker

Tool = Callable[..., Json | str]
TOOLS: dict[Speaker, dict[str, Tool]] = {"assistant": {}, "user": {}}
WRITING: set[str] = set()


class Refused(Exception):
    """A tool's answer to a request that it cannot carry out."""


@dataclass
class Account:
    account_id: str
    name: str
    phone: str
    monthly_price: int
    overdue: int = 0
    suspended: bool = False
    port_locked: bool = False
    charges: list[int] = field(default_factory=list)


@dataclass
class Home:
    cable_plugged: bool = True
    router_hung: bool = False
    wifi_on: bool = True


@dataclass
class World:
    account: Account
    home: Home = field(default_factory=Home)

    def find(self, account_id: str) -> Account:
        if account_id != self.account.account_id:
            raise Refused(f"No account has the id {account_id}.")
        return self.account

    @property
    def line_up(self) -> bool:
        return self.home.cable_plugged and not (self.account.suspended or self.account.port_locked)

    @property
    def online(self) -> bool:
        return self.line_up and self.home.wifi_on and not self.home.router_hung


def tool(owner: Speaker, writes: bool = False) -> Callable[[Tool], Tool]:
    def register(function: Tool) -> Tool:
        TOOLS[owner][function.__name__] = function
        if writes:
            WRITING.add(function.__name__)
        return function

    return register


@tool("assistant")
def find_account(world: World, phone: str) -> Json:
    """Look up the account that has this phone number."""
    account = world.account
    if list(filter(str.isdigit, phone)) != list(filter(str.isdigit, account.phone)):
        raise Refused("No account has that phone number.")
    return {
        "account_id": account.account_id,
        "name": account.name,
        "status": "suspended" if account.suspended else "active",
        "monthly_price_usd": account.monthly_price,
        "overdue_usd": account.overdue,
    }


@tool("assistant")
def test_line(world: World, account_id: str) -> Json:
    """Read the state of the account's port at the exchange."""
    account = world.find(account_id)
    return {"port": "locked" if account.port_locked else "open", "modem_seen": world.line_up}


@tool("assistant", writes=True)
def reset_port(world: World, account_id: str) -> str:
    """Reset the account's port at the exchange."""
    world.find(account_id).port_locked = False
    return "The port was reset."


@tool("assistant", writes=True)
def charge_card(world: World, account_id: str, amount_usd: int) -> str:
    """Charge the card on file, and put the amount toward the overdue balance."""
    account = world.find(account_id)
    if not 0 < amount_usd <= account.overdue:
        raise Refused("The amount must be above 0, and no more than the overdue balance.")
    account.overdue -= amount_usd
    account.charges.append(amount_usd)
    return f"Charged ${amount_usd}."


@tool("assistant", writes=True)
def restore_service(world: World, account_id: str) -> str:
    """Lift the suspension of an account."""
    world.find(account_id).suspended = False
    return "The account is active."


@tool("user")
def look_at_router(world: World) -> Json:
    """Look at the router's lights and the cable between it and the wall."""
    return {
        "power_light": "blinking red" if world.home.router_hung else "green",
        "line_light": "green" if world.line_up else "off",
        "wifi_light": "green" if world.home.wifi_on else "off",
        "wall_cable": "seated" if world.home.cable_plugged else "hanging loose",
    }


@tool("user")
def open_web_page(world: World) -> str:
    """Try to open a web page on the laptop."""
    return "The page loads." if world.online else "The page does not load."


@tool("user", writes=True)
def plug_in_cable(world: World) -> str:
    """Push the wall cable firmly into the router."""
    world.home.cable_plugged = True
    return "The cable is seated."


@tool("user", writes=True)
def restart_router(world: World) -> str:
    """Turn the router off and on again."""
    world.home.router_hung = False
    return "The router has restarted."


@tool("user", writes=True)
def switch_wifi(world: World, position: Literal["on", "off"]) -> str:
    """Move the Wi-Fi switch on the back of the router."""
    world.home.wifi_on = position == "on"
    return f"The Wi-Fi switch is {position}."
