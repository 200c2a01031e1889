from .analysis.causes import failure_causes, task_rates
from .analysis.contrasts import compare
from .analysis.costs import costs, frontier
from .analysis.modes import failure_split
from .analysis.passk import pass_at_k, pass_k
from .analysis.precision import precision
from .analysis.ranking import rank_agreement
from .analysis.spend import spend
from .analysis.variance import variance
from .errors import InputError
from .job.schema import Job
from .operations.forecast import plan
from .operations.review import review
from .operations.run import run
from .report.plots import (
    plot_effects,
    plot_frontier,
    plot_pass_k,
    plot_tasks,
    plot_variance,
)
from .store.run import Run, load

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
