"""Finds a release's domains and task sets under the names that its runner knows them by."""

import __future__

import builtins
import functools
import importlib.util
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from tausweep.benchmarks.tau2.importer import upstream

_MODULE = "tau2.registry"
Function = Callable[..., Any]


@dataclass
class Registry:
    """The functions of a release, by name. Each must be `imported` before it is looked into."""

    environments: dict[str, Function] = field(default_factory=dict)
    task_sets: dict[str, Function] = field(default_factory=dict)
    splits: dict[str, Function | None] = field(default_factory=dict)


def read_registry(package: Path) -> Registry:
    """Return what `registry.py` registers, and each other domain that is laid out as upstream's."""
    found = Registry()
    for file in package.glob("domains/*/environment.py"):
        name = file.parent.name
        found.environments[name] = _Deferred(f"domains.{name}.environment", ["get_environment"])
    if telecom := found.environments.get("telecom"):
        found.environments["telecom-workflow"] = functools.partial(telecom, policy_type="workflow")
    if (file := package / "registry.py").is_file():
        registry = (sys.modules.get(_MODULE) or _run_without_imports(file)).registry
        find_splits = getattr(registry, "get_task_splits_loader", lambda _: None)
        for name in registry.get_domains():
            found.environments[name] = registry.get_env_constructor(name)
        for name in registry.get_task_sets():
            found.task_sets[name] = registry.get_tasks_loader(name)
            found.splits[name] = find_splits(name)
    return found


def imported(function: Function) -> Function:
    """Return the source's own function for one of a Registry."""
    if isinstance(function, functools.partial):
        return functools.partial(imported(function.func), *function.args, **function.keywords)
    return function.load() if isinstance(function, _Deferred) else function


def module_of(function: Function) -> ModuleType:
    """Return the module that a function of a Registry comes from, or that its wrapper calls."""
    function = imported(function)
    while isinstance(function, functools.partial):
        function = function.func
    module = sys.modules[function.__module__]
    if module.__name__ == _MODULE and hasattr(function, "__code__"):
        used = (vars(module).get(name) for name in function.__code__.co_names)
        return next((module_of(each) for each in used if isinstance(each, _Deferred)), module)
    return module


class _Deferred:
    """Stands for a name in a module of `tau2`, which is imported only once it is called."""

    def __init__(self, module: str, names: Sequence[str]) -> None:
        self._module, self._names, self.__name__ = module, names, names[-1]

    def __getattr__(self, name: str) -> "_Deferred":
        if name.startswith("_"):
            raise AttributeError(name)
        return _Deferred(self._module, [*self._names, name])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.load()(*args, **kwargs)

    def load(self) -> Any:
        module = upstream(self._module)
        if hasattr(module, "__path__") and not hasattr(module, self._names[0]):
            upstream(f"{self._module}.{self._names[0]}")
        return functools.reduce(getattr, self._names, module)


def _run_without_imports(file: Path) -> Any:
    """Run `registry.py`, which would import every domain and agent, and all that those need."""

    def defer(name: str, scope: Any = None, _: Any = None, names: Any = (), level: int = 0) -> Any:
        package, _, rest = importlib.util.resolve_name("." * level + name, "tau2").partition(".")
        if package == "tau2" and rest and names and not any(n.isupper() or n == "*" for n in names):
            return SimpleNamespace(**{each: _Deferred(rest, [each]) for each in names})
        return __import__(name, scope, None, names, level)

    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    # The registry checks the classes of agents and users, none of which is used here.
    replaced = {"__import__": defer, "issubclass": lambda *_: True}
    vars(module).update(__builtins__=vars(builtins) | replaced)
    module.__file__, module.__package__ = str(file), "tau2"
    flags = __future__.annotations.compiler_flag
    try:
        exec(compile(file.read_bytes(), file, "exec", flags), vars(module))
    except Exception:  # the domains that are laid out as upstream's can be hosted without it
        vars(module).update(registry=SimpleNamespace(get_domains=list, get_task_sets=list))
    return module
