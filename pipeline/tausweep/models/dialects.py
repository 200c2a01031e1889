"""Asks LiteLLM, in the driver, which settings a model takes and in what form.

LiteLLM knows each model's rules, and upstream's runner sends its requests through it. So tausweep's
own wires take their forms from it, and workers need not import it.
"""

import contextlib
import inspect
import logging
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tausweep.episode.transcript import Json
from tausweep.errors import InputError
from tausweep.job.credentials import conceal, concealed_texts
from tausweep.models.effort import EFFORTS, check_effort
from tausweep.models.endpoint import (
    REASONING_SETTINGS,
    Dialect,
    Endpoint,
    UsesResponses,
    reasoning_key,
)
from tausweep.models.hosts import HOSTS, Transport, is_claude
from tausweep.models.prices import listed_entry
from tausweep.models.redaction import Redactor
from tausweep.models.wires.litellm import litellm_variables, load_litellm
from tausweep.variables import temporary_variables

_NOT_IN_THE_BODY = re.compile(r"extra_headers|api_version|(aws|vertex)_\w+")
_GPT_VERSION = re.compile(r"gpt-(\d+)(?:\.(\d+))?\b")


def fit_to_provider(
    endpoint: Endpoint, defaults: Json, seeded: bool, transport: Transport | None, embeds: bool
) -> Endpoint:
    """Check the job's settings, add the defaults that the provider takes, and choose the wire."""
    with temporary_variables(litellm_variables()), _quietly():
        model = _ProviderModel(endpoint)
        own = model.checked(endpoint.params)
        offered = defaults | ({"seed": 1} if seeded else {})
        taken = {name: value for name, value in offered.items() if model.takes(own | {name: value})}
        dialect = model.dialect(own, taken)
        wire = model.wire(taken | own, embeds)
    if transport == "direct":
        if model.provider not in HOSTS or HOSTS[model.provider].wire != "direct":
            needs = "The direct transport needs the server's URL."
            raise InputError(f"{endpoint.key}.api_base: missing. {needs}")
        dialect = replace(dialect, responses=UsesResponses.NEVER)
    keyed = model.provider in HOSTS or model.provider == "mistral"  # none signs in another way
    return replace(
        endpoint,
        transport=transport or wire,
        dialect=dialect,
        left_out=tuple(name for name in offered if name not in taken or name in dialect.unsent),
        sends_seed=taken.pop("seed", None) is not None,
        params=taken | own,
        usual_key_env=f"{model.provider.upper()}_API_KEY" if keyed else None,
    )


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Hold back LiteLLM's warnings, since it is asked about settings that are never sent."""
    logger = logging.getLogger("LiteLLM")
    logger.addFilter(nothing := lambda _: False)
    try:
        yield
    finally:
        logger.removeFilter(nothing)


class _ProviderModel:
    """One model, as LiteLLM sees it."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint, self.litellm = endpoint, load_litellm()
        self.refusals: tuple[type[Exception], ...] = (self.litellm.BadRequestError, ValueError)
        provider, _, name = endpoint.model.partition("/")
        # Asking LiteLLM makes some providers sign in. For ours, it resolves an alias.
        if provider not in self.litellm.provider_list or provider in HOSTS:
            try:
                name, provider, *_ = self.litellm.get_llm_provider(endpoint.model)
            except self.litellm.BadRequestError:
                raise InputError(
                    f"{endpoint.key}.model: no provider is known for {endpoint.model!r}. Check the "
                    "name, or put its provider first, as in openai/NAME or anthropic/NAME."
                ) from None
        self.provider: str = provider
        self.name: str = name
        self.info: Json = listed_entry(f"{provider}/{name}") or {}
        if not self.info and provider in ("openai", "anthropic"):  # it knows their families too
            with contextlib.suppress(Exception):  # its error for an unknown model has no type
                self.info = self.litellm.get_model_info(name.removeprefix("responses/"), provider)

    def sent(self, params: Json) -> Json:
        """Return settings in the provider's form, or raise one of `refusals`."""
        mapped: Json = self.litellm.utils.get_optional_params(
            model=self.name, custom_llm_provider=self.provider, drop_params=False, **params
        )
        if is_claude(self.endpoint.model):
            _check_thinking(mapped)
        return mapped

    def takes(self, params: Json) -> bool:
        try:
            self.sent(params)
        except self.refusals:
            return False
        return True

    def checked(self, params: Json) -> Json:
        """Return the job's settings, or refuse one that would fail or be dropped."""
        endpoint, own = self.endpoint, self._without_thinking(params)
        refusal = f"{endpoint.key}: {endpoint.model} cannot take"
        try:
            whole = self.sent(own)
            check_effort(params, whole, self.info)
        except self.refusals as error:
            why = str(error).removeprefix("litellm.UnsupportedParamsError: ").split(" To drop")[0]
            said = f"{refusal} {conceal(params)}: {Redactor({}, [], concealed_texts(params))(why)}"
            raise InputError(f"{said} Remove or change the setting.") from None
        known = inspect.signature(self.litellm.completion).parameters
        for name in (name for name in own if not _NOT_IN_THE_BODY.fullmatch(name)):
            rest = {other: value for other, value in own.items() if other != name}
            dropped = self.takes(rest) and self.sent(rest) == whole
            foreign = self.provider == "openai" and not endpoint.api_bases and name not in known
            lacking = name == "speed" and self.info and not self.info.get("supports_speed")
            if dropped or lacking or (foreign and name in whole.get("extra_body", {})):
                raise InputError(f"{refusal} `{name}: {conceal(own)[name]}`. Remove or change it.")
        return own

    def _without_thinking(self, params: Json) -> Json:
        """LiteLLM may send Claude nothing for the effort `none`, and some models think unasked."""
        if not is_claude(self.endpoint.model) or params.get("reasoning_effort") != "none":
            return params
        rest = {name: value for name, value in params.items() if name != "reasoning_effort"}
        return rest | {"thinking": {"type": "disabled"}}

    def wire(self, params: Json, embeds: bool) -> Transport:
        """Choose our wire if there is one, unless LiteLLM has work of its own to do."""
        host = HOSTS.get(self.provider)
        if not host or (embeds and host.wire != "direct"):
            return "litellm"
        its_own = {*self.litellm.types.utils.all_litellm_params}
        its_own |= inspect.signature(self.litellm.completion).parameters.keys()
        its_own -= {*self.litellm.OPENAI_CHAT_COMPLETION_PARAMS, *REASONING_SETTINGS, "verbosity"}
        its_own |= {"organization", "api_version", "default_headers"}
        # It rewrites the prompts of Gemma, which has no system role, and of Kimi K2, which
        # cannot be made to call a tool.
        forced = params.get("tool_choice") == "required"
        rewrites = (self.provider == "gemini" and "gemma" in self.name) or (
            self.provider == "moonshot" and forced and "kimi-k2" in self.name
        )
        return "litellm" if rewrites or not its_own.isdisjoint(params) else host.wire

    def dialect(self, own: Json, defaults: Json) -> Dialect:
        plain = Dialect(self.provider, self.name.removeprefix("responses/"))
        if self.provider not in HOSTS:
            return replace(plain, responses=self._responses())
        limits = ("max_tokens", "max_completion_tokens")
        efforts = [{"reasoning_effort": effort} for effort in EFFORTS]
        settings = [*efforts, {name: own[name] for name in REASONING_SETTINGS if name in own}]
        forms = {
            reasoning_key(one): self._added_by(self._without_thinking(one)) for one in settings
        }
        unsent = (n for n, v in defaults.items() if self.sent(own | {n: v}) == self.sent(own))
        return replace(
            plain,
            renamed={n: next(iter(form)) for n in limits if (form := self._added_by({n: 2000}))},
            reasoning={key: form for key, form in forms.items() if key and form},
            unsent=frozenset(unsent),
            responses=self._responses(),
            reasons=bool(self.info.get("supports_reasoning", not self.info)),
            max_tokens=self.info.get("max_output_tokens") or 4096,
        )

    def _added_by(self, params: Json) -> Json | None:
        """Return what some settings add to a request, or None if the model does not take them."""
        if not self.takes(params):
            return None
        before, after = _flat(self.sent({})), _flat(self.sent(params))
        return {name: value for name, value in after.items() if before.get(name) != value}

    def _responses(self) -> UsesResponses:
        if self.provider not in ("openai", "azure"):
            return UsesResponses.NEVER
        if self.name.startswith("responses/") or self.info.get("mode") == "responses":
            return UsesResponses.ALWAYS
        found = _GPT_VERSION.match(self.name)
        version = (int(found[1]), int(found[2] or 0)) if found else (0, 0)
        if not (5, 4) <= version < (35, 0):  # Azure calls gpt-3.5 gpt-35
            return UsesResponses.NEVER
        if version >= (5, 6) and self.info.get("default_reasoning_effort") != "none":
            return UsesResponses.WITH_TOOLS
        return UsesResponses.WITH_TOOLS_AND_EFFORT


def _flat(mapped: Json) -> dict[str, Any]:
    rest = {name: value for name, value in mapped.items() if name != "extra_body"}
    return rest | (mapped.get("extra_body") or {})


def _check_thinking(sent: Json) -> None:
    """Check Anthropic's rules for thinking, which LiteLLM leaves to the server."""
    thinking = sent.get("thinking") or {}
    if thinking.get("type") not in ("enabled", "adaptive"):
        return
    if sent.get("temperature", 1) != 1 or "top_k" in sent:
        raise ValueError("Anthropic takes neither top_k nor a temperature but 1 with thinking on.")
    if (sent.get("tool_choice") or {}).get("type") == "any":
        raise ValueError("Anthropic cannot require a tool call with thinking on.")
    if not 1024 <= thinking.get("budget_tokens", 1024) < sent.get("max_tokens", math.inf):
        raise ValueError("Anthropic's thinking budget must be 1,024 or more, and below max_tokens.")
