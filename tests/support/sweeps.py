"""Ways to run a job in a test."""

import asyncio
import contextlib
import io
import json
import logging
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from unittest import mock

import tausweep
from tausweep.cli.main import main
from tausweep.job.load import validate_job
from tausweep.models.local import local_gateway
from tausweep.operations.planning import plan_job
from tausweep.runtime.episode import Episode, Player
from tausweep.runtime.messages import Assignment, Ticket
from tausweep.store.schema import TRIAL_KEY
from tests.support.shared import FIXTURE

COMMAND = [sys.executable, "-m", "tausweep"]


def standin_job(tasks=4, **fields):
    price = {"input": 2, "output": 8}
    return {
        "benchmarks": {"demo": {"source": FIXTURE, "num_tasks": tasks}},
        "agents": {"noisy": {"model": "standin/noisy", "price": price}},
        "users": {"u": {"model": "standin/user", "price": price}},
        "judge": {"model": "standin/judge", "price": price},
    } | fields


def sweep(job, output="run", **options):
    """Run a job on the shared Ray. Drawing its page would take longer, and has tests of its own."""
    with mock.patch("tausweep.operations.run.write_page"):
        return tausweep.run(
            validate_job(job), output, **{"workers": 1, "progress": False} | options
        )


def write_job(job, name="job.yaml"):
    Path(name).write_text(json.dumps(job))
    return name


def cli(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=280, **options)


def command(*arguments):
    """As `cli`, but in this process, which saves the seconds that imports take."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch("sys.argv", ["tausweep", *map(str, arguments)]),
        mock.patch.dict("os.environ"),
        mock.patch.object(logging.getLogger("tausweep"), "handlers", []),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as leaving:
            status = leaving.code or 0
    return subprocess.CompletedProcess(arguments, status, out.getvalue(), err.getvalue())


def outcomes(run):
    """What must not depend on how a run was scheduled, or how often it was stopped."""
    columns = (*TRIAL_KEY, "reward", "termination_reason", "messages", "checks", "cost_usd")
    return run.episodes.select(columns).sort(TRIAL_KEY).collect().to_dicts()


def play(job, cached=()):
    """Play a job's episodes in this process, with a worker's parts and no Ray.

    Returns the rows by table. `cached` takes the replies of an earlier call.
    """
    plan = plan_job(validate_job(job), [Path.cwd()])
    plan = replace(plan, bundles={})  # the fixture domain is imported from where it is
    replies = defaultdict(dict)
    for row in cached:
        if row["reply"]:
            replies[row["task_id"], row["trial"]][row["key"]] = row
    return asyncio.run(_play(plan, replies))


async def _play(plan, replies):
    async with local_gateway(plan.gateway) as gateway:
        player = Player(plan, plan.cells[0].listing.source, gateway, Path("unpacked"))
        episodes = [
            Episode(player, Assignment(Ticket(number, task_id, trial), replies[task_id, trial]))
            for number, cell in enumerate(plan.cells)
            for task_id in cell.task_ids
            for trial in range(plan.job.trials)
        ]
        played = await asyncio.gather(*(each.play() for each in episodes), return_exceptions=True)
    for episode, outcome in zip(episodes, played, strict=True):
        episode.record(outcome)
    return player.rows
