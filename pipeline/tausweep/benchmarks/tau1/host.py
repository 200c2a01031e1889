"""Hosts a checkout of the original τ-bench."""

import importlib
import re
import sys
from pathlib import Path

from tausweep.benchmarks.hosting import bare_package, make_importable, stubbed
from tausweep.benchmarks.protocol import Benchmark, HostedDomain, Release
from tausweep.benchmarks.provenance import commit_of
from tausweep.benchmarks.tau1.domain import Tau1Domain
from tausweep.benchmarks.working_directory import names_relative_paths, working_in
from tausweep.episode.transcript import Json
from tausweep.errors import InputError
from tausweep.models.wires.litellm import NO_DOWNLOADS
from tausweep.variables import temporary_variables

# The ways to pick by name: `env_name == "x"`, `env_name in (...)`, `case "x":` and `"x": ...`.
_NAMED = re.compile(r"""env_name\S* (?:==|in) ([^:]+):|case ([^:]+):|(["'][\w.-]+["']): """)


class Tau1(Benchmark):
    """Imports the environments of a checkout, without its runner."""

    def __init__(self, checkout: Path) -> None:
        self.checkout = checkout
        bare = bare_package("tau_bench", checkout / "tau_bench")
        if list(sys.modules.setdefault("tau_bench", bare).__path__) != bare.__path__:
            raise RuntimeError("this process already hosts another τ-bench")
        make_importable(checkout)
        shared = (checkout / "tau_bench/envs").glob("*.py")
        with working_in(checkout if names_relative_paths(shared, checkout) else None):
            _import_environments()

    def release(self) -> Release:
        return Release("tau1", "tau_bench", commit=commit_of(self.checkout))

    def domains(self) -> list[str]:
        """Return the folders with an environment, and the names that `get_env` looks for."""
        envs = self.checkout / "tau_bench/envs"
        named = _NAMED.findall((envs / "__init__.py").read_text("utf-8", "ignore"))
        names = re.findall(r"[\"']([\w.-]+)[\"']", " ".join(map("".join, named)))
        return sorted({*names, *(file.parent.name for file in envs.glob("*/env.py"))})

    def domain(self, name: str, options: Json, grading_only: bool = False) -> HostedDomain:
        if options:
            raise InputError(f"options.{min(options)}: τ-bench's domains have none. Remove it.")
        return Tau1Domain(name, self.checkout)


def _import_environments() -> None:
    try:
        with stubbed("litellm", completion=None):  # its simulator's, which we never let it call
            importlib.import_module("tau_bench.envs")
    except (ImportError, AttributeError):  # a fork may want more of LiteLLM, which is slow to load
        with temporary_variables(NO_DOWNLOADS):
            importlib.import_module("tau_bench.envs")
