"""Large sweeps of τ-bench-style trials, with pass^k, intervals and cost.

The names in `__all__` are the public interface. Every module below but `plugin` is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tausweep.analysis.causes import failure_causes, task_rates
    from tausweep.analysis.contrasts import compare
    from tausweep.analysis.costs import costs, frontier
    from tausweep.analysis.modes import failure_split
    from tausweep.analysis.passk import pass_at_k, pass_k
    from tausweep.analysis.precision import precision
    from tausweep.analysis.ranking import rank_agreement
    from tausweep.analysis.spend import spend
    from tausweep.analysis.variance import variance
    from tausweep.errors import InputError
    from tausweep.job.schema import Job
    from tausweep.operations.forecast import plan
    from tausweep.operations.review import review
    from tausweep.operations.run import run
    from tausweep.report.plots import (
        plot_effects,
        plot_frontier,
        plot_pass_k,
        plot_tasks,
        plot_variance,
    )
    from tausweep.store.run import Run, load

__all__ = [
    "InputError",
    "Job",
    "Run",
    "compare",
    "costs",
    "failure_causes",
    "failure_split",
    "frontier",
    "load",
    "pass_at_k",
    "pass_k",
    "plan",
    "plot_effects",
    "plot_frontier",
    "plot_pass_k",
    "plot_tasks",
    "plot_variance",
    "precision",
    "rank_agreement",
    "review",
    "run",
    "spend",
    "task_rates",
    "variance",
]

# Loaded on first use, so that `import tausweep` and `tausweep --help` are instant.
_HOMES = {
    "analysis.causes": "failure_causes task_rates",
    "analysis.contrasts": "compare",
    "analysis.costs": "costs frontier",
    "analysis.modes": "failure_split",
    "analysis.passk": "pass_at_k pass_k",
    "analysis.precision": "precision",
    "analysis.ranking": "rank_agreement",
    "analysis.spend": "spend",
    "analysis.variance": "variance",
    "errors": "InputError",
    "job.schema": "Job",
    "report.plots": "plot_effects plot_frontier plot_pass_k plot_tasks plot_variance",
    "store.run": "Run load",
    "operations.forecast": "plan",
    "operations.run": "run",
    "operations.review": "review",
}
_MODULES = {name: module for module, held in _HOMES.items() for name in held.split()}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tausweep' has no attribute {name!r}")
    return getattr(import_module(f"tausweep.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
