"""The state of a conversation in turns: its transcript, each side's view, and its tool errors."""

from tausweep.episode.faults import Blame, blaming
from tausweep.episode.interfaces import Environment, ToolResult
from tausweep.episode.participant import View
from tausweep.episode.runner import Episode
from tausweep.episode.task import THINK_TOOL
from tausweep.episode.transcript import Message, Role, Speaker, ToolCall, storable


class Conversation:
    """Carries messages between an episode's participants and its environment."""

    def __init__(
        self, episode: Episode, environment: Environment, tool_choice: str | None, think_result: str
    ) -> None:
        prompts = episode.prompts
        self.rules, self.messages = episode.rules, episode.messages
        self.participants = episode.participants
        self.environment = environment
        self.think_result = think_result
        self.errors = 0
        self.views: dict[Role, View] = {
            "agent": View("assistant", prompts.agent_prompt, prompts.agent_tools, tool_choice),
            "user": View("user", prompts.user_prompt or "", prompts.user_tools, "auto"),
        }
        if prompts.user_greeting:
            self.views["user"].observe(Message("assistant", prompts.user_greeting))
        for message in prompts.opening:
            self.add(message)

    @property
    def has_too_many_errors(self) -> bool:
        return bool(self.rules.max_errors and self.errors >= self.rules.max_errors)

    async def ask(self, role: Role) -> Message:
        """Return a participant's next message, with blank and repeated tool-call ids renamed."""
        view = self.views[role]
        message = await self.participants[role].respond(view)
        message.role = view.speaker
        taken, seen = {call.id for call in message.tool_calls}, {""}
        for place, call in enumerate(message.tool_calls):
            if call.id.strip() in seen:
                # Nine letters and digits: the narrowest form of id that a provider insists on.
                call.id = f"t{len(view.history):05d}{place:03d}"
                while call.id in taken:
                    call.id += "x"
            seen.add(call.id.strip())
        return message

    def add(self, message: Message) -> None:
        """Put a message in the transcript, and show it to each side that may see it."""
        self.messages.append(message)
        for view in self.views.values():
            view.observe(message)

    async def run_tools(self) -> None:
        """Run the tool calls of the last message in order, and add their results."""
        asking = self.messages[-1]
        requestor: Speaker = "user" if asking.role == "user" else "assistant"
        for call in asking.tool_calls:
            if self.rules.thinks and (requestor, call.name) == ("assistant", THINK_TOOL):
                content, error = self.think_result, False
            else:
                with blaming(Blame.TOOL):
                    content, error = await run_tool(self.environment, requestor, call)
            self.errors += error
            self.add(Message("tool", storable(content), [], call.id, requestor, error))


async def run_tool(environment: Environment, requestor: Speaker, call: ToolCall) -> ToolResult:
    """Run one tool call. Arguments that do not parse are an error that the model gets to see."""
    arguments = call.parsed()
    if arguments is None:
        return ToolResult(f"Error: the arguments are not a JSON object: {call.arguments}", True)
    return await environment.call(requestor, call.name, arguments)
