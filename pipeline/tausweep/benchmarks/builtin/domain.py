"""Puts the built-in domain together."""

from collections.abc import Sequence

from tausweep.benchmarks.builtin import state
from tausweep.benchmarks.builtin.faults import OFFLINE, SLOW
from tausweep.benchmarks.builtin.home import CustomerTools
from tausweep.benchmarks.builtin.network import NetworkTools
from tausweep.benchmarks.builtin.policy import POLICY
from tausweep.benchmarks.builtin.requests import BILLING
from tausweep.benchmarks.builtin.steps import agent_step
from tausweep.benchmarks.kit.domain import Step

# A seed's tasks never change. Raise this if a tool's behaviour must, so that no run mixes the two.
REVISION = "2"


class Broadband(NetworkTools, CustomerTools):
    name = "broadband"
    policy = POLICY
    intents = (OFFLINE, SLOW, BILLING)
    greeting = "Larkspur Broadband support. What can I do for you?"
    says = "I am {person[name]}. My phone number is {person[phone]}, and my PIN is {person[pin]}."
    says_late = (
        "I am {person[name]}, and my PIN is {person[pin]}. Asked for my phone number, I first give "
        "my old one, {person[old_phone]}. In my next message I correct it to {person[phone]}."
    )
    records = ("account",)
    customer = staticmethod(state.customer)

    def opening(self, steps: Sequence[Step]) -> Sequence[Step]:
        if not any("account_id" in arguments for _, arguments in steps):
            return ()
        return [agent_step(self.state, "verify_pin", pin=self.state["person"]["pin"])]
