"""Refuses reasoning levels that would not measure what their names say."""

import json
from collections.abc import Mapping

from tausweep.episode.transcript import Json
from tausweep.errors import InputError
from tausweep.models.endpoint import REASONING_SETTINGS, Endpoint, reasoning_key

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


def check_effort(params: Json, sent: Json, info: Json) -> None:
    """Raise ValueError if the effort that a model gets is not the one that the job asks for.

    `sent` has the settings in the provider's form, and `info` is LiteLLM's entry for the model.
    """
    asked = params.get("reasoning_effort")
    asked = asked.get("effort") if isinstance(asked, dict) else asked
    thinking = params.get("thinking")
    if isinstance(thinking, dict) and thinking.get("type") == "disabled":
        asked = "none"
    always = info.get("thinking_always_on") or info.get("supports_none_reasoning_effort") is False
    level = (
        (sent.get("output_config") or {}).get("effort")
        or (sent.get("thinkingConfig") or {}).get("thinkingLevel")
        or sent.get("reasoning_effort")
    )
    if asked and level in EFFORTS and level != asked:
        raise ValueError(f"it would get the effort `{level}` in place of `{asked}`.")
    # For Gemini 3, LiteLLM turns `thinking: disabled` into a request that only hides the thoughts.
    only_hidden = sent.get("thinkingConfig") == {"includeThoughts": False}
    if asked == "none" and (always or only_hidden):
        raise ValueError("its reasoning cannot be switched off, so it would still think.")


def check_levels_differ(levels: Mapping[str, Endpoint]) -> None:
    """Refuse two reasoning levels, given by label, that send one agent the same request."""
    labels: dict[str, str] = {}
    for label, endpoint in levels.items():
        settings = dict(endpoint.params)
        if form := endpoint.dialect.reasoning.get(reasoning_key(settings) or ""):
            settings = form | {k: v for k, v in settings.items() if k not in REASONING_SETTINGS}
        settings |= settings.pop("extra_body", None) or {}
        other = labels.setdefault(json.dumps(settings, sort_keys=True), label)
        if other != label and endpoint.transport != "standin":
            agent = endpoint.key.partition(".")[2]
            raise InputError(
                f"{endpoint.key}: the reasoning levels {other} and {label} send {endpoint.model} "
                "the same request, so any difference between them would be noise. Change one, or "
                f"add `exclude: [{{agent: {agent}, reasoning: {label}}}]`."
            )
