"""Works out what a call costs. An unknown price is None, never 0."""

import functools
import importlib.util
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import orjson

from tausweep.episode.transcript import Json
from tausweep.job.schema import Price

_USUAL_TIERS = ("auto", "default", "standard", "standard_only", "on_demand", "unspecified")
_LONG_CONTEXT = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")


class Usage(NamedTuple):
    input_tokens: int  # cache reads and writes included
    cached_tokens: int
    cache_write_tokens: int
    output_tokens: int  # reasoning included
    reasoning_tokens: int


@dataclass(frozen=True)
class Rates:
    """Prices in US dollars per token, for prompts of more than `above` tokens."""

    input: float
    cached_input: float
    cache_write: float
    output: float
    reasoning: float
    above: int = -1

    def times(self, factor: float) -> "Rates":
        prices = {name: factor * price for name, price in vars(self).items() if name != "above"}
        return Rates(**prices, above=self.above)


Tariff = tuple[Rates, ...]  # by rising `above`


def cost_of(usage: Usage | None, tariff: Tariff | None) -> float | None:
    if usage is None or tariff is None:
        return None
    rates = next((r for r in reversed(tariff) if usage.input_tokens > r.above), tariff[0])
    fresh = max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0)
    return (
        fresh * rates.input
        + usage.cached_tokens * rates.cached_input
        + usage.cache_write_tokens * rates.cache_write
        + max(usage.output_tokens - usage.reasoning_tokens, 0) * rates.output
        + usage.reasoning_tokens * rates.reasoning
    )


def tariff_of(price: Price) -> Tariff:
    read = price.input if price.cached_input is None else price.cached_input
    write = price.input if price.cache_write is None else price.cache_write
    output = price.output / 1e6
    return (Rates(price.input / 1e6, read / 1e6, write / 1e6, output, output),)


def litellm_folder() -> Path:
    """Find LiteLLM's package without the seconds that its import takes."""
    spec = importlib.util.find_spec("litellm")
    assert spec and spec.origin
    return Path(spec.origin).parent


@functools.cache
def _table() -> Json:
    file = litellm_folder() / "model_prices_and_context_window_backup.json"
    table: Json = orjson.loads(file.read_bytes())
    return table


def _entry(name: str) -> Json:
    entry: Json = _table().get(name, {})
    return _entry(entry["alias_of"]) if "alias_of" in entry else entry


def listed_entry(model: str) -> Json | None:
    """Return LiteLLM's entry for a model at its own provider, since others' prices differ."""
    provider, _, name = model.partition("/")
    bare = _entry(name.removeprefix("responses/"))
    tuned = re.match(r"(?:openai/)?(ft:[^:]+):", model)
    entry = _entry(tuned[1] if tuned else model)
    return entry or (bare if bare.get("litellm_provider", "").startswith(provider) else None)


def listed_tariff(model: str, service_tier: object = None) -> Tariff | None:
    entry = listed_entry(model) or {}
    if service_tier == "fast":  # Anthropic's multiplies the prices, and OpenAI's is `priority`
        times = (entry.get("provider_specific_entry") or {}).get("fast")
        if times and (usual := listed_tariff(model)):
            return tuple(rates.times(times) for rates in usual)
        service_tier = "priority"
    tier = "" if service_tier is None or service_tier in _USUAL_TIERS else f"_{service_tier}"
    if tiers := entry.get("tiered_pricing"):
        found = [_rates(t, "", tier, int(t.get("range", [0])[0])) for t in tiers]
    else:
        steps = [match for key in entry if (match := _LONG_CONTEXT.fullmatch(key))]
        found = [_rates(entry, "", tier, -1)]
        found += [_rates(entry, step[1], tier, int(step[2]) * 1000) for step in steps]
    if found[0] is None:
        return None
    return tuple(sorted(filter(None, found), key=lambda rates: rates.above))


def listed_tiers(model: str) -> dict[str, Tariff]:
    """Return a model's prices under each name that a request or a reply may give its tier."""
    tiers = (*_USUAL_TIERS, "flex", "priority", "fast", "ultrafast")
    return {tier: tariff for tier in tiers if (tariff := listed_tariff(model, tier))}


def _rates(entry: Json, length: str, tier: str, above: int) -> Rates | None:
    def rate(name: str) -> float | None:
        return entry.get(name + length + tier)

    read, written = rate("input_cost_per_token"), rate("output_cost_per_token")
    if read is None or written is None:
        return None
    cached = rate("cache_read_input_token_cost") or rate("input_cost_per_token_cache_hit") or read
    stored = rate("cache_creation_input_token_cost") or read
    reasoning = rate("output_cost_per_reasoning_token") or written
    return Rates(read, cached, stored, written, reasoning, above)
