"""A lab's plug-ins, as written for the first release. Stored runs hold this file's digest."""

from tausweep.plugin import Domain, Fault, Intent, Turn, tool

OFF = Fault(
    "switched_off",
    setup=lambda state, draws: state.update(on=False),
    solution=lambda state: [("switch_on", {})],
    assertion=lambda state: state["on"],
)


class Lamps(Domain):
    name = "lamps"
    policy = "Switch the lamp on."
    says = "My lamp has the number {lamp}."
    intents = (Intent("dark", "It is dark.", groups=[[OFF]]),)

    @staticmethod
    def customer(draws):
        return {"lamp": draws.number(1000, 9999), "on": True}

    @tool("agent", writes=True)
    def switch_on(self):
        """Switch the customer's lamp on."""
        self.state["on"] = True


class Planner:
    def __init__(self, ask):
        self.ask = ask

    async def reply(self, turn: Turn):
        plan = await turn.model([*turn.messages, {"role": "user", "content": self.ask}], top_p=0.5)
        turn.messages[0]["content"] += plan["content"]
        return await turn.model(turn.messages, turn.tools)
