"""Several real Ray nodes on this machine."""

import contextlib
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import tausweep
from tausweep.benchmarks.sources import installed_package
from tests.support.ports import wait_until
from tests.support.servers import Cluster, family, kill, listening_on, running, status_of
from tests.support.shared import ROOT, replaying, source
from tests.support.sweeps import COMMAND, cli, outcomes, standin_job, sweep, write_job

pytestmark = pytest.mark.slow

PLUGIN = """
import os, pathlib, tausweep

class Witness:
    async def reply(self, turn):
        assert os.environ["LAB_API_KEY"] == "only-beside-the-job"
        assert "/site/tausweep/" in tausweep.__file__
        assert pathlib.Path(__file__).with_name("note.txt").read_text() == "here"
        return await turn.model(turn.messages, turn.tools)
"""


def peers(node):
    """The ports that a node's processes are connected to."""
    found = set()
    for process in family(node):
        with contextlib.suppress(psutil.Error):
            found |= {c.raddr.port for c in process.net_connections() if c.raddr}
    return found


def test_nodes_come_and_go_and_share_nothing_with_the_driver(ray, tmp_path):
    source("installed")
    (study := tmp_path / "study").mkdir()
    (study / "witness.py").write_text(PLUGIN)
    (study / "note.txt").write_text("here")
    (study / ".env").write_text("LAB_API_KEY=only-beside-the-job")
    # The installed release, laid out as a checkout.
    package, checkout = installed_package(), study / "checkout"
    shutil.copytree(
        package, checkout / "src/tau2", ignore=shutil.ignore_patterns("telecom*", "retail*")
    )
    hidden = [study, ROOT / "pipeline", package]

    def job_for(server, **fields):
        tasks = {"domains": ["airline"], "num_tasks": 10}
        benchmarks = {
            "installed": {"source": "installed"} | tasks,
            "checkout": {"source": str(checkout)} | tasks,
        }
        return server.job(benchmarks, trials=6, **fields)

    with replaying("results/airline_gpt-5.4.json.gz") as server:
        clean = sweep(job_for(server), "clean", workers=2)
    with Cluster() as cluster, replaying("results/airline_gpt-5.4.json.gz", latency=0.15) as server:
        job = job_for(server, max_concurrency=12)
        job["agents"]["a"]["plugin"] = "witness:Witness"
        command = [
            *COMMAND,
            "run",
            write_job(job, study / "job.yaml"),
            "-o",
            "run",
            "--address",
            cluster.address,
        ]
        first = cluster.add_node(hidden)
        with running(command, "log", env=cluster.environment) as driver:
            wait_until(lambda: server.stats()["served"] > 30, driver)
            second = cluster.add_node(hidden)
            third = cluster.add_node(hidden)
            provider = int(server.url.split(":")[2].removesuffix("/v1"))
            wait_until(lambda: provider in peers(second) | peers(third), driver)
            assert set().union(*map(listening_on, (cluster.head, first, second))) <= {
                "127.0.0.1",
                "::ffff:127.0.0.1",
                "::1",
            }
            kill(first)
            assert driver.wait(timeout=280) == 0, Path("log").read_text()
    run = tausweep.load("run")
    assert outcomes(run) == outcomes(clean)
    assert set(run.failures.collect()["reason"]) == {"worker_lost"}


def test_ray_job_submit(tmp_path):
    pytest.importorskip("aiohttp_cors", reason="the cluster extra is not installed")
    (study := tmp_path / "study").mkdir()
    write_job(
        standin_job(benchmarks={"b": {"source": "builtin", "num_tasks": 5}}), study / "job.yaml"
    )
    with Cluster() as cluster:
        cluster.add_node()
        assert status_of(f"{cluster.dashboard}/api/jobs/") == 401

        def submit(*arguments):
            command = [
                Path(sys.executable).with_name("ray"),
                "job",
                "submit",
                "--address",
                cluster.dashboard,
            ]
            command += ["--working-dir", study, "--", "tausweep", "run", "job.yaml", *arguments]
            return subprocess.run(
                command, env=cluster.environment, capture_output=True, text=True, timeout=280
            )

        done = submit("-o", tmp_path / "run")
        assert done.returncode == 0, done.stdout + done.stderr
        assert "which Ray deletes" in submit().stdout
    assert tausweep.load("run").episodes.collect().height == 5


def test_a_low_limit_on_open_files_is_said_and_kept(provider):
    def lower():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 300))

    provider.models["user"] = lambda _: time.sleep(2) or "###STOP###"
    done = cli(
        "run", write_job(provider.job(trials=400)), "-o", "run", "--workers", "1", preexec_fn=lower
    )
    assert done.returncode == 0, done.stderr
    assert "holds a worker to 100 episodes at once" in done.stderr
    assert tausweep.load("run").calls.collect()["retries"].sum() == 0
