"""The turn loop of the original τ-bench."""

from collections.abc import Sequence
from dataclasses import dataclass

from tausweep.episode.conversation import Conversation
from tausweep.episode.records import Ending
from tausweep.episode.transcript import Message
from tausweep.episode.turns import TurnRunner


@dataclass
class Tau1Runner(TurnRunner):
    """The customer speaks first and has no tools, and only a reply's first tool call is run."""

    ending_tools: tuple[str, ...]  # a call of one of these ends the episode
    tool_choice = None
    think_result = ""

    async def take_turns(self, conversation: Conversation) -> Ending:
        """Play to the end. A step is one reply of the agent, with whatever answers it."""
        await self._customer_turn(conversation)
        for _ in range(conversation.rules.max_steps):
            message = await conversation.ask("agent")
            del message.tool_calls[1:]
            conversation.add(message)
            if not message.tool_calls:
                await self._customer_turn(conversation)
                if ending := self.ending(conversation):
                    return ending
                continue
            await conversation.run_tools()
            if message.tool_calls[0].name in self.ending_tools:
                return Ending.AGENT_STOP
            if conversation.has_too_many_errors:
                return Ending.TOO_MANY_ERRORS
        return Ending.MAX_STEPS

    async def _customer_turn(self, conversation: Conversation) -> None:
        message = await conversation.ask("user")
        message.tool_calls.clear()
        conversation.add(message)

    def spoken(self, messages: Sequence[Message]) -> Sequence[Message]:
        """Leave out text that came with a tool call, as the original's grader does."""
        return [message for message in messages if not message.tool_calls]
