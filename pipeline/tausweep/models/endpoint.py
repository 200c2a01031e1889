"""Defines the endpoint: a model with the settings under which one role of one cell calls it."""

import functools
from dataclasses import dataclass
from typing import Literal

from tausweep.episode.records import ModelSettings
from tausweep.episode.transcript import Json
from tausweep.models.prices import Tariff

STANDIN = "standin/"
# These parameters may change on a resume, so they are part of neither a label nor a cache key.
FREE_PARAMS = frozenset(("extra_headers", "latency"))


@dataclass(frozen=True)
class Endpoint:
    key: str  # where the job defines it, such as agents.gpt
    model: str
    transport: Literal["direct", "litellm", "standin"]
    params: Json
    sends_seed: bool = False
    defaults: tuple[str, ...] = ()  # the settings that are ours, and not the job's
    left_out: tuple[str, ...] = ()  # our own defaults that the provider cannot take
    api_bases: tuple[str, ...] = ()
    api_key_env: str | None = None  # the job's choice
    usual_key_env: str | None = None  # the provider's
    revision: str | None = None
    tariff: Tariff | None = None
    keep_reasoning: bool = False

    @functools.cached_property
    def pool(self) -> str:
        """The name of the provider's quota that this endpoint draws on, which others may share."""
        return " ".join((self.model, *self.api_bases, self.api_key_env or ""))

    @property
    def key_variable(self) -> str | None:
        return self.api_key_env or self.usual_key_env

    def settings(self) -> ModelSettings:
        """Return what is stored of this endpoint with an episode."""
        params = {name: value for name, value in self.params.items() if name != "extra_headers"}
        return ModelSettings(self.model, self.revision, params)
