"""Works out how each model is called, and refuses settings that it cannot take before any spend."""

import difflib
import inspect
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from tausweep.episode.transcript import Json
from tausweep.errors import InputError, suggest
from tausweep.job.schema import Model, Price
from tausweep.models.endpoint import STANDIN, Endpoint
from tausweep.models.prices import listed_entry, listed_tariff, tariff_of
from tausweep.models.wires import standin
from tausweep.models.wires.chat import PREFIXES, served_name
from tausweep.models.wires.litellm import is_claude, litellm_variables, load_litellm
from tausweep.variables import temporary_variables

# These providers take a key from PROVIDER_API_KEY, and have no other way to sign in.
_KEYED_PROVIDERS = (
    "openai",
    "anthropic",
    "gemini",
    "openrouter",
    "deepseek",
    "mistral",
    "xai",
    "groq",
    "hosted_vllm",
)
_COMMON_SETTINGS = (
    "temperature",
    "top_p",
    "max_tokens",
    "max_completion_tokens",
    "reasoning_effort",
    "thinking",
    "extra_body",
    "frequency_penalty",
    "presence_penalty",
    "parallel_tool_calls",
    "service_tier",
    "verbosity",
)


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> Json:
    """Return `base` with the settings of `over` in place of its own."""
    result = dict(base)
    for name, value in over.items():
        both = isinstance(value, dict) and isinstance(result.get(name), dict)
        # Only these are collections of settings. Any other mapping is one setting, replaced whole.
        spread = both and name in ("extra_body", "extra_headers", "chat_template_kwargs", "hints")
        result[name] = merged(result[name], value) if spread else value
    return result


def resolve(key: str, role: str, model: Model, defaults: Json, seeded: bool) -> Endpoint:
    """Return the endpoint through which a role calls this model.

    `defaults` and the seed come from the source. Unlike the job's settings, they are left out if
    the provider cannot take them.
    """
    own = {name: value for name, value in model.params.items() if value is not None}
    defaults = {name: value for name, value in defaults.items() if name not in model.params}
    listed = listed_tariff(model.model, own.get("service_tier"))
    endpoint = Endpoint(
        key,
        model.model,
        "standin",
        own,
        api_bases=tuple(model.api_base),
        api_key_env=model.api_key_env,
        revision=model.revision,
        tariff=tariff_of(model.price) if model.price else listed,
        keep_reasoning=model.keep_reasoning,
    )
    if model.model.startswith(STANDIN):
        _check_standin(endpoint, role)
        return endpoint
    seeded = seeded and "seed" not in model.params
    endpoint = replace(endpoint, defaults=("seed", *defaults) if seeded else tuple(defaults))
    for name in own:
        similar = difflib.get_close_matches(name, _COMMON_SETTINGS, n=1, cutoff=0.88)
        if similar and name not in _COMMON_SETTINGS:
            raise InputError(f"{key}: unknown setting {name!r}. Did you mean {similar[0]!r}?")
    prefix = next((p for p in PREFIXES if model.model.startswith(p)), None)
    entry = listed_entry(served_name(model.model)) or {}
    own_server = prefix and model.api_base and entry.get("litellm_provider") != "openai"
    if (model.transport or ("direct" if own_server else "litellm")) == "litellm":
        with temporary_variables(litellm_variables()):
            return _fit_to_provider(endpoint, defaults, seeded)
    if not model.api_base:
        raise InputError(f"{key}.api_base: missing. The direct transport needs the server's URL.")
    direct = replace(endpoint, transport="direct", usual_key_env=PREFIXES[prefix or "openai/"])
    return replace(direct, params=defaults | own, sends_seed=seeded)


def check_key(endpoint: Endpoint, variables: Mapping[str, str]) -> None:
    name = endpoint.key_variable
    provider = (name or "").removesuffix("API_KEY")
    moved = variables.keys() & {f"{provider}API_BASE", f"{provider}BASE_URL"}
    needed = endpoint.api_key_env or not (endpoint.api_bases or moved)
    other = name == "GEMINI_API_KEY" and "GOOGLE_API_KEY" in variables
    if name and needed and endpoint.transport != "standin" and name not in variables and not other:
        raise InputError(
            f"{endpoint.key}: {endpoint.model} needs {name}, which is not set. "
            "Export it, or put it in a .env file beside the job."
        )


def check_price(endpoint: Endpoint) -> None:
    """Refuse a model that has no price, for a job with a budget."""
    if endpoint.tariff is None:
        raise InputError(
            f"{endpoint.key}.price: no price is known for {endpoint.model}, so budget_usd "
            "cannot be kept. Add `price: {input: X, output: Y}`, in USD a million tokens."
        )


def check_revisions(sharing_a_cache: Iterable[Endpoint]) -> None:
    for endpoint in sharing_a_cache:
        if endpoint.api_bases and not endpoint.revision:
            raise InputError(
                f"{endpoint.key}.revision: missing. With a shared `cache`, a model with an "
                "api_base needs one, so that new weights never replay old answers. Add it."
            )


def _check_standin(endpoint: Endpoint, role: str) -> None:
    names = [STANDIN + name for name, plays in standin.ROLES.items() if plays == role]
    if endpoint.model not in names:
        problem = f"no stand-in {endpoint.model!r} for the {role}"
        raise InputError(f"{endpoint.key}.model: {problem}. {suggest(endpoint.model, names)}")
    try:
        standin.Settings(**endpoint.params)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        name = str(error["loc"][0])
        known = standin.Settings.model_fields
        fix = f"{error['msg']}." if name in known else f"unknown setting. {suggest(name, known)}"
        raise InputError(f"{endpoint.key}.params.{name}: {fix}") from None


def _fit_to_provider(endpoint: Endpoint, defaults: Json, seeded: bool) -> Endpoint:
    """Check the job's settings with LiteLLM, and add those defaults that the provider takes."""
    litellm = load_litellm()
    provider, _, name = endpoint.model.partition("/")
    if provider not in litellm.provider_list:  # asking LiteLLM makes some providers sign in
        try:
            name, provider, *_ = litellm.get_llm_provider(endpoint.model)
        except litellm.BadRequestError:
            raise InputError(
                f"{endpoint.key}.model: no provider is known for {endpoint.model!r}. Check the "
                "name, or put its provider first, as in openai/NAME or anthropic/NAME."
            ) from None
    own = dict(endpoint.params)
    if is_claude(endpoint.model) and own.get("reasoning_effort") == "none":
        del own["reasoning_effort"]  # LiteLLM sends nothing for it, and some models think unasked
        own["thinking"] = {"type": "disabled"}

    def sent(params: Json) -> Json:
        mapped: Json = litellm.utils.get_optional_params(
            model=name, custom_llm_provider=provider, drop_params=False, **params
        )
        if is_claude(endpoint.model):
            _check_thinking(mapped)
        return mapped

    def takes(params: Json) -> bool:
        try:
            sent(params)
        except (litellm.BadRequestError, ValueError):
            return False
        return True

    refusal = f"{endpoint.key}: {endpoint.model} cannot take"
    try:
        whole = sent(own)
    except (litellm.BadRequestError, ValueError) as error:
        reason = str(error).removeprefix("litellm.UnsupportedParamsError: ").split(" To drop")[0]
        raise InputError(f"{refusal} {own}: {reason} Remove or change the setting.") from None
    known = inspect.signature(litellm.completion).parameters
    for setting in own:
        rest = {other: value for other, value in own.items() if other != setting}
        dropped = takes(rest) and sent(rest) == whole and setting != "extra_headers"
        foreign = provider == "openai" and not endpoint.api_bases and setting not in known
        if dropped or (foreign and setting in whole.get("extra_body", {})):
            raise InputError(f"{refusal} `{setting}: {own[setting]}`. Remove or change it.")
    offered = defaults | ({"seed": 1} if seeded else {})
    taken = {setting: value for setting, value in offered.items() if takes(own | {setting: value})}
    return replace(
        endpoint,
        transport="litellm",
        sends_seed=taken.pop("seed", None) is not None,
        params=taken | own,
        left_out=tuple(s for s in offered if not takes(own | {s: offered[s]})),
        usual_key_env=f"{provider.upper()}_API_KEY" if provider in _KEYED_PROVIDERS else None,
        tariff=endpoint.tariff or listed_tariff(f"{provider}/{name}", own.get("service_tier")),
    )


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


def rehearsal(model: Model, role: str) -> Model:
    """Return the stand-in for a model, at that model's prices."""
    if model.model.startswith(STANDIN):
        return model
    price = model.price
    if price is None and (listed := listed_tariff(model.model)):
        price = Price(input=listed[0].input * 1e6, output=listed[0].output * 1e6)
    effort = model.params.get("reasoning_effort")
    params = {"reasoning_effort": effort} if effort in ("none", "low", "medium", "high") else {}
    return Model(model=STANDIN + ("noisy" if role == "agent" else role), params=params, price=price)
