"""The customer's tools: the router, its cables, the laptop, and the app on their phone."""

from typing import Literal

from tausweep.benchmarks.builtin import state as world
from tausweep.benchmarks.kit.domain import Domain, tool
from tausweep.episode.transcript import Json

Switch = Literal["on", "off"]


class CustomerTools(Domain):
    @tool("user")
    def look_at_router(self) -> Json:
        """See the router's lights, and where it stands."""
        state, router = self.state, self.state["router"]
        internet = "green" if world.signed_in(state) else "amber" if world.synced(state) else "off"
        power = "blinking red" if router["hung"] else "green"
        return {
            "power_light": power if router["plugged_in"] else "off",
            "internet_light": internet,
            "wifi_light": "green" if world.router_runs(state) and router["wifi"] else "off",
            "place": router["place"],
        }

    @tool("user")
    def look_behind_router(self) -> Json:
        """See the cables, the switch and the label on the back of the router."""
        router = self.state["router"]
        return {
            "power_cable": "in" if router["plugged_in"] else "out",
            "wall_cable": f"in the socket marked {router['cable']}" if router["cable"] else "out",
            "wifi_switch": "on" if router["wifi"] else "off",
            "label": {"serial": router["serial"], "wifi_password": router["password"]},
        }

    @tool("user", writes=True)
    def plug_in_power(self) -> str:
        """Push the power cable into the router."""
        if self.state["router"]["plugged_in"]:
            return "It was in already."
        self.state["router"]["plugged_in"] = True
        return self.restart_router()

    @tool("user", writes=True)
    def restart_router(self) -> str:
        """Turn the router off and on again, and wait for it."""
        router, line = self.state["router"], self.state["line"]
        if not router["plugged_in"]:
            return "Nothing happens."
        if router["firmware_pending"]:
            router["firmware"] = world.LATEST_FIRMWARE
        if line["profile_pending"]:
            line["profile_mbps"] = None
        router["hung"] = router["firmware_pending"] = line["profile_pending"] = False
        return "The router has started."

    @tool("user", writes=True)
    def plug_in_wall_cable(self, socket: Literal["WAN", "LAN"]) -> str:
        """Put the cable from the wall into one of the router's sockets."""
        self.state["router"]["cable"] = socket
        return f"The cable clicks into the socket marked {socket}."

    @tool("user", writes=True)
    def set_wifi_switch(self, position: Switch) -> str:
        """Move the Wi-Fi switch on the back of the router."""
        self.state["router"]["wifi"] = position == "on"
        return f"The switch is {position}."

    @tool("user", writes=True)
    def move_router(self, place: Literal["open shelf", "cupboard", "floor"]) -> str:
        """Stand the router somewhere else. Its cables reach."""
        self.state["router"]["place"] = place
        return f"The router's place is now: {place}."

    @tool("user")
    def look_at_network_settings(self) -> Json:
        """Open the laptop's network settings."""
        laptop, status = self.state["laptop"], world.wifi_status(self.state)
        bars = 4 if self.state["router"]["place"] == "open shelf" else 2
        connected = status == "connected"
        link = {"band": laptop["band"], "signal": f"{bars} of 4 bars"} if connected else {}
        switches = {name: "on" if laptop[name] else "off" for name in ("flight_mode", "vpn")}
        return {"device": laptop["name"], "wifi": status, **link, "dns": laptop["dns"], **switches}

    @tool("user")
    def look_at_running_apps(self) -> list[str]:
        """See what is running on the laptop."""
        backup = "uploading" if self.state["laptop"]["backup"] else "idle"
        return ["browser: idle", f"cloud backup: {backup}", "mail: idle"]

    @tool("user", writes=True)
    def set_flight_mode(self, position: Switch) -> str:
        """Turn the laptop's flight mode on or off."""
        self.state["laptop"]["flight_mode"] = position == "on"
        return f"Flight mode is {position}."

    @tool("user", writes=True)
    def enter_wifi_password(self, password: str) -> str:
        """Type a password for the home network into the laptop."""
        self.state["laptop"]["password"] = password
        return f"Wi-Fi: {world.wifi_status(self.state)}."

    @tool("user", writes=True)
    def choose_wifi_band(self, band: Literal["2.4 GHz", "5 GHz"]) -> str:
        """Choose the band on which the laptop joins the home network."""
        self.state["laptop"]["band"] = band
        return f"The laptop uses {band}."

    @tool("user", writes=True)
    def set_dns(self, server: str) -> str:
        """Set the laptop's DNS server to an address, or to `automatic`."""
        self.state["laptop"]["dns"] = server.lower()
        return f"DNS is {server.lower()}."

    @tool("user", writes=True)
    def set_vpn(self, position: Switch) -> str:
        """Turn the laptop's VPN on or off."""
        self.state["laptop"]["vpn"] = position == "on"
        return f"The VPN is {position}."

    @tool("user", writes=True)
    def pause_backup(self) -> str:
        """Pause the laptop's cloud backup."""
        self.state["laptop"]["backup"] = False
        return "The backup is idle."

    @tool("user")
    def open_web_page(self) -> str:
        """Try to open a web page on the laptop."""
        return world.browser_error(self.state) or "The page loads."

    @tool("user")
    def run_speed_test(self) -> str:
        """Measure the laptop's download speed."""
        return world.browser_error(self.state) or f"{world.speed(self.state)} Mbps"

    @tool("user")
    def look_at_app(self) -> list[str]:
        """See the requests that wait in the provider's app. The phone has mobile data."""
        return [f"{action}: {text}" for action, text in self.state["call"]["asked"].items()]

    @tool("user", writes=True)
    def answer_in_app(self, answer: Literal["approve", "decline"]) -> str:
        """Answer the requests that wait in the provider's app."""
        call = self.state["call"]
        asked, call["asked"] = list(call["asked"]), {}
        if answer == "approve":
            call["approved"] += asked
        return f"You {answer}d: {', '.join(asked)}." if asked else "No request is waiting."
