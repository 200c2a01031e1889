"""Lists a domain's tasks by calling its loaders as upstream's runner does."""

import contextlib
import functools
import inspect
from types import ModuleType
from typing import Any

from tausweep.benchmarks.tau2.registry import Function, Registry, imported
from tausweep.episode.transcript import Json
from tausweep.errors import InputError, suggest


class TaskSets:
    """The tasks that a domain can play: its own set, with its splits, and the source's others."""

    def __init__(self, domain: str, module: ModuleType, registry: Registry) -> None:
        self.domain, self.registered = domain, registry.task_sets
        self._loader = registry.task_sets.get(domain) or getattr(module, "get_tasks", None)
        self._split_loader = registry.splits.get(domain) or getattr(module, "get_tasks_split", dict)

    @functools.cached_property
    def splits(self) -> Json:
        """The ids in each split that the domain declares."""
        with contextlib.suppress(Exception):  # upstream's runner never asks for them
            return dict(self._split_loader() or {})
        return {}

    def is_other_set(self, name: str | None) -> bool:
        return name in self.registered and name not in self.splits

    def load(self, split: str | None) -> list[Any]:
        """Return the tasks of a split, or of the task set with this name."""
        if split and self.is_other_set(split):
            return _default_tasks(imported(self.registered[split]), self.splits)
        if self._loader is None:
            raise InputError(
                f"split: the source has no task set named {self.domain}, so name one here. "
                + suggest(self.domain, self.registered)
            )
        loader = imported(self._loader)
        if split in (None, "base"):
            return _default_tasks(loader, self.splits)
        if split in self.splits and not _split_parameter(loader):
            return [task for task in loader() if task.id in self.splits[split]]
        if split in self.splits:
            return _call(loader, split)
        # A loader may have a split that it does not declare, and it may ignore its argument.
        with contextlib.suppress(Exception):
            if (tasks := _call(loader, split)) and _ids(tasks) != _ids(_try(loader, "no such one")):
                return tasks
        related = (name for name in self.registered if name.startswith(f"{self.domain}_"))
        fix = suggest(str(split), [*(self.splits or ["base"]), *related])
        raise InputError(f"split: {self.domain} has no split {split!r}. {fix}")

    def every_task(self) -> list[Any]:
        """Return the tasks of all the splits of the domain's own set."""
        if self._loader is None:
            return []
        loader = imported(self._loader)
        if (tasks := _try(loader, None)) and self.splits:
            return tasks
        return tasks + [t for split in self.splits or ["base"] for t in _try(loader, split)]


def _default_tasks(loader: Function, splits: Json) -> list[Any]:
    """Ask for `base`, as the runner does by default, and for all tasks if there is none."""
    if "base" in splits:
        return _call(loader, "base")
    return _try(loader, "base") or _call(loader, None)


def _split_parameter(loader: Function) -> str | None:
    """Return the parameter for a split. Up to release 0.2, the runner passed none."""
    parameters = inspect.signature(loader).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    named = [name for name in parameters if "split" in name]
    if "task_split_name" in named or (takes_any and not named):
        return "task_split_name"
    return named[0] if named else None


def _call(loader: Function, split: str | None) -> list[Any]:
    parameter = _split_parameter(loader)
    return list(loader(**({parameter: split} if parameter else {})))


def _try(loader: Function, split: str | None) -> list[Any]:
    with contextlib.suppress(Exception):
        return _call(loader, split)
    return []


def _ids(tasks: list[Any]) -> list[str]:
    return [task.id for task in tasks]
