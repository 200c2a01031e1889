"""Changes an agent's setting as labs do for reported scores: a think tool, or no policy."""

import functools
from dataclasses import replace
from typing import NamedTuple

from tausweep.episode.task import THINK_TOOL, ByIdentity, PromptSet, tool_schema
from tausweep.episode.transcript import Json

_THINK = tool_schema(
    THINK_TOOL,
    "Plan your next steps. Nobody else reads it, and it looks nothing up and changes nothing.",
    {"type": "object", "properties": {"thought": {"type": "string"}}, "required": ["thought"]},
)
_BARE_PROMPT = "You are a customer service agent."  # where the policy was the whole prompt


class Scaffold(NamedTuple):
    think_tool: bool | None = None  # None leaves the tools as the source has them
    policy: bool = True

    def changes(self) -> Json:
        """Return the fields that are not at their defaults."""
        return {k: v for k, v in self._asdict().items() if v != self._field_defaults[k]}

    def apply(self, prompts: PromptSet, policy: str) -> PromptSet:
        """Return the prompts with these changes made.

        `policy` is the source's own text. If it is removed, what an addendum put after it stays.
        """
        if not self.policy:
            rest = prompts.agent_prompt.replace(policy, "", 1)
            prompts = replace(
                prompts,
                agent_prompt=rest if rest.strip() else _BARE_PROMPT,
                policy=prompts.policy.removeprefix(policy),
            )
        if self.think_tool is not None:
            tools = _with_thinking(ByIdentity(prompts.agent_tools), self.think_tool)
            prompts = replace(prompts, agent_tools=tools)
        return prompts


@functools.lru_cache(maxsize=256)
def _with_thinking(given: ByIdentity[list[Json]], wanted: bool) -> list[Json]:
    others = [tool for tool in given.value if tool["function"]["name"] != THINK_TOOL]
    if not wanted:
        return others
    return given.value if len(others) < len(given.value) else [*others, _THINK]
