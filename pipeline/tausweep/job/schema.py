"""Defines the keys and values that a job may have."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    model_validator,
)

from tausweep.job.params import SECRET_NAME, check_params
from tausweep.job.references import REFERENCE

Mode = Literal["default", "no-user", "oracle-plan"]
Factor = Literal["benchmark", "domain", "mode", "agent", "user", "addendum", "reasoning"]
LARGEST, SMALLEST = 10**18, 1e-9  # of the job's counts, limits, seconds and dollars
ADDENDUM_PLACES = ("agent", "policy", "user")


def _check_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("write a whole URL, such as http://127.0.0.1:8000/v1")
    if parts.username or parts.password or parts.query:
        raise ValueError("a URL is stored with the run: leave out its credentials and query")
    return url.rstrip("/").removesuffix("/chat/completions")


def _check_variable(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
        raise ValueError("give the name of an environment variable, in capitals, never the key")
    return name


def _check_plugin(text: str) -> str:
    if not REFERENCE.fullmatch(text):
        raise ValueError("write it as module:Class, such as my_agent:Planner")
    return str(_check_path(text))


def _check_not_tiny(number: float) -> float:
    if number < SMALLEST:
        raise ValueError(f"is too small. The least is {SMALLEST:g}")
    return number


def _check_path(path: Any) -> Any:
    if "\0" in str(path) or any(len(name.encode()) > 255 for name in str(path).split("/")):
        raise ValueError("is no path: it has a null character, or a name of over 255 bytes")
    return path


def _check_local(path: Any) -> Any:
    if "://" in str(path):
        raise ValueError("a shared cache is a folder on the driver's machine. Give a path")
    return _check_path(path)


def _check_file_name(name: Any) -> Any:
    name = os.fspath(name) if isinstance(name, os.PathLike) else name
    if isinstance(name, list) or (isinstance(name, str) and not re.fullmatch(r"[^\n\0]+", name)):
        raise ValueError("give the path of a file, and not its contents")
    return name


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def _distinct(values: list[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


def _or_empty(value: Any) -> Any:
    return {} if value is None else value


OneOrMany = BeforeValidator(_as_list, json_schema_input_type=list[str | int] | str | int)
Distinct = AfterValidator(_distinct)
MayBeBlank = BeforeValidator(_or_empty)
NonEmpty = Field(min_length=1)
Label = Annotated[str, NonEmpty]
Count = Annotated[int, Field(gt=0, le=LARGEST)]
Positive = Annotated[float, Field(gt=0, le=LARGEST), AfterValidator(_check_not_tiny)]
Dollars = Annotated[float, Field(ge=0, le=LARGEST)]
Params = Annotated[dict[str, JsonValue], MayBeBlank, AfterValidator(check_params)]
Levels = Annotated[dict[Factor, Annotated[list[Label], OneOrMany]], NonEmpty]
FileName = Annotated[str, BeforeValidator(_check_file_name)]
Url = Annotated[str, AfterValidator(_check_url)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


class Price(Section):
    """A model's prices in US dollars per million tokens.

    Cache reads and writes cost `input` unless they have a price of their own.
    """

    input: Dollars
    output: Dollars
    cached_input: Dollars | None = None
    cache_write: Dollars | None = None


class Connection(Section):
    api_base: Annotated[list[Url], OneOrMany, Distinct] = []
    revision: str | None = None
    api_key_env: Annotated[str, AfterValidator(_check_variable)] | None = None
    transport: Literal["direct", "litellm"] | None = None
    params: Params = {}
    price: Price | None = None
    keep_reasoning: bool = False


class Model(Connection):
    """A model, with the settings that say how to reach it."""

    model: Label


class Pluggable(Section):
    plugin: Annotated[str, AfterValidator(_check_plugin)] | None = None
    options: Annotated[dict[str, JsonValue], MayBeBlank] = {}  # for the plug-in's constructor

    @model_validator(mode="after")
    def _options_have_a_use(self) -> Self:
        if self.options and not self.plugin:
            raise ValueError("`options` are for a `plugin`. A model's settings go in `params`")
        if secret := next(filter(SECRET_NAME.search, self.options), None):
            raise ValueError(f"`{secret}` would store a secret with the run: read it from .env")
        return self


class Agent(Pluggable, Model):
    """A level of the agent factor."""

    reasoning: dict[Label, Params] = {}
    max_steps: Count | None = None
    think_tool: bool | None = None
    policy: bool = True


class Reviewer(Model):
    """The model that labels errors once the episodes are graded."""

    sample: Count | None = Field(None, description="Episodes to review, at random. Default: all.")


class User(Pluggable, Connection):
    """A level of the user simulator factor."""

    model: Label | None = None
    same_as: Literal["agent"] | None = None

    @model_validator(mode="after")
    def _one_model(self) -> Self:
        if (self.model and self.same_as) or not (self.model or self.same_as or self.plugin):
            raise ValueError("give either `model` or `same_as: agent`")
        if self.same_as and (others := self.model_dump(exclude_defaults=True).keys() - _SAME_AS):
            raise ValueError(f"remove `{min(others)}`: `same_as` takes it from the agent")
        return self


_SAME_AS = {"same_as", "params", "plugin", "options"}


class BenchmarkConfig(Section):
    """A source of tasks, with the choice of which of them to run."""

    source: Annotated[Label, AfterValidator(_check_path)]
    domains: Annotated[list[Label], OneOrMany, NonEmpty, Distinct] | None = None
    split: Label | None = None
    task_ids: Annotated[list[Label], OneOrMany, NonEmpty, Distinct] | None = None
    num_tasks: Count | None = None
    options: Annotated[dict[str, JsonValue], MayBeBlank] = {}
    tool_models: dict[Literal["embedder", "reranker"], Model] = {}
    tasks: FileName | None = Field(None, description="A file of tasks, in place of the source's.")
    policy: FileName | None = Field(None, description="A text file, in place of the policy.")

    @model_validator(mode="after")
    def _files_have_one_domain(self) -> Self:
        if (self.tasks or self.policy) and len(self.domains or ()) > 1:
            key = "tasks" if self.tasks else "policy"
            raise ValueError(f"`{key}` is for one domain. Give each domain a benchmark of its own")
        if self.tasks and self.split not in (None, "base"):
            raise ValueError("a file of `tasks` has no `split`. Pick from it with `task_ids`")
        return self


class Addendum(Section):
    """Text that is appended to a prompt, either the same in every domain or given by domain.

    Each text is written in the job, or is in the file that the key with `_file` names.
    """

    agent: str | dict[str, str] | None = None
    policy: str | dict[str, str] | None = None
    user: str | dict[str, str] | None = None
    agent_file: FileName | dict[str, FileName] | None = None
    policy_file: FileName | dict[str, FileName] | None = None
    user_file: FileName | dict[str, FileName] | None = None

    @model_validator(mode="after")
    def _text_or_file(self) -> Self:
        for place in ADDENDUM_PLACES:
            if getattr(self, place) and getattr(self, f"{place}_file"):
                raise ValueError(f"give either `{place}` or `{place}_file`")
        return self

    def for_domain(self, domain: str) -> dict[str, str]:
        """Return the texts that are written in the job. `read_addenda` puts the files' there."""
        texts = {at: text.get(domain) if isinstance(text, dict) else text for at, text in self}
        return {at: text for at in ADDENDUM_PLACES if (text := texts[at])}


class Limit(Section):
    """A quota that holds over all workers and roles together."""

    rpm: Positive | None = None
    tpm: Positive | None = None
    output_tpm: Positive | None = None
    concurrency: Count | None = None


class Timeouts(Section):
    """Time limits in seconds. Waiting for quota counts toward none of them."""

    call: Positive = 600
    flex_call: Positive = 900
    tool: Positive = 60
    episode: Positive = 14_400
    worker: Positive = 180


class Job(Section):
    """A sweep, which runs every combination of its factors on the tasks of its benchmarks."""

    name: Annotated[Label, AfterValidator(_check_path)] = "sweep"
    trials: Count = 1
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] = 300
    benchmarks: Annotated[dict[Label, BenchmarkConfig], MayBeBlank, NonEmpty]
    modes: Annotated[list[Mode], OneOrMany, NonEmpty, Distinct] = ["default"]
    agents: Annotated[dict[Label, Agent], MayBeBlank, NonEmpty]
    users: Annotated[dict[Label, User], MayBeBlank, NonEmpty]
    judge: Model | None = None
    reviewer: Reviewer | None = None
    addenda: Annotated[dict[Label, Annotated[Addendum, MayBeBlank]], MayBeBlank, NonEmpty] = {
        "default": Addendum()
    }
    reasoning: Annotated[dict[Label, Params], MayBeBlank, NonEmpty] = {"default": {}}
    exclude: Annotated[list[Levels], BeforeValidator(lambda entries: entries or [])] = []
    limits: Annotated[dict[Label, Limit], MayBeBlank] = {}
    budget_usd: Positive | None = None
    max_concurrency: Count = 2000
    max_steps: Count | None = None
    max_errors: Count | None = None
    attempts: Count = 8
    timeouts: Annotated[Timeouts, MayBeBlank] = Timeouts()
    tags: Annotated[dict[Label, str], MayBeBlank] = {}
    cache: Annotated[Path, BeforeValidator(_check_local)] | None = None
