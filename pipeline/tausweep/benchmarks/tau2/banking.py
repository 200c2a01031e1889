"""Hosts the banking_knowledge domain, whose tools search documents in one of several settings."""

import dataclasses
import functools
import itertools
import os
import subprocess
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from tausweep.benchmarks.own.fields import BadField
from tausweep.benchmarks.protocol import Services
from tausweep.benchmarks.tau2.domain import Tau2Domain
from tausweep.benchmarks.tau2.environment import Tau2Environment
from tausweep.benchmarks.tau2.importer import missing_library, upstream
from tausweep.benchmarks.tau2.providers import route_through_gateway, with_providers
from tausweep.benchmarks.tau2.registry import Registry
from tausweep.benchmarks.tau2.worlds import WorldFactory
from tausweep.benchmarks.tool_execution import in_thread
from tausweep.episode.faults import Blame, EpisodeFault, Reason
from tausweep.episode.interfaces import Environment, Models, ToolResult
from tausweep.episode.records import CellSettings
from tausweep.episode.task import Task
from tausweep.episode.transcript import Json, Speaker
from tausweep.errors import InputError, suggest
from tausweep.job.schema import Model

NAME = "banking_knowledge"
_DEFAULT_RETRIEVAL = "alltools"
_DISCOVERABLE = "call_discoverable_agent_tool"
_DOCUMENTS_AT = {"full_kb": "{{full_knowledge_base}}", "golden_retrieval": "{{required_documents}}"}
_TUNABLE = ("top_k", "grep_top_k", "case_sensitive", "reranker_min_score")
_SHELL_VARIABLES = ("PATH", "HOME", "LANG", "LC_ALL", "TMPDIR", "USER")
# With more shells at once, the machine's load would trip upstream's timeout.
_shell_slots = threading.Semaphore(2 * (os.cpu_count() or 1))


def retrieval_variant(domain: str, settings: CellSettings | None) -> str | None:
    """Return the retrieval setting of a stored cell, if its domain has one and it is known."""
    if domain != NAME or settings is None:
        return None
    return str(settings.options.get("retrieval_variant") or _DEFAULT_RETRIEVAL)


class BankingWorldFactory(WorldFactory):
    """Makes copies of banking's environment, which share its search pipelines."""

    def fit(self, environment: Any, task: Task) -> None:
        """Log a reading call only if the task's own solution makes it, as upstream does."""
        calls = (action.arguments for action in task.actions if action.name == _DISCOVERABLE)
        wanted = {arguments.get("agent_tool_name") for arguments in calls}
        environment.tools.set_read_log_allowlist(wanted - {None, ""})

    def shared(self, template: Any) -> list[Any]:
        return [*super().shared(template), *_pipelines(template)]


def _pipelines(environment: Any) -> list[Any]:
    return [part for name, part in vars(environment.tools).items() if name.endswith("_pipeline")]


class Banking(Tau2Domain):
    """The banking domain in one retrieval setting."""

    def __init__(
        self, options: Json, grading_only: bool, registry: Registry, folder: Path | None
    ) -> None:
        if grading_only:  # grading is the same in every setting, and this one needs nothing
            options, self.prompts_are_exact = {"retrieval_variant": "no_knowledge"}, False
        super().__init__(NAME, options, registry, folder)
        self.retrieval = upstream(f"domains.{NAME}.retrieval")
        self.variant = self._variant(options)
        self.worlds = BankingWorldFactory(NAME, self.worlds.build, folder)
        self.worlds.fast_tools = True  # BankingEnvironment gives searches and the shell a thread
        route_through_gateway()
        _patch_search_and_shell()
        sandbox = upstream("knowledge.sandbox_manager")
        try:
            template = self.worlds.template(False)
            if self.variant.shell:
                _check_sandbox(template.tools)
        except ModuleNotFoundError as error:
            raise missing_library(error) from None
        except sandbox.SandboxRuntimeError as error:
            raise InputError(
                f"options.retrieval_variant: {self.variant.name} runs a shell, which needs "
                f"upstream's sandbox. {' '.join(str(error).split())}"
            ) from None
        self.needs_setup = any(pipeline.input_preprocessors for pipeline in _pipelines(template))

    def _variant(self, options: Json) -> Any:
        name = str(options.get("retrieval_variant") or self.retrieval.DEFAULT_RETRIEVAL_VARIANT)
        known = self.retrieval.get_all_variant_names()
        if name not in (*known, *self.retrieval.RETRIEVAL_VARIANT_ALIASES):
            fix = suggest(name, known)
            raise InputError(f"options.retrieval_variant: no setting {name!r}. {fix}")
        tuned = options.get("retrieval_kwargs") or {}
        for key in tuned:
            if key not in _TUNABLE:  # upstream would ignore it
                fix = suggest(key, _TUNABLE)
                raise InputError(f"options.retrieval_kwargs.{key}: unknown. {fix}")
        return self.retrieval.resolve_variant(name, **tuned)

    @functools.cached_property
    def knowledge(self) -> Any:
        return self.module.get_knowledge_base()

    def tasks(self, split: str | None) -> list[Task]:
        tasks = super().tasks(split)
        folder = Path(self.module.KNOWLEDGE_TASK_SET_PATH)
        # Upstream skips the files that fail.
        if len(self._every_task) < len(list(folder.glob("task_*.json"))):
            raise InputError(f"source: some task files in {folder} do not load. Restore them.")
        return tasks

    def policy(self, task: Any, solo: bool) -> str:
        if self.variant.name != "golden_retrieval":
            return super().policy(task, solo)
        return str(self.retrieval.build_policy(self.variant, self.knowledge, task))

    def own_policy(self, text: str, task: Task) -> str:
        """Fill the text in as upstream fills in its own, which some settings put documents in."""
        marker = _DOCUMENTS_AT.get(self.variant.name)
        if marker and marker not in text:
            raise InputError(
                f"policy: under {self.variant.name}, the documents are part of the policy. "
                f"Write {marker} where they go."
            )
        template = SimpleNamespace(exists=lambda: True, read_text=lambda **_: text)
        variant = dataclasses.replace(self.variant, prompt_template=template)
        try:
            return str(
                self.retrieval.build_policy(variant, self.knowledge, self.worlds.parse(task))
            )
        except FileNotFoundError as error:
            raise InputError(f"policy: {error}. Correct its name.") from None

    def own_definition(self, fields: Json) -> Json:
        for number, name in enumerate(fields.get("required_documents") or ()):
            if name not in self._document_names:  # upstream would leave it out
                problem = f"no document {name!r}. {suggest(name, self._document_names)}"
                raise BadField(f"required_documents.{number}", problem)
        return super().own_definition(fields)

    @functools.cached_property
    def _document_names(self) -> dict[str, None]:
        documents = self.knowledge.get_all_documents()
        return dict.fromkeys(name for each in documents for name in (each.id, each.title))

    def tool_models(self) -> Mapping[str, Model]:
        models: dict[str, Model] = {}
        for pipeline in _pipelines(self.worlds.template(False)):
            for encoder in pipeline.input_preprocessors:
                embedder = encoder._get_embedder()
                name = getattr(embedder, "model_api_string", None) or embedder.model
                models["embedder"] = Model(model=f"{encoder.embedder_type}/{name}")
            for reranker in pipeline.postprocessors:
                effort = {"reasoning_effort": reranker.reasoning_effort}
                models["reranker"] = Model(model=f"openai/{reranker.model}", params=effort)
        return models

    def replays(self, tool: str) -> bool:
        return tool in self.worlds.tool_types

    async def open(self, task: Task, mode: str, services: Services) -> Environment:
        return await BankingEnvironment(self, task, services).start()

    async def set_up(self, models: Models) -> None:
        """Embed the documents, in place of the blanks that the template was built with."""
        for pipeline in _pipelines(self.worlds.template(False)):
            if pipeline.input_preprocessors:
                build = functools.partial(pipeline.index_documents, pipeline.state["documents"])
                await with_providers(build, models)


class BankingEnvironment(Tau2Environment):
    def __init__(self, domain: Banking, task: Task, services: Services) -> None:
        super().__init__(domain.worlds, task, False, services)
        self.domain = domain
        self.sandbox: Any = None

    async def call(self, requestor: Speaker, name: str, arguments: Json) -> ToolResult:
        tool = functools.partial(self.respond, self.world, requestor, name, arguments)
        if name.startswith("KB_search"):
            return await with_providers(tool, self.services.models)
        if name == "shell" and self.domain.variant.shell:
            content, error = await in_thread(lambda: self._in_sandbox(tool))
            return ToolResult(self.services.redact(content), error)
        return await super().call(requestor, name, arguments)

    def _in_sandbox(self, tool: Callable[[], ToolResult]) -> ToolResult:
        with _shell_slots:
            if self.sandbox is None:
                create_sandbox = self.domain.retrieval._create_sandbox
                self.sandbox = create_sandbox(self.domain.knowledge, self.domain.variant.shell)
                self.world.environment.tools._sandbox = self.sandbox
            result = tool()
        if result.error and "sandbox-runtime" in result.content:
            raise EpisodeFault(Reason.TOOL_FAILED, Blame.TOOL, result.content)
        return result

    def close(self) -> None:
        if self.sandbox:
            self.sandbox.cleanup()


def _check_sandbox(toolkit: Any) -> None:
    """Check that the sandbox can run a command, or its failure would be blamed on the agent."""
    with toolkit._sandbox as sandbox:
        status, output, said = sandbox.run_command("ls INDEX.*")
    toolkit._sandbox = None
    if status or "INDEX" not in output:
        problem = f"It is installed, and failed to run a command: {said}"
        raise upstream("knowledge.sandbox_manager").SandboxRuntimeError(problem)


def _patch_search_and_shell() -> None:
    """Keep the clock out of search results, and providers' keys out of the shell."""
    pipeline = upstream("knowledge.pipeline")
    # Each step is shown as 0 ms. The clock must still advance: upstream words a true 0 differently.
    ticks = itertools.count()
    pipeline.time = SimpleNamespace(perf_counter=lambda: next(ticks) * 1e-12)

    def run(command: list[str], **kwargs: Any) -> Any:
        variables = {name: os.environ[name] for name in _SHELL_VARIABLES if name in os.environ}
        return subprocess.run(command, **kwargs, env=variables, stdin=subprocess.DEVNULL)

    shim = SimpleNamespace(**vars(subprocess) | {"run": run})
    upstream("knowledge.sandbox_manager").subprocess = shim
