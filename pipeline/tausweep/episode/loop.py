"""The turn loop."""

from tausweep.episode.party import Party
from tausweep.episode.ports import (
    ContextOverflow,
    Environment,
    Models,
    ToolResult,
    UnusableReply,
)
from tausweep.episode.task import DONE_TOOL, STOP, THINK_TOOL, PromptSet, Rules
from tausweep.episode.transcript import Message, Speaker, ToolCall, storable


class Conversation:
    """Plays one episode. `messages` holds the transcript so far, even if `play` raises."""

    def __init__(self, scene: PromptSet, rules: Rules, environment: Environment, models: Models):
        self.rules = rules
        self.environment = environment
        self.solo = scene.user_prompt is None
        choice = None if rules.original else "required" if self.solo else "auto"
        self.agent = Party("assistant", scene.agent_prompt, scene.agent_tools, models, choice)
        self.user = Party("user", scene.user_prompt or "", scene.user_tools, models, "auto")
        self.messages: list[Message] = []
        self.errors = 0
        if scene.user_cue:
            self.user.observe(Message("assistant", scene.user_cue))
        for message in scene.opening:
            self.add(message)

    async def play(self) -> str:
        """Return the termination reason."""
        try:
            return await (self.take_original_turns() if self.rules.original else self.take_turns())
        except (ContextOverflow, UnusableReply) as fault:
            if self.next_speaker() is not self.agent:
                raise
            return (
                "context_window_exceeded" if isinstance(fault, ContextOverflow) else "agent_error"
            )

    async def take_turns(self) -> str:
        """A step is one message, or all the results that a message asked for."""
        if not self.messages:
            self.add(await self.hear(self.agent))  # upstream does not count this step
        steps = 0
        while not (ending := self.ending()):
            if self.messages[-1].tool_calls:
                await self.run_tools()
            else:
                self.add(await self.hear(self.next_speaker()))
            steps += 1
            # As upstream: limits wait for pending tool calls, and outrank a stop on the same step.
            if not self.messages[-1].tool_calls:
                if self.rules.max_errors and self.errors >= self.rules.max_errors:
                    return "too_many_errors"
                if steps >= self.rules.max_steps:
                    return "max_steps"
        return ending

    async def take_original_turns(self) -> str:
        """The original τ-bench: a step is one reply of the agent, with whatever answers it."""
        self.add(await self.hear(self.user))
        for _ in range(self.rules.max_steps):
            self.add(message := await self.hear(self.agent))
            if not message.tool_calls:
                self.add(await self.hear(self.user))
                if ending := self.ending():
                    return ending
                continue
            await self.run_tools()
            if message.tool_calls[0].name in self.rules.ending_tools:
                return "agent_stop"
            if self.rules.max_errors and self.errors >= self.rules.max_errors:
                return "too_many_errors"
        return "max_steps"

    def ending(self) -> str | None:
        last = self.messages[-1]
        if last.role == "tool" or last.tool_calls:
            return None
        text = last.content or ""
        if last.role == "user":
            return "user_stop" if any(word in text for word in self.rules.stop_words) else None
        if self.solo:
            return "agent_stop" if STOP in text else "agent_error"
        return None

    def next_speaker(self) -> Party:
        if self.solo or not self.messages:
            return self.agent if self.solo else self.user
        last = self.messages[-1]
        return self.agent if last.role == "user" or last.requestor == "assistant" else self.user

    async def hear(self, party: Party) -> Message:
        message = await party.speak()
        if self.rules.original:
            del message.tool_calls[1 if party is self.agent else 0 :]
        if self.solo and any(call.name == DONE_TOOL for call in message.tool_calls):
            message.content, message.tool_calls = STOP, []
        return message

    async def run_tools(self) -> None:
        asking = self.messages[-1]
        requestor: Speaker = "user" if asking.role == "user" else "assistant"
        for call in asking.tool_calls:
            if self.rules.thinks and (requestor, call.name) == ("assistant", THINK_TOOL):
                content, error = "" if self.rules.original else "Noted.", False
            else:
                content, error = await run_tool(self.environment, requestor, call)
            self.errors += error
            self.add(Message("tool", storable(content), [], call.id, requestor, error))

    def add(self, message: Message) -> None:
        self.messages.append(message)
        self.agent.observe(message)
        self.user.observe(message)


async def run_tool(environment: Environment, requestor: Speaker, call: ToolCall) -> ToolResult:
    arguments = call.parsed()
    if arguments is None:
        return ToolResult(f"Error: the arguments are not a JSON object: {call.arguments}", True)
    return await environment.call(requestor, call.name, arguments)
