"""Tries the tasks that a job selected before it runs, and words the warnings about them."""

from tausweep.benchmarks.probes import probe_solution, with_triviality
from tausweep.benchmarks.selection import SelectedDomain, some_of
from tausweep.episode.task import Task

# Trying a solution takes some milliseconds, so a source's larger sets are left to `audit`.
MAX_SOLUTIONS_TRIED = 300


async def try_tasks(selected: SelectedDomain) -> tuple[list[Task], list[str]]:
    """Return the tasks with the attribute `trivial`, and the warnings about them."""
    domain, own = selected.domain, "tasks" in selected.own_files
    tasks = [await with_triviality(domain, task) for task in selected.tasks]
    tried = tasks if own else [] if domain.solutions_are_verified else tasks[:MAX_SOLUTIONS_TRIED]
    failing = []
    for task in tried:
        solved, failed = await probe_solution(domain, task)
        # Upstream's solutions look things up with a customer's wrong details, on purpose.
        if not solved or any(own or action.writes for action in failed):
            failing.append(task.id)
    found = {f"of {selected.name} fail by their own solution (see `tausweep audit`)": failing}
    if own:
        found["are passed by an agent that does nothing"] = [
            task.id for task in tasks if task.attributes["trivial"]
        ]
        found["have checks that do not count, since `reward_basis` leaves them out"] = [
            task.id for task in tasks if _has_uncounted_checks(task)
        ]
    key = "tasks" if own else "source"
    return tasks, [f"{key}: these tasks {what}: {some_of(i)}." for what, i in found.items() if i]


def _has_uncounted_checks(task: Task) -> bool:
    assertions = (task.definition.get("evaluation_criteria") or {}).get("env_assertions")
    given = {"communicate": task.facts, "judge": task.judged, "assertion": assertions}
    return any(checks and kind not in task.basis for kind, checks in given.items())
